"""The tilings of the vendor's MatMulV3 and QuantBatchMatmulV3, said in the keys of tilekit's matmul."""

from __future__ import annotations

from typing import Any

from tilekit.errors import TilekitError, unknown
from tilekit.hardware.chip import FRACTAL, Chip
from tilekit.study.columns import Cells

_FAMILY_OF_DIGIT = {0: "base", 1: "base", 3: "deterministic_split_k", 4: "atomic_split_k"}
_FAMILY_OF_DIGIT |= dict.fromkeys((2, 5, 6), "single_core_split_k")
_L2_FIELDS = ("l2MTileCnt", "l2NTileCnt", "l2MTileBlock", "l2NTileBlock", "l2IterateOrder")
_ACCUMULATOR_BYTES = 4
_INT8_FRACTAL_K = 32


def matmul_pins(cells: Cells, own: dict[str, Any], chip: Chip) -> dict[str, Any]:
    """The keys that the row gives under their `own` names, and those that follow from the vendor's fields."""
    fix = dict(own)
    if "l0_buffers" in cells:
        fix = dict.fromkeys(("db_l0a", "db_l0b"), cells.number("l0_buffers")) | fix
    if "iterate_order" in cells:
        fix.setdefault("order", "n" if cells.number("iterate_order") else "m")
    for field, axis in (("Ka", "k"), ("Kb", "k")):
        if field in cells and cells.number(field) != cells.number(axis):
            raise TilekitError(f"{field} differs from {axis}. Give the stored sizes of A and B as the argument stored.")
    if "m_dim" in cells:
        return _in_family(
            cells, _quantised(cells) | fix, "atomic_split_k" if cells.number("k_dim") > 1 else "base", chip
        )
    if family := _family(cells):
        return _in_family(cells, fix, family, chip)
    if "single_m" in fix and "single_k" not in fix and "variant" not in fix and "k" in cells:
        fix["single_k"] = cells.number("k")
    return fix


def _family(cells: Cells) -> str:
    """Which of MatMulV3's kernels ran, if the row says."""
    if "tiling_enable" in cells:
        code = cells.number("tiling_enable")
        if code >= 100 or code % 10 not in _FAMILY_OF_DIGIT:  # the tens keep A or B in L1, as the keys also say
            raise TilekitError(
                f"tilingEnable={code} asks for K staggering or a vector fix-up, for which no key stands."
            )
        return _FAMILY_OF_DIGIT[code % 10]
    family = cells.text("family", "").partition("_mode")[0]
    if family and family not in _FAMILY_OF_DIGIT.values():
        raise unknown("family", family, dict.fromkeys(_FAMILY_OF_DIGIT.values()))
    return family


def _in_family(cells: Cells, given: dict[str, Any], family: str, chip: Chip) -> dict[str, Any]:
    fix = {"const_tiling": 0} | given
    extents = {axis: cells.number(axis) for axis in "mnk"}
    fix |= {
        f"single_{axis}": min(fix[f"single_{axis}"], size) for axis, size in extents.items() if f"single_{axis}" in fix
    }
    blocks = {axis: -(-size // max(1, fix.get(f"single_{axis}", size))) for axis, size in extents.items()}
    fix |= {name: -(-fix[name] // FRACTAL) * FRACTAL for name in ("base_m", "base_n") if name in fix}  # whole fractals
    for side, axis in zip("ab", "mn"):
        load = fix.get(f"step_{axis}", 1) * fix.get(f"step_k{side}", 0)
        if 0 < 2 * load < fix.get(f"depth_{side}1", 0):
            fix[f"depth_{side}1"] = 2 * load
            cells.notes.append(f"depth{side.upper()}1 has room for more than two loads, and two are timed.")
    accumulator = fix.get("base_m", 0) * fix.get("base_n", 0) * _ACCUMULATOR_BYTES
    if fix.get("db_l0c") == 2 and 2 * accumulator > chip.memory["L0C"]:
        fix["db_l0c"] = 1
        cells.notes.append("L0C holds one such block, so dbL0C=2 is taken as 1.")
    if family == "base":  # it never splits K, and its singleCoreK may be stale
        return _in_regions(cells, fix | {"single_k": extents["k"]})
    cells.skip(*_L2_FIELDS)  # which the split-K kernels ignore
    fix |= {"variant": "split_k" if family == "atomic_split_k" else family, "l2_split": 1}
    if family == "deterministic_split_k":
        fix["k_parts"] = min(fix.get("cores", chip.cube_cores), blocks["k"])
    return fix | {"schedule": "round_robin"}


def _in_regions(cells: Cells, fix: dict[str, Any]) -> dict[str, Any]:
    """A region is a band of rows here, and a rectangle there."""
    if "l2MTileCnt" not in cells:
        return fix
    down, across = cells.number("l2MTileCnt"), cells.number("l2NTileCnt", 1)
    in_runs = cells.number("l2IterateOrder", 0)
    cells.skip(*_L2_FIELDS)
    if across > 1 or in_runs:
        cells.notes.append(
            f"No key stands for {'l2IterateOrder' if in_runs else 'l2NTileCnt'}, so l2_split is searched."
        )
        return {"schedule": "matmul_v3"} | fix
    return {"schedule": "matmul_v3", "l2_split": max(1, down)} | fix


def _quantised(cells: Cells) -> dict[str, Any]:
    """QuantBatchMatmulV3 counts cores along each axis, fractals in L0, and L0 tiles in L1."""
    parts = {axis: max(1, cells.number(f"{axis}_dim")) for axis in "mnk"}
    fix: dict[str, Any] = {"schedule": "one_block_per_core", "l2_split": 1}
    fix["cores"] = parts["m"] * parts["n"] * parts["k"] * cells.number("batch_dim", 1)
    for axis, count in parts.items():
        unit, extent = _INT8_FRACTAL_K if axis == "k" else FRACTAL, cells.number(axis)
        fix[f"base_{axis}"] = unit * cells.number(f"{axis}_l0")
        fix[f"single_{axis}"] = min(extent, -(-extent // (count * unit)) * unit)
    for side, axis in zip("ab", "mn"):
        step, step_k = cells.number(f"{axis}_{side}l1"), -(-cells.number(f"k_{side}l1") // max(1, cells.number("k_l0")))
        fix |= {f"step_{axis}": step, f"step_k{side}": step_k}
        fix[f"depth_{side}1"] = step * step_k * cells.number(f"db_{side}l1")
    (few, _), (many, side) = sorted((fix[f"step_k{side}"], side) for side in "ab")
    if few and many % few and many * fix["base_k"] >= fix["single_k"]:  # a longer step still loads just all of K
        fix[f"step_k{side}"] = many + -many % few
        fix[f"depth_{side}1"] = fix[f"depth_{side}1"] // many * fix[f"step_k{side}"]
    cells.skip(*(name for name in cells.unread() if name.endswith(("aub", "bub", "cub"))))  # stages that no key sizes
    if cells.number("batch_l0", 1) != 1:
        raise TilekitError("batch_l0 puts several matrices in L0 at once, for which no key stands.")
    return fix
