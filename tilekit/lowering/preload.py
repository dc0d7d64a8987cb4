"""Preloading across blocks. Pipes run ahead as far as their buffers allow, so going without it takes a wait."""

from __future__ import annotations

from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import Stage
from tilekit.kernel.primitives import Marker
from tilekit.kernel.transforms import Preload


def preload(kernel: Kernel, asked: Preload, name: str) -> Kernel:
    """The kernel with a stage `name`, which holds a block's loads back until the last block has left L1."""
    marker = Stage(name, Marker(after="MTE1"), (), (), asked.phase, asked.loops, "MTE2", "cube", when=1 - asked.when)
    return kernel.replace([*kernel.stages[: asked.position], marker, *kernel.stages[asked.position :]])
