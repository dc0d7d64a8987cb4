"""A plan as source code for another tool. See ``docs/export.md``."""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tilekit.errors import TilekitError, unknown
from tilekit.sim.plan import Plan


class Target(NamedTuple):
    """The module of the target's name has ``source(plan)``, or ``source(plans)`` if it takes `several`."""

    about: str
    several: bool = False


TARGETS = {
    "triton": Target("a Triton-Ascend module whose run() computes the op, by the fastest plan given", several=True),
    "triton_configs": Target("a short list of triton.Config for the autotuner of your own kernel", several=True),
    "catlass": Target("the tile shapes, dispatch policy and swizzle of a CATLASS matmul"),
    "op_host": Target("a C++ tiling function for a matmul of several shapes, with a fallback", several=True),
}


def export(plan: Plan | Iterable[Plan], target: str, *, parameters: Mapping[str, str] | None = None) -> str:
    """The source code that carries a plan to another tool.

    The source says which keys of the plan the target cannot keep. For the vendor's targets a warning names them too.

    Parameters
    ----------
    plan : Plan, or several
        Several are a short list for one op or, for "op_host", one plan for each shape. "catlass" takes one.
    target : {"triton", "triton_configs", "catlass", "op_host"}
    parameters : mapping, optional
        For "triton_configs", the key or the product of keys that each parameter of your kernel is, such as
        ``{"BLOCK_M": "base_m", "BLOCK_K": "base_k * step_ka"}``. By default each key, in capitals.

    Examples
    --------
    >>> import tilekit as tk
    >>> print(tk.export(tk.solve(tk.ops.exp(1000, "float32"), "910B1"), "triton"))
    "...
    def exp_kernel(x_ptr, y_ptr):
    ...
    def run(x):
    ...
    >>> tile = {"single_m": 128, "single_n": 256, "base_m": 128, "base_n": 256, "base_k": 64}
    >>> stages = {"step_ka": 4, "step_kb": 4, "depth_a1": 8, "depth_b1": 8, "db_l0a": 2, "db_l0b": 2, "db_l0c": 1}
    >>> plan = tk.solve(tk.ops.matmul(512, 512, 1024, "float16"), "910B1", fix=tile | stages)
    >>> print(tk.export(plan, "catlass"))
    // ...
    using L1TileShape = GemmShape<128, 256, 256>;
    ...
    """
    if not isinstance(target, str) or target not in TARGETS:
        raise unknown("export target", target, TARGETS)
    plans = list(plan) if isinstance(plan, Iterable) and not isinstance(plan, str) else [plan]
    for each in plans:
        if not isinstance(each, Plan):
            raise TilekitError(f"export takes what tk.solve returns for an op, not {each!r:.60}.")
    several = TARGETS[target].several
    if not plans or (len(plans) > 1 and not several):
        raise TilekitError(f"{target} takes {'at least ' * several}one plan, and {len(plans)} were given.")
    if parameters is not None and target != "triton_configs":
        raise TilekitError(f"Only the target triton_configs takes parameters, and this one is {target}.")
    more = {} if parameters is None else {"parameters": parameters}
    return importlib.import_module(f"{__name__}.{target}").source(plans if several else plans[0], **more)
