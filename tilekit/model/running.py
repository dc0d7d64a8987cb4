"""Simulating and executing a model's plan, kernel by kernel."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tilekit.errors import TilekitError, whole
from tilekit.hardware.chip import ON_CHIP, PIPES
from tilekit.model.meaning import ancestry, evaluate
from tilekit.model.plan import ModelPlan
from tilekit.sim import execute as executing
from tilekit.sim import results
from tilekit.sim import timeline as events
from tilekit.sim.plan import Plan

if TYPE_CHECKING:
    import xarray as xr


def provenance(plan: ModelPlan) -> dict[str, Any]:
    families = sorted({kernel._kernel.family or "other" for kernel in plan.kernels.values()})
    about = f"a model in {len(plan._launches)} kernel{'s' * (len(plan._launches) != 1)}"
    return results.describe(plan._setting, about, ", ".join(families), plan.evidence)


def _core_numbers(kernel: Plan) -> np.ndarray:
    """Each of a kernel's cores in the numbering of the whole chip, where all cube cores come first."""
    kinds = results.core_numbers(kernel)[1]
    cubes = kinds.count("cube")
    return np.concatenate([np.arange(cubes), kernel.chip.cube_cores + np.arange(len(kinds) - cubes)])


def _core_kinds(plan: ModelPlan) -> list[str]:
    chip = plan.chip
    return ["cube"] * chip.cube_cores + ["vector"] * (chip.vector_cores if chip.split else chip.cube_cores)


def simulate(plan: ModelPlan) -> xr.Dataset:
    import xarray as xr

    kinds, paths = _core_kinds(plan), list(plan.chip.paths)
    busy, traffic, peaks = (
        np.zeros((len(kinds), len(PIPES))),
        np.zeros(len(paths), np.int64),
        np.zeros(len(ON_CHIP), int),
    )
    totals = dict.fromkeys(("bound_us", "hbm_bytes", "flops"), 0.0)
    runs = {id(kernel): kernel for kernel in plan.kernels.values()}
    simulated = {key: results.simulate(kernel) for key, kernel in runs.items()}
    for each in plan._launches:
        if each.plan is None:
            written = min(plan.model._nodes[each.root].bytes, each.cost.gm_bytes // 2)
            traffic[[paths.index("GM>UB"), paths.index("UB>GM")]] += each.cost.gm_bytes - written, written
            totals["bound_us"] += each.cost.time_us
            totals["hbm_bytes"] += each.cost.gm_bytes
            totals["flops"] += each.cost.flops
            continue
        run = simulated[id(each.plan)]
        busy[_core_numbers(each.plan)] += run.busy_us.values
        traffic += run.traffic_bytes.values
        peaks = np.maximum(peaks, run.peak_bytes.values)
        totals = {name: total + float(run[name]) for name, total in totals.items()}
    time, size, launches = {"units": "µs"}, {"units": "B"}, plan._launches
    return xr.Dataset(
        {
            "time_us": ((), plan.time_us, time),
            "bound_us": ((), totals["bound_us"], time),
            "busy_us": (("core", "pipe"), busy, time),
            "traffic_bytes": ("path", traffic, size),
            "hbm_bytes": ((), totals["hbm_bytes"], size),
            "flops": ((), totals["flops"], {"units": "FLOP"}),
            "peak_bytes": ("memory", peaks, size),
            "capacity_bytes": ("memory", list(plan._setting.capacity.values()), size),
            "bottleneck": PIPES[busy.max(axis=0).argmax()],
            "evidence": plan.evidence,
            "kernel_time_us": ("kernel", np.array([each.cost.time_us for each in launches], float), time),
            "modelled": ("kernel", np.array([each.plan is not None for each in launches], bool)),
        },
        coords={"core": np.arange(len(kinds)), "core_kind": ("core", kinds), "pipe": list(PIPES), "path": paths}
        | {"memory": list(ON_CHIP), "kernel": np.array([each.name for each in launches], str)},
        attrs=provenance(plan),
    )


def timeline(plan: ModelPlan, cores: Iterable[int] | None) -> xr.Dataset:
    """The kernels' events end to end. One that is not modelled is a single copy on the first vector core."""
    import xarray as xr

    count = len(_core_kinds(plan))
    wanted = [
        whole("Each of cores", core, 0, count - 1)
        for core in (range(count) if cores is None else np.ravel(list(cores)))
    ]
    parts, clock, total = [], 0.0, 0
    for each in plan._launches:
        numbers = _core_numbers(each.plan) if each.plan else np.array([plan.chip.cube_cores])
        own = np.flatnonzero(np.isin(numbers, wanted))
        if len(own) and each.plan:
            part = events.timeline(each.plan, own.tolist())
        elif len(own):
            row = {
                "start_us": 0.0,
                "end_us": each.cost.time_us,
                "stall_us": 0.0,
                "stage": "not modelled",
                "waited_for": "",
            }
            part = xr.Dataset({name: ("event", [cell]) for name, cell in (row | {"core": 0, "pipe": "MTE2"}).items()})
        if len(own):
            columns = {name: part[name].values for name in part.data_vars}
            columns |= {name: columns[name] + clock for name in ("start_us", "end_us")}
            parts.append(
                columns | {"core": numbers[columns["core"]], "kernel": np.full(part.sizes["event"], each.name)}
            )
            total += part.sizes["event"]
        clock += each.cost.time_us
        if total > events.MAX_EVENTS:
            break
    if not 0 < total <= events.MAX_EVENTS:
        raise TilekitError(
            f"A timeline has from 1 to {events.MAX_EVENTS:,} events, and this one has {total:,} or more. "
            "Ask for other cores, or for one of plan.kernels."
        )
    variables = {
        name: ("event", np.concatenate([part[name] for part in parts]), {"units": "µs"} if "_us" in str(name) else {})
        for name in parts[0]
    }
    return xr.Dataset(variables, attrs=provenance(plan) | {"time_us": plan.time_us})


def execute(plan: ModelPlan, inputs: Sequence[Any], named: Mapping[str, Any]) -> xr.Dataset:
    import xarray as xr

    model = plan.model
    values = {**model.weights, **model._arrays(inputs, named)}
    model.bind(*(values[name] for name in model.inputs))
    given = {name for each in plan._launches for name in each.results}

    def sources(names: Iterable[str]) -> set[str]:
        names = list(names)
        return given & {*names, *(arg for node in ancestry(model._nodes, names, given) for arg in node.args)}

    reads = [sources(feed.node for feed in each.feeds.values()) for each in plan._launches]
    uses = collections.Counter(name for names in (*reads, sources(model.outputs)) for name in names)
    for each, read in zip(plan._launches, reads):
        if each.plan is None:
            (result,) = evaluate(model._nodes, values, [each.root])
        else:
            arrays = evaluate(model._nodes, values, [feed.node for feed in each.feeds.values()])
            fed = {
                name: np.broadcast_to(x, f.spread).reshape(f.shape) for (name, f), x in zip(each.feeds.items(), arrays)
            }
            (result,) = (x.values for x in executing.execute(each.plan, (), fed).values())
        values[each.root] = result.reshape(model._nodes[each.root].shape)
        uses.subtract(read)
        for name in read:
            if not uses[name]:
                del values[name]
    arrays = evaluate(model._nodes, values, model.outputs)
    names = ["y"] if len(arrays) == 1 else [f"y{number}" for number in range(len(arrays))]
    outputs = {name: ([f"{name}_{axis}" for axis in range(x.ndim)], np.array(x)) for name, x in zip(names, arrays)}
    return xr.Dataset(outputs, attrs=provenance(plan))
