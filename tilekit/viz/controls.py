"""What both dashboards are made of: the choice of an op, and panels that redraw in Lab and in Voila."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any

import ipywidgets as widgets
from plotly.io.json import to_json_plotly

from tilekit import ops
from tilekit.errors import TilekitError
from tilekit.lowering.op import Op
from tilekit.viz.reprs import paragraph
from tilekit.viz.theme import ALARM_TEXT, Spec

# For each op: its sizes at first, and what they mean.
_OFFERED = {
    "matmul": ("2048 2048 2048", "M N K"),
    "attention": ("1 8 1024 1024 128", "batch heads q_len kv_len head_dim"),
    **dict.fromkeys(("softmax", "log_softmax", "rms_norm", "sort", "gelu", "add"), ("4096 1000", "the shape")),
}


def sized(width: str) -> dict[str, Any]:
    return {"layout": widgets.Layout(width=width), "style": {"description_width": "initial"}}


def row(*children: widgets.Widget) -> widgets.HBox:
    return widgets.HBox(children, layout=widgets.Layout(flex_flow="row wrap"))


def refusal(error: Exception) -> str:
    return paragraph(error, style=f"{ALARM_TEXT};white-space:pre-wrap")


class Panel(widgets.Output):
    """A plain figure in an Output. Several FigureWidgets on one page do not all update in Voila."""

    def __init__(self) -> None:
        super().__init__(layout=widgets.Layout(flex="1 1 460px", min_width="0", overflow="hidden"))

    def show(self, drawn: Spec | None) -> None:
        data = {"application/vnd.plotly.v1+json": json.loads(to_json_plotly(drawn))}
        self.outputs = () if drawn is None else ({"output_type": "display_data", "metadata": {}, "data": data},)


class OpPicker(widgets.HBox):
    """The user's own op, or a shipped one with its sizes and dtype."""

    def __init__(self, given: Op | None, default: str, on_change: Callable[[], None]) -> None:
        self._given, self._on_change = given, on_change
        options = [(given.name, "")] * bool(given) if given else []
        self.kind = widgets.Dropdown(
            options=options + [(name, name) for name in _OFFERED],
            value="" if given else default,
            description="op",
            **sized("270px"),
        )
        self.sizes = widgets.Text(description="sizes", continuous_update=False, **sized("210px"))
        self.dtype = widgets.Dropdown(
            options=("float16", "bfloat16", "float32", "int8"), description="dtype", **sized("150px")
        )
        super().__init__([self.kind, self.sizes, self.dtype])
        self._offer()
        self.kind.observe(self._kind_changed, "value")
        for each in (self.sizes, self.dtype):
            each.observe(lambda change: on_change(), "value")

    def _offer(self) -> None:
        self.sizes.value, self.sizes.tooltip = _OFFERED.get(self.kind.value, ("", ""))
        self.sizes.disabled = self.dtype.disabled = not self.kind.value

    def _kind_changed(self, change: Any) -> None:
        before = self.sizes.value
        self._offer()
        if self.sizes.value == before:
            self._on_change()

    def chosen(self) -> tuple[Op, str]:
        """The op, and the code that makes it."""
        if self._given is not None and not self.kind.value:
            return self._given, "op"
        name, words = self.kind.value, re.findall(r"[^\s,x×()]+", self.sizes.value)
        example, meaning = _OFFERED[name]
        by_shape = meaning == "the shape"
        if not all(word.isdecimal() and len(word) < 14 for word in words) or not (
            words and by_shape or len(words) == len(example.split())
        ):
            raise TilekitError(f"The sizes of {name} are {meaning}, such as {example}.")
        sizes = tuple(map(int, words))
        args = (*([sizes] if by_shape else sizes), self.dtype.value)
        return getattr(ops, name)(*args), f"tk.ops.{name}{args!r}"
