"""How far to trust a model's time, from how far each of its kernels can be trusted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tilekit.hardware.isa import data_file
from tilekit.model.launches import Launch
from tilekit.model.node import Node

# Nine in ten published all-reduces lie between these multiples of the formula's time. Small ones are the furthest off.
COLLECTIVE_RATIOS = (0.35, 4.2)
# No timing backs a placeholder or the gap between kernels. They take the interval of a kernel that was never measured,
# stretched by this assumed factor at both ends.
_STRETCH = 1.5


def interval_us(launches: Sequence[Launch], nodes: Mapping[str, Node], gaps_us: float) -> tuple[float, float]:
    """The sum of the kernels' low times, and that of their high times.

    A kernel's error comes back in every layer, and all kernels rest on the same rates. So errors are taken to move
    together, and a deep model is no surer than a shallow one.
    """
    low, high = data_file("fitted")["intervals"]["unmeasured"]
    assumed = low / _STRETCH, high * _STRETCH
    distinct = {id(each.plan): each.plan for each in launches if each.plan}
    own = {key: plan.interval_us for key, plan in distinct.items()}
    ends = [(gaps_us * assumed[0], gaps_us * assumed[1])]
    for each in launches:
        ratios, time_us = COLLECTIVE_RATIOS if each.is_modelled(nodes) else assumed, each.cost.time_us
        ends.append(own[id(each.plan)] if each.plan else (time_us * ratios[0], time_us * ratios[1]))
    return float(sum(each[0] for each in ends)), float(sum(each[1] for each in ends))
