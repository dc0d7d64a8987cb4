"""A chip: its cores, memories, paths and timing figures, each with a source."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilekit._display import Shown
from tilekit.errors import TilekitError, unknown, whole
from tilekit.files import PathLike, write_document
from tilekit.frozen import FrozenDict
from tilekit.hardware.dtypes import BLOCK_BYTES
from tilekit.hardware.isa import family
from tilekit.hardware.sizes import Size, size_text, to_bytes

if TYPE_CHECKING:
    import networkx as nx

MEMORIES = ("GM", "L2", "L1", "L0A", "L0B", "L0C", "BT", "UB")
ON_CHIP = MEMORIES[2:]
PIPES = ("MTE2", "MTE1", "CUBE", "FIXPIPE", "VECTOR", "MTE3", "SCALAR")
FRACTAL = 16  # the side of the cube's smallest block
FORMAT_VERSION = 2
MAX_CORES = 4096

Budget = Mapping[str, Size]


@dataclass(frozen=True, repr=False)
class Chip(Shown):
    """One Ascend part. Get one from `tilekit.chip`.

    Attributes
    ----------
    name : str
    arch : int
        The vendor's architecture number.
    cube_cores, vector_cores : int
        Where cube and vector share a core (`split` is false), `vector_cores` counts extra vector-only cores,
        which plans do not use.
    clock_mhz, hbm_gb_s, l2_gb_s : float
        Nominal rates.
    memory : mapping
        Physical bytes of each memory; 0 where the chip has none.
    ub_reserves : tuple of int
        Bytes of UB that ``GetCoreMemSize`` hides, and further bytes that Ascend C keeps by default.
    paths : mapping
        The pipe that serves each ``"from>to"`` path.
    macs : mapping
        Multiply-adds per cycle of one cube core, by dtype, and under "hf32" for float32 in that mode.
    timing : mapping
        The figures of the timing model (``docs/timing.md``).
    sources : mapping
        Where each figure comes from. Those that start with "assumed" are listed in `assumed`.
    measured : tuple of str
        The kernels whose predicted times were checked on this very chip, each as "op variant dtype".
    family_measured : tuple of str
        Those checked on a chip of the same architecture.

    Examples
    --------
    >>> import tilekit as tk
    >>> chip = tk.chip("910B1")
    >>> chip.cube_cores, chip.memory["UB"], chip.capacity()["UB"]
    (24, 196608, 188160)
    """

    name: str
    arch: int
    split: bool
    cube_cores: int
    vector_cores: int
    clock_mhz: float
    hbm_gb_s: float
    l2_gb_s: float
    memory: FrozenDict[int]
    ub_reserves: tuple[int, int]
    paths: FrozenDict[str]
    macs: FrozenDict[int]
    timing: FrozenDict[float]
    sources: FrozenDict[str]
    measured: tuple[str, ...] = ()
    family_measured: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not all(isinstance(text, str) for text in (self.name, *self.sources.values())):
            raise TilekitError(f"A chip's name and sources are text. Check those of {self.name!r:.60}.")
        if self.split not in (True, False) or not set(self.paths.values()) <= set(PIPES):
            raise TilekitError(f"split is true or false, and each path has one of the pipes {', '.join(PIPES)}.")
        family(self.arch)
        for dtype, count in self.macs.items():
            whole(f"macs for {dtype}", count)
        whole("cube_cores", self.cube_cores, 1, MAX_CORES)
        whole("vector_cores", self.vector_cores, int(self.split), MAX_CORES)
        for name in ("clock_mhz", "hbm_gb_s", "l2_gb_s"):
            rate = getattr(self, name)
            if not (isinstance(rate, numbers.Real) and 1e-3 <= float(rate) <= 1e9):
                raise TilekitError(f"{name} must be a number from 0.001 to 1e9, not {rate!r:.60}.")
        for name in MEMORIES:
            least = {"BT": 0, "UB": sum(self.ub_reserves) + BLOCK_BYTES}.get(name, BLOCK_BYTES)
            whole(f"The physical size of {name} in bytes", self.memory[name], least, 2**50)
        for name, value in self.timing.items():
            if not (isinstance(value, numbers.Real) and 0 <= float(value) <= 1e12):
                raise TilekitError(f"The timing figure {name} must be a number, 0 or more, not {value!r:.60}.")
            if value == 0 and name.endswith(("_bpc", "_bytes", "_efficiency", "_span")):
                raise TilekitError(f"The timing figure {name} is a rate or a size, so it must be above 0.")

    @property
    def assumed(self) -> tuple[str, ...]:
        """The figures for which no source was found."""
        return tuple(name for name, source in self.sources.items() if source.startswith("assumed"))

    @property
    def graph(self) -> nx.DiGraph:
        """The memory hierarchy: nodes carry ``bytes`` and ``alignment``, edges their ``pipe``."""
        import networkx as nx

        graph = nx.DiGraph(name=self.name)
        for name, size in self.memory.items():
            if size:
                graph.add_node(name, bytes=size, alignment=512 if name.startswith("L0") else BLOCK_BYTES)
        graph.add_edge("GM", "L2", pipe="MTE2")
        graph.add_edge("L2", "GM", pipe="MTE3")
        for path, pipe in self.paths.items():
            graph.add_edge(*path.replace("GM", "L2").split(">"), pipe=pipe)
        graph.add_edges_from((name, "L0C", {"pipe": "CUBE"}) for name in ("L0A", "L0B", "BT") if name in graph)
        return nx.freeze(graph)

    def capacity(self, budget: Budget | None = None) -> FrozenDict[int]:
        """Bytes that a kernel may use in each on-chip memory.

        Parameters
        ----------
        budget : mapping, optional
            For any memory, a size or one of "usable" (the default), "reported" and "physical".
        """
        return FrozenDict({name: size for name, (size, _) in resolve_budget(self, budget).items()})

    def replace(
        self,
        *,
        name: str | None = None,
        ub: Size | None = None,
        l1: Size | None = None,
        l0a: Size | None = None,
        l0b: Size | None = None,
        l0c: Size | None = None,
        bt: Size | None = None,
        l2: Size | None = None,
        cube_cores: int | None = None,
        vector_cores: int | None = None,
        clock_mhz: float | None = None,
        hbm_gb_s: float | None = None,
        l2_gb_s: float | None = None,
        **timing: float,
    ) -> Chip:
        """A what-if chip, named after its changes.

        Sizes are physical and the reserves stay. Vector cores keep their ratio to cube cores unless given. Any
        parameter in `timing` may be given by its name too.

        Examples
        --------
        >>> import tilekit as tk
        >>> half = tk.chip("910B1").replace(l1="256 KiB", cube_cores=12)
        >>> half.name, half.vector_cores
        ('Ascend910B1[l1=256 KiB, cube_cores=12]', 24)
        """
        asked = {"UB": ub, "L1": l1, "L0A": l0a, "L0B": l0b, "L0C": l0c, "BT": bt, "L2": l2}
        sizes = {key: to_bytes(size, key, low=0) for key, size in asked.items() if size is not None}
        sizes = {key: size for key, size in sizes.items() if size != self.memory[key]}
        counts = {"cube_cores": cube_cores, "vector_cores": vector_cores}
        given: dict[str, Any] = {key: whole(key, n, 0, MAX_CORES) for key, n in counts.items() if n is not None}
        given |= {"clock_mhz": clock_mhz, "hbm_gb_s": hbm_gb_s, "l2_gb_s": l2_gb_s}
        fields = {key: value for key, value in given.items() if value is not None and value != getattr(self, key)}
        for key in timing.keys() - self.timing.keys():
            raise unknown("parameter of a chip", key, [*map(str.lower, asked), *counts, *given, *self.timing])
        timing = {key: value for key, value in timing.items() if value != self.timing[key]}
        if not sizes and not fields and not timing:
            return dataclasses.replace(self, name=str(name or self.name))
        changes = [f"{key.lower()}={size_text(size) if size % 1024 == 0 else size}" for key, size in sizes.items()]
        changes += [f"{key}={value}" for key, value in (fields | timing).items()]
        sources = self.sources | dict.fromkeys([*sizes, *fields, *timing], "what-if")
        if "cube_cores" in fields and vector_cores is None:
            scaled = round(self.vector_cores * fields["cube_cores"] / self.cube_cores)
            fields["vector_cores"] = max(int(self.split), scaled)
        memory = FrozenDict(self.memory | sizes)
        paths = {path: pipe for path, pipe in self.paths.items() if path != "L1>BT"}
        return dataclasses.replace(
            self,
            name=str(name or f"{self.name}[{', '.join(changes)}]"),
            memory=memory,
            timing=FrozenDict(self.timing | timing),
            paths=FrozenDict(paths | ({"L1>BT": "MTE1"} if memory["BT"] else {})),
            sources=FrozenDict(sources),
            measured=(),
            family_measured=(),
            **fields,
        )

    def save(self, path: PathLike) -> Path:
        """Write the chip as versioned JSON, which `tilekit.chip` reads back."""
        return write_document(path, "chip", FORMAT_VERSION, to_record(self))

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name} {size_text(size)}" for name, size in self.memory.items() if size)
        return (
            f"<Chip {self.name}: {self.cube_cores} cube and {self.vector_cores} vector cores "
            f"at {self.clock_mhz:g} MHz; {sizes}>"
        )


def resolve_budget(chip: Chip, budget: Budget | None) -> dict[str, tuple[int, str]]:
    """For each on-chip memory, the bytes allowed and the name of that budget."""
    if not isinstance(budget, Mapping | None):
        raise TilekitError(f"budget must map memories to sizes, such as {{'UB': '64 KiB'}}, not {budget!r:.60}.")
    asked = {memory_name(name, ON_CHIP): size for name, size in (budget or {}).items()}
    resolved = {}
    for name in ON_CHIP:
        physical = chip.memory[name]
        hidden, kept = chip.ub_reserves if name == "UB" else (0, 0)
        named = {"physical": physical, "reported": physical - hidden, "usable": physical - hidden - kept}
        size = asked.get(name, "usable" if hidden + kept else "physical")
        if isinstance(size, str) and size.lower() in named:
            resolved[name] = named[size.lower()], size.lower()
            continue
        resolved[name] = to_bytes(size, f"The {name} budget (a size, 'usable', 'reported' or 'physical')", 0), "given"
        if resolved[name][0] > physical:
            raise TilekitError(
                f"A {name} budget of {resolved[name][0]:,} B is above the {physical:,} B that {chip.name} has. "
                f"For a larger memory, use chip.replace({name.lower()}=...)."
            )
    return resolved


def memory_name(name: str, among: tuple[str, ...] = MEMORIES) -> str:
    """The memory's name in capitals."""
    if str(name).upper() not in among:
        raise unknown("memory", name, among)
    return name.upper()


def digest(record: Mapping[str, Any]) -> str:
    """A checksum of a saved chip's parameters, by which an edit to its file is noticed."""
    labels = ("name", "sources", "measured", "family_measured", "digest")
    parameters = {key: content for key, content in record.items() if key not in labels}
    return hashlib.sha256(json.dumps(parameters, sort_keys=True, default=float).encode()).hexdigest()[:16]


def to_record(chip: Chip) -> dict[str, Any]:
    """The chip as plain JSON values."""
    record = {field.name: getattr(chip, field.name) for field in dataclasses.fields(chip)}
    return record | {"digest": digest(record)}


def from_record(record: Mapping[str, Any]) -> Chip:
    """The inverse of `to_record`."""
    frozen: dict[type, Any] = {dict: FrozenDict, list: tuple}
    fields = {key: content for key, content in record.items() if key != "digest"}
    return Chip(**{key: frozen.get(type(content), lambda same: same)(content) for key, content in fields.items()})
