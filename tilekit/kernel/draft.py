"""The bookkeeping behind the builder: names, scopes, and the checks that turn a description into a kernel."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping, Sequence

from tilekit.errors import TilekitError, whole
from tilekit.hardware.chip import Chip
from tilekit.kernel.buffer import Buffer
from tilekit.kernel.expr import Expr, Term, maximum, minimum, names_in, product, total, var
from tilekit.kernel.graph import Kernel, dataflow, shaping
from tilekit.kernel.ir import CORES, ROUND, SUB_CORE, Key, Loop, Phase, Rule, Stage, Tensor, View, bytes_of, name_of
from tilekit.kernel.primitives.base import Primitive
from tilekit.kernel.tile import Span, Tile, moving, whole_tile
from tilekit.kernel.transforms import Transform

MAX_STAGES = 500
MAX_DEPTH = 16
MAX_GROUPS = 4096
MAX_VALUE = 2**40


def ladder(largest: int, per_doubling: int = 8) -> tuple[int, ...]:
    """1 to `largest`: every number at first, then `per_doubling` evenly spaced ones between powers of two."""
    rungs, rung = [], 1
    while rung < largest:
        rungs.append(rung)
        rung += max(1, (1 << (rung.bit_length() - 1)) // per_doubling)
    return (*rungs, largest)


def option(name: str) -> Expr:
    """The option that the search is trying for a key."""
    return var(f"{name}.option")


def pinned(name: str) -> Expr:
    """The value that a key is pinned to, or 0."""
    return var(f"{name}.pinned")


def room(memory: str) -> Expr:
    """The bytes of a memory that the kernel may use."""
    return var(f"{memory}.room")


def sub_cores_of(chip: Chip) -> int:
    """The vector cores that work beside each cube core."""
    return max(1, chip.vector_cores // chip.cube_cores) if chip.split else 1


class Draft:
    """A kernel while it is being described."""

    def __init__(self, name: str, variant: str, family: str, chip: Chip, sizes: Mapping[str, int]) -> None:
        self.name, self.variant, self.family, self.chip, self.sizes = name, variant, family, chip, sizes
        self.keys: dict[str, Key] = {}
        self.rules: list[Rule] = []
        self.tensors: dict[str, Tensor] = {}
        self.buffers: dict[str, Buffer] = {}
        self.phases: list[Phase] = []
        self.stages: list[Stage] = []
        self.loops: list[Loop] = []
        self.in_phase = False
        self.transforms: list[Transform] = []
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
        shape = tuple(span.upper for span in spans)
        if moving(*shape):
            raise TilekitError(f"The size of buffer {wish!r} changes from trip to trip. Give a span, not its size.")
        buffer = Buffer(self.unique("data", wish), memory, shape, dtype, copies, fractal=fractal)
        self.buffers[buffer.name] = buffer
        layout = "packed" if buffer.fractal == (1, 1) else "ND"
        return whole_tile(buffer.name, buffer.memory, buffer.dtype, spans, buffer.shape, layout)

    def new_loop(self, extent: Span | Term | Sequence[int], step: Term) -> tuple[Loop, Span]:
        name, step = self.unique("loop", "loop"), Span.of(step).size
        if isinstance(extent, Sequence):
            groups = tuple(whole("Each length of a ragged axis", length, 0) for length in extent)
            if not any(groups) or len(groups) > MAX_GROUPS:
                raise TilekitError(f"A ragged axis has up to {MAX_GROUPS:,} groups, and one at least is not empty.")
            loop, walked = Loop(name, sum(groups), step, max(groups), groups=groups), Span.of(sum(groups))
        else:
            walked = Span.of(extent)
            loop = Loop(name, walked.size, step, self._upper(walked.upper), walked.nonempty)
        if len(self.loops) >= MAX_DEPTH or SUB_CORE.names & names_in(walked.size) or walked.step != 1:
            raise TilekitError(f"Loops nest {MAX_DEPTH} deep at most, and go outside share() and strides, not inside.")
        size, group = 1 if step == 1 else loop.size, loop.group if loop.groups else walked.group
        place = {"index": loop.index, "group": group, "reach": walked.reach, "loop": name}
        return loop, Span(walked.start + loop.start, size, 1 if step == 1 else loop.upper_size, **place)  # type: ignore[arg-type]

    def _upper(self, length: Term) -> Term:
        """A bound on a length, which may be the size of an enclosing loop's trip."""
        around = (*self.phases[-1].dealt, *self.loops) if self.in_phase else ()
        return next((loop.upper_size for loop in around if loop.size is length), length)

    def add_stage(
        self,
        wish: str,
        primitive: Primitive,
        pipe: str,
        reads: Sequence[Tile],
        writes: Sequence[Tile],
        scratch: str | None = None,
    ) -> str:
        name = self.unique("stage", wish)
        if not self.in_phase or len(self.stages) >= MAX_STAGES:
            raise TilekitError(f"Stage {name!r} must be inside a deal(), and an op has {MAX_STAGES} stages at most.")
        read_views, write_views = tuple(tile.view for tile in reads), tuple(tile.view for tile in writes)
        for view in read_views + write_views:
            self._check(name, view, "writes" if view in write_views else "reads", primitive.transfers)
        in_place = any(write.name == read.name for write in write_views for read in read_views)
        on_cube = not self.chip.split or not any(view.memory == "UB" for view in read_views + write_views)
        core = "cube" if on_cube or pipe == "FIXPIPE" else "vector"
        fresh = not in_place and getattr(primitive, "accumulate", 0) == 0 and all(tile.entire for tile in writes)
        place = (len(self.phases) - 1, tuple(self.loops), pipe, core)
        self.stages.append(Stage(name, primitive, read_views, write_views, *place, fresh, scratch))
        return name

    def _check(self, stage: str, view: View, verb: str, transfers: bool) -> None:
        about = f"Stage {stage!r} {verb} {view.name!r}"
        in_scope = SUB_CORE.names.union(*(loop.names for loop in (*self.phases[-1].dealt, *self.loops)))
        if not moving(*view.start, *view.size) <= in_scope:
            raise TilekitError(f"{about} with the span of a loop that has ended.")
        if verb == "writes" and view.name in self.tensors and self.tensors[view.name].role == "input":
            raise TilekitError(f"Stage {stage!r} writes to the input {view.name!r}. Write to an output.")
        if view.pad is not None and (verb == "writes" or view.memory != "GM" or not transfers):
            raise TilekitError(f"{about} with padding, which only a copy from GM can supply.")
        for start, upper, step, length in zip(view.start, view.upper, view.step, view.shape):
            end = (upper if step == 1 else (upper - 1) * step + 1) + (0 if isinstance(start, Expr) else start)
            if view.name in self.buffers and end is not length and not (verb == "reads" and isinstance(end, Expr)):
                self.add_rule(
                    end <= length,
                    f"Stage {stage!r} {verb} past the end of {view.name!r}: {end} elements of an axis of {length}. "
                    "Make the buffer larger or the tile smaller.",
                )

    def finish(self) -> Kernel:
        """The description, checked. It is still to be lowered, as `transforms` ask."""
        written = {view.name for stage in self.stages for view in stage.writes}
        outputs = [tensor.name for tensor in self.tensors.values() if tensor.role == "output"]
        if not outputs or not written.issuperset(outputs):
            missing = ", ".join(name for name in outputs if name not in written) or "any output"
            raise TilekitError(f"No stage of {self.name} writes {missing}. End each job with a copy to an output.")
        keys = self._with_cores()
        stored = total(bytes_of(product(t.shape), t.dtype) for t in self.tensors.values() if not t.updates)
        too_much = "The tensors and workspaces take {0} B, which is more than the {1} B of GM. Use a smaller shape."
        self.rules.append(Rule(stored <= room("GM"), too_much, (stored, room("GM"))))
        used = written | {stage.scratch for stage in self.stages}
        parts = {
            "name": self.name,
            "variant": self.variant,
            "family": self.family,
            "sizes": self.sizes,
            "keys": keys,
            "rules": tuple({rule.holds: rule for rule in self.rules[::-1]}.values())[::-1],
            "tensors": tuple(self.tensors.values()),
            "buffers": tuple(buffer for buffer in self.buffers.values() if buffer.name in used),
            "phases": tuple(self.phases),
        }
        kernel = Kernel(self.stages, parts)
        kernel.derived(dataflow)
        for stage in self.stages:
            ragged = [loop for loop in self.phases[stage.phase].dealt if loop.groups]
            places = {name for loop in (*stage.loops, *ragged) for name in loop.names - {name_of(loop.size)}}
            if (places | ROUND.names) & kernel.derived(shaping):
                raise TilekitError(
                    f"Around stage {stage.name!r}, a size depends on the position in a loop() or a ragged axis. "
                    "Sizes may depend on positions in the other axes of a deal() only."
                )
        return kernel

    def _with_cores(self) -> tuple[Key, ...]:
        """Settle each phase's unit, and put ``cores`` among the keys just after those that cut the jobs."""
        chip, sub_cores = self.chip, sub_cores_of(self.chip)
        on_cube = any(stage.core == "cube" for stage in self.stages)
        jobs = []
        for number, phase in enumerate(self.phases):
            stages = [stage for stage in self.stages if stage.phase == number]
            unit = "cube" if any(stage.core == "cube" for stage in stages) else "vector"
            shared = any(SUB_CORE.names & names_in(*view.start) for stage in stages for view in stage.views)
            if shared and unit == "vector":
                raise TilekitError(
                    "share() parts a tile among a cube core's vector cores, but this deal() uses no cube."
                )
            # A phase on the vector cores alone may use all of them, however few cube cores have work.
            beside = chip.vector_cores if phase.cores == 0 else phase.cores
            count = CORES if (unit == "cube") == on_cube else beside
            self.phases[number] = dataclasses.replace(
                phase, cores=count, unit=unit, sub_cores=sub_cores if shared else 1
            )
            if count is CORES:
                jobs.append(product(loop.upper_trips for loop in phase.dealt) * minimum(1, phase.repeat))
        available = chip.cube_cores if on_cube else chip.vector_cores
        cutting = names_in(*jobs, *(term for p in self.phases for loop in p.dealt for term in (loop.extent, loop.step)))
        keys = list(self.keys.values())
        after = max((number + 1 for number, key in enumerate(keys) if key.name in cutting), default=0)
        keys.insert(after, Key("cores", (1,), minimum(available, maximum(*jobs)), available, 1, available))
        return tuple(keys)
