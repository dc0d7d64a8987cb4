"""One launch as a profiler records it, and the call of a tilekit op that stands for it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tilekit.errors import TilekitError
from tilekit.study.columns import Shape


class Operand(NamedTuple):
    """The profiler gives a scalar and an absent operand alike the shape ()."""

    shape: Shape = ()
    dtype: str = ""
    format: str = "ND"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_fractal(self) -> bool:
        return self.format.startswith("FRACTAL_NZ")

    @property
    def plain_shape(self) -> Shape:
        """The shape before it was cut into fractals or blocks of channels, with its sizes rounded up as stored."""
        if self.is_fractal and len(self.shape) >= 4:
            *batch, across, down, height, width = self.shape
            return *batch, down * height, across * width
        if self.format == "NC1HWC0" and len(self.shape) == 5:
            images, blocks, height, width, channels = self.shape
            return images, blocks * channels, height, width
        if self.format == "NHWC" and len(self.shape) == 4:
            return self.shape[0], self.shape[3], *self.shape[1:3]
        return self.shape


class Call(NamedTuple):
    """`given` holds the arguments that the user supplies, since no profile records them."""

    type: str
    inputs: Sequence[Operand]
    outputs: Sequence[Operand]
    uses_hf32: bool
    given: dict[str, Any]

    def input(self, slot: int) -> Operand:
        return self.inputs[slot] if slot < len(self.inputs) else Operand()

    def output(self, slot: int = 0) -> Operand:
        if slot >= len(self.outputs):
            raise TilekitError("Its output shapes are not recorded.")
        return self.outputs[slot]

    def require(self, cause: str, *names: str) -> None:
        if missing := [name for name in names if name not in self.given]:
            example = ", ".join(f'"{name}": ...' for name in missing)
            raise TilekitError(f'A profile does not record {cause}. Pass ops={{"{self.type}": {{{example}}}}}.')


class Restated(NamedTuple):
    """``tk.ops.<op>(dtype=dtype, **args)``, and what was assumed."""

    op: str
    dtype: str
    args: dict[str, Any]
    note: str = ""


def operands(shapes: Sequence[Shape], dtypes: str, formats: str) -> list[Operand]:
    if any(size < 1 for shape in shapes for size in shape):
        raise TilekitError(f"Its shapes are dynamic or empty: {list(shapes)!s:.80}.")
    kinds = [each.strip(' "').lower().removeprefix("dt_") for each in dtypes.split(";") if dtypes]
    layouts = [each.strip(' "').upper().removeprefix("FORMAT_").partition(":")[0] for each in formats.split(";")]
    slots = itertools.zip_longest(shapes, kinds)
    return [
        Operand(shape or (), dtype or "", layout)
        for (shape, dtype), layout in zip(slots, itertools.chain(layouts, itertools.repeat("ND")))
    ]
