"""Attention's arguments, and how its queries are laid out as the rows of products."""

from __future__ import annotations

import math
from typing import Any

from tilekit.errors import TilekitError, whole
from tilekit.hardware.dtypes import FLOATS
from tilekit.lowering.op import Op
from tilekit.ops import common, flash

_SKIPPING_FROM = 128  # queries; with fewer, stacking the heads gains more than skipping hidden keys


def attention(
    batch: int,
    heads: int,
    q_len: int,
    kv_len: int,
    head_dim: int,
    dtype: Any,
    *,
    kv_heads: int | None = None,
    v_dim: int | None = None,
    scale: float | None = None,
    mask: bool | tuple[int, ...] = False,
    causal: bool = False,
    page: int | None = None,
    window: int | None = None,
) -> Op:
    """``o = softmax(q @ kᵀ * scale + mask) @ v``, tile by tile with an online softmax.

    `q`, `k`, `v` and `o` are ``[batch, heads, len, dim]``. Tiles cross between the cube and the vector cores
    through GM ("via_gm") or, on chips with those paths, through UB ("via_ub"). In "split_kv", several cores share the
    keys of one task, and their results are merged. "one_step" takes all the keys at once, and needs no running sums.
    A query that sees no key gives zeros.

    Parameters
    ----------
    batch, heads, q_len, kv_len, head_dim : int
    dtype : {"float16", "bfloat16", "float32"}
    kv_heads : int, optional
        Fewer heads of `k` and `v`, each serving a run of neighbouring heads of `q`.
    v_dim : int, optional
        By default `head_dim`.
    scale : float, optional
        By default ``1 / sqrt(head_dim)``.
    mask : bool or tuple of int
        Whether there is an input `mask` that is added to the scores. True makes it ``[q_len, kv_len]``; a tuple is
        its shape, which broadcasts to ``[batch, heads, q_len, kv_len]``.
    causal : bool
        Query ``i`` sees the keys up to ``i + kv_len - q_len``. Tiles that no query sees are skipped.
    page : int, optional
        The keys in each block of a paged cache. It changes the cost, and arrays are still passed dense.
    window : int, optional
        Query ``i`` sees no key before ``i + kv_len - q_len - window + 1``, so a causal one sees `window` keys.

    Examples
    --------
    >>> import numpy as np, tilekit as tk
    >>> plan = tk.solve(tk.ops.attention(1, 1, 2, 2, 16, "float16", causal=True), "910B1")
    >>> zeros, v = np.zeros((1, 1, 2, 16)), np.arange(32).reshape(1, 1, 2, 16)
    >>> tk.execute(plan, q=zeros, k=zeros, v=v).o.values[0, 0, :, 0].tolist()
    [0.0, 8.0]
    """
    given = {
        "batch": batch,
        "heads": heads,
        "kv_heads": heads if kv_heads is None else kv_heads,
        "q_len": q_len,
        "kv_len": kv_len,
    }
    given |= {"head_dim": head_dim, "v_dim": head_dim if v_dim is None else v_dim}
    n = {name: whole(name, size, 1, 2**31) for name, size in given.items()}
    if n["heads"] % n["kv_heads"]:
        raise TilekitError(f"kv_heads={n['kv_heads']} must divide heads={n['heads']}.")
    full = (n["batch"], n["heads"], n["q_len"], n["kv_len"])
    shape = (
        common.sizes("mask", mask)
        if isinstance(mask, tuple | list)
        else full[2:]
        if common.flags(mask=mask)["mask"]
        else None
    )
    if shape is not None and (
        len(shape) > 4 or any(size not in (1, whole_size) for size, whole_size in zip(shape[::-1], full[::-1]))
    ):
        raise TilekitError(f"A mask of shape {shape} does not broadcast to {full}.")
    kind, causal = common.dtype_among("attention", dtype, FLOATS), common.flags(causal=causal)["causal"]
    factor = 1 / math.sqrt(n["head_dim"]) if scale is None else common.finite("scale", scale)
    page, window = (
        None if size is None else whole(name, size, 1, 2**31) for name, size in (("page", page), ("window", window))
    )
    sizes, group = common.Sizes(), n["heads"] // n["kv_heads"]
    hides = causal and n["q_len"] > 1, window is not None and window < n["kv_len"]
    # The heads that share keys are more rows of one product, unless that would stop tiles from being skipped.
    varies = [size > 1 for size in ((1, 1, 1, 1) + (shape or ()))[-3:-1]]
    mask_stacks = n["q_len"] == 1 or varies in ([False, False], [True, True])
    stacked = mask_stacks and (not any(hides) or n["q_len"] < _SKIPPING_FROM)
    counts = {name: sizes(name, size) for name, size in n.items() if name != "heads"} | {"group": sizes("group", group)}
    masked = (
        None if shape is None else (sizes.shape("mask", shape), tuple(size > 1 for size in ((1, 1, 1, 1) + shape)[-4:]))
    )
    problem = flash.Problem(
        **counts,
        page=sizes("page", page) if page else 0,
        window=sizes("window", window or 0) if hides[1] else None,
        dtype=kind,
        scale=factor,
        mask=masked,
        causal=hides[0],
        stacked=stacked,
        one_query=n["q_len"] == 1,
    )
    shown: dict[str, Any] = {
        name: None if n[name] == n[usual] else n[name] for name, usual in (("kv_heads", "heads"), ("v_dim", "head_dim"))
    }
    shown |= {
        "scale": scale and f"{factor:g}",
        "mask": shape is not None,
        "causal": causal,
        "page": page,
        "window": window,
    }
    title, variants = (
        common.call_text("attention", *full, n["head_dim"], kind, **shown),
        ("via_gm", "via_ub", "one_step", *["split_kv"] * stacked),
    )
    return common.shipped(title, "attention", sizes, flash.describe, problem, variants=variants)
