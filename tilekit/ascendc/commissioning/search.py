"""Looking for the smallest shape on which a tiling function fails."""

from __future__ import annotations

import bisect
import contextlib
import itertools
import math
import random
import tempfile
import time
from collections.abc import Iterator, Sequence
from typing import Any

from tilekit.ascendc.commissioning.bench import CAPACITY, Bench, seconds_in
from tilekit.ascendc.commissioning.case import MAX_ELEMENTS, Case, changed, extents, free_names, operands, with_dtypes
from tilekit.ascendc.commissioning.checks import Check
from tilekit.ascendc.commissioning.outcome import Outcome
from tilekit.ascendc.cube_rules import MAX_BLOCKS
from tilekit.ascendc.logs import warn
from tilekit.ascendc.native.definition import OPTIONAL
from tilekit.ascendc.platform import PlatformAscendC
from tilekit.ascendc.registry import TilingFunc
from tilekit.errors import TilekitError, need, whole
from tilekit.hardware.catalog import ChipLike
from tilekit.hardware.chip import Chip

SCANNED = 1024  # below a failure, every extent up to this one is tried
Point = tuple[int, ...]  # a value for each name


def find_failure(
    func: TilingFunc,
    chip: ChipLike,
    case: Case | None = None,
    check: Check | Sequence[Check] = (),
    *,
    max_elements: int = 2**33,
    examples: int = 500,
    seconds: float = 60,
    seed: int = 0,
    capacity: int = CAPACITY,
    timeout: float = 2,
) -> Outcome | None:
    """Search boundary shapes for one that `commission` would flag, and shrink it.

    The extents tried are tiny, one off an alignment, a core count or a UB size, and near 2**31 and 2**32. Hypothesis
    combines and shrinks them. No extent of the result can be lowered to a boundary value, to any value up to 1,024 or
    by one and still fail. Finding nothing is evidence, not proof.

    Parameters
    ----------
    func, chip, check, capacity, timeout
        As for `commission`.
    case : Case, optional
        Its shapes have names for the extents to vary. By default every required input of the ``OpDef`` has the
        shape ``("n",)``, in each supported dtype.
    max_elements : int
        The largest tensor to try.
    examples : int
        How many combinations Hypothesis draws. Each boundary value is then tried on each axis as well.
    seconds : float
        When to stop. Stopping early draws a warning.
    seed : int

    Returns
    -------
    Outcome or None
        The smallest failure, or None if every shape passed.

    Examples
    --------
    >>> from tilekit.ascendc import Case, find_failure
    >>> def one_block_per_256(context):
    ...     return context.SetBlockDim(-(-context.GetInputTensor(0).GetShapeSize() // 256))
    >>> find_failure(one_block_per_256, "910B1", Case([(("n",), "float16")]), examples=100).shape
    (16776961,)
    """
    bench = Bench(func, chip, check, capacity, timeout)
    search = _Search(bench, _template(case, bench), whole("max_elements", max_elements, 1, MAX_ELEMENTS))
    examples, seed = whole("examples", examples), whole("seed", seed, 0, 2**64)
    started, seconds = time.monotonic(), seconds_in("seconds", seconds)
    with contextlib.suppress(_OutOfTime):
        search.deadline = started + seconds / 2
        search.draw(examples, seed)
    try:
        search.deadline = started + seconds
        search.sweep()
        search.descend()
    except _OutOfTime:
        left = "A smaller shape may fail too" if search.best else "It is incomplete"
        warn(f"The search stopped after {seconds:g} s and {len(search.tried):,} shapes. {left}: give it more seconds.")
    if not search.tried:
        raise TilekitError(f"No shape of {search.templates[0]} was tried. Raise max_elements or seconds.")
    return search.best and search.best[2]


def boundaries(chip: Chip, most: int) -> list[int]:
    """Extents at which tiling arithmetic tends to change its mind, up to `most`."""
    platform = PlatformAscendC(chip)
    cores = (8, platform.GetCoreNumAic(), platform.GetCoreNumAiv())
    ub = platform.GetCoreMemSize("UB")
    edges = {
        *(2**power for power in range(60)),
        *(3 * 2**power for power in range(0, 34, 2)),
        *(count * unit for count in cores for unit in (1, 8, 16, 32, 256, 4096)),
        *(count * (ub // share) for count in (1, cores[2]) for share in (1, 2, 4, 6, 8, 12)),
        *(limit * unit for limit in (255, MAX_BLOCKS) for unit in (1, 8, 16, 256)),
        *(2**power - unit for power in (30, 31, 32) for unit in (8, 16, 32, 256)),
        *(10**power for power in range(2, 10)),
        most,
    }
    return sorted({value for edge in (*range(32), *edges) for value in (edge - 1, edge, edge + 1) if 0 < value <= most})


class _OutOfTime(BaseException):
    """Not an Exception, which Hypothesis would take for a failure to shrink."""


def _template(case: Case | None, bench: Bench) -> Case:
    if case is None and bench.definition:
        return Case([None if each.option == OPTIONAL else (("n",), None) for each in bench.definition.inputs])
    if not isinstance(case, Case) or not free_names(case):
        raise TilekitError(
            f"The search needs a case with names for the extents to vary, such as Case([(('rows', 'cols'), "
            f"'float16')]), not {case!r:.100}."
        )
    return case


class _Search:
    def __init__(self, bench: Bench, template: Case, most: int) -> None:
        self.bench, self.most, self.deadline = bench, most, math.inf
        self.names = free_names(template)
        self.templates = with_dtypes(template, bench.definition)
        self.edges = boundaries(bench.chip, most)
        self.tried: dict[tuple[int, Point], bool] = {}
        self.best: tuple[int, Point, Outcome] | None = None
        self._shaped = list({operand.shape: operand for operand in operands(template)}.values())

    def sizes(self, point: Point) -> list[int]:
        """The elements of each distinct shape; 0 where a formula gives no extent."""
        try:
            shapes = [extents(operand, dict(zip(self.names, point))) for operand in self._shaped]
        except ArithmeticError:
            return [0]
        return [math.prod(max(extent, 0) for extent in shape) for shape in shapes]

    def fails(self, which: int, point: Point) -> bool:
        """Whether the function fails there. The smallest failure so far is kept."""
        if (which, point) not in self.tried:
            if time.monotonic() > self.deadline:
                raise _OutOfTime
            if not all(0 < size <= self.most for size in self.sizes(point)):
                return False
            values = dict(zip(self.names, point))
            case = changed(self.templates[which], lambda _, each: each._replace(shape=extents(each, values)))
            outcome = self.bench.run(case)
            self.tried[which, point] = not outcome.ok
            if not outcome.ok and self._beats_best(which, point):
                self.best = which, point, outcome
        return self.tried[which, point]

    def _beats_best(self, which: int, point: Point) -> bool:
        if self.best is None:
            return True
        return (sum(self.sizes(point)), point, which) < (sum(self.sizes(self.best[1])), self.best[1], self.best[0])

    def _within_limit(self, drawn: Sequence[int]) -> Point:
        """The point, with its largest extents lowered until no tensor is too large."""
        point = list(drawn)
        while max(self.sizes(tuple(point))) > self.most and (largest := max(point)) > 1:
            point[point.index(largest)] = self.edges[bisect.bisect_right(self.edges, largest // 2) - 1]
        return tuple(point)

    def draw(self, examples: int, seed: int) -> None:
        """Let Hypothesis combine boundary values with any others, and shrink what fails."""
        hypothesis, strategies = need("hypothesis", "commission"), need("hypothesis.strategies", "commission")
        extent = strategies.one_of(
            strategies.sampled_from(self.edges),
            strategies.sampled_from([edge for edge in self.edges if edge <= 4097]),
            strategies.integers(1, min(self.most, 4096)),
            strategies.integers(1, self.most),
        )
        points = strategies.tuples(*[extent] * len(self.names)).map(self._within_limit)
        settings = hypothesis.settings(
            max_examples=examples,
            database=None,
            deadline=None,
            phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        candidates = strategies.tuples(strategies.integers(0, len(self.templates) - 1), points)
        refusals: list[TilekitError] = []

        def condition(candidate: tuple[int, Point]) -> bool:
            try:
                return self.fails(*candidate)
            except TilekitError as error:  # about the search itself, so there is nothing to shrink
                refusals.append(error)
                raise _OutOfTime from None

        try:
            with _no_files_left(), contextlib.suppress(hypothesis.errors.NoSuchExample):
                hypothesis.find(candidates, condition, settings=settings, random=random.Random(seed))
        finally:
            if refusals:
                raise refusals[0]

    def sweep(self) -> None:
        """Try each boundary value on each axis alone and on all at once, where that would be the smallest failure."""
        axes = range(len(self.names))
        for edge, which in itertools.product(self.edges, range(len(self.templates))):
            alone = (tuple(edge if axis == varied else 1 for axis in axes) for varied in axes)
            for point in (*alone, (edge,) * len(axes)):
                if self._beats_best(which, point):
                    self.fails(which, point)

    def descend(self) -> None:
        """Lower one extent at a time, until none can be lowered."""
        settled = None
        while self.best and self.best[:2] != settled:
            settled = self.best[:2]
            for which, axis in itertools.product(range(len(self.templates)), range(len(self.names))):
                self._lower(which, self.best[1], axis)

    def _lower(self, which: int, point: Point, axis: int) -> None:
        def fails_at(value: int) -> bool:
            return self.fails(which, (*point[:axis], value, *point[axis + 1 :]))

        passing = 0
        for value in sorted({*range(1, SCANNED + 1), *self.edges, point[axis]}):
            if value > point[axis]:
                return
            if fails_at(value):
                bisect.bisect_left(range(passing + 1, value), True, key=fails_at)
                return
            passing = value


@contextlib.contextmanager
def _no_files_left() -> Iterator[None]:
    """Hypothesis would otherwise make a ``.hypothesis`` folder wherever the notebook is."""
    configuration: Any = need("hypothesis.configuration", "commission")
    before = vars(configuration).get("__hypothesis_home_directory")
    with tempfile.TemporaryDirectory() as folder:
        configuration.set_hypothesis_home_dir(folder)
        try:
            yield
        finally:
            configuration.set_hypothesis_home_dir(before)
