"""The stage graph: how stages become a networkx graph, and the handle through which readers use it."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from tilekit.errors import TilekitError
from tilekit.frozen import FrozenDict
from tilekit.kernel.buffer import Buffer
from tilekit.kernel.expr import Term, binder, names_in, substituter
from tilekit.kernel.ir import SUB_CORE, Key, Loop, Phase, Rule, Stage, Tensor, name_of

if TYPE_CHECKING:
    import networkx as nx

Result = TypeVar("Result")
PARTS = ("name", "variant", "family", "sizes", "keys", "rules", "tensors", "buffers", "phases")


class Kernel:
    """One variant of an op on one chip, as described or lowered, and what the readers have worked out from it.

    Its expressions mention the variables in `sizes`, so kernels that differ only in those share that work.
    """

    def __init__(self, stages: Sequence[Stage], parts: Mapping[str, Any]) -> None:
        self.stages = tuple(stages)
        self.name: str = parts["name"]
        self.variant: str = parts["variant"]
        self.family: str = parts["family"]
        self.sizes: FrozenDict[int] = FrozenDict(parts["sizes"])
        self.keys: FrozenDict[Key] = FrozenDict({key.name: key for key in parts["keys"]})
        self.rules: tuple[Rule, ...] = parts["rules"]
        self.tensors: FrozenDict[Tensor] = FrozenDict({tensor.name: tensor for tensor in parts["tensors"]})
        self.buffers: FrozenDict[Buffer] = FrozenDict({buffer.name: buffer for buffer in parts["buffers"]})
        self.phases: tuple[Phase, ...] = parts["phases"]
        self._derived: dict[Any, Any] = {}

    @property
    def parts(self) -> dict[str, Any]:
        listed = {name: tuple(getattr(self, name).values()) for name in ("keys", "tensors", "buffers")}
        return {name: getattr(self, name) for name in PARTS} | listed | {"sizes": tuple(self.sizes.items())}

    def replace(self, stages: Sequence[Stage] | None = None, **parts: Any) -> Kernel:
        """A kernel with other stages or parts, of which nothing is known yet."""
        return Kernel(self.stages if stages is None else stages, self.parts | parts)

    def with_loop(self, name: str, change: Callable[[Loop], Loop]) -> Kernel:
        """A kernel in which every stage has that loop changed."""
        nests = [tuple(change(loop) if loop.name == name else loop for loop in stage.loops) for stage in self.stages]
        return self.replace([dataclasses.replace(stage, loops=loops) for stage, loops in zip(self.stages, nests)])

    def resized(self, name: str, sizes: Mapping[str, int]) -> Kernel:
        """The same kernel for another shape."""
        other = copy.copy(self)
        other.name, other.sizes = name, FrozenDict(sizes)
        other.__dict__.pop("graph", None)
        return other

    def derived(self, reader: Callable[..., Result], *args: Any) -> Result:
        """``reader(self, *args)``, worked out once. It must not depend on the kernel's name or sizes."""
        key = (reader, *args)
        if key not in self._derived:
            self._derived[key] = reader(self, *args)
        return self._derived[key]

    @functools.cached_property
    def graph(self) -> nx.DiGraph:
        """Stages as nodes, in program order, with an edge from the last writer of everything that a stage reads."""
        import networkx as nx

        graph, sized = nx.DiGraph(**self.parts), binder(self.sizes)
        graph.add_nodes_from((s.name, {"stage": s, "pipe": s.pipe, "phase": s.phase}) for s in self.stages)
        for (writer, reader), name in self.derived(dataflow).items():
            held = self.buffers.get(name) or self.tensors[name]
            layout = {"shape": tuple(map(sized, held.shape)), "dtype": held.dtype, "copies": getattr(held, "copies", 1)}
            graph.add_edge(writer, reader, buffer=name, memory=getattr(held, "memory", "GM"), **layout)
        return nx.freeze(graph)

    def stages_of(self, phase: int) -> tuple[Stage, ...]:
        return tuple(stage for stage in self.stages if stage.phase == phase)

    def sub_cores(self, stage: Stage) -> int:
        """How many times a unit runs the stage at each point of its loops."""
        return self.phases[stage.phase].sub_cores if stage.per_sub_core else 1

    def by_sub_core(self, stage: Stage, term: Term) -> list[Term]:
        """A quantity of the stage on each of the vector cores that run it."""
        return [substituter({SUB_CORE: number})(term) for number in range(self.sub_cores(stage))]

    def enumerated(self, loop: Loop) -> bool:
        """Whether the work of a trip depends on where it is, as under a causal mask, and not on its size alone."""
        return name_of(loop.index) in self.derived(shaping)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Kernel) and (self.stages, self.parts) == (other.stages, other.parts)

    def __hash__(self) -> int:
        return hash((self.name, self.variant))

    def __copy__(self) -> Kernel:
        other = object.__new__(Kernel)
        other.__dict__.update(self.__dict__)
        return other

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel, (self.stages, self.parts)


def shaping(kernel: Kernel) -> frozenset[str]:
    """The variables that trip counts and tile sizes depend on."""
    sizes = [size for stage in kernel.stages for view in stage.views for size in view.size]
    return names_in(*sizes, *(loop.extent for stage in kernel.stages for loop in stage.loops))


def dataflow(kernel: Kernel) -> dict[tuple[str, str], str]:
    """For each stage and each later one that reads or updates what it wrote, the buffer or tensor between them."""
    edges: dict[tuple[str, str], str] = {}
    writers: dict[str, list[Stage]] = {}
    for stage in kernel.stages:
        for view in stage.reads + (() if stage.fresh else stage.writes):
            given = view.name in kernel.tensors and kernel.tensors[view.name].role == "input"
            if view.name not in writers and view in stage.reads and not given:
                raise TilekitError(
                    f"Stage {stage.name!r} reads {view.name!r} before any stage writes it. "
                    "Copy into it or fill it first."
                )
            for writer in writers.get(view.name, ()):
                edges.setdefault((writer.name, stage.name), view.name)
        for view in stage.writes:  # a writer that may not run does not hide the one before it
            certain = stage.certain() and kernel.phases[stage.phase].repeat == 1
            writers[view.name] = [stage] if certain else [*writers.get(view.name, ()), stage]
    return edges
