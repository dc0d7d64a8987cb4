"""Random ops, each with its inputs and with what NumPy makes of them, and random legal tilings."""

import math
from typing import NamedTuple

import ml_dtypes
import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

import tilekit as tk

CHIPS = st.sampled_from(["910B1", "910B4", "310P3", "950PR", "950PR", "310B1", "910A"])
FLOATS = st.sampled_from(["float16", "bfloat16", "float32"])
# Relative to the largest output: four roundings of the type.
TOLERANCE = {"float16": 2e-3, "bfloat16": 1.6e-2, "float32": 2e-5}


class Problem(NamedTuple):
    op: tk.Op
    inputs: dict
    outputs: list
    tolerance: float


def noise(shape, dtype, seed=0):
    rng = np.random.default_rng(seed)
    if "int" in dtype:
        return rng.integers(0 if dtype[0] == "u" else -100, 100, shape).astype(dtype)
    return rng.normal(size=shape).astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


def softmax(x, axis=-1):
    grown = np.exp(x - x.max(axis, keepdims=True))
    return grown / grown.sum(axis, keepdims=True)


def sizes(most):
    return st.one_of(st.sampled_from([n for n in (1, 15, 16, 17, 33, 64, 97, 200) if n <= most]), st.integers(1, most))


@st.composite
def matmuls(draw, most=200):
    m, n, k = (draw(sizes(most)) for _ in range(3))
    dtype, batch = draw(st.one_of(FLOATS, st.just("int8"))), draw(st.sampled_from([1, 1, 3]))
    bias, trans_a, trans_b = (draw(st.booleans()) for _ in range(3))
    lead = (batch,) * (batch > 1)
    a, b = noise((*lead, m, k), dtype), noise((*lead, k, n), dtype, 1)
    inputs = {"a": a.swapaxes(-1, -2) if trans_a else a, "b": b.swapaxes(-1, -2) if trans_b else b}
    inputs |= {"bias": noise(n, "int32" if dtype == "int8" else "float32", 2)} if bias else {}
    options = {"bias": bias, "trans_a": trans_a, "trans_b": trans_b, "b_layout": draw(st.sampled_from(["ND", "NZ"]))}
    if shared := batch > 1 and draw(st.sampled_from([None, "a", "b"])):
        inputs[shared], options["broadcast"] = inputs[shared][0], shared
        a, b = (a[0], b) if shared == "a" else (a, b[0])
    op = tk.ops.matmul(m, n, k, dtype, batch=batch, **options)
    return Problem(op, inputs, [a.astype(float) @ b.astype(float) + inputs.get("bias", 0)], TOLERANCE.get(dtype, 0))


@st.composite
def row_ops(draw, most=200):
    shape = (*draw(st.lists(sizes(17), max_size=2)), draw(sizes(most)))
    dtype, name = draw(FLOATS), draw(st.sampled_from(["softmax", "log_softmax", "rms_norm"]))
    x = noise(shape, dtype)
    exact = x.astype(float)
    if name == "rms_norm":
        weight = noise(shape[-1], dtype, 1)
        y = exact / np.sqrt((exact**2).mean(-1, keepdims=True) + 1e-6) * weight.astype(float)
        return Problem(tk.ops.rms_norm(shape, dtype), {"x": x, "weight": weight}, [y], TOLERANCE[dtype])
    axis = draw(st.integers(0, len(shape) - 1))
    y = softmax(exact, axis) if name == "softmax" else np.log(softmax(exact, axis))
    return Problem(getattr(tk.ops, name)(shape, dtype, axis=axis), {"x": x}, [y], TOLERANCE[dtype])


@st.composite
def elementwise(draw, most=200):
    shape, dtype = (*draw(st.lists(sizes(17), max_size=2)), draw(sizes(most))), draw(FLOATS)
    name, x = draw(st.sampled_from(["gelu", "add", "maximum"])), noise(shape, dtype)
    if name == "gelu":
        y = x.astype(float) * (1 + np.vectorize(math.erf)(x.astype(float) / math.sqrt(2))) / 2
        return Problem(tk.ops.gelu(shape, dtype), {"x": x}, [y], TOLERANCE[dtype])
    other = noise(tuple(draw(st.sampled_from([size, 1])) for size in shape), dtype, 1)
    y = getattr(np, name)(x.astype(float), other.astype(float))
    return Problem(getattr(tk.ops, name)([shape, other.shape], dtype), {"x1": x, "x2": other}, [y], TOLERANCE[dtype])


@st.composite
def sorts(draw, most=600):
    shape, down = (draw(sizes(5)), draw(sizes(most))), draw(st.booleans())
    dtype = draw(st.one_of(FLOATS, st.sampled_from(["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"])))
    x, indices = noise(shape, dtype), draw(st.sampled_from(["positions", "given", None]))
    order = np.argsort(x.astype(float) * (-1 if down else 1), kind="stable")
    options = {"descending": down, "indices": indices, "reuse_source": draw(st.booleans())}
    k = draw(st.one_of(st.none(), st.integers(1, shape[1])))
    op = tk.ops.sort(shape, dtype, **options) if k is None else tk.ops.topk(shape, k, dtype, **options)
    given = {"indices": noise(shape, "uint32", 1)} if indices == "given" else {}
    carried = [np.take_along_axis(given["indices"], order, 1) if given else order] * bool(indices)
    inputs, outputs = {"x": x, **given}, [each[:, :k] for each in (np.take_along_axis(x, order, 1), *carried)]
    if draw(st.booleans()):  # the same along the first axis
        op = tk.ops.topk(shape[::-1], k or shape[1], dtype, axis=0, **options)
        inputs, outputs = {name: each.T for name, each in inputs.items()}, [each.T for each in outputs]
    return Problem(op, inputs, outputs, 0)


@st.composite
def attentions(draw, most=200):
    q_len, kv_len = sorted(draw(sizes(most)) for _ in range(2))
    (heads, kv_heads), dim, v_dim = draw(st.sampled_from([(1, 1), (2, 2), (4, 2)])), draw(sizes(40)), draw(sizes(40))
    dtype, causal, masked = draw(FLOATS), draw(st.booleans()), draw(st.booleans())
    shapes = {"q": (2, heads, q_len, dim), "k": (2, kv_heads, kv_len, dim), "v": (2, kv_heads, kv_len, v_dim)}
    shapes |= {"mask": (q_len, kv_len)} if masked else {}
    inputs = {name: noise(shape, dtype, seed) for seed, (name, shape) in enumerate(shapes.items())}
    q, k, v = (np.repeat(inputs[name].astype(float), heads // shapes[name][1], 1) for name in "qkv")
    scores = q @ k.swapaxes(-1, -2) / math.sqrt(dim) + (inputs["mask"].astype(float) if masked else 0)
    scores = np.where(np.tri(q_len, kv_len, kv_len - q_len), scores, -np.inf) if causal else scores
    window, page = draw(st.one_of(st.none(), sizes(most))), draw(st.sampled_from([None, 16]))
    scores = np.where(np.tri(q_len, kv_len, kv_len - q_len - window), -np.inf, scores) if window else scores
    options = {"kv_heads": kv_heads, "v_dim": v_dim, "mask": masked, "causal": causal, "window": window, "page": page}
    op = tk.ops.attention(2, heads, q_len, kv_len, dim, dtype, **options)
    return Problem(op, inputs, [softmax(scores) @ v], 2 * TOLERANCE[dtype])


def quantised(x):
    scale = np.abs(x.astype("float32")).max(-1, keepdims=True) / np.float32(127)
    return np.rint(x.astype("float32") / scale), scale[..., 0]


@st.composite
def quantised_matmuls(draw, most=200):
    n, k, dtype, bias = draw(sizes(most)), draw(sizes(most)), draw(FLOATS), draw(st.booleans())
    rows = draw(
        st.one_of(st.none(), st.lists(st.one_of(st.just(0), sizes(most // 2)), min_size=1, max_size=4).filter(any))
    )
    schemes = ["w8a8", "w8a8_dynamic", "w8a8_static", "w8a16", "w4a16", "fp8"] + (
        [None] * 3 if rows else ["mxfp8", "mxfp4"]
    )
    scheme = draw(st.sampled_from(schemes))
    group = (
        32
        if scheme in ("mxfp8", "mxfp4")
        else draw(st.sampled_from([None, 16, 24]))
        if scheme in ("w8a16", "w4a16")
        else None
    )
    m, lead, rng = sum(rows) if rows else draw(sizes(most)), (len(rows),) if rows else (), np.random.default_rng(0)
    small = [-3, -1.5, -0.5, 0, 1, 2, 4] if "fp" in (scheme or "") else range(-8, 8)  # which every scheme's types hold
    a = noise((m, k), dtype) if scheme in (None, "w8a8_dynamic", "w8a16", "w4a16") else rng.choice(small, (m, k))
    b = rng.choice(small, (*lead, k, n))
    inputs, left, right = {"a": a, "b": b}, a.astype(float), b.astype(float)
    blocks = (-(-k // group),) if group else ()
    if scheme:
        inputs["b_scale"] = scale = 2.0 ** rng.integers(-5, -1, (*lead, *blocks, n))
        right = right * (scale.repeat(group, -2)[..., :k, :] if group else scale[..., None, :])
    if scheme in ("w8a8", "fp8", "mxfp8", "mxfp4"):
        inputs["a_scale"] = scale = 2.0 ** rng.integers(-3, 1, (m, *blocks))
        left = left * (scale.repeat(group, 1)[:, :k] if group else scale[:, None])
    if scheme == "w8a8_dynamic":
        left = quantised(a)[0] * quantised(a)[1][:, None].astype(float)
    inputs |= {"bias": noise((*lead, n), "float32", 2)} if bias else {}
    if not rows:
        op = tk.ops.quant_matmul(m, n, k, dtype, scheme=scheme, group=group, bias=bias)
        return Problem(op, inputs, [left @ right + inputs.get("bias", 0)], TOLERANCE[dtype])
    owner, trans_b = np.repeat(np.arange(len(rows)), rows), draw(st.booleans())
    c = np.einsum("mk,mkn->mn", left, right[owner]) + (inputs["bias"][owner] if bias else 0)
    op = tk.ops.grouped_matmul(rows, n, k, dtype, bias=bias, trans_b=trans_b, scheme=scheme, group=group)
    return Problem(op, inputs | {"b": b.swapaxes(1, 2) if trans_b else b}, [c], TOLERANCE[dtype])


@st.composite
def convolutions(draw, most=200):
    dtype, kind = (
        draw(FLOATS),
        draw(st.sampled_from(["conv2d", "conv2d", "conv1d", "depthwise", "max_pool2d", "avg_pool2d"])),
    )
    window, stride, dilation, padding = (tuple(draw(st.integers(low, 3)) for _ in "hw") for low in (1, 1, 1, 0))
    groups, ins, outs = (
        (draw(sizes(20)), 1, 1)
        if kind not in ("conv1d", "conv2d")
        else (draw(st.integers(1, 2)), draw(sizes(40)), draw(sizes(40)))
    )
    dilation = (1, 1) if "pool" in kind else dilation
    image = [draw(sizes(max(1, most // 10))) + (taps - 1) * gap for taps, gap in zip(window, dilation)]
    if kind == "conv1d":
        image[0], window, padding = 1, (1, window[1]), (0, padding[1])
    x, weight = noise((2, groups * ins, *image), dtype), noise((groups * outs, ins, *window), dtype, 1)
    fill = -np.inf if kind == "max_pool2d" else 0
    framed = np.pad(x.astype(float), [(0, 0), (0, 0), *((each, each) for each in padding)], constant_values=fill)
    spread = [(taps - 1) * gap + 1 for taps, gap in zip(window, dilation)]
    seen = np.lib.stride_tricks.sliding_window_view(framed, spread, (2, 3))[
        :, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]
    ]
    layout = draw(st.sampled_from(["NCHW", "NC1HWC0"]))
    if "pool" in kind:
        assume(all(pad < taps for pad, taps in zip(padding, window)))
        op = getattr(tk.ops, kind)(x.shape, window, dtype, stride=stride, padding=padding, layout=layout)
        return Problem(op, {"x": x}, [seen.max((4, 5)) if fill else seen.mean((4, 5))], TOLERANCE[dtype])
    by_group = seen.reshape(2, groups, ins, *seen.shape[2:]), weight.astype(float).reshape(groups, outs, ins, *window)
    y = np.einsum("ngchwij,gocij->ngohw", *by_group).reshape(2, groups * outs, *seen.shape[2:4])
    inputs, options = {"x": x, "weight": weight}, {"stride": stride, "padding": padding, "dilation": dilation}
    if kind == "conv1d":
        inputs, y = {name: each[:, :, 0] for name, each in inputs.items()}, y[:, :, 0]
        options = {name: pair[1] for name, pair in options.items()}
    if bias := draw(st.booleans()):
        inputs["bias"] = noise(groups * outs, dtype, 2)
        y = y + inputs["bias"].astype(float).reshape(-1, *[1] * (y.ndim - 2))
    if draw(st.booleans()):
        inputs["residual"] = noise(y.shape, dtype, 3)
        options |= {"epilogue": lambda c, r: np.maximum(c, 0) + r, "epilogue_inputs": {"residual": (y.shape, dtype)}}
        y = np.maximum(y, 0) + inputs["residual"].astype(float)
    make = tk.ops.conv1d if kind == "conv1d" else tk.ops.conv2d
    op = make(inputs["x"].shape, inputs["weight"].shape, dtype, groups=groups, bias=bias, layout=layout, **options)
    return Problem(op, inputs, [y], TOLERANCE[dtype])


@st.composite
def layers(draw, most=200):
    shape, dtype = (draw(sizes(5)), draw(sizes(17)), draw(sizes(most))), draw(FLOATS)
    name = draw(
        st.sampled_from(
            [
                "layer_norm",
                "add_rms_norm",
                "group_norm",
                "swiglu",
                "rope",
                "dynamic_quant",
                "reduce",
                "argmax",
                "cumsum",
            ]
        )
    )
    axis, make = draw(st.integers(0, 2)), getattr(tk.ops, name)
    if name in ("swiglu", "rope"):
        axis = 2 if name == "rope" else axis
        shape = tuple(size * (1 + (at == axis)) for at, size in enumerate(shape))
    if name in ("reduce", "argmax", "cumsum") and draw(st.booleans()):
        dtype = draw(st.sampled_from(["int32", "int64"]))
    x, tolerance = noise(shape, dtype), TOLERANCE.get(dtype, 0)
    exact, inputs = x.astype(float), {"x": x}

    def more(key, shape):
        inputs[key] = noise(shape, dtype, len(inputs))
        return inputs[key].astype(float)

    def standard(rows):
        return (rows - rows.mean(-1, keepdims=True)) / np.sqrt(rows.var(-1, keepdims=True) + 1e-5)

    if name == "layer_norm":
        op, outputs = make(shape, dtype), [standard(exact) * more("weight", shape[2]) + more("bias", shape[2])]
    elif name == "add_rms_norm":
        added = exact + more("residual", shape)
        op, outputs = (
            make(shape, dtype),
            [added / np.sqrt((added**2).mean(-1, keepdims=True) + 1e-6) * more("weight", shape[2]), added],
        )
    elif name == "group_norm":
        groups = draw(st.sampled_from([count for count in range(1, 18) if shape[1] % count == 0]))
        normal = standard(exact.reshape(shape[0], groups, -1)).reshape(shape)
        op, outputs = (
            make(shape, groups, dtype),
            [normal * more("weight", shape[1])[:, None] + more("bias", shape[1])[:, None]],
        )
    elif name == "swiglu":
        gate, up = np.split(exact, 2, axis)
        op, outputs = make(shape, dtype, axis=axis), [gate / (1 + np.exp(-gate)) * up]
    elif name == "rope":
        half, interleaved, y = shape[2] // 2, draw(st.booleans()), exact.copy()
        first, second = (np.s_[..., ::2], np.s_[..., 1::2]) if interleaved else (np.s_[..., :half], np.s_[..., half:])
        turned = (exact[first] + 1j * exact[second]) * (
            more("cos", (shape[1], half)) + 1j * more("sin", (shape[1], half))
        )
        y[first], y[second] = turned.real, turned.imag
        op, outputs = make(shape, dtype, interleaved=interleaved), [y]
    elif name == "dynamic_quant":
        op, outputs, tolerance = make(shape, dtype), quantised(x), 1e-6
    elif name == "reduce":
        kind = draw(st.sampled_from(["sum", "max", "min", "mean"][: 3 + ("float" in dtype)]))
        op, outputs = make(shape, dtype, kind=kind, axis=axis), [getattr(exact, kind)(axis)]
    else:
        op, outputs = make(shape, dtype, axis=axis), [getattr(exact, name)(axis)]
    return Problem(op, inputs, outputs, 0 if name == "argmax" else 2 * tolerance)


@st.composite
def movements(draw, most=200):
    shape = tuple(draw(st.permutations([*draw(st.lists(sizes(9), max_size=3)), draw(sizes(most))])))
    dtype, name = (
        draw(st.sampled_from(["float16", "float32", "int8", "int64"])),
        draw(st.sampled_from(["transpose", "concat", "pad", "embedding", "scatter", "gather"])),
    )
    x, axis, rng, make = (
        noise(shape, dtype),
        draw(st.integers(0, len(shape) - 1)),
        np.random.default_rng(0),
        getattr(tk.ops, name),
    )
    other = (*shape[:axis], draw(sizes(40)), *shape[axis + 1 :])
    if name == "transpose":
        order = draw(st.permutations(range(len(shape))))
        return Problem(make(shape, order, dtype), {"x": x}, [x.transpose(order)], 0)
    if name == "concat":
        parts = [x, noise(other, dtype, 1), noise(shape, dtype, 2)]
        return Problem(
            make([shape, other, shape], dtype, axis=axis),
            dict(zip(("x0", "x1", "x2"), parts)),
            [np.concatenate(parts, axis)],
            0,
        )
    if name == "pad":
        pads = [(draw(st.sampled_from([0, 0, 1, 9])), draw(st.sampled_from([0, 0, 2]))) for _ in shape]
        return Problem(make(shape, pads, dtype, value=3), {"x": x}, [np.pad(x, pads, constant_values=3)], 0)
    if name == "gather":
        indices = rng.integers(shape[axis], size=other)
        return Problem(
            make(shape, other, dtype, axis=axis),
            {"x": x, "indices": indices},
            [np.take_along_axis(x, indices, axis)],
            0,
        )
    if name == "embedding":
        indices = rng.integers(shape[0], size=other[axis])
        return Problem(make(shape, len(indices), dtype), {"table": x, "indices": indices}, [x[indices]], 0)
    indices, y = rng.permutation(shape[0])[: other[axis]], x.copy()
    y[indices] = rows = noise((len(indices), *shape[1:]), dtype, 1)
    return Problem(
        make(shape, len(indices), dtype, index_dtype="int32"), {"cache": x, "indices": indices, "rows": rows}, [y], 0
    )


FAMILIES = {
    "matmul": matmuls,
    "row": row_ops,
    "elementwise": elementwise,
    "sort": sorts,
    "attention": attentions,
    "quantised": quantised_matmuls,
    "convolution": convolutions,
    "layer": layers,
    "movement": movements,
}
UNSEARCHED = {
    "swizzle": ["row", "column", "banded", "diagonal"],
    "stagger": [0, 1],
    "preload": [0, 1],
    "lookahead": [0, 1, 2, 3],
    "l2_split": [1, 2],
}


def random_plan(data, op, chip):
    """A legal tiling that is drawn key by key, with no regard to its speed."""
    rng = np.random.default_rng(data.draw(st.integers(0, 2**32)))

    def draw_one(space):
        tilings = space.sample(1, rng)
        assume(tilings)
        return tilings[0]

    try:
        variant = rng.choice(op.variants(chip))
        tiling = dict(tk.solve(op, chip, fix={"variant": str(variant)}, method=draw_one).tiling)
        changed = tiling | {
            key: values[rng.integers(len(values))] for key, values in UNSEARCHED.items() if key in tiling
        }
        if "k_parts" in tiling or variant == "single_core_split_k":
            changed["single_k"] = min(tiling["single_k"], int(rng.choice([32, 64, 1000])))
        return tk.solve(op, chip, fix=changed if tk.check(op, chip, changed).ok else tiling)
    except tk.TilekitError as error:
        assume("cannot run on" not in str(error))  # the chip lacks the dtype
        raise


def assert_matches(result, problem):
    assert len(result) == len(problem.outputs)
    for got, wanted in zip(result.values(), problem.outputs):
        wanted = np.asarray(wanted, float)
        limit = problem.tolerance * max(1, np.abs(wanted).max())
        np.testing.assert_allclose(got.values.astype(float), wanted, rtol=0, atol=limit)
