"""The ops that a kit draws its kernels from, each in the words of a table of measurements."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from tilekit import ops
from tilekit.errors import TilekitError, unknown
from tilekit.hardware.chip import Chip
from tilekit.lowering.op import Op


class Problem(NamedTuple):
    """A function of `tilekit.ops`, and its arguments."""

    name: str
    arguments: dict[str, Any]

    def op(self) -> Op:
        try:
            return getattr(ops, self.name)(**self.arguments)
        except TypeError as error:
            raise TilekitError(f"{self.name} cannot take {json.dumps(self.arguments):.200}: {error}.") from error


def problem_from(name: str, arguments: str) -> Problem:
    """From an op's name, and its arguments in JSON."""
    if name not in ops.__all__:
        raise unknown("op", name, ops.__all__)
    try:
        given = json.loads(arguments)
    except (ValueError, RecursionError):
        given = None
    if not isinstance(given, dict):
        raise TilekitError(f'The arguments of {name} must read like {{"shape": [64, 64]}}, not {arguments!r:.60}.')
    return Problem(name, {"dtype": "float16"} | given)


def usual_problems(chip: Chip) -> list[Problem]:
    """From all overhead to beyond L2, with rows on and off whole lines, and bound by each pipe in turn."""
    beyond_l2 = chip.memory["L2"] // 4096 // 4
    listed: list[tuple[str, dict[str, Any]]] = [
        *(("add", {"shape": shape}) for shape in ([256], [192, 1024], [2048, 4096], [beyond_l2, 4096])),
        *((name, {"shape": [rows, 4096]}) for name, rows in (("relu", 4096), ("multiply", 6144), ("maximum", 3072))),
        ("gelu", {"shape": [1024, 4096]}),
        *(("softmax", {"shape": shape}) for shape in ([16384, 40], [2048, 1001], [48, 32000])),
        ("rms_norm", {"shape": [1024, 4096]}),
        ("transpose", {"shape": [2048, 2048], "perm": [1, 0]}),
        *(("matmul", dict(zip("mnk", mnk))) for mnk in ((256, 256, 256), (16, 4096, 4096), (2048, 2048, 2048))),
        *(("matmul", dict(zip("mnk", mnk))) for mnk in ((1000, 1000, 1000), (4096, 4096, 128))),
        ("attention", {"batch": 1, "heads": 8, "q_len": 512, "kv_len": 1024, "head_dim": 128}),
    ]
    return [Problem(name, arguments | {"dtype": "float16"}) for name, arguments in listed]
