"""The vendor's rules for temporary space. Ops and `tilekit.ascendc` both take their sizes from here.

Every function takes numbers or expressions, and returns bytes.
"""

from __future__ import annotations

from tilekit.kernel.expr import Term, maximum, up

REGISTER_ARCH = 3510


def softmax_row_bytes(cols: Term, size: int) -> Term:
    """What one row of a softmax pass takes: the row in float32, one block of statistics and 64 words."""
    return 4 * (cols + 32 // size + 64)


def softmax_staging_words(rows: Term, cols: Term, extra: int) -> Term:
    """The least that the register-based kernels of architecture 3510 stage, in 4-byte words."""
    return rows * (cols + extra) + 256 + up(rows, 8)


def softmax_tmp(rows: Term, cols: Term, size: int, arch: int) -> tuple[Term, Term]:
    """The least and the most temporary space that SoftMax and LogSoftMax can use."""
    row = softmax_row_bytes(cols, size)
    if arch != REGISTER_ARCH:
        return row, rows * row
    staged = 4 * softmax_staging_words(rows, cols, 8)
    return maximum(staged, 4 * rows * (cols + 32 // size)), maximum(staged, rows * row)


def radix_sort_tmp(count: Term, value_size: int, index_size: int, indices: str | None, reuse_source: bool) -> Term:
    """Radix sort of `count` values; `indices` is None, "positions" or "given"."""
    if value_size == 1:
        per_element = 5 if indices == "positions" else 7
    else:
        kept = 0 if reuse_source else value_size + (index_size if indices == "given" else 0)
        per_element = (11 if indices == "positions" else 7) + kept
    return 512 + per_element * up(count, 32)


def merge_sort_tmp(count: Term, value_size: int = 4, arch: int = REGISTER_ARCH) -> Term:
    """Merge sort of `count` values: one record each, of 8 bytes or, on architecture 2002, of 8 elements."""
    if arch == 2002:
        return 8 * count * value_size
    return 8 * count if value_size == 4 else 4 * count * value_size
