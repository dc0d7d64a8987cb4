"""From a model to a sequence of kernels. Each fusion is timed against its parts, and kept only if it pays."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tilekit.cost.sharing import overflow
from tilekit.errors import TilekitError, unknown
from tilekit.frozen import FrozenDict
from tilekit.kernel.expr import value
from tilekit.model.attention import attention_step
from tilekit.model.chains import chain_at, vector_step
from tilekit.model.model import Model, finish
from tilekit.model.node import Node
from tilekit.model.plan import Launch, ModelPlan
from tilekit.model.products import epilogue_step, matmul_step
from tilekit.model.steps import Graph, Step, feed
from tilekit.sim.plan import Plan
from tilekit.sim.results import gm_bytes
from tilekit.sim.setting import Setting
from tilekit.solvers.solve import Method, solve

_REMEMBERED = 256  # tensors whose place in L2 is tracked


class _Run(NamedTuple):
    """Some launches, and what L2 then holds: by tensor, the bytes that have passed through it since."""

    launches: tuple[Launch, ...]
    cost: float
    passed: Mapping[str, float]


class _Lowering:
    def __init__(
        self, model: Model, setting: Setting, fix: Mapping[str, Any], objective: str, method: Method, fuse: bool
    ) -> None:
        self.model, self.setting, self.fix, self.objective, self.method, self.fuse = (
            model,
            setting,
            fix,
            objective,
            method,
            fuse,
        )
        roots = [root for name in fix for root in (name, str(name).partition("_")[2]) if root in model._nodes]
        self.graph = Graph(model, roots)
        self.done: set[str] = set()
        self._options: dict[tuple[str, bool], list[Step]] = {}
        self._solved: dict[Any, Plan | TilekitError] = {}

    def options(self, root: Node, fuse: bool) -> list[Step]:
        """The kernels that could give `root`, the most fused first."""
        if (root.name, fuse) not in self._options:
            steps = {step.name: step for step in reversed(list(self._candidates(root, fuse))) if step}
            feeds = {arg.name: feed(arg) for arg in self.graph.args(root)}
            found = [steps[name] for name in steps if name in self.fix] or list(steps.values())[::-1]
            self._options[root.name, fuse] = found or [Step(root.name, root.name, feeds)]
        return self._options[root.name, fuse]

    def _candidates(self, root: Node, fuse: bool) -> Iterator[Step | None]:
        graph = self.graph
        if root.name not in graph.order:
            return
        if fuse:
            yield attention_step(graph, root)
            if chain := chain_at(graph, root, whole_model=True):
                yield epilogue_step(graph, chain)
                yield vector_step(chain)
        if chain := chain_at(graph, root, whole_model=False):
            step = vector_step(chain)
            yield step and step._replace(name=root.name)
        yield matmul_step(graph, root)

    def needs(self, step: Step) -> list[Node]:
        """The tensors that other kernels must give this one."""
        sources = (self.graph.stored(each.node) for each in step.feeds.values())
        return [node for node in sources if node.op != "input" and not self.graph.is_constant(node)]

    def roots(self) -> list[Node]:
        """The tensors that exist even if every fusion is made, each after those that it needs."""
        ends = Step("", "", {name: feed(self.graph.nodes[name]) for name in self.model.outputs})
        found: dict[str, Node] = {}
        waiting = self.needs(ends)
        while waiting:
            node = waiting.pop()
            if node.name not in found and node.name in self.graph.order:
                found[node.name] = node
                waiting += self.needs(self.options(node, self.fuse)[0])
            elif node.name not in found:  # a view that was added for one kernel, which asks for it in turn
                waiting += self.needs(self.options(node, False)[0])
        return sorted(found.values(), key=lambda node: self.graph.order[node.name])

    def best(self, root: Node, run: _Run, fuse: bool) -> _Run:
        """`run`, and then the cheapest way to `root`."""
        runs, refusals = [], []
        for step in self.options(root, fuse):
            try:
                longer = run
                for node in self.needs(step):
                    if node.name not in self.done and all(each.root != node.name for each in longer.launches):
                        longer = self.best(
                            node, longer, fuse and step.name != root.name or root.op == "matmul" and fuse
                        )
                runs.append(self.launched(step, longer))
            except TilekitError as error:
                refusals.append(error)
        if not runs:
            raise refusals[-1]
        return min(runs, key=lambda each: each.cost)

    def launched(self, step: Step, run: _Run) -> _Run:
        graph, root = self.graph, self.graph.nodes[step.root]
        sources = {name: graph.stored(each.node) for name, each in step.feeds.items()}
        touched = {node.name: node.bytes for node in sources.values()}
        if step.op is None:
            plan, moved = None, _bytes_moved(root, list(sources.values()))
            timing, chip = self.setting.chip.timing, self.setting.chip
            time_us = timing["launch_us"] + moved / (chip.hbm_gb_s * timing["hbm_efficiency"] * 1000)
            touched = {name: min(size, moved) for name, size in touched.items()}
        else:
            shares = {name: self._share(node, run.passed) for name, node in sources.items()}
            plan = self._plan(step, FrozenDict({name: share for name, share in shares.items() if share}))
            time_us, moved = plan.time_us, gm_bytes(plan)
            for stage in plan._kernel.stages:
                if value(stage.primitive.bypasses_l2(), plan._numbers):
                    touched.pop(sources[stage.reads[0].name].name, None)
        touched[root.name] = root.bytes
        total = sum(touched.values())
        passed = {name: size + total for name, size in run.passed.items() if name not in touched}
        passed = dict([*passed.items(), *dict.fromkeys(touched, total).items()][-_REMEMBERED:])
        passed[""] = run.passed.get("", 0) + total
        launch = Launch(step.name, step.root, FrozenDict(step.feeds), plan, time_us, moved)
        return _Run((*run.launches, launch), run.cost + (moved if self.objective == "traffic" else time_us), passed)

    def _share(self, node: Node, passed: Mapping[str, float]) -> float:
        """How much of a tensor is in L2: what an earlier kernel left there, or what was there at the start."""
        state, start, since = self.setting.l2_state, 1.0, passed.get(node.name)
        if since is None:
            given = node.op == "input" or self.graph.is_constant(node)
            start = float(given and state == "warm") if isinstance(state, str) else state.get(node.name, 0)
            since = passed.get("", 0) + (self._all_bytes if state == "warm" else 0)
        return round(start * (1 - value(overflow(since), self.setting.figures)), 2)

    @property
    def _all_bytes(self) -> int:
        return sum(self.graph.nodes[name].bytes for name in (*self.model.inputs, *self.model.weights))

    def _plan(self, step: Step, shares: FrozenDict[float]) -> Plan:
        fix = self.fix.get(step.name, {})
        key = step.key, shares, repr(fix)
        if key not in self._solved:
            assert step.op is not None
            try:
                setting = dataclasses.replace(self.setting, l2_state=shares or "cold")
                self._solved[key] = solve(step.op, setting, fix, self.objective, self.method)
            except TilekitError as error:
                self._solved[key] = TilekitError(f"Kernel {step.name}: {error}")
        if isinstance(found := self._solved[key], TilekitError):
            raise found
        return found


def _bytes_moved(node: Node, args: list[Node]) -> int:
    """Read and written once. A slice or a gather reads only what it gives, and an update is made in place."""
    if node.op == "update":
        return 2 * args[-1].bytes
    if node.op in ("slice", "gather"):
        return 2 * node.bytes + sum(arg.bytes for arg in args[1:])
    return node.bytes + sum(arg.bytes for arg in args if arg.op != "scalar")


def solve_model(
    model: Model, setting: Setting, fix: Mapping[str, Any] | None, objective: str, method: Method, fuse: bool
) -> ModelPlan:
    """Kernels are chosen in program order, each under the state of L2 that those before it leave."""
    if model._unbound is not None and any(None in model.shape_of(name) for name in model.inputs):
        shapes = ", ".join(str(model.shape_of(name)).replace("None", "?") for name in model.inputs)
        raise TilekitError(f"The model's sizes are dynamic. Fix them first, with model.bind({shapes}).")
    fix = {} if fix is None else fix
    if not isinstance(fix, Mapping) or not all(isinstance(each, Mapping) for each in fix.values()):
        raise TilekitError("A model's fix is keyed by kernel, as in {'matmul_0': {'base_m': 128}}. See plan.kernels.")
    for name in () if isinstance(setting.l2_state, str) else setting.l2_state:
        if name not in model.inputs:
            raise unknown("input in l2_state", name, model.inputs)
    model = model.raised() if fuse else model
    lowering = _Lowering(model, setting, fix, objective, method, fuse)
    launches: list[Launch] = []
    run = _Run((), 0, {})
    for root in lowering.roots():
        if root.name not in lowering.done:
            run = lowering.best(root, _Run((), 0, run.passed), fuse)
            launches += run.launches
            lowering.done.update(each.root for each in run.launches)
    names = [each.name for each in launches if each.plan is not None]
    for name in fix:
        if name not in names:
            raise unknown("kernel in fix", name, names)
    builder = lowering.graph.builder
    builder.weights = dict(model.weights)
    needed = finish(
        builder, model.inputs, [*model.outputs, *(f.node for each in launches for f in each.feeds.values())]
    )
    return ModelPlan(dataclasses.replace(needed, outputs=model.outputs), tuple(launches), setting)
