"""Moving a tile from one memory to another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tilekit.kernel.expr import Term, value
from tilekit.kernel.ir import Stage
from tilekit.kernel.primitives.base import Operand, Primitive


@dataclass(frozen=True)
class Copy(Primitive):
    """A copy of its last operand along one of the chip's paths.

    A first operand holds the rows to take or to put, for an indirect view. Otherwise it holds a scale for each
    column, which FixPipe applies as it rounds to the destination's type.
    """

    accumulate: Term = 0
    clear_padding: bool = True
    bypass_l2: Term = 0
    unit_flag: Term = 0

    transfers: ClassVar[bool] = True
    skippable: ClassVar[bool] = True

    def run(self, stage: Stage, reads: Sequence[Operand], writes: Sequence[Operand], at: Mapping[str, Any]) -> None:
        (valid, padded), target = reads[-1], writes[0]
        if stage.reads[-1].indirect:
            target.valid[...] = valid[_rows(reads[0].valid, len(valid))]
        elif stage.writes[0].indirect:
            target.valid[_rows(reads[0].valid, len(target.valid))] = valid
        elif len(reads) > 1:
            scaled = valid.astype(np.float32) * reads[0].valid
            if target.valid.dtype.kind in "iu":  # FixPipe rounds and saturates
                limits = np.iinfo(target.valid.dtype)
                scaled = np.clip(np.rint(scaled), limits.min, limits.max)
            target.valid[...] = scaled
        elif stage.path in ("L1>L0A", "L1>L0B"):  # whole fractals move, with whatever their padding holds
            rows, cols = min(len(padded), len(target.padded)), min(padded.shape[1], target.padded.shape[1])
            target.padded[:rows, :cols] = padded[:rows, :cols]
        elif value(self.accumulate, at):
            target.valid[...] += valid.astype(target.valid.dtype)
        else:
            if self.clear_padding and stage.writes[0].memory == "L1" and target.padded.shape != target.valid.shape:
                target.padded[...] = 0
            target.valid[...] = valid


def _rows(index: np.ndarray, count: int) -> np.ndarray:
    if not -count <= index.min() <= index.max() < count:
        raise ValueError(f"indices from {index.min()} to {index.max()} choose among {count} rows")
    return index


@dataclass(frozen=True)
class Img2col(Primitive):
    """Unfolds the windows of a patch ``[..., channels, height, width]`` in L1 into a matrix in L0A or L0B.

    The matrix has a row for each place of the `window`, and a column for each channel and each of `taps` places
    within the window, from `first_tap`. In L0B it is transposed.
    """

    window: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    first_tap: Term
    taps: Term

    transfers: ClassVar[bool] = True
    skippable: ClassVar[bool] = True

    def run(self, stage: Stage, reads: Sequence[Operand], writes: Sequence[Operand], at: Mapping[str, Any]) -> None:
        patch, first = reads[0].valid, value(self.first_tap, at)
        spread = [(size - 1) * apart + 1 for size, apart in zip(self.window, self.dilation)]
        windows = np.lib.stride_tricks.sliding_window_view(patch, spread, (-2, -1))  # type: ignore[call-overload]
        steps: Any = (..., *(slice(None, None, step) for step in self.stride + self.dilation))
        windows = windows[steps]
        taps = windows.reshape(*windows.shape[:-2], -1)[..., first : first + value(self.taps, at)]
        matrix = np.moveaxis(taps, -4, -2).reshape(-1, taps.shape[-4] * taps.shape[-1])
        writes[0].padded[...] = 0
        writes[0].valid[...] = matrix if stage.writes[0].memory == "L0A" else matrix.T
