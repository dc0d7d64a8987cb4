"""From a phase of the lowered program to the loops that a Triton kernel states."""

from __future__ import annotations

from tilekit.export.triton import dataflow, merging
from tilekit.export.triton.nest import Nest, nest_of, with_full_trips, without_single_trips
from tilekit.lowering.program import Program


def triton_nest(program: Program) -> tuple[Nest, set[str]]:
    """The nest, and the names of the loops that are left to the compiler."""
    nest = merging.without_sub_cores(nest_of(program), program.phase.sub_cores)
    nest = dataflow.with_uses_apart(without_single_trips(dataflow.without_dead_stages(nest)))
    within_l1, cut = merging.loops_within_l1(nest), {loop.name for loop in nest.loops}
    nest = merging.with_cuts_undone(dataflow.with_loads_forwarded(nest), within_l1)
    merged = cut - {loop.name for loop in nest.loops}
    nest = dataflow.with_stores_forwarded(dataflow.with_loads_forwarded(nest))
    nest = with_full_trips(merging.with_nests_flattened(dataflow.with_parts_read_from_copies(nest)))
    return dataflow.with_fills_resized(nest), merged
