"""Every scalar op that the MLIR reader accepts, against the same function compiled and run by MLIR itself."""

import itertools
import math
import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import tilekit as tk
from tilekit.hardware.dtypes import numpy_dtype
from tilekit.model.mlir.ir import TYPE_NAMES
from tilekit.model.mlir.scalars import ON_FLOATS, ON_INTEGERS

RUNNER = shutil.which("mlir-runner-22")
LOWERING = """convert-elementwise-to-linalg one-shot-bufferize=bufferize-function-boundaries convert-linalg-to-loops
math-extend-to-supported-types convert-math-to-funcs arith-expand=include-bf16 convert-scf-to-cf canonicalize
expand-strided-metadata convert-math-to-llvm=approximate-log1p=0 convert-math-to-libm
convert-vector-to-llvm convert-to-llvm reconcile-unrealized-casts"""
FLOATS = [0.0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 0.49999997, 1e-8, 0.1, 3.5, 5, 9, -7.25, 200, 8388609, 3e9, 1e30]
FLOATS += [math.inf, -math.inf, math.nan]


class Case(NamedTuple):
    """`line` computes from %a, %b and %c into %e. `defined` says on which operands MLIR gives it a value."""

    line: str
    given: tuple[str, ...]
    made: str
    defined: object = lambda *operands: True


def width(kind):
    return int(kind.lstrip("bfi"))


def edges(kind):
    if kind == "i1":
        return [False, True]
    top = 2 ** (width(kind) - 1)
    return FLOATS if "f" in kind else [0, 1, -1, 2, -2, 3, 7, -7, 100, top - 1, -top, 1 - top]


def plain(op, kind, arity=2, made=None, **options):
    return Case(f"{op} {', '.join(['%a', '%b', '%c'][:arity])} : A", (kind,) * arity, made or kind, **options)


def named(op, given, made, **options):
    ins = f"{', '.join(['%a', '%b', '%c'][: len(given)])} : {', '.join('ABC'[: len(given)])}"
    return Case(f"linalg.{op} ins({ins}) outs(%e : OUT) -> OUT", given, made, **options)


def in_range(kind, unsigned):
    low = 0 if unsigned else -(2 ** (width(kind) - 1))
    return lambda x: math.isfinite(x) and low <= int(x) < low + 2 ** width(kind)


def float_cases(kind):
    binary = ("powf", "atan2", "copysign")
    cannot_run = {"arith.maxf", "arith.minf", "math.isinf"}  # MLIR 22 lacks the first two, and cannot lower the last
    if kind == "bf16":
        cannot_run.add("math.copysign")  # compiled, it loses the sign of -0, which MLIR's own folder keeps
    for op in sorted({*ON_FLOATS, "math.rsqrt", "math.erfc", "math.round"} - cannot_run):
        arity = 2 if op.endswith(binary) or (op.startswith("arith") and op != "arith.negf") else 1
        options = {"defined": lambda x: not 0 < abs(x) < 0.01} if op == "math.expm1" else {}  # lowered as exp(x) - 1
        yield plain(op, kind, arity, "i1" if ".is" in op else kind, **options)
    for test in "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true".split():  # noqa: SIM905
        yield plain(f"arith.cmpf {test},", kind, made="i1")
    if kind != "f64":
        yield plain("math.fma", kind, 3)
    yield Case("math.fpowi %a, %b : A, B", (kind, "i32"), kind, lambda x, power: abs(power) < 9 or abs(x) in (0, 1))
    for op in ("add", "sub", "mul", "div", "max", "min", "powf"):
        yield named(op, (kind, kind), kind)
    for op in ("abs", "negf", "round", "square", "reciprocal", "rsqrt", "ceil", "floor"):
        yield named(op, (kind,), kind)


def integer_cases(kind):
    lowest = -(2 ** (width(kind) - 1))

    def divides(x, y):
        return y != 0 and (kind != "i1" or not x) and (x, y) != (lowest, -1)

    unsigned = ("maxui", "minui", "divui", "remui", "shrui", "ceildivui")
    for op in (*ON_INTEGERS, *(f"arith.{each}" for each in (*unsigned, "divsi", "ceildivsi"))):
        if "div" in op or "rem" in op:
            yield plain(op, kind, defined=(lambda x, y: y != 0) if op.endswith("ui") else divides)
        elif ".sh" in op:
            yield plain(op, kind, defined=lambda x, y: 0 <= y < width(kind))
        else:
            yield plain(op, kind, 1 if op == "math.absi" else 2)
    for test in "eq ne slt sle sgt sge ult ule ugt uge".split():  # noqa: SIM905
        yield plain(f"arith.cmpi {test},", kind, made="i1")
    for op in ("add", "mul", "max", "min"):
        if kind != "i1" or op in ("add", "mul"):
            yield named(op, (kind, kind), kind)
    if kind != "i1":
        yield plain("math.ipowi", kind, defined=lambda x, y: x != 0 or y >= 0)
        yield named("div", (kind, kind), kind, defined=divides)
        yield named("div_unsigned", (kind, kind), kind, defined=lambda x, y: y != 0)
        yield named("elementwise kind=#linalg.elementwise_kind<max_unsigned>", (kind, kind), kind)


def cast_cases(kind):
    for other, unsigned in itertools.product(("i1", "i8", "i32", "i64", "f16", "f32", "f64"), (False, True)):
        sign, options = "u" if unsigned else "s", {}
        if other == kind or ("f" in kind and "f" in other and width(kind) == width(other)):
            continue
        if "f" in kind and "f" in other:
            op = "extf" if width(kind) < width(other) else "truncf"
        elif "f" in kind:
            op, options = f"fpto{sign}i", {"defined": in_range(other, unsigned)}
        else:
            op = f"{sign}itofp" if "f" in other else f"ext{sign}i" if width(kind) < width(other) else "trunci"
        yield Case(f"arith.{op} %a : A to OUT", (kind,), other, **options)
        yield named(f"copy {{cast = #linalg.type_fn<cast_{'un' * unsigned}signed>}}", (kind,), other, **options)


def operands_of(case):
    with np.errstate(over="ignore"):
        values = [np.array(edges(kind)).astype(numpy_dtype(TYPE_NAMES[kind])) for kind in case.given]
    points = [each for each in itertools.product(*values) if case.defined(*(x.item() for x in each))]
    return [np.array(column) for column in zip(*points[:: 1 + 16 * (len(values) == 3)])]


def function(name, case, size):
    kinds = {letter: f"tensor<{size}x{kind}>" for letter, kind in zip("ABC", case.given)}
    arguments = ", ".join(f"%{letter.lower()}: {letter}" for letter in kinds)
    text = (
        f"func.func @{name}({arguments}) -> OUT {{\n%e = tensor.empty() : OUT\n%y = {case.line}\nreturn %y : OUT\n}}\n"
    )
    for letter, kind in (*kinds.items(), ("OUT", f"tensor<{size}x{case.made}>")):
        text = text.replace(f" {letter}", f" {kind}")
    return text


def caller(number, case, arrays):
    """Prints the bits of each result."""
    size, bits = len(arrays[0]), f"i{width(case.made)}"
    kinds, made = [f"tensor<{size}x{kind}>" for kind in case.given], f"tensor<{size}x{case.made}>"
    names = [f"%x{number}_{slot}" for slot in range(len(arrays))]
    lines = []
    for name, array, kind in zip(names, arrays, kinds):
        payload = str(array.tolist()).lower() if array.dtype == bool else f'"0x{array.tobytes().hex()}"'
        lines.append(f"{name} = arith.constant dense<{payload}> : {kind}")
    return "\n".join(lines) + (
        f"\n%y{number} = func.call @f{number}({', '.join(names)}) : ({', '.join(kinds)}) -> {made}\n"
        f"%n{number} = arith.constant {size} : index\nscf.for %i = %zero to %n{number} step %one {{\n"
        f"%v = tensor.extract %y{number}[%i] : {made}\n%bits = arith.bitcast %v : {case.made} to {bits}\n"
        f"vector.print %bits : {bits}\n}}\n"
    )


def run_by_mlir(cases, operands):
    text = "".join(function(f"f{n}", case, len(arrays[0])) for n, (case, arrays) in enumerate(zip(cases, operands)))
    text += "func.func @main() {\n%zero = arith.constant 0 : index\n%one = arith.constant 1 : index\n"
    text += "".join(map(caller, itertools.count(), cases, operands)) + "return\n}\n"
    library = next(Path(RUNNER).resolve().parents[1].glob("lib/libmlir_c_runner_utils.so*"))
    lower = ["mlir-opt-22", *(f"--{each}" for each in LOWERING.split())]
    exact = "--mattr=-avx512bf16,-avxneconvert"  # these round to bfloat16 with subnormals flushed to zero
    for command in (lower, [RUNNER, exact, "--entry-point-result=void", f"--shared-libs={library}"]):
        done = subprocess.run(command, input=text, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[:2000]
        text = done.stdout.replace(" {fastmath = #arith.fastmath<contract>}", "")  # which the runner cannot parse
    printed = map(int, text.split())
    for case, arrays in zip(cases, operands):
        bits = np.array(list(itertools.islice(printed, len(arrays[0]))))
        yield bits != 0 if case.made == "i1" else bits.astype(f"int{width(case.made)}").view(TYPE_NAMES[case.made])


@pytest.mark.skipif(not RUNNER and "CI" not in os.environ, reason="needs mlir-22-tools")
@pytest.mark.parametrize(
    "kind",
    ["f32", "i8", "i1", *(pytest.param(each, marks=pytest.mark.slow) for each in "f16 bf16 f64 i32 i64".split())],  # noqa: SIM905
)
def test_scalar_ops_agree_with_mlir_on_edge_values(kind):
    cases = [*(float_cases if "f" in kind else integer_cases)(kind), *cast_cases(kind)]
    operands, wrong = list(map(operands_of, cases)), []
    for case, arrays, right in zip(cases, operands, run_by_mlir(cases, operands)):
        (got,) = tk.mlir.load(function("main", case, len(arrays[0]))).evaluate(*arrays)
        if "f" in case.made:
            is_exact = not any(word in case.line for word in ("math.", "powf", "rsqrt")) or "round" in case.line
            tolerance = 0 if is_exact else {"f16": 2e-3, "bf16": 2e-2, "f32": 1e-5, "f64": 1e-12}[case.made]
            floor = 3e-7 if case.line.startswith("math.erf ") else 1e-40  # erf is held to an absolute error
            agree = np.isclose(got.astype(float), right.astype(float), tolerance, floor, equal_nan=True)
        else:
            agree = got == right
        if not agree.all():
            at = np.argmin(agree)
            wrong.append(f"{case.line} to {case.made} of {[each[at] for each in arrays]}: {got[at]}, not {right[at]}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize(
    ("case", "values", "right"),
    [
        (named("copy {cast = #linalg.type_fn<cast_unsigned>}", ("i8",), "i32"), [-1, -128], [255, 128]),
        (plain("math.round", "f32", 1), [0.49999997, 8388609, -2.5], [0, 8388609, -3]),
        (plain("math.erfc", "f32", 1), [3.5, 5, -1], [math.erfc(x) for x in (3.5, 5, -1)]),
        (plain("math.isinf", "f32", 1, "i1"), [-math.inf, math.nan, 3e38], [1, 0, 0]),
        (Case("math.clampf %a to [%a, %a] : A", ("f32",), "f32"), [1, 2], [1, 2]),
        (Case("arith.constant dense<[18446744073709551615, -2]> : OUT", ("i64",), "i64"), [0, 0], [-1, -2]),
    ],
)
def test_a_plan_gives_mlirs_values_too(case, values, right):
    model = tk.mlir.load(function("main", case, len(values)))
    np.testing.assert_allclose(model.evaluate(values)[0], right, rtol=1e-5)
    np.testing.assert_allclose(tk.execute(tk.solve(model, "910B1"), values).y, right, rtol=1e-5)


def test_a_rounding_mode_is_not_ignored():
    with pytest.raises(tk.TilekitError, match="rounding mode"):
        tk.mlir.load(function("main", Case("arith.truncf %a toward_zero : A to OUT", ("f32",), "f16"), 2))
