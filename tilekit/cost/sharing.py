"""What the cores share: L2 and HBM. Both are folded into each copy's rate, and set a floor under each phase."""

from __future__ import annotations

from typing import NamedTuple

from tilekit.cost.copies import miss_share, shared_byte_us
from tilekit.cost.footprints import Footprints, bypasses_l2, covered
from tilekit.cost.parameters import parameter
from tilekit.kernel.draft import room
from tilekit.kernel.expr import Expr, Term, maximum, minimum, total, var
from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import Stage, View, bytes_of
from tilekit.lowering.copies import rows_of
from tilekit.lowering.dealing import dealt

_L2_BYTE_US = 1 / (parameter("l2_gb_s") * parameter("l2_efficiency") * 1000)
_HBM_BYTE_US = 1 / (parameter("hbm_gb_s") * parameter("hbm_efficiency") * 1000)


class Sharing(NamedTuple):
    """One round of one phase."""

    rates: dict[Expr, Term]  # the variables that GM copies' durations mention
    hbm_bytes: Term
    floor_us: Term


def sharing(kernel: Kernel, phase: int, moved: dict[str, Term]) -> Sharing:
    """`moved` gives each stage's bytes on all cores together."""
    copies = {stage: stage.gm_view for stage in kernel.stages_of(phase) if stage.gm_view is not None}
    of_tensors = {stage: view for stage, view in copies.items() if view.name in kernel.tensors}
    footprints = Footprints(kernel, phase, of_tensors)
    loads: dict[str, list[Stage]] = {}
    stores: dict[str, list[View]] = {}
    for stage, view in of_tensors.items():
        if view in stage.reads or _accumulates(stage):
            loads.setdefault(view.name, []).append(stage)
        if view in stage.writes:
            stores.setdefault(view.name, []).append(view)
    missed = {name: footprints.missed(stages) for name, stages in loads.items()}
    rates: dict[Expr, Term] = {}
    fetch_us: dict[str, Term] = {}
    l2_us: dict[bool, list[Term]] = {False: [], True: []}  # reads and writes, which have ports of their own
    for stage, view in copies.items():
        share: Term = 0
        hit_us, miss_us = _L2_BYTE_US * _l2_cost(stage, view), _HBM_BYTE_US
        if stage in loads.get(view.name, ()):
            share = minimum(1, missed[view.name] / maximum(1, total(moved[each.name] for each in loads[view.name])))
            miss_us *= _miss_cost(kernel, stage, view)
            fetch_us[view.name] = missed[view.name] * miss_us
            if view in stage.reads:  # requests for one line are served one after another
                hit_us *= 1 + parameter("same_line") * (footprints.readers(stage) - 1)
        sharers = dealt(phase, "load") * (kernel.sub_cores(stage) if stage.core == "vector" else 1)
        rates[miss_share(stage)] = share
        rates[shared_byte_us(stage)] = sharers * (hit_us + share * maximum(0, miss_us - _L2_BYTE_US))
        l2_us[view in stage.writes].append(moved[stage.name] * hit_us)
    written = total(covered(kernel, views) for views in stores.values())
    through_l2 = total(
        covered(kernel, [of_tensors[stage] for stage in stages]) * (1 - bypasses_l2(stages[0]))
        for name, stages in loads.items()
        if name not in stores
    )
    # L2 ends up holding the last of everything that passed through it, and the writes among that stay there for now.
    # In the middle of a run, they push out what earlier kernels wrote instead.
    absorbed = minimum(1, room("L2") * parameter("l2_write_share") / maximum(1, written + through_l2))
    written_back = written * (1 - absorbed * (1 - var("l2.dirty") * parameter("earlier_write_back")))
    hbm_us = total(fetch_us.values()) + written_back * _HBM_BYTE_US
    return Sharing(rates, total(missed.values()) + written_back, maximum(hbm_us, *map(total, l2_us.values())))


def _accumulates(stage: Stage) -> bool:
    return getattr(stage.primitive, "accumulate", 0) != 0


def _l2_cost(stage: Stage, view: View) -> Term:
    """The L2 time of a byte, in those of a byte that is read."""
    if view in stage.reads:
        return 1
    adding = getattr(stage.primitive, "accumulate", 0)
    if isinstance(adding, Expr):  # the first trip of a loop stores, and the rest add
        loop = next((loop for loop in stage.loops if loop.names & adding.names), None)
        adding = 1 if loop is None else 1 - 1 / loop.upper_trips
    return parameter("l2_write_cost") * (1 + adding * parameter("atomic_cost"))


def _miss_cost(kernel: Kernel, stage: Stage, view: View) -> Term:
    """The HBM time of a missed byte, in those of a long contiguous read."""
    if view.layout != "ND":
        return 1
    rows, tensor = rows_of(stage), kernel.tensors[view.name]
    # A page holds all the heads of a token side by side, so one head's rows lie apart.
    strided = rows.strided if tensor.page == 0 else tensor.shape[1] > 1
    missing = maximum(0, 1 - bytes_of(view.upper[-1], view.dtype) / parameter("line_bytes"))
    cost = 1 + strided * missing * parameter("short_row_miss")
    if stage.writes[0].memory != "L1":
        return cost
    return cost + parameter("far_pitch") * minimum(1, rows.pitch / parameter("far_pitch_bytes"))
