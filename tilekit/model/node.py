"""What a model is made of: one small NumPy-like op a node, each giving one tensor.

===================== ============================ ==========================================================
op                    args                         detail
===================== ============================ ==========================================================
input
weight                                             its bits an element, if it is packed
empty                                              "cache" if it outlives the model's run
scalar                                             its value
iota, tri                                          for tri, the diagonal, as in ``np.tri``
reshape, broadcast    x
transpose             x                            the permutation
a key of ELEMENTWISE  scalars, or tensors of the
                      node's rank, to broadcast
cast, bitcast         x
reduce                x                            (a key of REDUCERS, axes); the axes stay, with length 1
matmul                a, b of the node's rank
softmax, log_softmax  x                            (axis, whether the source subtracted the maximum)
slice                 x                            (start, count, step) for each axis
update                x, patch                     the same, for where the patch goes
concat                parts                        the axis
gather                x, an index for each axis
fold                  start values, then the rest  (axes, their sizes, body, carries, yields, which result)
numpy                 arrays                       (function, arguments, options), with None for each array
===================== ============================ ==========================================================

`whole_ops` lists the larger ops, such as attention and convolution.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilekit.errors import TilekitError, whole
from tilekit.hardware.dtypes import dtype_name, itemsize

Shape = tuple[int, ...]
VIEWS = ("reshape", "transpose", "broadcast")
WINDOWED = ("conv", "max_pool", "avg_pool")
COLLECTIVES = ("all_reduce", "all_gather", "all_to_all")
MAX_RANK = 16


@dataclass(frozen=True, init=False)
class Tensor:
    """The shape and dtype of an array, with no data behind them.

    Parameters
    ----------
    shape : int or sequence of int
    dtype : str or dtype

    Examples
    --------
    >>> Tensor((4096, 8192), "fp16")
    Tensor(shape=(4096, 8192), dtype='float16')
    """

    shape: Shape
    dtype: str

    def __init__(self, shape: Any, dtype: Any) -> None:
        sizes = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
        if len(sizes) > MAX_RANK:
            raise TilekitError(f"A tensor may have {MAX_RANK} axes, not {len(sizes)}. Merge some.")
        object.__setattr__(self, "shape", tuple(whole("Each size of a tensor", size) for size in sizes))
        object.__setattr__(self, "dtype", dtype_name(dtype))


class Node(NamedTuple):
    """One op and the tensor that it gives. Nodes that came from one op of the source share a `statement`.

    `scope` is the path of the module that the op came from, where the source has modules.
    """

    name: str
    op: str
    args: tuple[str, ...]
    shape: Shape
    dtype: str
    detail: Any = None
    statement: int = 0
    scope: str = ""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        if self.op == "weight" and self.detail:
            return self.size * self.detail // 8
        return self.size * itemsize(self.dtype)


def is_float(dtype: str) -> bool:
    """Whether `dtype` is a floating-point type."""
    return "float" in dtype


def holds(wide: str, narrow: str) -> bool:
    """Whether every value of the float type `narrow` is one of `wide`."""
    return is_float(wide) and is_float(narrow) and (wide == narrow or itemsize(wide) > itemsize(narrow))
