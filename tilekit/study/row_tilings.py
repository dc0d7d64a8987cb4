"""The tiling keys that a row of measurements pins. Which keys there are is asked of the op."""

from __future__ import annotations

import difflib
import re
from collections.abc import Container
from typing import Any

from tilekit.errors import TilekitError, unknown
from tilekit.hardware.chip import Chip
from tilekit.lowering.op import Op, kernels
from tilekit.study import vendor_tilings
from tilekit.study.columns import Cells, shapes_in, squashed, standard_name

# One library kernel serves every shape, and it cannot know that nothing reads its inputs again.
_LIBRARY = {"const_tiling": 0, "l2_bypass": 0}


def unpack_tiling(cells: Cells) -> None:
    """Make a column of each key in a ``tiling`` cell, such as ``baseM=128 baseN=256`` or a printed dict."""
    text = cells.raw("tiling", "")
    pairs = re.findall(r"""(\w+)["']?\s*[=:]\s*["']?([\w.+-]+)""", text[:10_000])
    if text and not pairs:
        raise TilekitError(f"tiling must read like base_m=128 base_n=256, not {text!r:.60}.")
    for name, setting in pairs:
        cells.add("kernel_variant" if name == "variant" else standard_name(name), setting)


def pins_of(cells: Cells, op: Op, chip: Chip) -> dict[str, Any]:
    """The keys that the row gives, under their own names or the vendor's."""
    fix = _variant(cells, op)
    variants = kernels(op, chip, fix.get("variant"))
    keys = {name: key for kernel in variants for name, key in kernel.keys.items()}
    for name, key in keys.items():
        if name in cells:
            is_text = key.labels or (name.endswith("_bytes") and cells.text(name).endswith("b"))
            fix[name] = cells.raw(name) if is_text else cells.number(name)
    if "single_k" in keys:
        return vendor_tilings.matmul_pins(cells, fix, op, chip)
    return _vector_pins(cells, keys) | fix


def library_pins(op: Op, chip: Chip) -> dict[str, Any]:
    """What holds for any kernel of the vendor's library."""
    variants = kernels(op, chip)
    return {name: setting for name, setting in _LIBRARY.items() if all(name in each.keys for each in variants)}


def launched_cores(cells: Cells, op: Op, chip: Chip) -> dict[str, int]:
    """Blocks beyond the chip's cores run in waves, or on cores that plans leave alone."""
    if not cells.number("block_dim", 0):
        return {}
    on_cube = any(stage.pipe == "CUBE" for stage in kernels(op, chip)[0].stages)
    return {
        "cores": min(cells.number("block_dim"), chip.cube_cores if on_cube or not chip.split else chip.vector_cores)
    }


def _variant(cells: Cells, op: Op) -> dict[str, Any]:
    """The published tables, known by their two columns of buffers, keep each source's own label under this name."""
    variants, label = {squashed(name): name for name in op._variants}, cells.text("variant", "")
    if (
        "l0_buffers" in cells
        or "ub_buffers" in cells
        or not difflib.get_close_matches(squashed(label), variants, 1, 0.85)
    ):
        is_published = "l0_buffers" in cells or "ub_buffers" in cells or label in ("", "default")
        cells.notes += [f"{label:.40} is no variant of this op, so it is taken for a label."] * (not is_published)
        label = ""
    if not (written := squashed(cells.text("kernel_variant", label))):
        return {}
    if written not in variants:
        raise unknown("variant", cells.text("kernel_variant", label), variants.values())
    return {"variant": variants[written]}


def _vector_pins(cells: Cells, keys: Container[str]) -> dict[str, Any]:
    fix = {"buffers": cells.number("ub_buffers")} if "ub_buffers" in cells and "buffers" in keys else {}
    if "tile_len" in cells and "tile_len" not in keys and "tile_cols" in keys:
        length = cells.number("tile_len")
        cols = max(1, cells.number("n") if "n" in cells else (1, *shapes_in(cells.text("shapes"), "shapes")[0])[-1])
        fix |= {"tile_rows": max(1, length // cols), "tile_cols": min(length, cols)}
    if "schedule" not in keys and cells.unread().get("schedule") == "one_block_per_core":
        cells.skip("schedule")  # an even share of the tiles, as here
    if all(name in cells for name in ("m", "n", "single_m", "single_n", "cores")):
        shares = [-(-cells.number(axis) // max(1, cells.number(f"single_{axis}"))) for axis in "mn"]
        if shares[0] * shares[1] != cells.number("cores"):
            raise TilekitError("single_m and single_n must give each core of a vector kernel one even share.")
    cells.skip("const_tiling")  # it saves the Matmul API's scalar work, of which these kernels have none
    return fix
