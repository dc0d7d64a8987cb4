"""What a kernel runs under: the chip, the memory budget and the state of L2."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tilekit.cost.evidence import evidence_for
from tilekit.cost.parameters import parameter_values
from tilekit.errors import TilekitError, unknown
from tilekit.frozen import FrozenDict
from tilekit.hardware import catalog
from tilekit.hardware.catalog import ChipLike
from tilekit.hardware.chip import Budget, Chip, resolve_budget
from tilekit.kernel.draft import pinned, room
from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import CORE, ROUND, SUB_CORE, name_of

L2State = str | Mapping[str, float]


@dataclass(frozen=True)
class Setting:
    """`capacity` is in bytes, and `budget` names where each figure came from."""

    chip: Chip
    capacity: FrozenDict[int]
    budget: FrozenDict[str]
    l2_state: str | FrozenDict[float] = "cold"

    @functools.cached_property
    def variables(self) -> dict[str, Any]:
        """Those that do not depend on the kernel."""
        rooms = {name_of(room(memory)): size for memory, size in (self.chip.memory | self.capacity).items()}
        # Only a kernel that follows others is given a share for each input, and finds their results still in L2.
        l2 = {"l2.warm": int(self.l2_state == "warm"), "l2.dirty": int(not isinstance(self.l2_state, str))}
        return parameter_values(self.chip) | rooms | l2 | dict.fromkeys(map(name_of, (SUB_CORE, CORE, ROUND)), 0)

    def as_budget(self) -> dict[str, int | str]:
        """The `budget` argument that gives these capacities."""
        return {name: self.capacity[name] if label == "given" else label for name, label in self.budget.items()}

    def evidence(self, kernel: Kernel) -> str:
        """What backs a time predicted for this kernel on this chip."""
        return evidence_for(kernel, self.chip)

    def values(self, kernel: Kernel) -> dict[str, Any]:
        """The variables that a kernel's expressions take from outside its tiling."""
        shares = {} if isinstance(self.l2_state, str) else self.l2_state
        inputs = [name for name, tensor in kernel.tensors.items() if tensor.role == "input"]
        for name in shares:
            if name not in inputs:
                raise unknown("input in l2_state", name, inputs)
        held = {f"{name}.in_l2": shares.get(name, 0) for name in inputs}
        unpinned = {name_of(pinned(name)): 0 for name in ("variant", *kernel.keys)}
        return self.variables | held | unpinned | kernel.sizes


def setting_for(chip: ChipLike, budget: Budget | None = None, l2_state: L2State = "cold") -> Setting:
    """A setting from the arguments of the public functions."""
    found = catalog.chip(chip)
    resolved = resolve_budget(found, budget)
    state: Any = l2_state
    if isinstance(l2_state, Mapping):
        if not all(isinstance(share, numbers.Real) and 0 <= float(share) <= 1 for share in l2_state.values()):
            raise TilekitError(f"l2_state must give each input a share from 0 to 1, not {l2_state!r:.80}.")
        state = FrozenDict({name: float(share) for name, share in l2_state.items()})
    elif (state := str(l2_state).lower()) not in ("cold", "warm"):
        raise unknown("l2_state", l2_state, ("cold", "warm"))
    capacity = FrozenDict({name: size for name, (size, _) in resolved.items()})
    return Setting(found, capacity, FrozenDict({name: label for name, (_, label) in resolved.items()}), state)
