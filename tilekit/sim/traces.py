"""Linear maps in (max, +) algebra, written as traces that `native` runs on many states at once.

A trace is bytes, so putting two in a row or unrolling a loop costs next to nothing.
"""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tilekit.kernel.native import TICKS_PER_US, WIDTH, address, native

NEVER = 0  # the row of a state that holds -inf
_UNROLLED = 16  # a loop is unrolled while that costs no more than applying this many matrices
_MATRIX = struct.Struct("3q")
Trace = tuple[bytes, int]  # its records, and the steps that they take


def on_grid(time_us: float) -> float:
    """Rounded up as a trace rounds its delays."""
    return math.ceil(time_us * TICKS_PER_US) / TICKS_PER_US


def padded(states: np.ndarray) -> np.ndarray:
    """States as the compiled loops take them: contiguous, with columns added up to a whole number of vectors."""
    result = np.full((len(states), -(-states.shape[1] // WIDTH) * WIDTH), -np.inf)
    result[:, : states.shape[1]] = states
    return result


def joined(traces: Sequence[Trace]) -> Trace:
    """One after another."""
    if len(traces) < 2:
        return traces[0] if traces else (b"", 0)
    records, steps = zip(*traces)
    return b"".join(records), sum(steps)


class Code:
    """Steps (result, a, delay, b), for ``state[result] = max(state[a] + delays[delay], state[b])``."""

    def __init__(
        self,
        steps: Sequence[tuple[int, int, int, int]],
        delays: Callable[[Mapping[str, Any]], tuple[float, ...]],
        count: int,
    ) -> None:
        self._steps, self._delays = np.array(steps, np.int64), delays
        header = (address(self._steps), self._steps.size, count) if steps else ()
        self._record = functools.partial(struct.Struct(f"3q{count}d").pack, *header)

    def trace(self, values: Mapping[str, Any]) -> Trace:
        """With the `count` delays that these values give."""
        return (self._record(*self._delays(values)), len(self._steps)) if len(self._steps) else (b"", 0)


@functools.cache
def _identity(rows: int) -> np.ndarray:
    matrix = np.full((rows, rows), -np.inf)
    np.fill_diagonal(matrix, 0)
    matrix[NEVER] = -np.inf
    return padded(matrix)


class Algebra:
    """Runs and repeats traces on states of so many rows. It owns the matrices that its traces point to."""

    def __init__(self, rows: int) -> None:
        self._rows, self._run = rows, native().trace
        self._matrix_steps = rows * rows // 2
        self.steps = 0  # run so far, on one vector of states each
        self._powers: dict[bytes, list[tuple[np.ndarray, Trace]]] = {}

    def start(self, count: int) -> np.ndarray:
        """So many states at time 0."""
        states = np.zeros((self._rows, -(-count // WIDTH) * WIDTH))
        states[NEVER] = -np.inf
        return states

    def run(self, trace: Trace, states: np.ndarray) -> np.ndarray:
        """Changes the `padded` states in place, and returns them."""
        if records := trace[0]:
            self.steps += trace[1] * states.shape[1] // WIDTH
            spare = np.empty(states.shape)
            self._run(records, len(records) // 8, address(states), address(spare), *states.shape)
        return states

    def power(self, trace: Trace, bit: int) -> Trace:
        """``2**bit`` times in a row, as one matrix."""
        powers = self._powers.setdefault(trace[0], [])
        while len(powers) <= bit:
            first, then = powers[-1] if powers else (_identity(self._rows), trace)
            matrix = self.run(then, first.copy())
            powers.append((matrix, (_MATRIX.pack(address(matrix), -matrix.shape[1], 0), self._matrix_steps)))
        return powers[bit][1]

    def repeated(self, trace: Trace, count: int) -> Trace:
        """`count` times in a row."""
        records, steps = trace
        if count == 1 or steps * count <= _UNROLLED * self._matrix_steps:
            return records * count, steps * count
        top = max(0, count.bit_length() - 2)  # to apply a matrix a few times is cheaper than to square it again
        bits = [top] * (count >> top) + [bit for bit in range(top) if count >> bit & 1]
        return joined([self.power(trace, bit) for bit in bits])
