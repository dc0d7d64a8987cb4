"""The stage graph: how stages become a networkx graph, and the handle through which readers use it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import networkx as nx

from tilekit.errors import TilekitError
from tilekit.frozen import FrozenDict
from tilekit.kernel.buffer import Buffer
from tilekit.kernel.expr import Term, binder, names_in
from tilekit.kernel.ir import Key, Loop, Phase, Rule, Stage, Tensor

Result = TypeVar("Result")
PARTS = ("name", "variant", "family", "keys", "rules", "tensors", "buffers", "phases")


def stage_graph(stages: Sequence[Stage], parts: dict[str, Any]) -> nx.DiGraph:
    """Stages as nodes, in program order, with an edge from the last writer of everything that a stage reads."""
    graph = nx.DiGraph(**{name: parts[name] for name in PARTS})
    buffers = {buffer.name: buffer for buffer in parts["buffers"]}
    tensors = {tensor.name: tensor for tensor in parts["tensors"]}
    writers: dict[str, list[Stage]] = {}
    for stage in stages:
        graph.add_node(stage.name, stage=stage, pipe=stage.pipe, phase=stage.phase)
        for view in stage.reads + (() if stage.fresh else stage.writes):
            held = buffers.get(view.name) or tensors[view.name]
            if view.name not in writers and view in stage.reads and getattr(held, "role", "") != "input":
                raise TilekitError(
                    f"Stage {stage.name!r} reads {view.name!r} before any stage writes it. "
                    "Copy into it or fill it first."
                )
            for writer in writers.get(view.name, ()):
                if not graph.has_edge(writer.name, stage.name):
                    layout = {"shape": held.shape, "dtype": held.dtype, "copies": getattr(held, "copies", 1)}
                    graph.add_edge(writer.name, stage.name, buffer=view.name, memory=view.memory, **layout)
        for view in stage.writes:  # a writer that may not run does not hide the one before it
            certain = all(loop.sure for loop in stage.loops) and parts["phases"][stage.phase].repeat == 1
            writers[view.name] = [stage] if certain else [*writers.get(view.name, ()), stage]
    return nx.freeze(graph)


def with_lifetimes(buffers: Iterable[Buffer], stages: Sequence[Stage]) -> tuple[Buffer, ...]:
    """Each buffer with the stage numbers between which its addresses are its own.

    Pipes run ahead of one another, so a buffer that two of them use lives for its whole phase. One that stays
    on a single in-order pipe lives from its first use to its last, and round any loop that carries it.
    """
    users: dict[str, list[int]] = {}
    for number, stage in enumerate(stages):
        for name in {view.name for view in stage.reads + stage.writes} | {stage.scratch or ""}:
            users.setdefault(name, []).append(number)

    def lifetime(numbers: list[int]) -> tuple[int, int]:
        first, used = stages[numbers[0]], [stages[number] for number in numbers]
        if any(stage.queue != first.queue or stage.primitive.skippable or stage.phase != first.phase for stage in used):
            inside = [number for number, stage in enumerate(stages) if first.phase <= stage.phase <= used[-1].phase]
        else:
            shared = [loop for loop in first.loops if first.fresh and all(loop in stage.loops for stage in used)]
            crossed = {loop for stage in used for loop in stage.loops if loop not in shared}
            inside = numbers + [number for number, stage in enumerate(stages) if crossed.intersection(stage.loops)]
        return min(inside), max(inside)

    return tuple(dataclasses.replace(b, live=lifetime(users[b.name])) for b in buffers if b.name in users)


class Kernel:
    """One variant of an op on one chip: its stage graph, and what the readers have worked out from it."""

    def __init__(self, graph: nx.DiGraph) -> None:
        self.graph = graph
        self.stages: tuple[Stage, ...] = tuple(stage for _, stage in graph.nodes(data="stage"))
        self.name: str = graph.graph["name"]
        self.variant: str = graph.graph["variant"]
        self.family: str = graph.graph["family"]
        self.keys: FrozenDict[Key] = FrozenDict({key.name: key for key in graph.graph["keys"]})
        self.rules: tuple[Rule, ...] = graph.graph["rules"]
        self.tensors: FrozenDict[Tensor] = FrozenDict({tensor.name: tensor for tensor in graph.graph["tensors"]})
        self.buffers: FrozenDict[Buffer] = FrozenDict({buffer.name: buffer for buffer in graph.graph["buffers"]})
        self.phases: tuple[Phase, ...] = graph.graph["phases"]
        self._derived: dict[Any, Any] = {}

    @property
    def parts(self) -> dict[str, Any]:
        return {name: self.graph.graph[name] for name in PARTS}

    def derived(self, reader: Callable[[Kernel], Result]) -> Result:
        """``reader(self)``, worked out once."""
        if reader not in self._derived:
            self._derived[reader] = reader(self)
        return self._derived[reader]

    def stages_of(self, phase: int) -> tuple[Stage, ...]:
        return tuple(stage for stage in self.stages if stage.phase == phase)

    def lanes(self, stage: Stage) -> int:
        """How many times a unit runs the stage at each point of its loops."""
        return self.phases[stage.phase].lanes if stage.per_lane else 1

    def by_lane(self, stage: Stage, term: Term) -> list[Term]:
        """A quantity of the stage on each of its lanes."""
        return [binder({"core.lane": lane})(term) for lane in range(self.lanes(stage))]

    @functools.cached_property
    def lane_durations(self) -> dict[str, Term]:
        """Each stage's time for one lane's share of its tile."""
        times = {stage.name: stage.primitive.duration(stage) for stage in self.stages}
        for stage in self.stages:
            if (more := stage.primitive.unqueued(stage)) != 0:
                times[stage.name] += more * (self.buffers[stage.writes[0].name].copies < 2)
        return times

    @functools.cached_property
    def durations(self) -> dict[str, Term]:
        """Each stage's time on its pipe. Vector cores run side by side, but a cube's pipe serves them in turn."""
        times = [self.by_lane(stage, self.lane_durations[stage.name]) for stage in self.stages]
        return {stage.name: each[0] if stage.core == "vector" else sum(each) for stage, each in zip(self.stages, times)}

    @functools.cached_property
    def moved(self) -> dict[str, Term]:
        """The bytes that each stage moves, all lanes together."""
        return {stage.name: sum(self.by_lane(stage, stage.bytes)) for stage in self.stages}

    @functools.cached_property
    def shaping(self) -> frozenset[str]:
        """The variables that trip counts and tile sizes depend on."""
        sizes = [size for stage in self.stages for view in stage.reads + stage.writes for size in view.size]
        return names_in(*sizes, *(loop.extent for stage in self.stages for loop in stage.loops))

    def enumerated(self, loop: Loop) -> bool:
        """Whether the work of a trip depends on where it is, as under a causal mask, and not on its size alone."""
        return loop.index.args[0] in self.shaping

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Kernel) and (self.stages, self.parts) == (other.stages, other.parts)

    def __hash__(self) -> int:
        return hash((self.name, self.variant))

    def __reduce__(self) -> tuple[Any, ...]:
        return assemble, (self.stages, self.parts)


def assemble(stages: Sequence[Stage], parts: dict[str, Any]) -> Kernel:
    """The kernel with these stages, and these values of `PARTS`."""
    return Kernel(stage_graph(stages, parts))
