"""Simulating and executing a model's plan, kernel by kernel."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tilekit.errors import TilekitError, whole
from tilekit.hardware.chip import ON_CHIP, PIPES
from tilekit.kernel.formula import convert
from tilekit.model import summary
from tilekit.model.launches import Launch
from tilekit.model.meaning import ancestry, evaluate
from tilekit.model.model import Model
from tilekit.model.plan import ModelPlan
from tilekit.model.rules.products import grouped_op
from tilekit.model.steps import GROUP_ENDS, op_inputs
from tilekit.sim import execute as executing
from tilekit.sim import results
from tilekit.sim import timeline as events
from tilekit.sim.plan import Plan
from tilekit.solvers.solve import solve

if TYPE_CHECKING:
    import xarray as xr


def provenance(plan: ModelPlan) -> dict[str, Any]:
    families = sorted({kernel._kernel.family or "other" for kernel in plan.kernels.values()})
    about = f"{plan.model.name or 'a model'} in {len(plan._launches)} kernel{'s' * (len(plan._launches) != 1)}"
    assumed = {"model_assumptions": " ".join(summary.assumptions(plan))}
    return results.describe(plan._setting, about, ", ".join(families), plan.evidence) | assumed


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
    gaps_us = plan.time_us - sum(each.cost.time_us for each in plan._launches)
    totals = {"bound_us": gaps_us, "hbm_bytes": 0.0, "flops": 0.0}
    runs = {id(kernel): kernel for kernel in plan.kernels.values()}
    simulated = {key: {name: x.values for name, x in results.simulate(kernel).items()} for key, kernel in runs.items()}
    cores = {key: _core_numbers(kernel) for key, kernel in runs.items()}
    for each in plan._launches:
        if each.plan is None:
            written = min(plan.model._nodes[each.root].bytes, each.cost.gm_bytes // 2)
            traffic[[paths.index("GM>UB"), paths.index("UB>GM")]] += each.cost.gm_bytes - written, written
            totals["bound_us"] += each.cost.time_us
            totals["hbm_bytes"] += each.cost.gm_bytes
            totals["flops"] += each.cost.flops
            continue
        run = simulated[id(each.plan)]
        busy[cores[id(each.plan)]] += run["busy_us"]
        traffic += run["traffic_bytes"]
        peaks = np.maximum(peaks, run["peak_bytes"])
        totals = {name: total + float(run[name]) for name, total in totals.items()}
    time, size = {"units": "µs"}, {"units": "B"}

    def by_kernel(key: str, kind: type) -> np.ndarray:
        return np.array([each for _, each in plan.graph.nodes(data=key)], kind)

    return xr.Dataset(
        {
            "time_us": ((), plan.time_us, time),
            "low_us": ((), plan.interval_us[0], time),
            "high_us": ((), plan.interval_us[1], time),
            "bound_us": ((), totals["bound_us"], time),
            "busy_us": (("core", "pipe"), busy, time),
            "traffic_bytes": ("path", traffic, size),
            "hbm_bytes": ((), totals["hbm_bytes"], size),
            "flops": ((), totals["flops"], {"units": "FLOP"}),
            "peak_bytes": ("memory", peaks, size),
            "capacity_bytes": ("memory", list(plan._setting.capacity.values()), size),
            "bottleneck": PIPES[busy.max(axis=0).argmax()],
            "evidence": plan.evidence,
            "kernel_time_us": ("kernel", by_kernel("time_us", float), time),
            "modelled": ("kernel", by_kernel("modelled", bool)),
            "resident_bytes": ((), plan.resident_bytes, size),
            "fits": plan.fits,
        },
        coords={"core": np.arange(len(kinds)), "core_kind": ("core", kinds), "pipe": list(PIPES), "path": paths}
        | {"memory": list(ON_CHIP), "kernel": np.array(list(plan.graph), str)}
        | {key: ("kernel", by_kernel(key, str)) for key in ("kind", "layer")},
        attrs=provenance(plan),
    )


def timeline(plan: ModelPlan, cores: Iterable[int] | None) -> xr.Dataset:
    """The kernels' events end to end. One that is not tiled is a single copy on the first vector core."""
    import xarray as xr

    count = len(_core_kinds(plan))
    wanted = [
        whole("Each of cores", core, 0, count - 1)
        for core in (range(count) if cores is None else np.ravel(list(cores)))
    ]
    parts, clock, total = [], 0.0, 0
    for each, time_us in zip(plan._launches, plan._times_us):
        clock += time_us - each.cost.time_us
        numbers = _core_numbers(each.plan) if each.plan else np.array([plan.chip.cube_cores])
        own = np.flatnonzero(np.isin(numbers, wanted))
        if len(own) and each.plan:
            part = events.timeline(each.plan, own.tolist())
        elif len(own):
            row = {
                "start_us": 0.0,
                "end_us": each.cost.time_us,
                "stall_us": 0.0,
                "stage": each.op(plan.model._nodes) if each.is_modelled(plan.model._nodes) else "not modelled",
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


def _for_routing(launch: Launch, model: Model, fed: Mapping[str, np.ndarray]) -> Plan:
    """A grouped matmul for the rows that the groups really have. The plan's own is for those that it assumed."""
    root, rows = model._nodes[launch.root], np.diff(fed[GROUP_ENDS], prepend=0).tolist()
    if min(rows) < 0 or sum(rows) != root.shape[0]:
        raise TilekitError(
            f"The groups of {launch.name} must cover its {root.shape[0]} rows in order. Check the routing."
        )
    assert launch.plan is not None
    return solve(grouped_op(root, [model._nodes[name] for name in root.args], rows), launch.plan._setting)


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
            made = {each.root: evaluate(model._nodes, values, [each.root])[0]}
        else:
            arrays = evaluate(model._nodes, values, [feed.node for feed in each.feeds.values()])
            fed = {
                name: np.broadcast_to(x, f.spread).reshape(f.shape) for (name, f), x in zip(each.feeds.items(), arrays)
            }
            kernel = _for_routing(each, model, fed) if GROUP_ENDS in fed else each.plan
            given_back = executing.execute(kernel, (), {name: fed[name] for name in op_inputs(each.feeds)})
            made = {
                each.gives.get(str(name), each.root): x.values
                for name, x in given_back.items()
                if name in each.gives or not each.gives
            }
        for name, result in made.items():
            values[name] = convert(result, model._nodes[name].dtype).reshape(model._nodes[name].shape)
        uses.subtract(read)
        for name in read:
            if not uses[name]:
                del values[name]
    arrays = evaluate(model._nodes, values, model.outputs)
    names = ["y"] if len(arrays) == 1 else [f"y{number}" for number in range(len(arrays))]
    outputs = {name: ([f"{name}_{axis}" for axis in range(x.ndim)], np.array(x)) for name, x in zip(names, arrays)}
    dataset = xr.Dataset(outputs, attrs=provenance(plan))
    for output in dataset.values():
        if output.dtype.kind == "V":  # netCDF has no bfloat16
            output.encoding["dtype"] = "float32"
    return dataset
