"""From an op and a chip to a plan."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilekit.errors import TilekitError, unknown
from tilekit.frozen import FrozenDict
from tilekit.kernel.ir import Rule
from tilekit.lowering.op import Op
from tilekit.sim import legality
from tilekit.sim.plan import Plan
from tilekit.sim.setting import Setting
from tilekit.solvers.baselines import MAX_EXHAUSTIVE, anneal, exhaustive, greedy, random_search, root_bound
from tilekit.solvers.check import refusal
from tilekit.solvers.exact import exact
from tilekit.solvers.search import CostModel, SearchSpace
from tilekit.solvers.space import Space, pinned_low, spaces_for
from tilekit.solvers.tally import OBJECTIVES, Found, Tally

Method = str | Callable[[SearchSpace], Any]
Objective = str | CostModel
_WITH_A_BOUND = {"exact": lambda spaces, tally: exact(spaces, tally)[0], "exhaustive": exhaustive, "greedy": greedy}
_ON_A_SEARCH_SPACE = {"random": random_search, "anneal": anneal}
_SHORT_LIST = 64  # of our best tilings, which a user's objective ranks before it anneals


def solve(
    op: Op,
    setting: Setting,
    fix: Mapping[str, Any] | None = None,
    objective: Objective = "time",
    method: Method = "exact",
    rules: Sequence[Rule] = (),
) -> Plan:
    """The best plan. `rules` narrow the search further; they are expressions in ``var(key)`` of the tiling keys."""
    return best_few(op, setting, 1, fix, objective, method, rules)[0]


def best_few(
    op: Op,
    setting: Setting,
    count: int,
    fix: Mapping[str, Any] | None = None,
    objective: Objective = "time",
    method: Method = "exact",
    rules: Sequence[Rule] = (),
) -> list[Plan]:
    """Up to `count` plans whose objectives differ, the best first."""
    fix = {} if fix is None else fix
    if plans := _plans(op, spaces_for(op, setting, fix, rules), fix, objective, method, count):
        return plans
    raise refusal(spaces_for(op, setting, fix, rules), spaces_for(op, setting, {}, rules))


def try_solve(
    op: Op, spaces: Sequence[Space], fix: Mapping[str, Any], objective: Objective = "time", method: Method = "exact"
) -> Plan | None:
    """The best plan in these spaces, or None if nothing fits."""
    return next(iter(_plans(op, spaces, fix, objective, method, 1)), None)


def _plans(
    op: Op, spaces: Sequence[Space], fix: Mapping[str, Any], objective: Objective, method: Method, count: int
) -> list[Plan]:
    if not callable(objective) and objective not in OBJECTIVES:
        raise unknown("objective", objective, OBJECTIVES)
    if not callable(method) and method not in (names := (*_WITH_A_BOUND, *_ON_A_SEARCH_SPACE)):
        raise unknown("method", method, names)
    spaces = [space for space in spaces if not pinned_low(space)]
    tally = Tally("time" if callable(objective) else objective, keep=count)
    bound = _run(method, spaces, tally, objective if callable(objective) else None)
    plans = []
    for found in tally.found[0]:
        gap = found.cost / max(min(bound, tally.cost), 1e-9) - 1 if not callable(objective) else math.inf
        time_us, space, numbers = found if objective == "time" else _timed(found, spaces, tally, method, objective)
        legality.check_bounds(space.kernel, space.values | numbers)
        tiling = FrozenDict(space.tiling(numbers))
        pinned, history = FrozenDict({name: tiling[name] for name in fix}), tuple(tally.history)
        plans.append(
            Plan(op, tiling, time_us, gap if gap > 2e-9 else 0.0, history, space.kernel, space.setting, pinned)
        )
    return plans


def _timed(found: Found, spaces: Sequence[Space], tally: Tally, method: Method, objective: Objective) -> Found:
    """The tiling with its time. Many tilings tie on bytes, so the best is replaced by the fastest of those."""
    timed = Tally("time", within=tally)
    timed.scores(found.space, found.space.rows(found.numbers))
    if method == "exact" and not callable(objective) and found is tally.best:
        exact(spaces, timed)
    return timed.found[0][0]


def _run(method: Method, spaces: Sequence[Space], tally: Tally, model: CostModel | None) -> float:
    """Search, and return a bound on the tilings that were not scored."""
    if model is None and method in tuple(_WITH_A_BOUND):
        return float(_WITH_A_BOUND[method](spaces, tally))  # type: ignore[index,operator]
    bound, space = root_bound(spaces, tally), SearchSpace(spaces, tally, model)
    if bound == math.inf:
        return bound
    if method == "exhaustive":
        space.costs(list(itertools.islice(space, MAX_EXHAUSTIVE)))
    elif method in tuple(_WITH_A_BOUND):  # our bounds say nothing of a user's objective, but suggest where to look
        exact(spaces, ours := Tally("time", keep=_SHORT_LIST))
        space.costs([found.space.tiling(found.numbers) for found in ours.found[0]])
        anneal(space)
    elif isinstance(answer := (method if callable(method) else _ON_A_SEARCH_SPACE[method])(space), Mapping):
        space.cost(answer)
    if tally.best is None and callable(method):
        raise TilekitError("The search method gave no tiling that fits. Pass one to space.cost(), or return one.")
    return bound
