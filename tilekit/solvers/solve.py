"""From an op and a chip to a plan."""

from __future__ import annotations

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
from tilekit.solvers.baselines import exhaustive, greedy, root_bound
from tilekit.solvers.check import refusal
from tilekit.solvers.exact import exact
from tilekit.solvers.search import OBJECTIVES, SearchSpace, Tally
from tilekit.solvers.space import Space, pinned_low, spaces_for

Method = str | Callable[[SearchSpace], Any]
_METHODS = {"exact": exact, "exhaustive": exhaustive, "greedy": greedy}


def solve(
    op: Op,
    setting: Setting,
    fix: Mapping[str, Any] | None = None,
    objective: str = "time",
    method: Method = "exact",
    rules: Sequence[Rule] = (),
) -> Plan:
    """The best plan. `rules` narrow the search further; they are expressions in ``var(key)`` of the tiling keys."""
    fix = {} if fix is None else fix
    plan = try_solve(op, spaces_for(op, setting, fix, rules), fix, objective, method)
    if plan is None:
        raise refusal(spaces_for(op, setting, fix, rules), spaces_for(op, setting, {}, rules))
    return plan


def try_solve(
    op: Op, spaces: Sequence[Space], fix: Mapping[str, Any], objective: str = "time", method: Method = "exact"
) -> Plan | None:
    """The best plan in these spaces, or None if nothing fits."""
    if objective not in OBJECTIVES:
        raise unknown("objective", objective, OBJECTIVES)
    if not callable(method) and method not in tuple(_METHODS):
        raise unknown("method", method, _METHODS)
    spaces = [space for space in spaces if not pinned_low(space)]
    tally = timed = Tally(objective)
    bound = _run(method, spaces, tally)
    if tally.best is None:
        return None
    if objective != "time":  # many tilings tie on bytes, so take the fastest of them
        timed, (space, numbers) = Tally("time", within=tally), tally.best
        SearchSpace([space], timed).cost(space.tiling(numbers))
        if method == "exact":
            exact(spaces, timed)
    assert timed.best is not None
    space, numbers = timed.best
    legality.check_bounds(space.kernel, space.values | numbers)
    gap = tally.cost / max(bound, 1e-9) - 1 if bound < math.inf else 0
    tiling = FrozenDict(space.tiling(numbers))
    pinned = FrozenDict({name: tiling[name] for name in fix})
    return Plan(
        op, tiling, timed.cost, gap if gap > 2e-9 else 0.0, tuple(tally.history), space.kernel, space.setting, pinned
    )


def _run(method: Method, spaces: Sequence[Space], tally: Tally) -> float:
    if not callable(method):
        return _METHODS[method](spaces, tally)
    bound = root_bound(spaces, tally)
    if bound < math.inf:
        space = SearchSpace(spaces, tally)
        if isinstance(answer := method(space), Mapping):
            space.cost(answer)
        if tally.best is None:
            raise TilekitError("The search method gave no tiling that fits. Pass one to space.cost(), or return one.")
    return bound
