"""The schedule, event by event."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from tilekit.cost.stages import BARRIER_US, launch_us, stage_costs
from tilekit.errors import TilekitError, whole
from tilekit.kernel.expr import value
from tilekit.kernel.ir import SUB_CORE, Stage, name_of
from tilekit.lowering.program import AGE, Part, Program, Skipped, Straight
from tilekit.sim.estimate import floor_of
from tilekit.sim.plan import Plan
from tilekit.sim.results import core_numbers, provenance
from tilekit.sim.schedule import Parts, Scheduler
from tilekit.sim.traces import on_grid, padded

if TYPE_CHECKING:
    import xarray as xr

MAX_EVENTS = 4_000_000
_COLUMNS = ("start_us", "end_us", "stall_us", "stage", "waited_for", "core")


class _Recorder(Scheduler):
    """Schedules all like trips of a loop at once, each as a column that starts from its own state."""

    def __init__(self, program: Program, cores: np.ndarray) -> None:
        super().__init__(program)
        self._wanted = np.unique(program.turns.unit_of_core[cores])
        self._number = {stage.name: number for number, stage in enumerate(program.kernel.stages)}
        self._units = np.zeros(0, int)  # of each column in use
        self.events: list[tuple[np.ndarray, ...]] = []

    def run_jobs(self, count: int, skipped: Skipped, states: np.ndarray, units: np.ndarray) -> np.ndarray:
        self._units = np.intersect1d(units, self._wanted)
        if len(self._units):
            self._repeat((Part(self.program.job, 0, 0, skipped),), count, padded(states[:, self._units]))
        return super().run_jobs(count, skipped, states, units)

    def _repeat(self, parts: Parts, count: int, states: np.ndarray) -> np.ndarray:
        units, width = self._units, len(self._units)
        states = states[:, :width]
        for bit in range((count - 1).bit_length()):
            earlier = states[:, : count * width - states.shape[1]]
            later = self.algebra.run(self.algebra.power(self.round(parts), bit), padded(earlier))
            states = np.concatenate([states, later[:, : earlier.shape[1]]], axis=1)
        self._units, states = np.tile(units, count), padded(states)
        for part in parts:
            self.program.enter(part)
            for item in part.body.items:
                if isinstance(item, Straight):
                    self._issue(item, part.skipped, states)
                    continue
                for rounds, inner in self.program.runs(item, part.skipped):
                    states = self._repeat(inner, rounds, states)
        self._units = units
        return padded(states[:, (count - 1) * width : count * width])

    def _issue(self, straight: Straight, skipped: Skipped, states: np.ndarray) -> None:
        for stage in straight.stages:
            if stage.name not in skipped:
                waits = np.array(self.wiring.waits(stage, self.values[AGE]))
                times = states[waits, : len(self._units)]
                code = self.wiring.code(stage, (stage,), frozenset(), self.values[AGE])
                self.algebra.run(code.trace(self.values), states)
                self._record(stage, times, waits[times.argmax(axis=0)], states[waits[0], : len(self._units)].copy())

    def _record(self, stage: Stage, times: np.ndarray, cause: np.ndarray, end: np.ndarray) -> None:
        kernel, start = self.program.kernel, times.max(axis=0)
        for sub_core in range(kernel.sub_cores(stage) if stage.core == "vector" else 1):
            own_end = end
            if sub_core:  # the other vector cores keep step with the first, whose share is never smaller
                at = self.values | {name_of(SUB_CORE): sub_core}
                if not all(value(size, at) for view in stage.views for size in view.size):
                    continue
                own_end = np.minimum(
                    end, start + on_grid(value(kernel.derived(stage_costs)[stage.name].one_sub_core, at))
                )
            labels = self._number[stage.name], sub_core + (stage.core == "vector")
            number, side = (np.full(len(start), label) for label in labels)
            self.events.append((start, own_end, start - times[0], number, cause, side, self._units))


def timeline(plan: Plan, cores: Iterable[int] | None = None) -> xr.Dataset:
    """Every event of the given cores, or of all, in order of core and start."""
    import xarray as xr

    numbers, kinds = core_numbers(plan)
    asked = range(len(kinds)) if cores is None else [cores] if isinstance(cores, int | np.integer) else cores
    wanted = sorted({whole("Each of cores", core, 0, len(kinds) - 1) for core in asked})
    units = [np.flatnonzero(np.isin(ids, wanted).any(axis=1)) for ids in numbers]
    count = sum(program.stage_runs()[chosen].sum() for program, chosen in zip(plan._programs, units))
    if count > MAX_EVENTS or not wanted:
        raise TilekitError(
            f"This timeline has {count:,.0f} events, and must have from 1 to {MAX_EVENTS:,}. Ask for fewer cores, "
            "as in tk.timeline(plan, cores=[0]), or use larger tiles or a smaller shape. tk.simulate has no limit."
        )
    pieces: dict[int, list[list[np.ndarray]]] = {core: [] for core in wanted}
    causes = {"": 0}
    clock = on_grid(value(plan._kernel.derived(launch_us), plan._values))
    for program, ids, chosen in zip(plan._programs, numbers, units):
        recorder = _Recorder(program, chosen)
        floor = program.values[floor_of(program.number)]
        length = on_grid(max(recorder.finish_us().max(), floor) + value(BARRIER_US, program.values))
        names = np.array([causes.setdefault(cause, len(causes)) for cause in recorder.wiring.causes])
        by_queue = _sorted_by_core(recorder, names)
        for offset in clock + length * np.arange(program.rounds):
            for unit in chosen:
                for side, core in enumerate(ids[unit]):
                    events = by_queue.get((program.turns.unit_of_core[unit], side))
                    if events and core in pieces:
                        start, end, *rest = events
                        pieces[core].append([start + offset, end + offset, *rest, np.full(len(start), core)])
        clock += length * program.rounds
    columns = dict(zip(_COLUMNS, map(np.concatenate, zip(*(piece for core in wanted for piece in pieces[core])))))
    stages = plan._kernel.stages
    columns["pipe"] = np.array([stage.pipe for stage in stages])[columns["stage"]]
    columns["stage"] = np.array([stage.name for stage in stages])[columns["stage"]]
    columns["waited_for"] = np.array(list(causes))[np.where(columns["stall_us"] > 0, columns["waited_for"], 0)]
    variables = {
        name: ("event", data, {"units": "µs"} if name.endswith("_us") else {}) for name, data in columns.items()
    }
    return xr.Dataset(variables, attrs=provenance(plan) | {"time_us": plan.time_us})


def _sorted_by_core(recorder: _Recorder, causes: np.ndarray) -> dict[tuple[int, int], list[np.ndarray]]:
    """The events of each scheduled unit's cores: side 0 is its cube core, and side 1 onward its vector cores."""
    if not recorder.events:
        return {}
    start, end, stall, stage, cause, side, unit = map(np.concatenate, zip(*recorder.events))
    group = unit * (side.max() + 1) + side
    order = np.lexsort((end, start, group))
    return {
        (unit[rows[0]], side[rows[0]]): [start[rows], end[rows], stall[rows], stage[rows], causes[cause[rows]]]
        for rows in np.split(order, np.flatnonzero(np.diff(group[order])) + 1)
    }
