"""The vector instructions for one step of a formula, with the detours that an architecture needs."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from tilekit.hardware.dtypes import FLOATS, INTEGERS, bits, is_float
from tilekit.hardware.isa import InstructionSet
from tilekit.kernel.expr import Term
from tilekit.kernel.ir import Instruction

Shape = tuple[Term, ...]
MASK = "mask"  # a comparison's result, one bit for each element
SCALAR = "scalar"  # the detour of last resort: the scalar unit, element by element


class Routine(NamedTuple):
    """An operation as instructions, and the tiles of temporary space that it takes, as the vendor's library does."""

    instructions: str
    temporaries: int = 0


_SINE = "muls round muls sub muls sub mul muls adds mul adds mul adds mul"
ROUTINES = {
    **{name: Routine(own) for name, own in {"subtract": "sub", "multiply": "mul", "divide": "div"}.items()},
    **{name: Routine(name) for name in ("add", "exp", "sqrt")},
    **dict.fromkeys(("maximum", "fmax"), Routine("max")),
    **dict.fromkeys(("minimum", "fmin"), Routine("min")),
    **dict.fromkeys(("less", "less_equal", "greater", "greater_equal", "equal", "not_equal"), Routine("compare")),
    **dict.fromkeys(("floor", "ceil", "rint", "trunc"), Routine("round")),
    **dict.fromkeys(("log2", "log10"), Routine("ln muls")),
    **dict.fromkeys(("isinf", "isfinite"), Routine("abs compare")),
    **dict.fromkeys(("logical_and", "bitwise_and"), Routine("and")),
    **dict.fromkeys(("logical_or", "bitwise_or"), Routine("or")),
    **dict.fromkeys(("logical_not", "invert"), Routine("not")),
    **dict.fromkeys(("logical_xor", "bitwise_xor"), Routine("or and not and", 1)),
    **dict.fromkeys(("sin", "cos"), Routine(_SINE, 3)),
    "tan": Routine(f"{_SINE} {_SINE} div", 4),
    "positive": Routine(""),
    "negative": Routine("muls"),
    "absolute": Routine("abs"),
    "square": Routine("mul"),
    "reciprocal": Routine("rec"),
    "log": Routine("ln"),
    "exp2": Routine("muls exp"),
    "expm1": Routine("exp adds"),
    "log1p": Routine("adds ln"),
    "isnan": Routine("compare"),
    "where": Routine("select"),
    "sign": Routine("compare select compare select", 1),
    "floor_divide": Routine("div round"),
    "remainder": Routine("div round mul sub", 1),
    "left_shift": Routine("shift_left_by_tensor"),
    "right_shift": Routine("shift_right_by_tensor"),
    "power": Routine("abs ln mul exp compare select", 4),
    "tanh": Routine("mins muls exp adds adds div", 1),
    "erf": Routine("mins maxs mul muls adds mul adds mul adds mul adds div", 3),
}
WITH_A_NUMBER = {"add": "adds", "sub": "adds", "mul": "muls", "max": "maxs", "min": "mins"}
WITH_A_NUMBER |= {"shift_left_by_tensor": "shift_left", "shift_right_by_tensor": "shift_right"}
_OTHERWISE = {"adds": "duplicate add", "muls": "duplicate mul", "maxs": "duplicate max", "mins": "duplicate min"}
_OTHERWISE |= {"abs": "muls max"}
_ANY_SIGN = frozenset(("add", "sub", "mul", "adds", "muls", "duplicate", "shift_left"))
_ANY_TYPE = frozenset(("and", "or", "not", "select", "duplicate", "copy", "gather", "gathermask", "scatter", "brcb"))
_ANY_TYPE |= {"trans_data_to_5hd"}
_ON_TWO_WORDS = {"add": 4, "sub": 4, "adds": 4, "mul": 10, "muls": 10, "max": 6, "min": 6, "compare": 5}
_EXACT_BITS = {"float16": 11, "bfloat16": 8, "float32": 24, "float64": 53}  # of the integers that each holds


class Assembler:
    """Collects the instructions of one stage."""

    def __init__(self, isa: InstructionSet) -> None:
        self.isa = isa
        self.code: list[Instruction] = []

    def carrier(self, names: Sequence[str], dtype: str) -> str:
        """The narrowest type that holds `dtype` and has all these instructions; `dtype` itself if there is none."""
        exact_in_floats = is_float(dtype) or set(names) <= {"compare", "select", "max", "min", "maxs", "mins", "abs"}
        wider = [other for other in ("int16", "int32", *["float32"] * exact_in_floats) if _holds(other, dtype)]
        return next((each for each in (dtype, *wider) if all(self._spelling(name, each) for name in names)), dtype)

    def emit(self, name: str, dtype: str, shape: Shape, walk: str = "flat", count: Term = 1) -> None:
        """One instruction, or what stands in for it."""
        spelled = self._spelling(name, dtype)
        for own, own_dtype, times in spelled or ():
            self.code.append(Instruction(own, own_dtype, shape, walk, count * times))
        if not spelled:
            self._offered(dtype)
            self.code.append(
                Instruction(SCALAR, dtype, shape[:-1] + (1,) if walk == "per row" else shape, "elements", count)
            )

    def _spelling(self, name: str, dtype: str) -> list[tuple[str, str, int]] | None:
        """The instructions, their dtypes and how many of each, that do the work of `name` on `dtype`."""
        isa, width = self.isa, bits(dtype)
        if isa.has(name, dtype):
            return [(name, dtype, 1)]
        if name == "round":
            if not is_float(dtype):
                return [("or", "uint16", 1)]
            pairs = [(dtype, dtype)] if (dtype, dtype) in isa.casts else [(dtype, "int32"), ("int32", dtype)]
            return [("cast", ">".join(pair), 1) for pair in pairs] if isa.casts.issuperset(pairs) else None
        if name in _ANY_SIGN and dtype.startswith("uint") and isa.has(name, dtype[1:]):
            return [(name, dtype[1:], 1)]
        if name in _ANY_TYPE:  # it only moves bits, so any type of that width serves, or several narrower words
            words = [each for each in (*INTEGERS, *FLOATS) if isa.has(name, each)]
            fitting = [
                each for each in words if bits(each) <= width or name in ("and", "or", "not", "copy", "duplicate")
            ]
            if fitting:
                word = min(fitting, key=lambda each: abs(bits(each) - width))
                return [(name, word, max(1, width // bits(word)))]
        if name == "copy":
            return self._spelling("or", dtype)
        if dtype in ("int64", "uint64") and name in _ON_TWO_WORDS and isa.has(name, "int32"):
            return [(name, "int32", _ON_TWO_WORDS[name])]  # the low and high words, with their carries
        parts = [self._spelling(part, dtype) for part in _OTHERWISE.get(name, "").split()]
        return [each for part in parts for each in part or ()] if parts and all(parts) else None

    def convert(self, source: str, target: str, shape: Shape) -> None:
        """From one dtype to another, by as few casts as lose nothing on the way."""
        if source == target:
            return
        if source == MASK:
            chosen = target if self.isa.has("select", target) else "float32" if bits(target) > 16 else "float16"
            self.emit("select", chosen, shape)
            return self.convert(chosen, target, shape)
        if target == MASK:
            compared = self.carrier(["compare"], source)
            self.convert(source, compared, shape)
            return self.emit("compare", compared, shape)
        if not is_float(source) and not is_float(target) and bits(source) == bits(target):
            return
        route = _route(self.isa, source, target)
        if route is None:
            self._offered(source)
            self._offered(target)
            self.code.append(Instruction(SCALAR, target, shape, "elements"))
        self.code += [Instruction("cast", f"{a}>{b}", shape) for a, b in zip(route or (), (route or ())[1:])]

    def _offered(self, dtype: str) -> None:
        """The scalar unit knows integers, float16 and float32. Any other type needs the vector unit's own casts."""
        if dtype not in (*INTEGERS, "float16", "float32"):
            lacked = f"vector instruction for this work on {dtype}"

            def knows(other: InstructionSet) -> bool:
                return (
                    other is not self.isa and dtype != "float64" and any(dtype == source for source, _ in other.casts)
                )

            raise self.isa.refusal(lacked, knows, "Use float16 or float32.")


def _holds(wide: str, narrow: str) -> bool:
    """Whether every value of one type is a value of the other."""
    if wide == narrow:
        return True
    if is_float(narrow):
        return wide in _EXACT_BITS and bits(wide) > bits(narrow) and (narrow != "float8_e8m0" or wide != "float16")
    if is_float(wide):
        return bits(narrow) <= _EXACT_BITS.get(wide, 0)
    return bits(wide) > bits(narrow) and (wide.startswith("int") or narrow.startswith("uint"))


def _route(isa: InstructionSet, source: str, target: str) -> tuple[str, ...] | None:
    known = (*FLOATS, *INTEGERS)
    waiting, seen = deque([(source,)]), {source}
    while waiting:
        route: tuple[str, ...] = waiting.popleft()
        if (route[-1], target) in isa.casts:
            return (*route, target)
        for dtype in known:
            if (
                dtype not in seen
                and (route[-1], dtype) in isa.casts
                and (_holds(dtype, source) or _holds(dtype, target))
            ):
                seen.add(dtype)
                waiting.append((*route, dtype))  # type: ignore[arg-type]
    return None
