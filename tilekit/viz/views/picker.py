"""The choice of an op: any of `tilekit.ops`, with its arguments as typed, or the user's own."""

from __future__ import annotations

import ast
import inspect
import itertools
import re
from typing import Any

import ipywidgets as widgets

from tilekit import ops
from tilekit.errors import TilekitError
from tilekit.lowering.op import Op
from tilekit.study.formula_text import parse_formula
from tilekit.viz.views.controls import sized

# The sizes and the options that an op opens with. One that takes only a shape needs no entry.
_SHAPE = "4096 1000"
_EXAMPLES = {
    "attention": ("1 8 1024 1024 128", ""),
    "avg_pool2d": ("8 64 112 112", "kernel=2"),
    "cast": (_SHAPE, "out_dtype='float32'"),
    "concat": ("", "shapes=[(4096, 512), (4096, 512)]"),
    "conv1d": ("8 256 1024", "weight=(256, 256, 3), padding=1"),
    "conv2d": ("8 64 56 56", "weight=(64, 64, 3, 3), padding=1"),
    "embedding": ("32000 4096", "count=2048"),
    "fused": (_SHAPE, "formula='x * tanh(y)'"),
    "gather": (_SHAPE, "index_shape=(4096, 64)"),
    "group_norm": ("8 64 56 56", "groups=32"),
    "grouped_matmul": ("256 64 512 192", "n=1024, k=2048"),
    "matmul": ("2048 2048 2048", ""),
    "max_pool2d": ("8 64 112 112", "kernel=2"),
    "pad": (_SHAPE, "pads=((0, 0), (0, 24))"),
    "quant_matmul": ("2048 2048 2048", "scheme='w8a16'"),
    "rope": ("32 2048 128", ""),
    "scatter": ("32768 1024", "count=256"),
    "topk": (_SHAPE, "k=8"),
    "transpose": (_SHAPE, "perm=(1, 0)"),
}
_OFFERED = sorted(ops.__all__)
_DTYPES = ("float16", "bfloat16", "float32", "int8", "int32")
_WHOLE = re.compile(r"0|[1-9][0-9_]{0,15}")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}(,[0-9]{3}){1,4}")
_MAX_LETTERS = 2000


def read_sizes(text: str, count: int | None = None) -> list[int] | None:
    """Sizes as people type them, or None. A comma parts thousands if something else parts the sizes."""
    words = [word for word in re.split(r",?\s+|[x×*;()\[\]]", text[:_MAX_LETTERS].lower()) if word.strip(",")]
    if len(words) == 1:
        listed = words[0].strip(",").split(",")
        if all(map(_WHOLE.fullmatch, listed)):
            if count is None and _GROUPED.fullmatch(words[0]):
                raise TilekitError(
                    f"{words[0]} may be one size or several. Write {''.join(listed)} or {' '.join(listed)}."
                )
            words = listed
    words = [word.rstrip(",") for word in words]
    if not words or not all(_WHOLE.fullmatch(word) or _GROUPED.fullmatch(word) for word in words):
        return None
    return [int(re.sub("[,_]", "", word)) for word in words] if count in (None, len(words)) else None


def _read_options(text: str) -> dict[str, Any]:
    """Keyword arguments whose values are literals. Nothing in them is run."""
    try:
        call: Any = ast.parse(f"op({text[:_MAX_LETTERS]})", mode="eval").body
        if call.args or not isinstance(call.func, ast.Name):
            raise ValueError
        return {each.arg: ast.literal_eval(each.value) for each in call.keywords}
    except (SyntaxError, ValueError, TypeError, AttributeError, RecursionError, MemoryError) as error:
        raise TilekitError("Write options as in Python, with plain values: bias=True, out_dtype='float32'.") from error


def build(name: str, sizes: str, dtype: str, options: str) -> tuple[Op, str]:
    """An op of `tilekit.ops`, and the code that makes it. Sizes fill its leading whole numbers, or else its shape."""
    function, example = getattr(ops, name), _EXAMPLES.get(name, (_SHAPE, ""))[0]
    signature = inspect.signature(function)
    numbers = [each.name for each in itertools.takewhile(_is_whole, signature.parameters.values())]
    args: list[Any] = []
    if example:
        if (given := read_sizes(sizes, len(numbers) or None)) is None:
            meaning = " ".join(numbers) or f"its {next(iter(signature.parameters)).replace('formula', 'shape')}"
            raise TilekitError(f"The sizes of {name} are {meaning}, such as {example}.")
        args = given if numbers else [tuple(given)]
    keywords = _read_options(options)
    keywords.setdefault("dtype", dtype)
    formulas = {key: typed for key in ("formula", "epilogue") if isinstance(typed := keywords.get(key), str)}
    keywords |= {key: parse_formula(typed) for key, typed in formulas.items()}
    if name == "fused":  # whose inputs all take the shape
        if "formula" not in formulas:
            raise TilekitError(f"fused needs a formula among its options, as in {_EXAMPLES[name][1]}.")
        keywords["inputs"] = dict.fromkeys(keywords["formula"].inputs, (args.pop(), keywords.pop("dtype")))
    try:
        signature.bind(*args, **keywords)
    except TypeError as error:
        raise TilekitError(f"{name} takes {', '.join(signature.parameters)}: {error}. Change the options.") from error
    code = {key: f"parse_formula({formulas[key]!r})" if key in formulas else repr(keywords[key]) for key in keywords}
    written = [*map(repr, args), *(f"{key}={each}" for key, each in code.items())]
    return function(*args, **keywords), f"tk.ops.{name}({', '.join(written)})"


def _is_whole(parameter: inspect.Parameter) -> bool:
    return parameter.annotation in ("int", int) and parameter.default is parameter.empty


class OpPicker(widgets.HBox):
    """Its `controls` change the op. `chosen` reads them."""

    def __init__(self, given: Op | None, default: str) -> None:
        self._kind = widgets.Dropdown(options=_OFFERED, value=default, description="op", **sized("230px"))
        self._sizes = widgets.Text(description="sizes", continuous_update=False, **sized("200px"))
        self._dtype = widgets.Dropdown(options=_DTYPES, description="dtype", **sized("140px"))
        self._options = widgets.Text(description="options", continuous_update=False, **sized("260px"))
        self.controls = self._kind, self._sizes, self._dtype, self._options
        super().__init__(self.controls, layout=widgets.Layout(flex_flow="row wrap", grid_gap="0 8px"))
        self._offered: str | None = None
        if given is not None:
            self.give(given)

    def give(self, op: Op) -> None:
        self._given = op
        self._kind.options = [(op.name, ""), *((name, name) for name in _OFFERED)]
        self._kind.value = ""

    def chosen(self) -> tuple[Op, str]:
        """The op, and the code that makes it."""
        name = self._kind.value
        if name != self._offered:
            self._offered = name
            self._sizes.value, self._options.value = _EXAMPLES.get(name, (_SHAPE * bool(name), ""))
            self._sizes.disabled = not self._sizes.value
            for control in self.controls[1:]:  # they say nothing of an op that was given
                control.layout.display = "" if name else "none"
            self._kind.layout.width = "230px" if name else "560px"
            self._options.tooltip = self._sizes.tooltip = name and f"{name}{_parameters(name)}"
        return build(name, self._sizes.value, self._dtype.value, self._options.value) if name else (self._given, "op")


def _parameters(name: str) -> str:
    return f"({', '.join(inspect.signature(getattr(ops, name)).parameters)})"
