"""What earlier kernels leave in L2. A tensor fades as other bytes pass through, by the rule that holds in a kernel."""

from __future__ import annotations

import collections
import copy
import functools
import math
from collections.abc import Iterable, Mapping

from tilekit.cost.footprints import bypasses_l2, overflow
from tilekit.frozen import FrozenDict
from tilekit.kernel.expr import value
from tilekit.model.node import Node
from tilekit.model.steps import Feed, Graph, op_inputs
from tilekit.sim.plan import Plan
from tilekit.sim.setting import Setting

_STEPS = 20  # shares are rounded down to twentieths, so that kernels which are nearly alike are solved once


def bypassed(plan: Plan) -> set[str]:
    """The inputs that a kernel reads past L2."""
    stages = plan._kernel.stages
    return {stage.reads[0].name for stage in stages if value(bypasses_l2(stage), plan._numbers)}


class Residency:
    """L2 at one point between kernels."""

    def __init__(self, graph: Graph, setting: Setting) -> None:
        self._graph, self._state = graph, setting.l2_state
        self._lost = functools.cache(lambda passed: value(overflow(passed), setting.variables))
        self._given_bytes = sum(node.bytes for node in graph.nodes.values() if node.op in ("input", "weight"))
        self._passed = 0  # bytes through L2 so far
        # By tensor: `_passed` when it was last touched, and the share of it that was in L2 then.
        self._seen: collections.ChainMap[str, tuple[int, float]] = collections.ChainMap()

    def _held(self, node: Node) -> float:
        if node.name in self._seen:
            since, share = self._seen[node.name]
        elif self._state == "warm":
            since, share = -self._given_bytes, self._graph.is_given(node)
        else:
            since, share = 0, 0 if isinstance(self._state, str) else self._state.get(node.name, 0)
        return share and share * (1 - self._lost(self._passed - since))

    def _read(self, feed: Feed) -> Node:
        """The tensor, or the part of one, whose every byte a feed takes."""
        return min(reversed(self._graph.route(feed.node)), key=lambda node: node.size)

    def shares(self, feeds: Mapping[str, Feed]) -> FrozenDict[float]:
        """For each input of a kernel, the share of its bytes that need not come from HBM, where there is any."""
        found, read = {}, set()
        in_step = not {"a", "b"} <= feeds.keys()  # only a product walks its inputs in different orders
        for name, feed in op_inputs(feeds).items():
            route, part = self._graph.route(feed.node), self._read(feed)
            held = max(map(self._held, route))
            if any(node.name in read for node in route):
                held = max(held, 1 if in_step else 1 - self._lost(2 * part.bytes))
            if (repeats := 1 - part.size / math.prod(feed.shape)) > 0:
                held += (1 - held) * repeats * (1 - self._lost(part.bytes))
            read.add(part.name)
            found[name] = math.floor(held * _STEPS + 1e-9) / _STEPS
        return FrozenDict({name: share for name, share in found.items() if share})

    def after(self, feeds: Mapping[str, Feed], results: Iterable[Node], plan: Plan | None, moved: int) -> Residency:
        """The state once a kernel has moved that many bytes. This one stays as it is."""
        skipped = bypassed(plan) if plan else ()
        parts = [self._read(feed) for name, feed in feeds.items() if name not in skipped]
        touched = {node.name: (node, 1.0) for node in parts if node.bytes <= moved}  # not a table that is looked into
        for node in results:
            written = 1.0
            if self._graph.in_place(node):
                before = max(map(self._held, self._graph.route(node.args[0])))
                written = before + (1 - before) * self._graph.nodes[node.args[-1]].size / node.size
            touched[node.name] = node, written
        later = copy.copy(self)
        later._seen = self._seen.new_child({name: (self._passed, share) for name, (_, share) in touched.items()})
        later._passed += min(moved, sum(node.bytes for node in {*parts, *(node for node, _ in touched.values())}))
        return later

    def settle(self) -> None:
        """Merge this state into the first, which keeps look-ups short. Earlier states may no longer be used."""
        *recent, first = self._seen.maps
        for each in reversed(recent):
            first.update(each)
        self._seen = collections.ChainMap(first)
