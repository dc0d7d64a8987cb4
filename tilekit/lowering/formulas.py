"""A vector stage's formula as instructions, with the casts and the temporary space that they need."""

from __future__ import annotations

from collections import Counter

import numpy as np

from tilekit.errors import TilekitError
from tilekit.hardware.dtypes import BLOCK_BYTES, bits, dtype_name, is_float, per_block, stand_in
from tilekit.hardware.isa import REPEAT_BYTES, InstructionSet
from tilekit.kernel.expr import (
    Expr,
    Term,
    binder,
    in_order,
    log2,
    maximum,
    minimum,
    pow2,
    product,
    total,
    up,
    where,
)
from tilekit.kernel.formula import REDUCTIONS, Formula, compute, walk
from tilekit.kernel.ir import NEW_AXIS, Stage, View
from tilekit.kernel.primitives import Vector
from tilekit.kernel.shapes import shapes_of
from tilekit.kernel.tile import moving
from tilekit.lowering.vector_code import MASK, ROUTINES, SCALAR, WITH_A_NUMBER, Assembler, Shape

_COMBINED_BY = {"sum": "add", "max": "max", "min": "min", "argmax": "max"}
_ROWS_PER_BROADCAST = 8  # one repeat of brcb, which writes a block for each


def tile_bytes(shape: Shape, size: int) -> Term:
    """A tile in UB, whose rows start on blocks."""
    return product(shape[:-1]) * up((shape[-1] if shape else 1) * size, BLOCK_BYTES)


class LoweredFormula(Assembler):
    """The `code` of a vector stage, and its temporaries.

    Attributes
    ----------
    full : tuple
        The upper bounds of the largest step's shape.
    full_size_words : int
        The most 4-byte words that are held at once for each element of that shape.
    """

    def __init__(self, stage: Stage, isa: InstructionSet) -> None:
        super().__init__(isa)
        assert isinstance(stage.primitive, Vector)
        self._stage, self._formula = stage, stage.primitive.formula
        self.shapes = shapes_of(self._formula, [view.tile for view in stage.reads])
        self._uppers = shapes_of(self._formula, [view.upper_tile for view in stage.reads])
        self.full = max(self._uppers.values(), key=lambda shape: (sum(n != 1 for n in shape), len(shape))) or (1,)
        self.reduced_axis: int | None = next((s.detail for s in self._formula.steps if s.op in REDUCTIONS), None)
        self._natural = self._natural_dtypes()
        self._held: dict[int, str] = {}  # the type in which each step's result lies
        self._alive: dict[tuple[int, str], tuple[Shape, int]] = {}  # temporaries: their shapes and elements' bytes
        self._peaks: Counter[Shape] = Counter()
        self._folding: list[Term] = [0]
        self._rearranging: list[Term] = []
        if stage.pipe == "SCALAR":
            self.emit(SCALAR, "float32", stage.writes[0].tile, count=sum(bool(s.args) for s in self._formula.steps))
        else:
            self._lower()
        self.full_size_words = -(-self._peaks[self.full] // 4)

    @property
    def scratch_bytes(self) -> Term:
        """The temporary space for doing the whole tile at once. A library routine takes one repeat at least."""
        tiles = []
        for shape, size in self._peaks.items():
            word = min(4, size & -size)  # rows are padded in each temporary's own type
            tiles.append(maximum(tile_bytes(shape, word), REPEAT_BYTES) * (size // word))
        return total([*tiles, maximum(*self._folding), *self._rearranging])

    def _lower(self) -> None:
        # Reductions go first, so that no tile is kept waiting for one.
        steps = walk([*(step for step in self._formula.steps if step.op in REDUCTIONS), self._formula])
        self._last_use = {id(arg): step for step in steps for arg in step.args}
        result, rearranged = self._stage.writes[0], False
        self._stored = "uint8" if result.dtype == "bool" else result.dtype
        for step in steps:
            if step.op == "input":
                view = self._stage.reads[step.detail]
                self._held[id(step)] = "uint8" if view.dtype == "bool" else view.dtype
                rearranged = self._rearrange(view, "gather", kept=step is not self._formula)
            elif step.op != "constant":
                self._step(step)
        root, shape = self._formula, result.tile or (1,)
        if root.op == "constant":
            self.emit("duplicate", self._stored, shape)
        else:
            self.convert(self._held[id(root)], MASK if result.dtype == "bool" else self._stored, shape)
            self.convert(MASK if result.dtype == "bool" else self._stored, self._stored, shape)
        if not self._rearrange(result, "scatter", kept=bool(root.args)) and not self.code and not rearranged:
            self.emit("copy", self._stored, shape)

    def _step(self, step: Formula) -> None:
        shape, natural = self.shapes[id(step)] or (1,), self._natural[id(step)]
        operands = [arg for arg in step.args if arg.op != "constant"]
        if step.op == "cast":
            held = MASK if step.detail == "bool" else step.detail
            self.convert(self._held.get(id(step.args[0]), held), held, shape)
            return self._result(step, held)
        if step.op not in ROUTINES:
            return self._along_an_axis(step)
        routine = ROUTINES[step.op]
        names = routine.instructions.split()
        if len(operands) < len(step.args) and len(names) == 1:
            by_number = step.op == "divide" and step.args[1].op == "constant"
            names = ["muls" if by_number else WITH_A_NUMBER.get(names[0], names[0])]
        data = [arg for arg in step.args[step.op == "where" :] if arg.op != "constant"]
        given = [self._natural[id(arg)] for arg in data]
        dtype = natural if natural != MASK else _widest([each for each in given if each != MASK] or [MASK])
        on_masks = dtype == MASK or step.op.startswith("logical")
        working = "uint16" if on_masks else self._working(names, dtype)
        for arg in operands:
            is_test = step.op == "where" and arg is step.args[0]
            self._bring(arg, MASK if on_masks or is_test else working)
        spread = [arg for arg in operands if self._spreads(self.shapes[id(arg)], shape)]
        for arg in spread:
            self._broadcast(arg, working)
        for name in names:
            self.emit(name, working, shape, "by row" if spread else "flat")
        needs_room = not self.isa.registers or step.op == "power"  # which is a library routine everywhere
        self._result(step, MASK if natural == MASK else working, routine.temporaries * bits(working) // 8, needs_room)

    def _working(self, names: list[str], dtype: str) -> str:
        """One operation on one type runs in that type if it can. All else on floats runs in float32."""
        dtypes = {view.dtype for view in self._stage.views}
        single = sum(bool(step.args) for step in self._formula.steps) == 1 and len(names) == 1 and len(dtypes) == 1
        if single and is_float(own := dtypes.pop()) and self.isa.has(names[0], own):
            return own
        return self.carrier(names, dtype)

    def _along_an_axis(self, step: Formula) -> None:
        source = step.args[0]
        shape, upper = self.shapes[id(source)], self._uppers[id(source)]
        last = step.detail % len(shape) == len(shape) - 1
        natural = self._natural[id(source if step.op == "argmax" else step)]
        combine = _COMBINED_BY.get(step.op, "add")
        if step.op == "take":
            working = self._held[id(source)]
            self._bring(step.args[1], "int32")
            for name, dtype in (("muls", "int32"), ("add", "int32"), ("gather", working)):
                self.emit(name, dtype, self.shapes[id(step)])
            return self._result(step, working, 4)
        working = self.carrier([combine], "uint8" if natural == MASK else natural)
        self._bring(source, working)
        if step.op == "cumsum":  # each round adds what lies twice as far back; the first shifts fall inside a block
            self.emit("add", working, shape, count=maximum(1, log2(upper[step.detail])))
            if last:
                self.emit("gather", working, shape, count=3)
            return self._result(step, working, bits(working) // 8)
        kinds = ("whole",) if step.op == "argmax" else ("block", "whole")
        offered = [f"{kind}_reduce_{step.op.removeprefix('arg')}" for kind in kinds]
        reduce = next((name for name in offered if self.isa.has(name, working)), None)
        if last and reduce:
            self.emit(reduce, working, shape, "by row")
            self.emit(reduce, working, shape, "per row", count=2)
        else:
            for name in (combine, *("compare", "select", "min") * (step.op == "argmax")):
                self.emit(name, working, shape, "by row" if last else "flat")
            if last:
                self.emit(SCALAR, working, shape, "per row", count=per_block(working))
        dying = (id(source), working) in self._alive and self._last_use[id(source)] is step
        if not dying and not self.isa.registers:
            self._folding.append(_folding_bytes(step, upper, bits(working) // 8, last))
        self._result(step, "int32" if step.op == "argmax" else working)

    def _bring(self, operand: Formula, dtype: str) -> None:
        """Have an operand in this type. Row formulas widen an input again at each use, to keep one temporary."""
        held = self._held[id(operand)]
        same_bits = MASK not in (held, dtype) and not is_float(held + dtype) and bits(held) == bits(dtype)
        if held != dtype and not same_bits and (id(operand), dtype) not in self._alive:
            self.convert(held, dtype, self.shapes[id(operand)] or (1,))
            self._hold(operand, dtype)

    def _spreads(self, given: Shape, shape: Shape) -> bool:
        """Whether an operand has one value for each row of a wider result."""
        return bool(given) and given[-1] == 1 != shape[-1] and any(size != 1 for size in given)

    def _broadcast(self, operand: Formula, dtype: str) -> None:
        rows = self.shapes[id(operand)]
        if self.isa.vector.get("brcb"):
            self.emit("brcb", dtype, rows)
        else:
            self.emit("duplicate", dtype, rows, "per row")
        if not self.isa.registers:
            self._folding.append(up(product(self._uppers[id(operand)]), _ROWS_PER_BROADCAST) * BLOCK_BYTES)

    def _hold(self, step: Formula, dtype: str) -> None:
        if not self.isa.registers:
            self._alive[id(step), dtype] = (
                self._uppers[id(step)] or (1,),
                1 if dtype == MASK else max(1, bits(dtype) // 8),
            )
            self._measure()

    def _result(self, step: Formula, dtype: str, working_bytes: int = 0, needs_room: bool | None = None) -> None:
        """Note a step's result, which may overwrite an operand that is no longer needed."""
        for arg in step.args:
            if self._last_use[id(arg)] is step or (arg.op == "input" and self.reduced_axis is not None):
                self._alive = {key: held for key, held in self._alive.items() if key[0] != id(arg)}
        self._held[id(step)] = dtype
        if step is not self._formula or dtype != self._stored:
            self._hold(step, dtype)
        if working_bytes and (not self.isa.registers if needs_room is None else needs_room):
            self._measure(Counter({self._uppers[id(step)] or (1,): working_bytes}))

    def _measure(self, extra: Counter[Shape] | None = None) -> None:
        now = extra or Counter()
        for shape, size in self._alive.values():
            now[shape] += size
        self._peaks |= now

    def _rearrange(self, view: View, detour: str, kept: bool) -> bool:
        """Instructions take rows that are dense and start on a block. Any other operand is rearranged first."""
        stored = [axis for axis in view.axes if axis != NEW_AXIS]
        last, shape, size = len(view.shape) - 1, view.tile or (1,), max(1, bits(view.dtype) // 8)
        column = bool(stored) and last not in stored and view.shape[last] != 1
        dtype = "uint8" if view.dtype == "bool" else view.dtype
        needed: Term = 1
        if view.layout == "packed" or column or view.step[last] > 1:
            every_other = view.step[last] == 2 and detour == "gather" and self.isa.vector.get("gathermask")
            name = "gathermask" if every_other else detour
        elif view.transposed:
            name = "trans_data_to_5hd"
        else:
            name, needed = detour, _misaligned(view.start[last], per_block(dtype)) if last in stored else 0
        if needed == 0:
            return False
        times = needed
        if name == "scatter" and not self.isa.vector.get(name):  # gather the whole row, old values and new
            name, times = "gather", needed * view.step[last]
        self.emit(name, dtype, shape, count=times)
        if not self.isa.registers:
            offsets = 4 if name in ("gather", "scatter") else 0
            upper = view.upper_tile or (1,)
            self._rearranging.append(
                needed * (kept * tile_bytes(upper, size) + up(product(upper) * offsets, BLOCK_BYTES))
            )
        return True

    def _natural_dtypes(self) -> dict[int, str]:
        """Each step's type by NumPy's rules, but no wider than 32 bits unless an operand is."""
        named = [view.dtype for view in self._stage.views] + [s.detail for s in self._formula.steps if s.op == "cast"]
        narrower = {"bool": MASK, "float16": "float32"}
        narrower |= {wide: wide.replace("64", "32") for wide in ("float64", "int64", "uint64") if wide not in named}
        samples: dict[int, object] = {}
        for step in self._formula.steps:
            args = [samples[id(arg)] for arg in step.args]
            if step.op == "input":
                view = self._stage.reads[step.detail]
                args = [np.zeros((1,) * len(view.axes), stand_in(view.dtype))]
            try:
                with np.errstate(all="ignore"):
                    plain = Formula("cast", step.args, stand_in(step.detail).name) if step.op == "cast" else step
                    sample = _sample(step.detail) if step.op == "constant" else compute(plain, args)
            except (TypeError, ValueError, OverflowError) as error:
                kinds = " and ".join(np.asarray(arg).dtype.name for arg in args)
                raise TilekitError(
                    f"Stage {self._stage.name!r} applies {step.op} to {kinds}: {error!s:.120}"
                ) from error
            samples[id(step)] = sample if step.op == "constant" else np.zeros_like(sample)
        found = {key: dtype_name(np.asarray(sample).dtype) for key, sample in samples.items()}
        return {key: narrower.get(dtype, dtype) for key, dtype in found.items()}


def _sample(constant: Term) -> float:
    if not isinstance(constant, Expr):
        return constant
    return 1.0 if any(node.op == "div" or float in map(type, node.args) for node in in_order([constant])) else 1


def _widest(dtypes: list[str]) -> str:
    return dtypes[0] if len(dtypes) == 1 else max(dtypes, key=lambda each: (is_float(each), bits(each)))


def _misaligned(start: Term, block: int) -> Term:
    """1 for the tilings under which a row may start inside a block."""
    names = moving(start)
    trials = [binder(dict.fromkeys(names, 0) | dict.fromkeys(chosen, 1))(start) for chosen in ((), *zip(names))]
    return maximum(*(minimum(1, trial % block) for trial in trials))


def _folding_bytes(step: Formula, shape: Shape, size: int, last: bool) -> Term:
    """What the vendor's reductions take when they may not overwrite their operand: it is halved into this space."""
    length = shape[step.detail]
    half = pow2(maximum(0, log2(length) - 1))
    if not last:
        return tile_bytes(tuple(half if axis == step.detail % len(shape) else n for axis, n in enumerate(shape)), size)
    long = length * size > REPEAT_BYTES
    short = 0 if step.op == "sum" else where(length * size > BLOCK_BYTES, BLOCK_BYTES, 0)
    return product(shape[:-1]) * where(long, half * size if step.op == "sum" else REPEAT_BYTES, short)
