"""What each architecture can do, read from the tables in ``data/isa``."""

from __future__ import annotations

import csv
import functools
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tilekit.errors import TilekitError, unknown
from tilekit.hardware.dtypes import bits

DATA = Path(__file__).with_name("data")
REPEAT_BYTES = 256  # what one repeat of a vector instruction covers
_OFFERED = ("yes", "software")


class Unsupported(TilekitError):
    """The chip lacks something that a description needs, so this variant does not exist on it."""


class Multiply(NamedTuple):
    """A cube instruction. `largest` bounds each of m, n and k."""

    accumulator: str
    largest: int
    k_multiple: int


class Transfer(NamedTuple):
    """One kind of copy along a path. A `scaled` conversion multiplies by a scale on the way."""

    dtypes: frozenset[str]
    plain: frozenset[tuple[str, str]]
    scaled: frozenset[tuple[str, str]]
    atomic: frozenset[str]

    def carries(self, dtype: str) -> bool:
        return dtype in self.dtypes or f"b{bits(dtype)}" in self.dtypes


@dataclass(frozen=True, eq=False)
class InstructionSet:
    """One architecture's instructions.

    Attributes
    ----------
    chips : str
        The chips that have it, in words.
    event_ids : int
        The flags between each ordered pair of pipes.
    cross_core_ids : int
        The flags between a cube core and its vector cores that a kernel may use.
    registers : bool
        Whether formulas are computed in registers, with no temporaries in UB.
    scale_columns : int
        The columns whose scales FixPipe's parameter buffer holds.
    """

    arch: int
    chips: str
    event_ids: int
    cross_core_ids: int
    registers: bool
    scale_columns: int
    vector: dict[str, frozenset[str]]
    casts: frozenset[tuple[str, str]]
    cube: dict[tuple[str, str, str], Multiply]  # by mode and the operands' dtypes
    transfers: dict[tuple[str, str], Transfer]  # by path and kind

    def has(self, instruction: str, dtype: str) -> bool:
        return dtype in self.vector.get(instruction, ())

    def carries(self, path: str, kind: str, dtype: str) -> bool:
        return (path, kind) in self.transfers and self.transfers[path, kind].carries(dtype)

    def along(self, path: str) -> list[Transfer]:
        """Every kind of copy on a path."""
        return [transfer for (own, _), transfer in self.transfers.items() if own == path]

    def converts(self, path: str, source: str, target: str, scaled: bool = False) -> bool:
        """Whether a copy along the path turns one dtype into the other. To a float, a scale may as well be 1."""
        if source == target and not scaled:
            return path != "L0C>L1" or any(each.carries(source) for each in self.along(path))
        with_scale = scaled or "float" in target
        return any(
            ((source, target) in each.scaled and with_scale) or ((source, target) in each.plain and not scaled)
            for each in self.along(path)
        )

    def adds(self, path: str, dtype: str) -> bool:
        """Whether a copy along the path can add to what GM holds."""
        return any(dtype in each.atomic for each in self.along(path))

    def refusal(self, lacked: str, test: Callable[[InstructionSet], bool], advice: str = "") -> Unsupported:
        """The error for something that this architecture lacks, with the chips for which `test` holds."""
        others = [each.chips for each in map(instruction_set, map(int, data_file("families"))) if test(each)]
        elsewhere = f"These chips have it: {', '.join(others)}." if others else "No chip has it."
        return Unsupported(f"There is no {lacked} on the {self.chips}. {elsewhere} {advice}".strip())

    def multiply(self, a: str, b: str, mode: str = "plain") -> Multiply:
        """The cube instruction for these operands, or a refusal."""
        if (mode, a, b) not in self.cube:
            offered = ", ".join(sorted({left for own, left, right in self.cube if own == "plain" and left == right}))
            what = f"{'' if mode == 'plain' else f'{mode.upper()} '}cube instruction for {a} by {b}"
            raise self.refusal(what, lambda other: (mode, a, b) in other.cube, f"This cube takes {offered}.")
        return self.cube[mode, a, b]


@functools.cache
def data_file(name: str) -> dict[str, Any]:
    """One of the JSON files that describe the hardware."""
    return json.loads((DATA / f"{name}.json").read_text(encoding="utf-8"))


def family(arch: int) -> dict[str, Any]:
    """What all chips of an architecture share."""
    families = data_file("families")
    if str(arch) not in families:
        raise unknown("architecture", arch, families)
    return families[str(arch)]


@functools.cache
def instruction_set(arch: int) -> InstructionSet:
    """The instructions of an architecture."""
    facts = family(arch)

    def rows(table: str) -> list[dict[str, str]]:
        with (DATA / "isa" / f"{table}.csv").open(encoding="utf-8") as file:
            own = [row for row in csv.DictReader(file) if row["arch"] == str(arch)]
        needed = (*facts["paths"], "L1>BT") if table == "paths" else ()
        return [row for row in own if row["supported"] in _OFFERED or f"{row.get('from')}>{row.get('to')}" in needed]

    cube = {
        (row["mode"], row["a_dtype"], row["b_dtype"]): Multiply(
            row["accumulator"], int(row["max_k"]), int(row["k_multiple"] or 1)
        )
        for row in rows("cube")  # where a pair has two accumulators, the wider comes last
    }
    return InstructionSet(
        arch=arch,
        **{name: facts[name] for name in ("chips", "event_ids", "cross_core_ids", "registers", "scale_columns")},
        vector={row["instruction"]: _listed(row["dtypes"]) for row in rows("vector")},
        casts=frozenset((row["from"], row["to"]) for row in rows("casts")),
        cube=cube,
        transfers={(f"{row['from']}>{row['to']}", row["kind"]): _transfer(row) for row in rows("paths")},
    )


def _listed(cell: str) -> frozenset[str]:
    return frozenset(filter(None, cell.split(";")))


def _transfer(row: dict[str, str]) -> Transfer:
    plain, scaled = set(), set()
    for conversion in _listed(row["conversions"]):
        pair, _, modes = conversion.partition(":")
        source, _, target = pair.partition(">")
        if target:
            takes_scale = ["Q" in mode for mode in modes.split(",")]  # DEQF16, REQ8, QF322B8_PRE and the like
            if any(takes_scale):
                scaled.add((source, target))
            if not all(takes_scale):
                plain.add((source, target))
    dtypes = _listed(row["dtypes"] if row["supported"] in _OFFERED else "b8;b16;b32")
    return Transfer(dtypes, frozenset(plain), frozenset(scaled), _listed(row["atomic_add_dtypes"]))
