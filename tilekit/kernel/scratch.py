"""The vendor's rules for temporary space. Ops and `tilekit.ascendc` both take their sizes from here.

Every function takes numbers or expressions, and returns bytes.
"""

from __future__ import annotations

from tilekit.kernel.expr import Size, maximum, up

REGISTER_ARCH = 3510
PROPOSAL_ARCH = 2002  # whose sorter takes records of eight elements


def softmax_row_bytes(cols: Size, size: int) -> Size:
    """What one row of a softmax pass takes: the row in float32, one block of statistics and 64 words."""
    return 4 * (cols + 32 // size + 64)


def softmax_staging_words(rows: Size, cols: Size, extra: int) -> Size:
    """The least that the register-based kernels of architecture 3510 stage, in 4-byte words."""
    return rows * (cols + extra) + 256 + up(rows, 8)


def softmax_tmp(rows: Size, cols: Size, size: int, arch: int) -> tuple[Size, Size]:
    """The least and the most temporary space that SoftMax and LogSoftMax can use."""
    row = softmax_row_bytes(cols, size)
    if arch != REGISTER_ARCH:
        return row, rows * row
    staged = 4 * softmax_staging_words(rows, cols, 8)
    return maximum(staged, 4 * rows * (cols + 32 // size)), maximum(staged, rows * row)


def radix_sort_tmp(count: Size, value_size: int, index_size: int, indices: str | None, reuse_source: bool) -> Size:
    """Radix sort of `count` values; `indices` is None, "positions" or "given"."""
    if value_size == 1:
        per_element = 5 if indices == "positions" else 7
    else:
        kept = 0 if reuse_source else value_size + (index_size if indices == "given" else 0)
        per_element = (11 if indices == "positions" else 7) + kept
    return 512 + per_element * up(count, 32)


def merge_sort_tmp(count: Size, value_size: int = 4, arch: int = REGISTER_ARCH) -> Size:
    """Merge sort of `count` values: one record each, of 8 bytes or, on architecture 2002, of 8 elements."""
    if arch == PROPOSAL_ARCH:
        return 8 * count * value_size
    return 8 * count if value_size == 4 else 4 * count * value_size
