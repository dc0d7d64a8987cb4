"""A model's plan as the plain data of the ``tilekit.model_plan`` format, and back."""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tilekit._version import __version__
from tilekit.errors import TilekitError
from tilekit.files import PathLike
from tilekit.frozen import FrozenDict
from tilekit.hardware.dtypes import numpy_dtype
from tilekit.model.launches import Launch, launch, tiled_cost
from tilekit.model.meaning import OPS
from tilekit.model.model import Model, tupled
from tilekit.model.node import Node, Tensor
from tilekit.model.residency import Residency
from tilekit.model.steps import Feed, Graph, Step
from tilekit.model.work import Cost
from tilekit.sim.plan import Plan, plan_record, setting_from, setting_record
from tilekit.sim.setting import Setting
from tilekit.solvers.loading import plan_from

if TYPE_CHECKING:
    from tilekit.model.plan import ModelPlan

FORMAT_VERSION = 2
MAX_WEIGHT_BYTES = 320 * 2**20  # as text they are a third longer, and the file must stay within what `load` takes


def _stored(array: np.ndarray) -> np.ndarray:
    return array if any(array.strides) else np.asarray(array.flat[0])


def record_of(plan: ModelPlan, weights: bool | None) -> dict[str, Any]:
    """Each distinct kernel stands once, and so does the chip."""
    model = plan.model
    size = sum(_stored(array).nbytes for array in model.weights.values())
    if weights and size > MAX_WEIGHT_BYTES:
        raise TilekitError(
            f"A saved plan holds up to {MAX_WEIGHT_BYTES:,} bytes of weights, and this model has {size:,}. "
            "Save it with weights=False, and pass them by name to tk.execute."
        )
    whole = size <= MAX_WEIGHT_BYTES if weights is None else weights
    kept = {name: array for name, array in model.weights.items() if whole or name.startswith("constant_")}
    distinct = {id(kernel): kernel for kernel in plan.kernels.values()}
    numbers = {key: number for number, key in enumerate(distinct)}
    setting = setting_record(plan._setting)
    return {
        "tilekit": __version__,
        **setting,
        "time_us": plan.time_us,
        "search": {"fix": plan._fix, "fuse": plan._fuse},
        "model": {
            "name": model.name,
            "nodes": list(model._nodes.values()),
            "inputs": model.inputs,
            "outputs": model.outputs,
            "weights": {name: base64.b64encode(_stored(array).tobytes()).decode() for name, array in kept.items()},
        },
        "plans": [
            {key: part for key, part in plan_record(kernel).items() if key not in setting}
            for kernel in distinct.values()
        ],
        "kernels": [
            {key: getattr(each, key) for key in ("name", "step", "root", "feeds", "gives", "scope")}
            | {"plan": each.plan and numbers[id(each.plan)]}
            for each in plan._launches
        ],
    }


def upgraded(record: Mapping[str, Any]) -> Mapping[str, Any]:
    """Version 1 has a whole plan and a time in each kernel."""
    if "plans" in record:
        return record
    kernels = record["kernels"]
    return {
        **record,
        "time_us": sum(each["time_us"] for each in kernels),
        "search": {
            "fix": {each["name"]: fix for each in kernels if (fix := (each["plan"] or {}).get("fix"))},
            "fuse": True,
        },
        "plans": [each["plan"] for each in kernels],
        "kernels": [
            each | {"step": each["name"], "gives": {}, "scope": "", "plan": each["plan"] and number}
            for number, each in enumerate(kernels)
        ],
    }


def _model_from(data: Mapping[str, Any]) -> Model:
    nodes: dict[str, Node] = {}
    weights = {}
    for node in (Node(*row) for row in tupled(data["nodes"])):
        if node.op not in OPS or not set(node.args) <= nodes.keys():
            raise ValueError(f"the node {node.name!r} has an unknown op or argument")
        Tensor(node.shape, node.dtype)
        nodes[node.name] = node
        if node.op == "weight" and node.name in data["weights"]:
            flat = np.frombuffer(base64.b64decode(data["weights"][node.name], validate=True), numpy_dtype(node.dtype))
            weights[node.name] = np.broadcast_to(flat[0], node.shape) if flat.size == 1 else flat.reshape(node.shape)
    ends = tuple(data["inputs"]), tuple(data["outputs"])
    if not nodes.keys() >= {*ends[0], *ends[1]}:
        raise ValueError("an input or output is no node.")
    return Model(FrozenDict(nodes), *ends, FrozenDict(weights), name=str(data.get("name", "")))


def parts_from(record: Mapping[str, Any], origin: PathLike) -> tuple[Model, Sequence[Launch], Setting]:
    """The saved kernels and tilings, timed anew. Damaged data raises a LookupError, a TypeError or a ValueError."""
    model = _model_from(record["model"])
    setting = setting_from(record, origin)
    graph = Graph(model)
    l2, launches = Residency(graph, setting), []
    timed: dict[tuple[int, FrozenDict[float]], tuple[Plan, Cost]] = {}
    for each in record["kernels"]:
        feeds = {name: Feed(*tupled(feed)) for name, feed in each["feeds"].items()}
        for name in (each["root"], *each["gives"].values(), *(feed.node for feed in feeds.values())):
            if name not in model._nodes:
                raise ValueError(f"it has no tensor {name!r}.")
        key = each["plan"], l2.shares(feeds)
        if each["plan"] is not None and key not in timed:
            shared = {name: record[name] for name in ("chip", "budget", "shipped_timing") if name in record}
            here = shared | {"l2_state": key[1] or "cold"}
            plan = plan_from(record["plans"][each["plan"]] | here, origin)
            timed[key] = plan, tiled_cost(plan)
        step = Step(str(each["step"]), each["root"], feeds, gives=each["gives"], scope=str(each["scope"]))
        made, l2 = launch(graph, step, timed.get(key), l2, setting.chip)
        l2.settle()
        launches.append(made._replace(name=str(each["name"])))
    return model, launches, setting
