"""The bookkeeping behind the builder: names, scopes, and the checks that turn a description into a kernel."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence

from tilekit.errors import TilekitError
from tilekit.hardware.chip import Chip
from tilekit.hardware.dtypes import itemsize
from tilekit.kernel.buffer import Buffer
from tilekit.kernel.expr import Expr, Term, maximum, minimum, names_in, product, var
from tilekit.kernel.graph import Kernel, assemble, with_lifetimes
from tilekit.kernel.ir import CORES, LANE, ROUND, Key, Loop, Phase, Rule, Stage, Tensor
from tilekit.kernel.primitives.base import Primitive
from tilekit.kernel.primitives.vector import TMP_BYTES
from tilekit.kernel.tile import Span, Tile, whole_tile

MAX_STAGES = 500
MAX_DEPTH = 16
MAX_VALUE = 2**40


class MissingPath(TilekitError):
    """The description needs a path that the chip lacks, so this variant does not exist on it."""


def ladder(most: int, per_doubling: int = 8) -> tuple[int, ...]:
    """1 to `most`: every number at first, then `per_doubling` evenly spaced ones between powers of two."""
    rungs, rung = [], 1
    while rung < most:
        rungs.append(rung)
        rung += max(1, (1 << (rung.bit_length() - 1)) // per_doubling)
    return (*rungs, most)


def option(name: str) -> Expr:
    """The option that the search is trying for a key."""
    return var(f"{name}.option")


def pinned(name: str) -> Expr:
    """The value that a key is pinned to, or 0. It lets the search of earlier keys suit it."""
    return var(f"{name}.pinned")


class Draft:
    """A kernel while it is being described."""

    def __init__(self, name: str, variant: str, family: str, chip: Chip) -> None:
        self.name, self.variant, self.family, self.chip = name, variant, family, chip
        self.keys: dict[str, Key] = {}
        self.rules: list[Rule] = []
        self.tensors: dict[str, Tensor] = {}
        self.buffers: dict[str, Buffer] = {}
        self.phases: list[Phase] = []
        self.stages: list[Stage] = []
        self.loops: list[Loop] = []
        self.in_phase = False
        self.tmp_needs: list[tuple[Term, Term, Term, int]] = []  # per row, least, most, phase
        self._taken: set[tuple[str, str]] = set()

    def unique(self, kind: str, wish: str) -> str:
        """`wish`, numbered if something of that kind already has the name."""
        names = itertools.chain([str(wish)], (f"{wish}_{number}" for number in itertools.count(2)))
        name = next(name for name in names if (kind, name) not in self._taken)
        self._taken.add((kind, name))
        return name

    def add_key(self, key: Key) -> Expr:
        if key.name in (*self.keys, "cores", "variant") or not key.name.isidentifier():
            raise TilekitError(f"{key.name!r} cannot name a tile parameter: it is taken, or is not an identifier.")
        self.keys[key.name] = key
        return var(key.name)

    def add_rule(self, holds: Term, message: str) -> None:
        if isinstance(holds, Expr):
            self.rules.append(Rule(holds, message))
        elif not holds:
            raise TilekitError(message)

    def add_tensor(self, tensor: Tensor) -> Tile:
        if tensor.role == "output" and getattr(self.tensors.get(tensor.name), "role", "") == "input":
            tensor = dataclasses.replace(tensor, name=f"{tensor.name}_out", label=tensor.name)
        if self.unique("data", tensor.name) != tensor.name:
            raise TilekitError(f"{self.name} has two tensors or buffers called {tensor.name!r}. Rename one.")
        self.tensors[tensor.name] = tensor
        spans = tuple(map(Span.of, tensor.part or (1,)))
        return whole_tile(tensor.name, "GM", tensor.dtype, spans, tensor.shape, tensor.layout)

    def add_buffer(
        self,
        wish: str,
        memory: str,
        spans: Sequence[Span],
        dtype: str,
        copies: Term = 1,
        fractal: tuple[int, int] | None = None,
    ) -> Tile:
        spans = tuple(spans) or (Span.of(1),)
        shape = tuple(span.most for span in spans)
        buffer = Buffer(self.unique("data", wish), memory, shape, dtype, copies, fractal=fractal)
        self.buffers[buffer.name] = buffer
        return whole_tile(buffer.name, buffer.memory, buffer.dtype, spans, buffer.shape)

    def new_loop(self, extent: Span | Term, step: Term) -> tuple[Loop, Span]:
        whole = Span.of(extent)
        loop = Loop(self.unique("loop", "loop"), whole.size, Span.of(step).size, whole.most, whole.sure)
        if len(self.loops) >= MAX_DEPTH or LANE.names & names_in(whole.size):
            raise TilekitError(f"Loops nest {MAX_DEPTH} deep at most, and go outside share(), not inside it.")
        return loop, Span(whole.start + loop.index * loop.step, 1 if step == 1 else loop.size, loop.most_size)

    def add_stage(
        self,
        wish: str,
        primitive: Primitive,
        pipe: str,
        reads: Sequence[Tile],
        writes: Sequence[Tile],
        scratch: Term | str = 0,
    ) -> None:
        name = self.unique("stage", wish)
        if not self.in_phase or len(self.stages) >= MAX_STAGES:
            raise TilekitError(f"Stage {name!r} must be inside a deal(), and an op has {MAX_STAGES} stages at most.")
        read_views, write_views = tuple(tile.view for tile in reads), tuple(tile.view for tile in writes)
        in_scope = {name for loop in (*self.phases[-1].dealt, *self.loops) for name in loop.names}
        for view in read_views + write_views:
            verb = "writes" if view in write_views else "reads"
            used = names_in(*view.start, *view.size)
            if any(name.startswith("loop") and "." in name for name in used - in_scope):
                raise TilekitError(f"Stage {name!r} {verb} {view.name!r} with the span of a loop that has ended.")
            for start, most, room in zip(view.start, view.most, view.shape):
                reach = most + (0 if isinstance(start, Expr) else start)
                if (
                    view.name in self.buffers
                    and reach is not room
                    and not (verb == "reads" and isinstance(reach, Expr))
                ):
                    self.add_rule(
                        reach <= room,
                        f"Stage {name!r} {verb} past the end of {view.name!r}: {reach} elements of an axis of {room}. "
                        "Make the buffer larger or the tile smaller.",
                    )
        if any(self.tensors[view.name].role == "input" for view in write_views if view.name in self.tensors):
            raise TilekitError(f"Stage {name!r} writes to the input {write_views[0].name!r}. Write to an output.")
        if not isinstance(scratch, str):
            scratch = (
                "" if scratch == 0 else self.add_buffer(f"{name}_tmp", "UB", [Span.of(scratch)], "uint8").view.name
            )
        moves_along = any(names_in(*view.start) & loop.names for view in write_views for loop in self.loops)
        in_place = any(write.name == read.name for write in write_views for read in read_views)
        on_cube = not self.chip.split or not any(view.memory == "UB" for view in read_views + write_views)
        core = "cube" if on_cube or pipe == "FIXPIPE" else "vector"
        fresh = not (in_place or moves_along or primitive.accumulates())
        place = (len(self.phases) - 1, tuple(self.loops), pipe, core)
        self.stages.append(Stage(name, primitive, read_views, write_views, *place, fresh, scratch or None))

    def finish(self) -> Kernel:
        written = {view.name for stage in self.stages for view in stage.writes}
        outputs = [tensor.name for tensor in self.tensors.values() if tensor.role == "output"]
        if not outputs or not written.issuperset(outputs):
            missing = ", ".join(name for name in outputs if name not in written) or "any output"
            raise TilekitError(f"No stage of {self.name} writes {missing}. End each job with a copy to an output.")
        if self.tmp_needs:
            self._add_tmp()
        keys = self._with_cores()
        stored = sum(product(tensor.shape) * itemsize(tensor.dtype) for tensor in self.tensors.values())
        room = self.chip.memory["GM"]
        amount = "more than" if isinstance(stored, Expr) else f"{stored:,} B, which is more than"
        self.rules.append(
            Rule(stored <= room, f"The tensors take {amount} the {room:,} B of GM on {self.chip}. Use a smaller shape.")
        )
        parts = {
            "name": self.name,
            "variant": self.variant,
            "family": self.family,
            "keys": keys,
            "rules": tuple(rule for rule in dict.fromkeys(self.rules) if rule.holds != 1),
            "tensors": tuple(self.tensors.values()),
            "buffers": with_lifetimes(self.buffers.values(), self.stages),
            "phases": tuple(self.phases),
        }
        kernel = assemble(self.stages, parts)
        for stage in self.stages:
            if any(kernel.enumerated(loop) for loop in stage.loops) or ROUND.names & kernel.shaping:
                raise TilekitError(
                    f"Around stage {stage.name!r}, a size depends on the position in a loop(). "
                    "Sizes may depend on positions in deal() only."
                )
        return kernel

    def _add_tmp(self) -> None:
        """One temporary serves every stage that takes ``tmp_bytes``. More than they can use is not allocated."""
        row, least, most = (
            maximum(*(need[column] * minimum(1, self.phases[need[3]].repeat) for need in self.tmp_needs))
            for column in range(3)
        )
        fixed = all(need[1] == need[2] for need in self.tmp_needs)
        rows = (1,) if fixed else (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256, 1024, 2**16)
        tried = minimum(maximum(option("tmp_bytes") * row, least), most)
        self.add_key(Key("tmp_bytes", rows, tried, MAX_VALUE, least, MAX_VALUE, why="the vendor's least for this tile"))
        self.buffers["tmp"] = Buffer("tmp", "UB", (minimum(TMP_BYTES, most),), "uint8")

    def _with_cores(self) -> tuple[Key, ...]:
        """Settle each phase's unit, and put ``cores`` among the keys just after those that cut the jobs."""
        chip = self.chip
        lanes = max(1, chip.vector_cores // chip.cube_cores) if chip.split else 1
        cores = [{stage.core for stage in self.stages if stage.phase == number} for number in range(len(self.phases))]
        on_cube = any("cube" in each for each in cores)
        jobs = []
        for number, (phase, used) in enumerate(zip(self.phases, cores)):
            unit = "cube" if "cube" in used else "vector"
            count = minimum(CORES * lanes, chip.vector_cores) if on_cube and unit == "vector" else CORES
            shared = any(
                LANE.names & names_in(*view.start)
                for s in self.stages
                if s.phase == number
                for view in s.writes + s.reads
            )
            if shared and unit == "vector":
                raise TilekitError(
                    "share() parts a tile among a cube core's vector cores, but this deal() uses no cube."
                )
            self.phases[number] = dataclasses.replace(phase, cores=count, unit=unit, lanes=lanes if shared else 1)
            if (unit == "cube") == on_cube:
                jobs.append(product(loop.most_trips for loop in phase.dealt) * minimum(1, phase.repeat))
        most = chip.cube_cores if on_cube else chip.vector_cores
        cutting = names_in(*jobs, *(term for p in self.phases for loop in p.dealt for term in (loop.extent, loop.step)))
        keys = list(self.keys.values())
        after = max((number + 1 for number, key in enumerate(keys) if key.name in cutting), default=0)
        keys.insert(after, Key("cores", (1,), minimum(most, maximum(*jobs)), most, 1, most))
        return tuple(keys)
