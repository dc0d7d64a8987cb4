"""From a model to a sequence of kernels. Each fusion is timed against its parts, and kept only if it pays."""

from __future__ import annotations

import dataclasses
import fnmatch
import math
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

from tilekit.errors import TilekitError, unknown
from tilekit.frozen import FrozenDict
from tilekit.hardware.dtypes import itemsize
from tilekit.model import summary
from tilekit.model.choices import choices_of
from tilekit.model.kernel_solver import KernelSolver
from tilekit.model.launches import Launch, any_layer, launch, named_by_module
from tilekit.model.model import Model, finish
from tilekit.model.node import Node
from tilekit.model.plan import ModelPlan
from tilekit.model.recognise import recognised
from tilekit.model.residency import Residency
from tilekit.model.rules.chains import VECTOR_OPS
from tilekit.model.steps import Step
from tilekit.model.work import arithmetic_us
from tilekit.sim.setting import Setting
from tilekit.solvers.solve import Method

Fix = Mapping[str, Mapping[str, Any]]


class _Run(NamedTuple):
    """Some launches, their cost under the objective, and L2 after them."""

    launches: tuple[Launch, ...]
    cost: float
    l2: Residency


class _Lowering:
    """`fix` is keyed by the names of steps."""

    def __init__(self, model: Model, solver: KernelSolver, fix: Fix, fuse: bool) -> None:
        self.model, self.solver, self.fix, self.fuse, self.chip = model, solver, fix, fuse, solver.setting.chip
        self.choices = choices_of(model, fix, fuse)
        self.graph = self.choices.graph
        self.gap_us = self.chip.timing["kernel_gap_us"]
        self.done: set[str] = set()

    def launches(self) -> list[Launch]:
        """Kernels are chosen in program order, each under the state of L2 that those before it leave."""
        from tqdm.auto import tqdm

        roots, l2 = self.choices.roots, Residency(self.graph, self.solver.setting)
        launches: list[Launch] = []
        waiting = {self.choices.options(root, self.fuse)[0].key for root in roots}
        with tqdm(total=len(waiting), desc="distinct kernels", delay=3, mininterval=1, leave=False) as bar:
            for root in roots:
                if root.name not in self.done:
                    run = self.best(root, _Run((), 0, l2), self.fuse)
                    launches += run.launches
                    self.done.update(name for each in run.launches for name in each.results)
                    l2 = run.l2
                    l2.settle()
                if (key := self.choices.options(root, self.fuse)[0].key) in waiting:
                    waiting.remove(key)
                    bar.update()
        return launches

    def _missing(self, step: Step, fuse: bool) -> list[tuple[Node, bool]]:
        """What must run before `step`, and whether each may fuse: the parts of a fusion that is undone may not."""
        root = self.graph.nodes[step.root]
        may_fuse = fuse and (step.name != root.name or root.op == "matmul")
        return [(node, may_fuse) for node in self.choices.needs(step) if node.name not in self.done]

    def least_cost(self, step: Step, fuse: bool, counted: set[str]) -> float:
        """A bound that takes no search: each kernel has a launch, and moves its tensors once or does its arithmetic."""
        graph, chip = self.graph, self.chip
        root, least = graph.nodes[step.root], 0.0
        for node, may_fuse in self._missing(step, fuse):
            if node.name not in counted:
                counted.add(node.name)
                if len(options := self.choices.options(node, may_fuse)) == 1:
                    least += self.least_cost(options[0], may_fuse, counted)
        read = sum(math.prod(each.shape) * itemsize(graph.nodes[each.node].dtype) for each in step.feeds.values())
        moved = root.bytes + read if step.op and root.op in ("matmul", *VECTOR_OPS) else 0  # others may read a part
        if self.solver.objective == "traffic":
            return least + moved
        multiplying_us = arithmetic_us(root, graph.args(root), chip) if root.op == "matmul" else 0
        return least + chip.timing["launch_us"] + self.gap_us + max(moved / chip.l2_gb_s / 1000, multiplying_us)

    def best(self, root: Node, run: _Run, fuse: bool) -> _Run:
        """`run`, and then the cheapest way to `root`."""
        best, refusal = None, None
        for step in self.choices.options(root, fuse):
            given = {name for each in run.launches for name in each.results}
            if best and run.cost + self.least_cost(step, fuse, given) >= best.cost:
                continue
            try:
                longer = run
                for node, may_fuse in self._missing(step, fuse):
                    if all(node.name not in each.results for each in longer.launches):
                        longer = self.best(node, longer, may_fuse)
                longer = self.launched(step, longer)
                best = longer if best is None or longer.cost < best.cost else best
            except TilekitError as error:
                refusal = error
        if best is None:
            assert refusal is not None
            raise refusal
        return best

    def launched(self, step: Step, run: _Run) -> _Run:
        step = step._replace(scope=step.scope or self.graph.nodes[step.root].scope)
        tiled = self.solver(step, run.l2.shares(step.feeds), self.fix.get(step.name, {})) if step.op else None
        made, l2 = launch(self.graph, step, tiled, run.l2, self.chip)
        cost = made.cost.gm_bytes if self.solver.objective == "traffic" else made.cost.time_us + self.gap_us
        return _Run((*run.launches, made), run.cost + cost, l2)


def _checked(model: Model, setting: Setting, fix: Any) -> Fix:
    if model._unbound is not None and any(None in model.shape_of(name) for name in model.inputs):
        shapes = ", ".join(str(model.shape_of(name)).replace("None", "?") for name in model.inputs)
        if (names := model._size_names()) and all(name.isidentifier() for name in names):
            shapes = ", ".join(f"{name}=?" for name in names)
        raise TilekitError(f"The model's sizes are dynamic. Fix them first, with model.bind({shapes}).")
    fix = {} if fix is None else fix
    if not isinstance(fix, Mapping) or not all(isinstance(each, Mapping) for each in fix.values()):
        raise TilekitError("A model's fix is keyed by kernel, as in {'matmul_0': {'base_m': 128}}. See plan.kernels.")
    for name in () if isinstance(setting.l2_state, str) else setting.l2_state:
        if name not in model.inputs:
            raise unknown("input in l2_state", name, model.inputs)
    return FrozenDict({str(name): FrozenDict(keys) for name, keys in fix.items()})


def _by_step(fix: Fix, launches: list[Launch], nodes: Mapping[str, Node]) -> Fix:
    """`fix` under the names of steps. Its keys are those of a plan's kernels, where a star stands for any text."""
    steps = {shown.name: each.name for each, shown in zip(launches, named_by_module(launches, nodes)) if each.plan}
    found: dict[str, dict[str, Any]] = {}
    for pattern, keys in fix.items():
        names = [pattern] if pattern in steps else [name for name in steps if fnmatch.fnmatchcase(name, pattern)]
        if not names:
            raise unknown("kernel in fix", pattern, dict.fromkeys(map(any_layer, steps)))
        for name in names:
            found.setdefault(steps[name], {}).update(keys)
    return found


def solve_model(model: Model, setting: Setting, fix: Any, objective: str, method: Method, fuse: bool) -> ModelPlan:
    plan = lowered(model, KernelSolver(setting, objective, method), fix, fuse)
    if not plan.fits:
        warnings.warn(summary.misfit(plan), stacklevel=3)
    return plan


def lowered(model: Model, solver: KernelSolver, fix: Any, fuse: bool) -> ModelPlan:
    setting = solver.setting
    fix = _checked(model, setting, fix)
    model = recognised(model) if fuse else model
    has_modules = any(node.scope for node in model._nodes.values())
    lowering = _Lowering(model, solver, {} if has_modules else fix, fuse)
    launches = lowering.launches()
    pinned = _by_step(fix, launches, lowering.graph.nodes)
    if pinned != lowering.fix:  # names by module are known only once the kernels are
        lowering = _Lowering(model, solver, pinned, fuse)
        launches = lowering.launches()
    return _plan(lowering, launches, fix)


def replayed(model: Model, saved: ModelPlan) -> ModelPlan:
    """`model` in the kernels and tilings of a plan of it, which takes no search."""
    pinned = {each.step: each.plan.tiling for each in saved._launches if each.plan}
    solver = KernelSolver(saved._setting, "time", "exact")
    lowering = _Lowering(recognised(model) if saved._fuse else model, solver, pinned, saved._fuse)
    return _plan(lowering, lowering.launches(), saved._fix)


def _plan(lowering: _Lowering, launches: list[Launch], fix: Fix) -> ModelPlan:
    model = lowering.model
    builder = lowering.graph.builder
    feeds = (feed.node for each in launches for feed in each.feeds.values())
    needed = dataclasses.replace(
        finish(builder, model.inputs, [*model.outputs, *feeds]), outputs=model.outputs, name=model.name
    )
    return ModelPlan(
        needed, tuple(named_by_module(launches, builder.nodes)), lowering.solver.setting, fix, lowering.fuse
    )
