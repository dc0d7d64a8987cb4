"""The kinds of stage, each with its meaning in NumPy. Lowering picks their instructions, and `cost` prices those."""

from tilekit.kernel.primitives.base import Marker, Primitive
from tilekit.kernel.primitives.copy import Copy, Img2col
from tilekit.kernel.primitives.cube import Clear, Mmad
from tilekit.kernel.primitives.scalar import Issue, ReadTiling
from tilekit.kernel.primitives.sort import Merge, MergeLoad, Sort
from tilekit.kernel.primitives.vector import Band, Relayout, Vector

PRIMITIVES = (Band, Clear, Copy, Img2col, Issue, Marker, Merge, MergeLoad, Mmad, ReadTiling, Relayout, Sort, Vector)
__all__ = [
    "Band",
    "Clear",
    "Copy",
    "Img2col",
    "Issue",
    "Marker",
    "Merge",
    "MergeLoad",
    "Mmad",
    "PRIMITIVES",
    "Primitive",
    "ReadTiling",
    "Relayout",
    "Sort",
    "Vector",
]
