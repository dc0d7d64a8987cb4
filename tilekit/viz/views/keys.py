"""A control for each tiling key, grouped by the level of the chip that the key acts on."""

from __future__ import annotations

import fnmatch
import functools
from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets as widgets

from tilekit.kernel.draft import option
from tilekit.kernel.expr import value
from tilekit.kernel.ir import Key
from tilekit.sim import legality
from tilekit.sim.plan import Plan
from tilekit.viz.reprs import bold, paragraph, text

# For each level, what it decides, and a line of help for the keys whose names match. Any other key is in the last.
_LEVELS = {
    ("Cores", "which core computes what"): {
        "cores": "how many cores share the work",
        "schedule": "how blocks are dealt to the cores",
        "single_?": "a block's extent along {axis}",
        "swizzle*": "the order in which blocks are dealt",
        "l2_split": "passes, to keep the working set in L2",
        "l2_bypass": "1 streams the input past L2",
        "const_tiling": "1 compiles the tiling in: less scalar work",
    },
    ("L1", "what a core fetches from GM at a time"): {
        "step_k?": "base blocks along K in one copy of {axis}",
        "step_?": "base blocks along {axis} in one copy",
        "depth_*": "base blocks held; two copies' worth overlap",
        "order": "the axis that is walked first",
    },
    ("L0", "what one cube instruction takes"): {
        "base_?": "its extent along {axis}",
        "db_*": "2 lets filling L0{axis} overlap its use",
        "unit_flag": "1 refills L0C while it drains",
    },
    ("Tiles", "what a core holds at a time"): {
        "tile_*": "a tile's extent along this axis",
        "buffers": "copies of each tile; 2 overlap copy and compute",
        "tmp_bytes": "temporary space; more allows fewer passes",
        "*": "",
    },
}
_FEW_VALUES = 64
_WIDTH = "272px"


def _place(name: str) -> tuple[tuple[str, str], str]:
    matches = (
        (level, said)
        for level, known in _LEVELS.items()
        for pattern, said in known.items()
        if fnmatch.fnmatchcase(name, pattern)
    )
    level, said = next(matches)
    return level, said.format(axis=name[-1:].upper())


class KeyControls:
    """The controls of a plan's keys, in `groups`. They call `on_move` with the name of the key that moved."""

    def __init__(self, plan: Plan, on_move: Callable[[str], None]) -> None:
        self._plan, self._keys = plan, plan._kernel.keys
        self._wanted = dict(plan.tiling)
        self.controls = {name: _control(plan, key) for name, key in self._keys.items()}
        rows: dict[tuple[str, str], list[widgets.Widget]] = {level: [] for level in _LEVELS}
        for name, control in self.controls.items():
            control.observe(functools.partial(lambda moved, change: on_move(moved), name), "value")
            level, said = _place(name)
            said = text(said or self._keys[name].why)
            rows[level] += [control.add_class("tk-key"), _help(said)]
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
