"""Which tile each job takes, in the order that the plan deals them: job ``j`` runs on program ``j % cores``."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from tilekit.export.triton.indices import Axis, Indices
from tilekit.export.triton.text import Line, assignment, wrapped
from tilekit.kernel.expr import Term, minimum, value, var, where
from tilekit.kernel.ir import name_of
from tilekit.lowering import swizzle
from tilekit.lowering.dealing import ragged_tiles
from tilekit.lowering.program import Program

_MOST_BRANCHES = 4  # with more kinds of job, a kernel looks its jobs up in a table
_JOB = var("=job")


class Jobs(NamedTuple):
    """The `lines` that find the tiles of ``job``, and the `grids` and `order` of ``job_table`` if they read one."""

    total: int
    lines: list[Line]
    grids: Sequence[str] = ()
    order: str = ""


def jobs_of(program: Program, indices: Indices) -> Jobs:
    phase, kinds = program.phase, [kind.trips for kind in program.kinds]
    band, diagonal = (
        value(term, program.values) for term in (swizzle.band_of(phase), swizzle.is_swizzled(phase, "diagonal"))
    )
    axes = [indices.axes.get(loop.name) for loop in phase.dealt]
    counts = [math.prod(map(len, trips)) for trips in kinds]
    order = _Order(indices, axes, phase.banded, band, bool(diagonal))
    if sum(axis is not None for axis in axes) == 1 and not diagonal:
        walked = [trips[[axis is not None for axis in axes].index(True)] for trips in kinds]
        if all(first.stop == second.start for first, second in itertools.pairwise(walked)):
            kinds, counts = [tuple(range(sum(counts) if axis else 1) for axis in axes)], [sum(counts)]
    together = _together(program, band) if len(kinds) > 1 else 0
    if len(kinds) > _MOST_BRANCHES or any(loop.groups for loop in phase.dealt) or together:
        walk = f"banded={phase.banded}, band={band}, diagonal={order.diagonal}, cores={program.cores}"
        return Jobs(sum(counts), *order.from_table(kinds), f"{walk}, together={together}")
    if len(kinds) == 1:
        return Jobs(counts[0], order.computed(kinds[0], _JOB))
    lines, ends = (
        [Line("# Larger tiles come first, so that the tails fill the last wave.")],
        [*itertools.accumulate(counts)],
    )
    for trips, start, end in zip(kinds, [0, *ends], ends):
        header = "else:" if end == ends[-1] else f"{'elif' if start else 'if'} job < {end}:"
        lines.append(Line(header, body=order.computed(trips, _JOB - start)))
    return Jobs(ends[-1], lines)


def _together(program: Program, band: int) -> int | str:
    """How `Program.jobs` mixes a core's jobs of several sizes, as ``job_table`` is told it; 0 if it never does."""
    phase = program.phase

    def kind_now() -> int:
        trips = [program.values[name_of(loop.index)] for loop in phase.dealt]
        return next(n for n, kind in enumerate(program.kinds) if all(map(range.__contains__, kind.trips, trips)))

    met = ([kind_now() for _ in program.jobs(core)] for core in range(program.cores))
    if any(loop.groups for loop in phase.dealt) or all(own == sorted(own) for own in met):
        return 0
    if any(map(program.kernel.enumerated, phase.dealt)):
        return '"turns"'
    return band * value(phase.dealt[phase.banded].step, program.values)


class _Order(NamedTuple):
    indices: Indices
    axes: Sequence[Axis | None]  # None where a loop makes one trip
    banded: int
    band: int
    diagonal: bool

    def computed(self, trips: Sequence[range], number: Term) -> list[Line]:
        """`swizzle.job_at` on symbols, for a grid of jobs of one size."""
        lines: list[Line] = []

        def let(name: str, term: Term) -> Term:
            if isinstance(term, int) or getattr(term, "op", "") == "var":
                return term
            lines.append(assignment(name, self.indices.text(term)))
            return var(f"={name}")

        counts = [len(each) for each in trips]
        number = let("nth", number) if math.prod(counts) > 1 else 0
        rows, after = counts[self.banded], math.prod(counts[self.banded + 1 :])
        band = min(self.band, rows)
        if band == 1 or after == 1:  # which is row order, diagonal or not
            places = _digits(number, counts)
        else:
            before, rest = _digits(number, [math.prod(counts[: self.banded]), rows * after])
            first, rest = _digits(let("in_grid", rest), [-(-rows // band), band * after])
            first, rest, last = let("first_row", first * band), let("in_band", rest), rows % band
            height = let("height", minimum(rows - first, band)) if last else band
            column = rest // height
            if self.diagonal:
                period = (
                    where(height < band, math.lcm(last, after), math.lcm(band, after))
                    if last
                    else math.lcm(band, after)
                )
                column = (rest + rest // period) % after
            places = [
                *_digits(before, counts[: self.banded]),
                first + rest % height,
                *_digits(column, counts[self.banded + 1 :]),
            ]
        for axis, place, own in zip(self.axes, places, trips):
            if axis is not None:
                lines.append(assignment(axis.name, self.indices.text((place + own.start) * axis.loop.step)))
        return lines

    def from_table(self, kinds: Sequence[Sequence[range]]) -> tuple[list[Line], list[str]]:
        columns, tiles = [], []
        for axis in self.axes:
            ragged = axis is not None and bool(axis.loop.groups)
            columns += [
                axis and axis.name + suffix for suffix in (("", "_end", "_group", "_trip") if ragged else ("",))
            ]
            tiles.append(_ragged_tiles(axis) if axis and ragged else None)
        lines = [
            assignment(name, f"tl.load(jobs_ptr + job * {len(columns)}{f' + {column}' * bool(column)})")
            for column, name in enumerate(columns)
            if name
        ]
        grids = []
        for trips in kinds:
            sides = []
            for axis, own, listed in zip(self.axes, trips, tiles):
                step = value(axis.loop.step, {}) if axis else 1
                plain = (
                    f"({own.start * step},)" if len(own) == 1 else repr(range(own.start * step, own.stop * step, step))
                )
                sides.append(
                    plain
                    if listed is None
                    else "\n".join(wrapped("(", listed[own.start : own.stop], f"{',' * (len(own) == 1)})", 3))
                )
            grids.append(f"({', '.join(sides)}{',' * (len(sides) == 1)})")
        return lines, grids


def _ragged_tiles(axis: Axis) -> list[str]:
    """The start, end, group and number of each trip."""
    loop, ends = axis.loop, list(itertools.accumulate(axis.loop.groups))
    assert isinstance(loop.step, int)
    tiles = enumerate(ragged_tiles(loop.groups, loop.step))
    return [str((start, min(start + loop.step, ends[group]), group, trip)) for trip, (group, start) in tiles]


def _digits(number: Term, bases: Sequence[int]) -> list[Term]:
    """The digits of a number that is below the product of the bases."""
    digits: list[Term] = []
    for place, base in enumerate(bases):
        above = number // math.prod(bases[place + 1 :])
        digits.append(0 if base == 1 else above if math.prod(bases[:place]) == 1 else above % base)
    return digits
