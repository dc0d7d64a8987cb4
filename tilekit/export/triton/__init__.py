"""A plan as a Triton-Ascend module. It reads the lowered program, and names no op.

`passes` turns each phase into the loops that Triton states. `stages` writes them into a `body`, `kernels` puts
that in a persistent grid, and `module` adds the header and ``run``.
"""

from tilekit.export.triton.module import source

__all__ = ["source"]
