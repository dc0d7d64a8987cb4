"""Random ops, each with its inputs and with what NumPy makes of them, and random legal tilings."""

import math
from typing import NamedTuple

import ml_dtypes
import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

import tilekit as tk

CHIPS = st.sampled_from(["910B1", "910B4", "310P3", "950PR"])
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
    return Problem(op, {"x": x, **given}, [each[:, :k] for each in (np.take_along_axis(x, order, 1), *carried)], 0)


@st.composite
def attentions(draw, most=100):
    q_len, kv_len = sorted(draw(sizes(most)) for _ in range(2))
    (heads, kv_heads), dim, v_dim = draw(st.sampled_from([(1, 1), (2, 2), (4, 2)])), draw(sizes(40)), draw(sizes(40))
    dtype, causal, masked = draw(FLOATS), draw(st.booleans()), draw(st.booleans())
    shapes = {"q": (2, heads, q_len, dim), "k": (2, kv_heads, kv_len, dim), "v": (2, kv_heads, kv_len, v_dim)}
    shapes |= {"mask": (q_len, kv_len)} if masked else {}
    inputs = {name: noise(shape, dtype, seed) for seed, (name, shape) in enumerate(shapes.items())}
    q, k, v = (np.repeat(inputs[name].astype(float), heads // shapes[name][1], 1) for name in "qkv")
    scores = q @ k.swapaxes(-1, -2) / math.sqrt(dim) + (inputs["mask"].astype(float) if masked else 0)
    scores = np.where(np.tri(q_len, kv_len, kv_len - q_len), scores, -np.inf) if causal else scores
    op = tk.ops.attention(
        2, heads, q_len, kv_len, dim, dtype, kv_heads=kv_heads, v_dim=v_dim, mask=masked, causal=causal
    )
    return Problem(op, inputs, [softmax(scores) @ v], 2 * TOLERANCE[dtype])


FAMILIES = {"matmul": matmuls, "row": row_ops, "elementwise": elementwise, "sort": sorts, "attention": attentions}


def random_plan(data, op, chip):
    """A legal tiling that is drawn key by key, with no regard to its speed."""
    rng = np.random.default_rng(data.draw(st.integers(0, 2**32)))

    def walk(space):
        for _ in range(50):
            tiling = {}
            while (step := space.choices(tiling)) and step[1]:
                tiling[step[0]] = step[1][rng.integers(len(step[1]))]
            if step is None and space.cost(tiling) < math.inf:
                return
        assume(False)

    try:
        return tk.solve(op, chip, method=walk)
    except tk.TilekitError as error:
        assume("no path" not in str(error))
        raise


def assert_matches(result, problem):
    assert len(result) == len(problem.outputs)
    for got, wanted in zip(result.values(), problem.outputs):
        wanted = np.asarray(wanted, float)
        limit = problem.tolerance * max(1, np.abs(wanted).max())
        np.testing.assert_allclose(got.values.astype(float), wanted, rtol=0, atol=limit)
