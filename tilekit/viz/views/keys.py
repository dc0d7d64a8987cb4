"""A control for each tiling key, grouped by the level of the chip that the key acts on."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets as widgets

from tilekit.kernel.draft import option
from tilekit.kernel.expr import value
from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import Key
from tilekit.sim import legality
from tilekit.sim.plan import Plan
from tilekit.viz.reprs import bold, paragraph, text

_CORES = "Cores", "which core computes what"
_L1 = "L1", "what a core fetches at a time"
_L0 = "L0", "what one cube instruction takes"
_UB = "UB", "what a vector core holds at a time"
_OWN = "Tiles", "the op's other parameters"
# For each level, a line of help for each key. "family key" comes before a bare key.
_HELP = {
    _CORES: {
        "cores": "how many cores share the work",
        "schedule": "how blocks are dealt to the cores",
        **{f"single_{axis}": f"a block's extent along {axis.upper()}" for axis in "mnk"},
        "k_parts": "cores that share K, summed in a fixed order",
        "reorder_cores": "vector cores that reorder the operands",
        "swizzle": "the order in which blocks are dealt",
        "stagger": "1 starts each core at another part of K",
        "l2_split": "passes, to keep the working set in L2",
        "l2_bypass": "1 streams the input past L2",
        "const_tiling": "1 compiles the tiling in: less scalar work",
        "tile_q": "queries in one task",
        "single_q": "queries in one job, whose tiles take turns",
        "single_heads": "heads in one job, which take turns",
        "single_kv": "keys in one task; tasks are then merged",
        "conv tile_pixels": "output pixels in one task",
        "tile_out": "output channels in one task",
    },
    _L1: {
        **{f"step_{axis}": f"base blocks along {axis.upper()} in one copy" for axis in "mn"},
        **{f"step_k{side}": f"base blocks along K in one copy of {side.upper()}" for side in "ab"},
        **{f"depth_{side}1": f"base blocks of {side.upper()} held; two copies overlap" for side in "ab"},
        "order": "the axis that is walked first",
        "preload": "1 loads the next block while this one ends",
        "tile_kv": "keys in one step of the online softmax",
        "load_kv": "keys in one copy of K or V",
        "lookahead": "steps that scores run ahead of softmax",
        "conv tile_channels": "input channels in one copy",
        "conv buffers": "tile copies; 2 overlap load and compute",
    },
    _L0: {
        **{f"base_{axis}": f"its extent along {axis.upper()}" for axis in "mnk"},
        **{f"db_l0{side}": f"2 lets filling L0{side.upper()} overlap its use" for side in "abc"},
        "unit_flag": "1 refills L0C while it drains",
        "base_channels": "its input channels",
        "tile_taps": "its positions of the filter",
    },
    _UB: {
        "tile_len": "elements in a tile",
        "tile_rows": "rows in a tile",
        "tile_cols": "a tile's extent along a row",
        "tile_batch": "matrices in a tile",
        "tile_pixels": "output pixels in a tile",
        "tile_channels": "channels in a tile",
        "widen_rows": "rows of the weights widened at a time",
        "buffers": "tile copies; 2 overlap load and compute",
        "tmp_bytes": "temporary space; more allows fewer passes",
    },
    _OWN: {},
}
_FEW_VALUES = 64
_WIDTH = "260px"


def place(kernel: Kernel, name: str) -> tuple[tuple[str, str], str]:
    """A key's level and its line of help."""
    for wanted in (f"{kernel.family} {name}", name):
        for level, known in _HELP.items():
            if wanted in known:
                return level, known[wanted]
    return _OWN, kernel.keys[name].why


class KeyControls:
    """The controls of a plan's keys, in `groups`. They call `on_move` with the name of the key that moved."""

    def __init__(self, plan: Plan, on_move: Callable[[str], None]) -> None:
        self._plan, self._keys = plan, plan._kernel.keys
        self._wanted = dict(plan.tiling)
        self.controls = {name: _control(plan, key) for name, key in self._keys.items()}
        rows: dict[tuple[str, str], list[widgets.Widget]] = {level: [] for level in _HELP}
        for name, control in self.controls.items():
            control.observe(functools.partial(lambda moved, change: on_move(moved), name), "value")
            level, said = place(plan._kernel, name)
            rows[level] += [control.add_class("tk-key"), _help(text(said))]
        self.groups = [
            widgets.VBox([widgets.HTML(paragraph(bold(name), f": {about}")), *own])
            for (name, about), own in rows.items()
            if own
        ]

    def tiling_after(self, moved: str) -> tuple[dict[str, Any], dict[str, Any]]:
        """The tiling once a control has moved, and the keys that had to leave their wanted values, with those values.

        A key gives way only while its limits lie past what is wanted, so dragging back restores every key.
        """
        self._wanted[moved] = self.controls[moved].value
        numbers: dict[str, int] = {}
        for name, key in self._keys.items():
            numbers[name] = legality.encode(key, self._wanted[name])
            if name != moved:
                low, high = (value(end, self._plan._values | numbers) for end in (key.low, key.high))
                numbers[name] = int(max(low, min(high, numbers[name])))
        tiling = self._wanted | {name: legality.decode(self._keys[name], number) for name, number in numbers.items()}
        followed = {name: wanted for name, wanted in self._wanted.items() if tiling[name] != wanted}
        self._set(tiling, followed)
        return tiling, followed

    def _set(self, tiling: Mapping[str, Any], followed: Mapping[str, Any]) -> None:
        for name, control in self.controls.items():
            if tiling[name] not in control.options:
                with control.hold_sync():
                    control.options = sorted({*control.options, tiling[name]})
                    control.value = tiling[name]
            control.value = tiling[name]
            (control.add_class if name in followed else control.remove_class)("tk-followed")


def _help(said: str) -> widgets.HTML:
    return widgets.HTML(said, layout=widgets.Layout(width=_WIDTH, margin="-6px 2px 2px")).add_class("tk-help")


def _control(plan: Plan, key: Key) -> widgets.Widget:
    """The values that the search tries and a few more, so that a slider can also be dragged into a misfit."""
    now = plan.tiling[key.name]
    look = {"description": key.name, "style": {"description_width": "78px"}, "layout": widgets.Layout(width=_WIDTH)}
    if key.labels:
        look["layout"].margin = "2px 2px 8px"
        return widgets.Dropdown(options=key.labels, value=now, **look)
    at = plan._values | {f"{name}.pinned": 0 for name in plan._numbers}
    low, high = value(key.low, at), value(key.high, at)
    tried = {value(key.value, at | {option(key.name).args[0]: each}) for each in key.options}
    near = {int(now * factor) // key.multiple * key.multiple for factor in (0.25, 0.5, 0.75, 1.5, 2, 4)}
    few = set(range(low, high + 1)) if high - low <= _FEW_VALUES else set()
    legal = {int(each) for each in tried | near | few if low <= each <= high and each % key.multiple == 0}
    return widgets.SelectionSlider(options=sorted({now} | legal), value=now, continuous_update=False, **look)
