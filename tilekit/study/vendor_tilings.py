"""The tilings of the vendor's MatMulV3 and QuantBatchMatmulV3, said in the keys of tilekit's matmul."""

from __future__ import annotations

from typing import Any

from tilekit.errors import TilekitError, unknown
from tilekit.hardware.chip import FRACTAL, Chip
from tilekit.hardware.dtypes import dtype_name, itemsize
from tilekit.lowering.op import Op, kernels
from tilekit.study.columns import Cells

_FAMILY_OF_DIGIT = {0: "base", 1: "base", 3: "deterministic_split_k", 4: "atomic_split_k"}
_FAMILY_OF_DIGIT |= dict.fromkeys((2, 5, 6), "single_core_split_k")
_L2_FIELDS = ("l2MTileCnt", "l2NTileCnt", "l2MTileBlock", "l2NTileBlock", "l2IterateOrder")
_ACCUMULATOR_BYTES = 4
_INT8_FRACTAL_K = 32
_STAGGERED = 10_000  # in tilingEnable
_SPLIT_BASE, _SPLIT_K_BYTES, _PANEL_BLOCKS = 128, 256, 3  # the "3×3" loops of the split-K kernels
_LONGEST_ROW = 65_535


def matmul_pins(cells: Cells, own: dict[str, Any], op: Op, chip: Chip) -> dict[str, Any]:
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
        family = "atomic_split_k" if cells.number("k_dim") > 1 else "base"
        return _in_family(cells, _quantised(cells) | fix, family, chip)
    if family := _family(cells, fix):
        fix = _built_in(cells, fix, family) | fix
        return _in_family(cells, fix, family, chip) | _pre_pass(cells, fix, op, family, chip)
    if "single_m" in fix and "single_k" not in fix and "variant" not in fix and "k" in cells:
        fix["single_k"] = cells.number("k")
    return fix


def _family(cells: Cells, fix: dict[str, Any]) -> str:
    """Which of MatMulV3's kernels ran, if the row says."""
    if "tiling_enable" in cells:
        code = cells.number("tiling_enable")
        if code // 1000 % 10:
            raise TilekitError(f"tilingEnable={code} has the vector cores finish the result, for which no key stands.")
        if code >= 2 * _STAGGERED or code % 10 not in _FAMILY_OF_DIGIT:  # the tens keep A or B in L1, as the keys say
            raise TilekitError(f"tilingEnable={code} names no kernel of MatMulV3 that tilekit knows.")
        return _FAMILY_OF_DIGIT[code % 10]
    family = cells.text("family", "").partition("_mode")[0]
    if family and family not in _FAMILY_OF_DIGIT.values():
        raise unknown("family", family, dict.fromkeys(_FAMILY_OF_DIGIT.values()))
    is_base = fix.get("schedule") == "matmul_v3" and not {"variant", "single_k"} & set(fix)
    return family or "base" * (is_base and all(axis in cells for axis in "mnk"))


def _built_in(cells: Cells, given: dict[str, Any], family: str) -> dict[str, Any]:
    """What each of MatMulV3's kernels does where the row does not say otherwise."""
    code = cells.number("tiling_enable", 0)
    fix: dict[str, Any] = {"stagger": code // _STAGGERED, "preload": int(family != "base")}
    if family == "base":  # a block is one base block
        for axis in "mn":
            if size := given.get(f"base_{axis}"):
                fix[f"single_{axis}"] = size * given.get(f"step_{axis}", 1)
        return fix | {"schedule": "matmul_v3"}
    if family == "atomic_split_k":
        return fix
    # A panel of one operand stays in L1 for a chunk of K, and the other operand streams past it.
    base_k = given.get("base_k") or _SPLIT_K_BYTES // itemsize(dtype_name(cells.text("dtype")))
    chunk = given.get("single_k") or given.get("step_ka", _PANEL_BLOCKS) * base_k
    steps = -(-chunk // base_k)
    fix |= {"base_m": _SPLIT_BASE, "base_n": _SPLIT_BASE, "base_k": base_k, "single_k": chunk}
    fix |= {"step_ka": steps, "step_kb": steps, "db_l0c": 2}
    if family == "deterministic_split_k":
        strip = _PANEL_BLOCKS * _SPLIT_BASE
        holds_b = given.get("single_n") == strip != given.get("single_m")
        fix |= {"single_m": strip, "single_n": cells.number("n")}
    else:
        holds_b = code % 10 == 5 or cells.text("family", "").endswith("mode5")
    fix["order"] = given.get("order", "m" if holds_b else "n")
    if not {"step_m", "step_n", "depth_a1", "depth_b1"} & set(given):
        held, streamed = ("n", "m") if fix["order"] == "m" else ("m", "n")
        fix |= {f"step_{held}": _PANEL_BLOCKS if steps <= _PANEL_BLOCKS else 2, f"step_{streamed}": 1}
    return fix


def _pre_pass(cells: Cells, given: dict[str, Any], op: Op, family: str, chip: Chip) -> dict[str, Any]:
    """MatMulV3 first reorders a row-major operand with awkward rows, which is when the op has that variant."""
    if "nd2nz" not in op._variants or "L0C>GM" not in chip.paths or (family == "base" and "variant" in given):
        return {}
    size = itemsize(dtype_name(cells.text("dtype")))
    rows = [
        cells.number(axes[cells.number(f"trans_{side}", 0)])
        for side, axes in (("a", "km"), ("b", "nk"))
        if cells.text(f"{side}_layout", "nd") == "nd"
    ]
    is_ragged = size < 4 and any(row * size > 256 and row * size % 256 and row * size != 384 for row in rows)
    reorders = is_ragged or any(row > _LONGEST_ROW for row in rows)
    if not reorders or family == "atomic_split_k":  # in which no vector core takes part
        return {"variant": next(each.variant for each in kernels(op, chip))} if family == "base" else {}
    launched = min(given.get("cores", chip.cube_cores), chip.cube_cores) * chip.vector_cores // chip.cube_cores
    cores = {"reorder_cores": given.get("reorder_cores", launched)} if chip.split else {}
    return {"variant": "nd2nz" if family == "base" else f"nd2nz_{family}"} | cores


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
        return _in_regions(cells, blocks["m"]) | fix | {"single_k": extents["k"]}
    cells.skip(*_L2_FIELDS)  # which the split-K kernels ignore
    fix |= {"variant": "split_k" if family == "atomic_split_k" else family, "l2_split": 1}
    if family == "deterministic_split_k":
        fix.setdefault("k_parts", min(fix.get("cores", chip.cube_cores), blocks["k"]))
    return fix | {"schedule": "round_robin"}


def _in_regions(cells: Cells, rows: int) -> dict[str, Any]:
    """A region is a rectangle there. Here it is a band of rows, which is dealt along N as the rectangles are."""
    if "l2MTileCnt" not in cells:
        return {}
    height = cells.number("l2MTileBlock", 0) * (cells.number("l2NTileBlock", 0) > 0)
    down = -(-rows // height) if height else cells.number("l2MTileCnt")
    swizzle = "diagonal" if cells.number("l2NTileCnt", 1) <= 1 else "banded"
    if in_runs := cells.number("l2IterateOrder", 0):
        swizzle = "column" if in_runs == 1 else "row"  # cores with a run of a row each work down a column together
        cells.notes.append("Each core takes a run of blocks there, and they are dealt in turn here.")
    cells.skip(*_L2_FIELDS)
    return {"l2_split": min(rows, max(1, down)), "swizzle": swizzle}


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
