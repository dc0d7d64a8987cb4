"""The instructions that ops are made of. Each declares its cost, scratch space and NumPy meaning in one place."""

from tilekit.kernel.primitives.base import Primitive
from tilekit.kernel.primitives.copy import Copy
from tilekit.kernel.primitives.cube import Clear, Mmad
from tilekit.kernel.primitives.scalar import Issue, ReadTiling
from tilekit.kernel.primitives.sort import Merge, MergeLoad, Sort
from tilekit.kernel.primitives.vector import Triangle, Vector

PRIMITIVES: tuple[type[Primitive], ...] = (
    Copy,
    Clear,
    Mmad,
    Issue,
    ReadTiling,
    Vector,
    Triangle,
    Sort,
    MergeLoad,
    Merge,
)
