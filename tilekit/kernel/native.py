"""The inner loops of the search, compiled once by LLVM: a tape of array operations, and a trace in (max, +).

Neither knows a kernel. What they run is data, so nothing is compiled for each op or shape.
"""

from __future__ import annotations

import ctypes
import functools
import re
from typing import Any, NamedTuple

import numpy as np

WIDTH = 8  # numbers in one vector
TICKS_PER_US = 2.0**30  # delays are rounded up to this binary grid, on which sums are exact in any order
BLOCK = 64  # rows that the tape works on at a time, so that its registers stay in cache

# Floats hold whole numbers exactly up to 2**53, and divide several times faster than integers.
_VECTOR_OPS = {
    "add": "%r = fadd V %a, %b",
    "sub": "%r = fsub V %a, %b",
    "mul": "%r = fmul V %a, %b",
    "div": "%r = fdiv V %a, %b",
    "floordiv": "%q = fdiv V %a, %b\n%r = call V @llvm.floor.v8f64(V %q)",
    "ceildiv": "%q = fdiv V %a, %b\n%r = call V @llvm.ceil.v8f64(V %q)",
    "min": "%t = fcmp olt V %a, %b\n%r = select MASK %t, V %a, V %b",
    "max": "%t = fcmp ogt V %a, %b\n%r = select MASK %t, V %a, V %b",
    **{op: f"%t = fcmp o{op} V %a, %b\n%r = select MASK %t, V ALL(1.0), V ALL(0.0)" for op in ("lt", "le", "eq")},
    "where": "%t = fcmp one V %a, ALL(0.0)\n%r = select MASK %t, V %b, V %c",
    "given_or": "%t = fcmp ord V %a, %a\n%r = select MASK %t, V %a, V %b",
    # A mantissa that is not zero carries into the exponent, which rounds the logarithm up.
    "log2": "%x = bitcast V %a to BITS\n%y = add BITS %x, ALL(4503599627370495)\n%e = lshr BITS %y, ALL(52)\n"
    "%f = sitofp BITS %e to V\n%r = fsub V %f, ALL(1023.0)",
    "pow2": "%x = fptosi V %a to BITS\n%e = add BITS %x, ALL(1023)\n%y = shl BITS %e, ALL(52)\n"
    "%r = bitcast BITS %y to V",
}
TAPE_OPS = {name: number for number, name in enumerate((*_VECTOR_OPS, "number", "load", "store", "sum"))}


def _loop(name: str, count: str, step: int | str, body: str, then: str) -> str:
    """A loop of `name`.i from 0 to `count`, which runs at least once."""
    return f"""
    br label %{name}
    {name}:
    %{name}.i = phi i64 [0, %{name}.entry], [%{name}.next, %{name}.end]
    {body}
    br label %{name}.end
    {name}.end:
    %{name}.next = add i64 %{name}.i, {step}
    %{name}.more = icmp slt i64 %{name}.next, {count}
    br i1 %{name}.more, label %{name}, label %{then}""".replace(
        f"br label %{name}\n", f"br label %{name}.entry\n{name}.entry:\nbr label %{name}\n", 1
    )


def _read(name: str, kind: str, array: str, index: str) -> str:
    element = "double" if kind == "V" else kind
    address = f"%{name}.at = getelementptr {element}, ptr {array}, i64 {index}\n"
    return address + f"%{name} = load {kind}, ptr %{name}.at, align 8\n"


def _write(name: str, kind: str, array: str, index: str) -> str:
    return (
        f"%{name}.to = getelementptr double, ptr {array}, i64 {index}\nstore {kind} %{name}, ptr %{name}.to, align 8\n"
    )


def _spread(name: str, number: str) -> str:
    return (
        f"%{name}.one = insertelement V poison, double {number}, i64 0\n"
        f"%{name} = shufflevector V %{name}.one, V poison, <8 x i32> zeroinitializer\n"
    )


def _fields(row: str, names: tuple[str, ...]) -> str:
    """The whole numbers of one instruction."""
    return f"%instruction = getelementptr i64, ptr %code, i64 {row}\n" + "".join(
        _read(name, "i64", "%instruction", str(column)) for column, name in enumerate(names)
    )


def _on_cells(op: str, table: str, body: str) -> str:
    """An op on row `b` of a table, which is (its first number, its row's length, the column of each of the block)."""
    text = f"on.{op}:\n%{op}.table = getelementptr [3 x i64], ptr %tables, i64 {table}\n"
    for place, (name, kind) in enumerate((("data", "ptr"), ("length", "i64"), ("taken", "ptr"))):
        text += _read(f"{op}.{name}", kind, f"%{op}.table", str(place))
    text += f"%{op}.row = mul i64 %{op}.length, %b\n%{op}.line = getelementptr double, ptr %{op}.data, i64 %{op}.row"
    cell = f"%{op}.wanted = add i64 %block.i, %{op}.i\n" + _read(f"{op}.column", "i64", f"%{op}.taken", f"%{op}.wanted")
    cell += _read(f"{op}.cell", "double", f"%{op}.line", f"%{op}.column")
    return text + _loop(op, "%rows", 1, cell + body, "done")


def _tape() -> str:
    """Instructions are (op, result, a, b, c)."""
    cases = []
    for op, text in _VECTOR_OPS.items():
        body = "".join(_read(f"{op}.{name}", "V", f"%{name.upper()}", f"%{op}.i") for name in "abc")
        body += re.sub(r"%(\w)\b", rf"%{op}.\1", text) + "\n" + _write(f"{op}.r", "V", "%R", f"%{op}.i")
        cases.append(f"on.{op}:" + _loop(op, "%rows", WIDTH, body, "done"))
    number = _read("scalar", "double", "%numbers", "%a") + _spread("same", "%scalar")
    cases.append(
        f"on.number:\n{number}" + _loop("number", "%rows", WIDTH, _write("same", "V", "%R", "%number.i"), "done")
    )
    cases.append(_on_cells("load", "%a", _write("load.cell", "double", "%R", "%load.i")))
    added = _read("term", "double", "%A", "%sum.i") + "%total = fadd double %sum.cell, %term\n"
    cases.append(_on_cells("sum", "%c", added + _write("total", "double", "%sum.line", "%sum.column")))
    store = _read("kept", "double", "%A", "%store.i") + "%place = add i64 %first, %store.i\n"
    cases.append(
        "on.store:\n%line = mul i64 %b, %count\n%first = add i64 %line, %block.i"
        + _loop("store", "%rows", 1, store + _write("kept", "double", "%out", "%place"), "done")
    )
    step = _fields("%step.i", ("op", "r", "a", "b", "c"))
    step += "".join(
        f"%{name.upper()} = getelementptr [{BLOCK} x double], ptr %registers, i64 %{name}\n" for name in "rabc"
    )
    step += (
        f"switch i64 %op, label %done [{' '.join(f'i64 {code}, label %on.{op}' for op, code in TAPE_OPS.items())}]\n"
    )
    block = f"%left = sub i64 %count, %block.i\n%few = icmp slt i64 %left, {BLOCK}\n"
    block += f"%rows = select i1 %few, i64 %left, i64 {BLOCK}\n"
    block += _loop("step", "%size", 5, step + "\n".join(cases) + "\ndone:", "ran") + "\nran:"
    arguments = "ptr %code, i64 %size, ptr %registers, ptr %numbers, ptr %tables, ptr %out, i64 %count"
    return f"define void @tape({arguments}) {{{_loop('block', '%count', BLOCK, block, 'exit')}\nexit:\nret void\n}}"


def _larger(name: str, delayed: str, delay: str, other: str) -> str:
    return (
        f"%{name}.sum = fadd V %{delayed}, %{delay}\n%{name}.test = fcmp ogt V %{name}.sum, %{other}\n"
        f"%{name} = select MASK %{name}.test, V %{name}.sum, V %{other}\n"
    )


def _relax() -> str:
    """Instructions are (result, a, delay, b), for ``states[result] = max(states[a] + delays[delay], states[b])``."""
    inner = _read("x", "V", "%A", "%column.i") + _read("y", "V", "%B", "%column.i") + _larger("z", "x", "added", "y")
    step = (
        _fields("%step.i", ("r", "a", "d", "b"))
        + _read("delay", "double", "%delays", "%d")
        + f"%scaled = fmul double %delay, {TICKS_PER_US}\n%ticks = call double @llvm.ceil.f64(double %scaled)\n"
        + f"%rounded = fdiv double %ticks, {TICKS_PER_US}\n"
        + _spread("added", "%rounded")
    )
    for name in "rab":
        step += f"%{name}.row = mul i64 %{name}, %width\n"
        step += f"%{name.upper()} = getelementptr double, ptr %states, i64 %{name}.row\n"
    step += _loop("column", "%width", WIDTH, inner + _write("z", "V", "%R", "%column.i"), "done") + "\ndone:"
    arguments = "ptr %code, i64 %size, ptr %delays, ptr %states, i64 %width"
    return f"define void @relax({arguments}) {{{_loop('step', '%size', 4, step, 'exit')}\nexit:\nret void\n}}"


def _product() -> str:
    """``out = matrix ⊗ states``, passing over the entries of the matrix that are -inf, as most are."""
    inner = (
        _read("x", "V", "%from", "%column.i") + _read("y", "V", "%into", "%column.i") + _larger("z", "x", "added", "y")
    )
    entry = _read("delay", "double", "%entries", "%k.i") + "%linked = fcmp ogt double %delay, 0xFFF0000000000000\n"
    entry += "br i1 %linked, label %add, label %done\nadd:\n" + _spread("added", "%delay")
    entry += "%source = mul i64 %k.i, %width\n%from = getelementptr double, ptr %states, i64 %source\n"
    entry += _loop("column", "%width", WIDTH, inner + _write("z", "V", "%into", "%column.i"), "done") + "\ndone:"
    row = "%line = mul i64 %row.i, %pitch\n%entries = getelementptr double, ptr %matrix, i64 %line\n"
    row += "%target = mul i64 %row.i, %width\n%into = getelementptr double, ptr %out, i64 %target\n"
    row += _spread("never", "0xFFF0000000000000")
    row += _loop("clear", "%width", WIDTH, _write("never", "V", "%into", "%clear.i"), "cleared") + "\ncleared:"
    row += _loop("k", "%rows", 1, entry, "summed") + "\nsummed:"
    arguments = "ptr %matrix, i64 %rows, i64 %pitch, ptr %states, ptr %out, i64 %width"
    return f"define void @product({arguments}) {{{_loop('row', '%rows', 1, row, 'exit')}\nexit:\nret void\n}}"


def _trace() -> str:
    """Records are (address, size, words that follow): steps for `_relax` and their delays, or a matrix and -pitch."""
    record = _fields("%record.i", ("where", "length", "words")) + "%held = inttoptr i64 %where to ptr"
    record += """
    %skip = add i64 %words, 3
    %is_matrix = icmp slt i64 %length, 0
    br i1 %is_matrix, label %matrix, label %steps
    steps:
    %delays = getelementptr i64, ptr %instruction, i64 3
    call void @relax(ptr %held, i64 %length, ptr %delays, ptr %states, i64 %width)
    br label %done
    matrix:
    %pitch = sub i64 0, %length
    call void @product(ptr %held, i64 %rows, i64 %pitch, ptr %states, ptr %spare, i64 %width)
    %cells = mul i64 %rows, %width"""
    moved = _read("x", "V", "%spare", "%cell.i") + _write("x", "V", "%states", "%cell.i")
    record += _loop("cell", "%cells", WIDTH, moved, "done") + "\ndone:"
    arguments = "ptr %code, i64 %size, ptr %states, ptr %spare, i64 %rows, i64 %width"
    return f"define void @trace({arguments}) {{{_loop('record', '%size', '%skip', record, 'exit')}\nexit:\nret void\n}}"


class Native(NamedTuple):
    """The compiled loops, whose arguments are addresses and counts. The engine owns their code."""

    tape: Any
    trace: Any
    engine: Any


@functools.cache
def native() -> Native:
    """The loops, compiled for this processor on first use."""
    import llvmlite.binding as llvm

    used = ("V @llvm.floor.v8f64(V)", "V @llvm.ceil.v8f64(V)", "double @llvm.ceil.f64(double)")
    text = "\n".join([*(f"declare {each}" for each in used), _tape(), _relax(), _product(), _trace()])
    text = re.sub(r"ALL\((.*?)\)", lambda m: f"splat ({'double' if '.' in m[1] else 'i64'} {m[1]})", text)
    for short, kind in (("V", "double"), ("MASK", "i1"), ("BITS", "i64")):
        text = re.sub(rf"(?<![%\w]){short}\b", f"<{WIDTH} x {kind}>", text)
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), opt=1
    )
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(text), machine)
    engine.finalize_object()
    tape = ctypes.PYFUNCTYPE(None, *[ctypes.c_int64] * 7)(engine.get_function_address("tape"))
    trace = ctypes.PYFUNCTYPE(None, ctypes.c_char_p, *[ctypes.c_int64] * 5)(engine.get_function_address("trace"))
    return Native(tape, trace, engine)


def address(array: np.ndarray) -> int:
    """Where a C-contiguous, writable array's numbers start."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
