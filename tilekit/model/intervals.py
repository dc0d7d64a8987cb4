"""How far to trust a model's time, from how far each of its kernels can be trusted."""

from __future__ import annotations

from collections.abc import Sequence

from tilekit.hardware.isa import data_file
from tilekit.model.launches import Launch

# No device timing backs a collective's formula, a placeholder or the gap between kernels. Their interval is the widest
# that any kernel has, stretched by this assumed factor at both ends.
_STRETCH = 1.5


def interval_us(launches: Sequence[Launch], gaps_us: float) -> tuple[float, float]:
    """The sum of the kernels' low times, and that of their high times.

    A kernel's error comes back in every layer, and all kernels rest on the same rates. So errors are taken to move
    together, and a deep model is no surer than a shallow one.
    """
    low, high = data_file("fitted")["intervals"]["unmeasured"]
    assumed_us = gaps_us + sum(each.cost.time_us for each in launches if each.plan is None)
    distinct = {id(each.plan): each.plan for each in launches if each.plan}
    own = {key: plan.interval_us for key, plan in distinct.items()}
    ends = [own[id(each.plan)] for each in launches if each.plan]
    ends.append((assumed_us * low / _STRETCH, assumed_us * high * _STRETCH))
    return float(sum(each[0] for each in ends)), float(sum(each[1] for each in ends))
