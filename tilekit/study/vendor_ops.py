"""Which of tilekit's ops each of the vendor's kernels is."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable

from tilekit.errors import TilekitError
from tilekit.study import vendor_cube_ops as cube
from tilekit.study.columns import Shape, squashed
from tilekit.study.vendor_calls import Call, Restated
from tilekit.study.vendor_formulas import FORMULAS, STREAMS

Rule = Callable[[Call], Restated]
_FLOATS = ("float", "float32", "float16", "bf16", "bfloat16")
_LAST_AXIS = "The axis is not recorded, and the last is assumed."
_PARTIAL_SUMS = 192  # a multiple of the usual counts of vector cores
_BINARY = {"add": "add", "sub": "subtract", "mul": "multiply", "div": "divide", "realdiv": "divide", "pow": "power"}
_BINARY |= {"maximum": "maximum", "minimum": "minimum", "biasadd": "add"}
_UNARY = {
    name: name for name in ("abs", "relu", "exp", "log", "sqrt", "rsqrt", "reciprocal", "tanh", "sigmoid", "silu")
}
_UNARY |= {"neg": "negative", "swish": "silu"}
_SCALAR = {"adds": "add", "muls": "multiply", "pows": "power"}


def _on_first(op: str, call: Call, **args: object) -> Restated:
    return Restated(op, call.input(0).dtype, {"shape": call.input(0).shape or (1,), **args})


def _binary(op: str, call: Call) -> Restated:
    first, second = call.input(0), call.input(1)
    if first.dtype not in _FLOATS or second.dtype not in ("", first.dtype):
        return _formula(op, call)
    return Restated(op, first.dtype, {"shape": [first.shape or (1,), second.shape or (1,)]})


def _formula(name: str, call: Call) -> Restated:
    used = [call.input(slot) for slot in FORMULAS[name].slots]
    inputs = [(each.shape or (1,), each.dtype or used[0].dtype) for each in used]
    out_dtype = call.outputs[0].dtype if call.outputs else None
    args = {"name": name, "inputs": inputs, "out_dtype": out_dtype}
    return Restated("formula", used[0].dtype, args, FORMULAS[name].note)


def _stream(name: str, call: Call) -> Restated:
    """A kernel that passes once over tensors of one size."""
    if name == "foreach":
        written = sum(each.size for each in call.outputs) or sum(each.size for each in call.inputs if each.shape)
        lists = sum(each.size for each in call.inputs if each.shape) // written
        return Restated("stream", call.input(0).dtype, {"name": f"foreach_{min(lists, 3)}", "size": written})
    sized = call.outputs[0] if name in ("fill", "copy") and call.outputs else call.input(0)
    return Restated("stream", sized.dtype, {"name": name, "size": sized.size}, STREAMS[name].note)


def _slice(call: Call) -> Restated:
    size = sum(each.size for each in (call.output(), *call.outputs[1:]))
    note = "It is timed as a dense copy of its result."
    return Restated("stream", call.output().dtype, {"name": "copy", "size": size}, note)


def _along_last(op: str, call: Call) -> Restated:
    is_unsure = len(call.input(0).shape) > 1 and "axis" not in call.given
    return _on_first(op, call)._replace(note=_LAST_AXIS * is_unsure)


def _topk(call: Call) -> Restated:
    shape, kept = call.input(0).shape, call.output().shape
    axis = _changed_axis(shape, kept)
    return _on_first("topk", call, k=kept[axis], **({} if axis in (-1, len(shape) - 1) else {"axis": axis}))


def _norm(op: str, weight_slot: int, call: Call) -> Restated:
    x, weight = call.input(0), call.input(weight_slot)
    normed = weight.size if weight.shape else x.shape[-1]
    return Restated(op, x.dtype, {"shape": (x.size // normed, normed)})


def _group_norm(call: Call) -> Restated:
    """The second output holds a mean for each image and group."""
    return _on_first(
        "group_norm", call, groups=call.given.get("groups") or call.output(1).size // call.input(0).shape[0]
    )


def _reduced(shape: Shape, result: Shape) -> tuple[Shape, str]:
    """The input as (before, reduced, after). Of the runs of axes that could have gone, the last is taken."""
    kept, sizes = [size for size in result if size > 1], [size for size in shape if size > 1]
    count = len(sizes) - len(kept)
    starts = [start for start in range(len(kept) + 1) if sizes[:start] + sizes[start + count :] == kept]
    if not starts and count > 1 and sizes[1 : 1 + len(kept)] == kept:  # as in the gradient of a convolution's bias
        rows = sizes[0] * math.prod(kept)
        return (rows, math.prod(sizes) // rows, 1), "It is timed without the last step, over its first axis."
    if count < 0 or not starts:
        raise TilekitError(f"Only a reduction over neighbouring axes is modelled, and this takes {shape} to {result}.")
    start = starts[-1]
    parts = sizes[:start], sizes[start : start + count], sizes[start + count :]
    return tuple(map(math.prod, parts)), "Its axes are ambiguous, and the last are assumed." * (
        len(starts) > 1 and count > 0
    )


def _reduce(kind: str, call: Call) -> Restated:
    x = call.input(0)
    (before, length, after), note = _reduced(x.shape, call.output().shape)
    if before == after == 1 and length > _PARTIAL_SUMS**2:
        before, length = _PARTIAL_SUMS, -(-length // _PARTIAL_SUMS)
        note = f"It is timed as {_PARTIAL_SUMS} partial results, without the step that joins them."
    shape, axis = ((before, length), -1) if after == 1 else ((before, length, after), 1)
    if kind == "norm":
        args = {"name": "norm" if axis == -1 else "column_norm", "inputs": [(shape, x.dtype)]}
        return Restated("formula", x.dtype, args, note)
    if kind == "argmax":
        return Restated("argmax", x.dtype, {"shape": shape, "axis": axis}, note)
    return Restated("reduce", x.dtype, {"shape": shape, "kind": kind, "axis": axis}, note)


def _changed_axis(shape: Shape, other: Shape) -> int:
    return next((axis for axis, sizes in enumerate(zip(shape, other, strict=True)) if len(set(sizes)) > 1), -1)


def _swiglu(call: Call) -> Restated:
    return _on_first("swiglu", call, axis=_changed_axis(call.input(0).shape, call.output().shape))


def _rope(call: Call) -> Restated:
    """The axes along which the angles vary are the sequence. Both q and k may be given, before the angles."""
    pair = squashed(call.type).startswith("apply")
    turned, angles = call.inputs[: 1 + pair], call.input(1 + pair)
    width = turned[0].shape[-1]
    length = math.prod(angles.shape[:-1])
    shape = (sum(each.size for each in turned) // (length * width), length, width)
    return Restated("rope", turned[0].dtype, {"shape": shape}, "It is timed with the heads outermost.")


def _transpose(call: Call) -> Restated:
    shape, result = call.input(0).shape, call.output().shape
    if sorted(shape) != sorted(result):
        raise TilekitError(f"No permutation of {shape} gives {result}.")
    if shape == result:
        call.require("the permutation, and equal sizes hide it", "perm")
    free = list(range(len(shape)))
    perm = [free.pop([shape[axis] for axis in free].index(size)) for size in result]
    sizes = [size for size in shape if size > 1]
    note = "Axes of equal size are assumed to keep their order." * (len(set(sizes)) < len(sizes))
    return _on_first("transpose", call, perm=perm)._replace(note=note)


def _change_format(call: Call) -> Restated:
    """Each of the blocked formats is a transpose of the plain one, once that is padded."""
    source, result = call.input(0), call.output()
    if not result.format:  # some tables record only the input's
        from_plain = {"ND": "FRACTAL_NZ", "NCHW": "NC1HWC0" if len(result.shape) == 5 else "FRACTAL_Z"}
        result = result._replace(format=(from_plain | {"NHWC": "NC1HWC0"}).get(source.format, "NCHW"))
    blocked = result if result.format.startswith(("FRACTAL", "NC1")) else source
    plain = source if blocked is result else result
    *outer, lanes = blocked.shape
    if blocked.is_fractal:
        shape, perm = (math.prod(outer[:-3]), outer[-2] * outer[-1], outer[-3], lanes), (0, 2, 1, 3)
    elif blocked.format == "NC1HWC0" and plain.format == "NHWC":
        shape, perm = (outer[0], outer[2] * outer[3], outer[1], lanes), (0, 2, 1, 3)
    elif blocked.format == "NC1HWC0":
        shape, perm = (outer[0] * outer[1], lanes, outer[2] * outer[3]), (0, 2, 1)  # type: ignore[assignment]
    elif blocked.format == "FRACTAL_Z" and plain.format == "NCHW":
        taps = math.prod(plain.shape[2:])
        shape, perm = (outer[1] * outer[2], outer[0] // taps, lanes, taps), (1, 3, 0, 2)
    else:
        raise TilekitError(f"A change of format from {source.format} to {result.format} is not modelled.")
    if blocked is source:
        shape, perm = tuple(shape[axis] for axis in perm), tuple(map(perm.index, range(len(perm))))  # type: ignore[assignment]
    return Restated("transpose", source.dtype, {"shape": shape, "perm": perm}, "Both sides are timed as padded.")


def _gather_rows(call: Call) -> Restated:
    table, indices, result = call.input(0), call.inputs[-1 if squashed(call.type) == "index" else 1], call.output()
    width = result.size // indices.size
    args = {"table_shape": (table.size // width, width), "count": indices.size, "index_dtype": indices.dtype}
    is_rows = table.shape[1:] == result.shape[len(indices.shape) :]
    return Restated("embedding", table.dtype, args, "" if is_rows else "It is timed as a gather of whole rows.")


def _gather_elements(call: Call) -> Restated:
    indices = call.input(1)
    axis = _changed_axis(call.input(0).shape, indices.shape)
    return _on_first("gather", call, index_shape=indices.shape, axis=axis, index_dtype=indices.dtype)


def _scatter_rows(call: Call) -> Restated:
    cache, indices, rows = map(call.input, range(3))
    count = math.prod(indices.shape[:-1]) if "nd" in squashed(call.type) and len(indices.shape) > 1 else indices.size
    width = rows.size // count
    args = {"cache_shape": (cache.size // width, width), "count": count, "index_dtype": indices.dtype}
    return Restated("scatter", cache.dtype, args)


def _concat(call: Call) -> Restated:
    result = call.output()
    shapes = [each.shape for each in call.inputs if len(each.shape) == len(result.shape) and each.dtype == result.dtype]
    return Restated("concat", result.dtype, {"shapes": shapes, "axis": _changed_axis(shapes[0], result.shape)})


def _pad(call: Call) -> Restated:
    pads = [(0, padded - size) for size, padded in zip(call.input(0).shape, call.output().shape, strict=True)]
    return _on_first("pad", call, pads=pads)._replace(note="The padding is assumed to follow the data.")


def _rules() -> dict[str, Rule]:
    each = functools.partial
    by_names: dict[str, Rule] = {
        "matmul batchmatmul gemm": cube.matmul,
        "quantbatchmatmul weightquantbatchmatmul": cube.quant_matmul,
        "groupedmatmul": cube.grouped_matmul,
        "flashattentionscore": cube.training_attention,
        "fusedinferattentionscore promptflashattention increflashattention": cube.inference_attention,
        "conv2d depthwiseconv2d": cube.conv2d,
        "maxpool maxpoolwithargmax": each(cube.pool, "max_pool2d"),
        "avgpool": each(cube.pool, "avg_pool2d"),
        "cast": lambda call: _on_first("cast", call, out_dtype=call.output().dtype),
        "gelu": each(_on_first, "gelu", approximate="tanh"),  # it takes this time whichever form is asked for
        "softmax": each(_along_last, "softmax"),
        "logsoftmax": each(_along_last, "log_softmax"),
        "sort": each(_along_last, "sort"),
        "cumsum": each(_along_last, "cumsum"),
        "topk": _topk,
        "rmsnorm gemmarmsnorm": each(_norm, "rms_norm", 1),
        "layernorm": each(_norm, "layer_norm", 1),
        "addrmsnorm inplaceaddrmsnorm": each(_norm, "add_rms_norm", 2),
        "groupnorm": _group_norm,
        "lpnorm lpnormreduce": each(_reduce, "norm"),
        "argmax argmin argmaxwithvalue argminwithvalue": each(_reduce, "argmax"),
        "swiglu": _swiglu,
        "dynamicquant": each(_on_first, "dynamic_quant"),
        "rotarypositionembedding rotarypositionembeddinggrad rotarymul applyrotaryposemb": _rope,
        "transpose": _transpose,
        "transdata": _change_format,
        "gather embedding index": _gather_rows,
        "gatherelements": _gather_elements,
        "scatterupdate scatterndupdate": _scatter_rows,
        "concat": _concat,
        "pad": _pad,
        "slice stridedslice asstrided split splitv tile": _slice,
        "tensormove identity assign viewcopy": each(_stream, "copy"),
        "zeroslike oneslike fill fills memset broadcastto": each(_stream, "fill"),
        "applyadamw applyadam": each(_stream, "adam_w"),
        "applymomentum sgd": each(_stream, "momentum"),
        "swiglugrad": each(_stream, "swiglu_grad"),
        "select": each(_formula, "where"),
    }
    rules: dict[str, Rule] = {squashed(name): each(_formula, name) for name in FORMULAS}
    rules |= {name: each(_binary, op) for name, op in (_BINARY | _SCALAR).items()}
    rules |= {name: each(_on_first, op) for name, op in _UNARY.items()}
    rules |= {f"reduce{kind}": each(_reduce, kind) for kind in ("sum", "mean", "max", "min")}
    return rules | {name: rule for names, rule in by_names.items() for name in names.split()}


_RULES = _rules()


def restated(call: Call) -> Restated:
    """The op for a launch. The vendor's names may end in a version, and in D where the attributes are constants."""
    name = squashed(call.type)
    rule = _RULES.get(name) or _RULES.get(re.sub(r"v\d+d?$|d$", "", name))
    if re.fullmatch(r"foreach(add|sub|mul|div|addcmul|addcdiv)(scalar|list|scalarlist)", name):
        rule = functools.partial(_stream, "foreach")
    if rule is None:
        raise TilekitError(f"tilekit has no op for {call.type}.")
    try:
        found = rule(call)
    except TilekitError:
        raise
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        shapes = [each.shape for each in call.inputs]
        raise TilekitError(f"Its shapes {shapes!s:.100} are not those of a {call.type} that tilekit knows.") from error
    return found._replace(args=found.args | call.given)
