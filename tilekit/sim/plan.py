"""A plan: a stage graph with its tiling, on a chip."""

from __future__ import annotations

import functools
import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilekit._display import Shown
from tilekit._version import __version__
from tilekit.cost.evidence import interval_ratios, low_end
from tilekit.cost.stages import stage_costs
from tilekit.files import PathLike, write_document
from tilekit.frozen import FrozenDict
from tilekit.hardware import catalog
from tilekit.hardware.chip import PIPES, Chip, to_record
from tilekit.kernel.expr import value
from tilekit.kernel.graph import Kernel
from tilekit.kernel.primitives import PRIMITIVES
from tilekit.kernel.serialize import kernel_record
from tilekit.lowering.allocate import Placement, placements
from tilekit.lowering.listing import listing
from tilekit.lowering.op import Op, saved_op
from tilekit.lowering.program import Program, programs
from tilekit.lowering.saved import restored_kernel
from tilekit.sim import legality
from tilekit.sim.ceilings import slowed_to_floor
from tilekit.sim.peak import at_peak_us
from tilekit.sim.report import account, overflows, peaks, tiling_text
from tilekit.sim.schedule import with_shared_rates
from tilekit.sim.setting import Setting, setting_for

if TYPE_CHECKING:
    import networkx as nx

FORMAT_VERSION = 2


@dataclass(frozen=True, repr=False)
class Plan(Shown):
    """An op with its tiling chosen. `tilekit.solve` and `tilekit.load` return one.

    Attributes
    ----------
    op : Op
    tiling : mapping
        Every tiling key and the variant. ``tk.solve(op, chip, fix=plan.tiling)`` gives the plan again.
    time_us : float
        The predicted time, by the installed model. `evidence` says what backs it, and `interval_us` how sure it is.
    saved_time_us : float or None
        For a loaded plan, the time in its file.
    gap : float
        No tiling in the search space is better than the plan by more than this share; 0.01 is 1%.
    history : tuple of (int, float)
        How many candidates had been scheduled, and the objective, each time that the search improved.

    Examples
    --------
    >>> import tilekit as tk
    >>> plan = tk.solve(tk.ops.matmul(512, 512, 512, "float16"), "910B1", fix={"base_m": 128})
    >>> plan.tiling["base_m"], plan.graph.nodes["mmad"]["pipe"]
    (128, 'CUBE')
    """

    op: Op = field(compare=False)
    tiling: FrozenDict[Any]
    time_us: float
    gap: float
    history: tuple[tuple[int, float], ...] = field(compare=False)
    _kernel: Kernel
    _setting: Setting
    _fix: FrozenDict[Any] = field(compare=False)
    saved_time_us: float | None = field(default=None, compare=False)

    @property
    def chip(self) -> Chip:
        return self._setting.chip

    @property
    def l2_state(self) -> str | Mapping[str, float]:
        return self._setting.l2_state

    @property
    def evidence(self) -> str:
        """Whether op, variant and dtype were "measured" on this chip, in its "family", or are "extrapolated"."""
        return self._setting.evidence(self._kernel)

    @property
    def interval_us(self) -> tuple[float, float]:
        """A low and a high time, meant to hold 90% of a device's timings of plans like this one."""
        low, high = interval_ratios(self._kernel, self.chip)
        return low_end(self.time_us, low, self._at_peak_us), self.time_us * high

    @functools.cached_property
    def _at_peak_us(self) -> float:
        return at_peak_us(self._kernel, self._setting, self._values, self._numbers)

    def listing(self) -> str:
        """The lowered program as text: buffers and their addresses, loops, instructions, and set and wait flags.

        Examples
        --------
        >>> import tilekit as tk
        >>> print(tk.solve(tk.ops.exp(64, "float32"), "910B1", fix={"tile_len": 8}).listing())
        kernel exp(64, float32) on Ascend910B1...
          wait MTE2>VECTOR 0...  # x_ub ready
          wait MTE3>VECTOR 0...  # y_ub free
          VECTOR exp.float32  y_ub[...] <- x_ub[...]
          set ...
        """
        return listing(f"{self.op} on {self.chip}", self.tiling, self.buffers, self._programs)

    @functools.cached_property
    def buffers(self) -> tuple[Placement, ...]:
        """Where each buffer lies, temporaries too. See `Report.buffers`."""
        return placements(self._kernel, self._numbers)

    @functools.cached_property
    def limits(self) -> FrozenDict[Any]:
        """For each key, the (low, high) that it may take with the other keys held, or its legal labels."""
        found = legality.limits(self._kernel, self._setting.values(self._kernel) | self._numbers)
        return FrozenDict({"variant": (self._kernel.variant,)} | found)

    @functools.cached_property
    def graph(self) -> nx.DiGraph:
        """The stage graph under this tiling.

        Nodes carry ``pipe``, ``count`` (runs on all cores) and ``duration_us`` (the mean of one run). Edges carry
        ``buffer``, ``memory``, ``shape``, ``dtype``, ``copies``, ``bytes`` (of one copy) and ``address``.
        """
        import networkx as nx

        kernel, costs = self._kernel, self._kernel.derived(stage_costs)
        graph = nx.DiGraph(kernel.graph)
        for program in self._programs:
            quantities = {stage.name: (1, costs[stage.name].duration) for stage in program.stages}
            for name, sums in program.tally(quantities).items():
                runs, busy = sums.sum(axis=0)
                stage = graph.nodes[name]["stage"]
                count = round(runs) * program.rounds * (kernel.sub_cores(stage) if stage.core == "vector" else 1)
                graph.nodes[name].update(count=count, duration_us=float(busy / max(runs, 1)))
        graph.remove_nodes_from([name for name, count in graph.nodes(data="count") if not count])
        placed = {each.name: each for each in self.buffers}
        workspace = max((each.address + each.total for each in self.buffers if each.memory == "GM"), default=0)
        spans = {}
        for name, tensor in kernel.tensors.items():
            spans[name] = {"address": workspace, "bytes": value(tensor.bytes, self._numbers)}
            workspace += spans[name]["bytes"]
        for _, _, edge in graph.edges(data=True):
            edge["shape"] = tuple(value(size, self._numbers) for size in edge["shape"])
            held = placed.get(edge["buffer"])
            edge.update(
                {"copies": held.copies, "bytes": held.bytes, "address": held.address} if held else spans[edge["buffer"]]
            )
        graph.graph.update(tiling=self.tiling, chip=self.chip)
        return nx.freeze(graph)

    @functools.cached_property
    def _numbers(self) -> dict[str, int]:
        keys = {name: legality.encode(key, self.tiling[name]) for name, key in self._kernel.keys.items()}
        return keys | self._kernel.sizes

    @functools.cached_property
    def _values(self) -> dict[str, Any]:
        return with_shared_rates(self._kernel, self._setting.values(self._kernel) | self._numbers)

    @functools.cached_property
    def _programs(self) -> list[Program]:
        return [slowed_to_floor(program) for program in programs(self._kernel, self._values)]

    def save(self, path: PathLike) -> Path:
        """Write the plan, with its graph and its chip, as versioned JSON for `tilekit.load`."""
        return write_document(path, "plan", FORMAT_VERSION, plan_record(self))

    def __reduce__(self) -> tuple[Any, ...]:
        own = {type(stage.primitive) for stage in self._kernel.stages} - set(PRIMITIVES)
        return saved_plan, (plan_record(self), "a pickle", tuple(own))

    def __repr__(self) -> str:
        setting, (low, high) = self._setting, self.interval_us
        state = self.l2_state if isinstance(self.l2_state, str) else "partly warm"
        lines = [
            f"Plan for {self.op} on {self.chip}",
            f"  predicted time {self.time_us:,.2f} µs (90% interval {low:,.2f} to {high:,.2f}; "
            f"evidence: {self.evidence}; L2 {state}; gap {self.gap:.2%})",
            *textwrap.wrap(tiling_text(self.tiling), 100, initial_indent="  ", subsequent_indent="  "),
        ]
        return "\n".join(lines + account(self.buffers, peaks(self.buffers), setting.capacity, setting.budget))


def setting_record(setting: Setting) -> dict[str, Any]:
    chip = to_record(setting.chip)
    shipped = catalog.has_shipped_timing(chip)
    return {"budget": setting.as_budget(), "l2_state": setting.l2_state, "chip": chip, "shipped_timing": shipped}


def setting_from(record: Mapping[str, Any], origin: PathLike) -> Setting:
    """The inverse of `setting_record`. Timing parameters that a release shipped give way to the installed ones."""
    chip = catalog.restore(record["chip"], origin)
    shipped = record["shipped_timing"] if "shipped_timing" in record else catalog.has_shipped_timing(record["chip"])
    return setting_for(catalog.refitted(chip) if shipped else chip, record["budget"], record["l2_state"])


def plan_record(plan: Plan) -> dict[str, Any]:
    """The plan as plain JSON values."""
    return {
        "tilekit": __version__,
        "tiling": plan.tiling,
        "time_us": plan.time_us,
        "gap": plan.gap,
        "history": plan.history,
        "fix": plan._fix,
        **setting_record(plan._setting),
        "graph": kernel_record(plan._kernel),
    }


def saved_plan(record: Mapping[str, Any], origin: PathLike, primitives: Sequence[type] = ()) -> Plan:
    """The inverse of `plan_record`, with the time and gap as saved. What it reads is checked as a new tiling is."""
    setting = setting_from(record, origin)
    kernel = restored_kernel(record["graph"], setting.chip.arch, primitives)
    history = tuple((int(count), float(cost)) for count, cost in record["history"])
    time_us, gap = float(record["time_us"]), float(record["gap"])
    tiling = FrozenDict({name: record["tiling"][name] for name in ("variant", *kernel.keys)})
    plan = Plan(saved_op(kernel), tiling, time_us, gap, history, kernel, setting, FrozenDict(record["fix"]))
    if not (0 <= time_us < math.inf and gap >= 0) or any(stage.pipe not in PIPES for stage in kernel.stages):
        raise ValueError("its time, its gap or a stage's pipe is not valid.")
    if lacking := {stage.path for stage in kernel.stages if stage.path} - set(setting.chip.paths):
        raise ValueError(f"its chip lacks the path {min(lacking)}, which a stage takes.")
    values = setting.values(kernel) | plan._numbers
    if problems := legality.broken_rules(kernel, values) or overflows(plan.buffers, setting):
        raise ValueError(" ".join(problems))
    legality.check_bounds(kernel, values)
    return plan
