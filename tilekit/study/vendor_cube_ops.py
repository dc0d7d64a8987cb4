"""The vendor's matmuls, attention and convolution, with their settings worked out from the recorded shapes."""

from __future__ import annotations

import itertools
import math
from typing import Any

from tilekit.errors import TilekitError
from tilekit.study.columns import Shape
from tilekit.study.vendor_calls import Call, Operand, Restated

_CAUSAL_TRIANGLE = (2048, 2048)  # the library's one mask for any length
_STATISTIC_LANES = 8  # FlashAttentionScore stores each row's maximum in a block of 32 bytes
_FULL_GROUP = 16  # with this many rows to a group on average, few groups are empty


def _same_dtype(first: Operand, second: Operand, what: str) -> None:
    if second.dtype not in ("", first.dtype):
        raise TilekitError(f"It has {what} of {second.dtype} beside {first.dtype}, and tilekit's op takes one dtype.")


def _product(a: Operand, b: Operand, out: Operand) -> tuple[dict[str, Any], str]:
    """No column gives the transposes, so they are those under which the shapes agree."""
    if min(len(each.plain_shape) for each in (a, b, out)) < 2:
        raise TilekitError("Its operands are not recorded as matrices, so M, N and K cannot be told.")

    def agreed(*sides: tuple[int, Operand]) -> int | None:
        """A fractal layout rounds each side up."""
        size = min(held for held, _ in sides)
        fits = all(held - size < (max(each.shape[-2:]) if each.is_fractal else 1) for held, each in sides)
        return size if fits else None

    readings, (rows, cols) = [], out.plain_shape[-2:]
    for trans_a, trans_b in itertools.product((False, True), repeat=2):
        (m, k), (depth, n) = a.plain_shape[-2:][:: 1 - 2 * trans_a], b.plain_shape[-2:][:: 1 - 2 * trans_b]
        sizes = {"m": agreed((m, a), (rows, out)), "n": agreed((n, b), (cols, out)), "k": agreed((k, a), (depth, b))}
        if all(sizes.values()):
            readings.append(sizes | {"trans_a": trans_a, "trans_b": trans_b})
    if not readings:
        raise TilekitError(f"No transposes make {a.plain_shape} times {b.plain_shape} give {out.plain_shape}.")
    unsure = [side.upper() for side in "ab" if len({each[f"trans_{side}"] for each in readings}) > 1]
    note = f"A square operand leaves the transpose of {' and '.join(unsure)} ambiguous; none is assumed."
    return readings[0], note if unsure else ""


def matmul(call: Call, bias_slot: int = 2) -> Restated:
    a, b, out = call.input(0), call.input(1), call.output()
    _same_dtype(a, b, "a B")
    args, note = _product(a, b, out)
    batch, batch_a, batch_b = (math.prod(each.plain_shape[:-2]) for each in (out, a, b))
    if batch > batch_b == 1 and not args["trans_a"]:
        args["m"] *= batch
    elif batch > 1:
        args |= {"batch": batch} | ({"broadcast": "a" if batch_a == 1 else "b"} if 1 in (batch_a, batch_b) else {})
    args |= {f"{side}_layout": "NZ" for side, each in zip("abc", (a, b, out)) if each.is_fractal}
    args |= {"out_dtype": out.dtype or None, "bias": bool(call.input(bias_slot).shape)}
    return Restated("matmul", a.dtype, args | ({"hf32": True} if call.uses_hf32 and a.dtype == "float" else {}), note)


def quant_matmul(call: Call) -> Restated:
    a, b, out = call.input(0), call.input(1), call.output()
    if a.dtype == "int8" and not call.input(5).shape and out.dtype != "bf16":  # FixPipe applies the scales
        return matmul(call, bias_slot=4)
    if a.dtype == "int8":
        _same_dtype(a, b, "weights")
        scheme, bias = {"scheme": "w8a8" if call.input(5).shape else "w8a8_static"}, call.input(4)
    elif a.dtype not in ("float16", "bf16", "bfloat16") or b.dtype not in ("int8", "int4", "int32"):
        raise TilekitError(f"A quantised matmul of {a.dtype} by {b.dtype} is not read. Give its op in ops=.")
    else:
        scheme, bias = {"scheme": "w8a16" if b.dtype == "int8" else "w4a16"}, call.input(6)
        if b.dtype == "int32":  # eight 4-bit weights to an element
            b = b._replace(shape=(*b.shape[:-1], 8 * b.shape[-1]))
    sizes, _ = _product(a, b, out)
    args = {"m": sizes["m"] * math.prod(out.plain_shape[:-2]), "n": sizes["n"], "k": sizes["k"], **scheme}
    if a.dtype != "int8" and (groups := call.input(2).size // sizes["n"]) > 1:
        args["group"] = sizes["k"] // groups
    return Restated(
        "quant_matmul", out.dtype, args | {"bias": bool(bias.shape)}, "The weight's layout is not modelled."
    )


def grouped_matmul(call: Call) -> Restated:
    x, weight, out = call.input(0), call.input(1), call.output()
    if len(weight.plain_shape) != 3:
        raise TilekitError("Only a grouped matmul with one weight of [groups, K, N] is modelled.")
    sizes, note = _product(x, weight, out)
    total, groups = sizes["m"], weight.plain_shape[0]
    if total < _FULL_GROUP * groups:
        call.require("the rows of each group, and an empty group reads no weights", "rows")
    args = {"rows": [(total + group) // groups for group in range(min(groups, 4096))], "n": sizes["n"], "k": sizes["k"]}
    args |= {"trans_b": sizes["trans_b"], "bias": bool(call.input(2).shape)}
    if weight.dtype == "int8":
        args["scheme"] = "w8a8" if x.dtype == "int8" else "w8a16"
    elif weight.dtype == "int4" and x.dtype not in ("int8", "int4"):
        args["scheme"] = "w4a16"
    else:
        _same_dtype(x, weight, "weights")
    even = "" if "rows" in call.given else "The groups are assumed to be even."
    return Restated("grouped_matmul", out.dtype, args, f"{even} {note}".strip())


def _mask(mask: Operand, q_len: int) -> tuple[dict[str, Any], str]:
    if not mask.shape:
        return {}, ""
    if mask.shape == _CAUSAL_TRIANGLE:
        return {"causal": q_len > 1}, "Its mask is taken for the library's causal triangle."
    return {"mask": mask.shape}, "Its mask is assumed to hide no whole tile."


def training_attention(call: Call) -> Restated:
    """The first output, each row's maximum, shows the number of heads."""
    (q, k, v), maxima = map(call.input, range(3)), call.output()
    if len(maxima.shape) == 3 and len(q.shape) == 3:
        call.require("the lengths of packed sequences", "batch", "q_len", "kv_len")
        sizes = {"heads": q.shape[1], "kv_heads": k.shape[1], "head_dim": q.shape[2], "v_dim": v.shape[2]}
        return Restated("attention", q.dtype, sizes | {"causal": call.input(6).shape == _CAUSAL_TRIANGLE})
    if len(maxima.shape) == 4:
        batch, heads, q_len, _ = maxima.shape
    elif len(q.shape) == 3:
        batch, q_len = sorted(q.shape[:2])
        heads = maxima.size // (_STATISTIC_LANES * batch * q_len)
    else:
        batch, (heads, q_len) = q.shape[0], sorted(q.shape[1:3])
    head_dim = q.size // (batch * heads * q_len)
    if len(q.shape) == 3:
        kv_heads = k.shape[2] // head_dim
    else:
        kv_heads = k.shape[1] if q.shape[1:3] == (heads, q_len) else k.shape[2]
    kv_len = k.size // (batch * kv_heads * head_dim)
    args = {
        "batch": batch,
        "heads": heads,
        "q_len": q_len,
        "kv_len": kv_len,
        "head_dim": head_dim,
        "kv_heads": kv_heads,
    }
    masked, note = _mask(call.input(6), q_len)
    note += " Its bias and dropout are left out." * any(call.input(slot).shape for slot in (3, 4))
    return Restated("attention", q.dtype, args | {"v_dim": v.size // (batch * kv_heads * kv_len)} | masked, note)


def inference_attention(call: Call) -> Restated:
    """A cache's shape is its capacity, so the length in use must be given."""
    q, k, v = map(call.input, range(3))
    _same_dtype(q, k, "keys")
    is_fused = call.type.lower().startswith("fused")
    pages = call.input(14) if is_fused else Operand()
    if pages.shape or len(q.shape) != 4 or any(call.input(slot).shape for slot in (5, 6)):
        call.require("how many keys are in use", "kv_len")
    if len(q.shape) == 4:
        head_dim, batch = q.shape[3], q.shape[0]
        if pages.shape:
            q_len, heads = sorted(q.shape[1:3])
            args: dict[str, Any] = {"batch": batch, "heads": heads, "q_len": q_len}
        else:
            length = 1 if k.shape[1] > k.shape[2] else 2  # heads are taken to be fewer than keys
            args = {"batch": batch, "heads": q.shape[3 - length], "q_len": q.shape[length]}
            args |= {"kv_heads": k.shape[3 - length], "kv_len": k.shape[length]}
    elif pages.shape and q.shape[1] > 1 and k.size // math.prod(k.shape[:2]) % q.shape[2] == 0:  # tokens, heads, d
        batch, head_dim = pages.shape[0], q.shape[2]
        args = {"batch": batch, "heads": q.shape[1], "q_len": -(-q.shape[0] // batch)}
    else:
        call.require("its head count and layout", "batch", "heads", "q_len", "head_dim")
        args, head_dim = {}, call.given["head_dim"]
    if pages.shape:
        page = k.shape[1] if len(k.shape) == 3 else max(k.shape[1:3])
        args |= {"page": page, "kv_heads": k.size // (k.shape[0] * page * head_dim)}
    rotary = call.input(24).shape[-1] if is_fused and call.input(24).shape else 0  # MLA passes that part on its own
    args |= {"head_dim": head_dim + rotary, "v_dim": head_dim * v.size // k.size}
    masked, note = _mask(call.input(4), (args | call.given)["q_len"])
    return Restated("attention", q.dtype, args | masked, note)


def _stride_and_padding(size: int, taps: int, result: int) -> tuple[int, int]:
    """The smallest stride that gives the result's size, with the most padding up to half a window."""
    for stride, padding in itertools.product(range(1, 65), range(taps // 2, -1, -1)):
        if (size + 2 * padding - taps) // stride + 1 == result:
            return stride, padding
    raise TilekitError(f"No stride and padding take {size} points to {result} with a window of {taps}.")


def _window(x: Shape, taps: Shape, out: Shape) -> dict[str, Any]:
    strides, paddings = zip(*map(_stride_and_padding, x[2:], taps, out[2:]))
    return {"stride": strides, "padding": paddings, "layout": "NC1HWC0"}  # a change of format has a row of its own


def _image_result(call: Call) -> Shape:
    """Some tables record only the input's format, which the result shares."""
    return call.output()._replace(format=call.input(0).format).plain_shape


def conv2d(call: Call) -> Restated:
    x, weight, out = call.input(0), call.input(1), _image_result(call)
    shape, note = x.plain_shape, "Stride and padding are worked out from the shapes."
    filters = weight.plain_shape
    if weight.format == "FRACTAL_Z":
        taps = weight.shape[0] * weight.shape[-1] // shape[1]
        side = math.isqrt(taps)
        if side**2 != taps or weight.shape[1] * weight.shape[2] < out[1]:
            call.require("the sides and groups of a fractal weight", "weight")
        filters = call.given.get("weight", (out[1], shape[1], side, side))
        note += " Channels are rounded up as they are stored."
    args = {"shape": shape, "weight": filters, "groups": shape[1] // filters[1], "bias": bool(call.input(2).shape)}
    return Restated("conv2d", x.dtype, args | _window(shape, filters[2:], out), note)


def pool(op: str, call: Call) -> Restated:
    shape, out = call.input(0).plain_shape, _image_result(call)
    strides = [size // result for size, result in zip(shape[2:], out[2:])]
    kernel = call.given.get("kernel") or [
        size - (n - 1) * stride for size, n, stride in zip(shape[2:], out[2:], strides)
    ]
    taps = (kernel, kernel) if isinstance(kernel, int) else tuple(kernel)
    note = "" if "kernel" in call.given else "The window is not recorded, and the smallest with no padding is assumed."
    return Restated(op, call.input(0).dtype, {"shape": shape, "kernel": taps} | _window(shape, taps, out), note)
