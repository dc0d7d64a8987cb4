"""Our tilers on the vendor's recorded matmul calls, judged by rules written out here on their own."""

import random
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import tilekit as tk
from tilekit import ascendc
from tilekit.ascendc import vendor

ROWS = {
    f"{kind}-{n}": row for kind in ("single", "multi", "batch") for n, row in enumerate(vendor.table(f"matmul_{kind}"))
}
SIZE = {"float32": 4, "int32": 4, "float16": 2, "bfloat16": 2, "int8": 1, None: 0}
BIAS_TABLE = {"Ascend910B1": 1024, "Ascend950PR": 4096}
COPIED = [name for name in ascendc.TCubeTiling().to_dict() if "Layout" in name or "atch" in name]
COPIED += ["M", "N", "Ka", "Kb", "isBias", "shareMode", "mxTypePara"]


def ceil(a, b):
    return -(-a // b)


def up(a, b):
    return ceil(a, b) * b


def described(row):
    r = SimpleNamespace(**row)
    r.m, r.n, r.k = (stored if n == -1 else n for n, stored in ((r.m, r.org_m), (r.n, r.org_n), (r.k, r.org_ka)))
    for memory in ("l1", "l0c", "ub", "bt"):
        given, unit = row[f"buf_{memory}"], 1 if memory == "bt" else 32
        setattr(r, memory, given // unit * unit if given >= 0 and r.ret_buffer_space == 0 else row[f"hw_{memory}"])
    r.s, r.sb, r.dim, r.fixed = SIZE[r.ab_dtype], SIZE[r.bias_dtype], row.get("dim", 1), {}
    for name, size, unit in (("baseM", r.fix_m, 16), ("baseN", r.fix_n, 16), ("baseK", r.fix_k, 32 // r.s)):
        if 0 in (r.fix_m, r.fix_n, r.fix_k) or (size > 0 and size % unit):
            break
        r.fixed |= {name: size} if size > 0 else {}
    return r


def broken(r, t):
    s, c0, on_910b = r.s, 32 // r.s, r.soc == "Ascend910B1"
    blocks = ceil(r.m, t.singleCoreM) * ceil(r.n, t.singleCoreN) * ceil(r.k, t.singleCoreK)
    l1, bias = s * t.baseK * (t.baseM * t.depthA1 + t.baseN * t.depthB1), r.sb * t.baseN
    loads = sorted(ceil(t.singleCoreK, t.baseK * step) for step in (t.stepKa, t.stepKb))
    a = s * up(t.baseM, 32 if s == 1 and r.trans_a else 1) * up(t.baseK, 16 if s == 4 and r.trans_a else 1)
    b = s * up(t.baseN, 32 if s == 1 and not r.trans_b else 1) * up(t.baseK, 16 if s == 4 and not r.trans_b else 1)
    nz_a, nz_b, load_a, load_b = r.a_format == "NZ", r.b_format == "NZ", t.stepM * t.stepKa, t.stepN * t.stepKb
    holds = {
        "R1": min(t.baseM, t.baseN, t.baseK, load_a, load_b) >= 1 and {t.dbL0A, t.dbL0B, t.dbL0C} <= {1, 2},
        "R2": blocks <= t.usedCoreNum <= r.dim,
        "R3": t.singleCoreM <= up(r.m, 16)
        and t.singleCoreN <= up(r.n, 16)
        and (t.singleCoreK <= up(r.k, c0) if getattr(r, "split_k", 0) else t.singleCoreK == r.k),
        "R4": t.baseM % 16 == t.baseN % 16 == t.baseK % c0 == 0,
        "R5": s * t.baseM * t.baseK * t.dbL0A <= r.hw_l0a,
        "R6": s * t.baseN * t.baseK * t.dbL0B <= r.hw_l0b,
        "R7": 4 * t.baseM * t.baseN * t.dbL0C <= r.l0c and t.shareL0CSize == 4 * t.baseM * t.baseN,
        "R8": t.shareL1Size == l1 + bias * on_910b <= r.l1,
        "R9": load_a <= t.depthA1 <= 2 * load_a and load_b <= t.depthB1 <= 2 * load_b,
        "R10": all(n == 1 or nk * t.baseK >= t.singleCoreK for n, nk in ((t.stepM, t.stepKa), (t.stepN, t.stepKb))),
        "R11": t.stepKa % t.stepKb == 0 or t.stepKb % t.stepKa == 0,
        "R12": t.shareUbSize <= r.ub,
        "single_le_shape": t.singleCoreM <= t.M and t.singleCoreN <= t.N,
        "cores_exact": t.usedCoreNum == blocks,
        "base_k_16": t.baseK % 16 == 0 or (not r.trans_a and r.trans_b),
        "nz_align": not any(
            (nz_a * (t.singleCoreM % 16), nz_b * (t.singleCoreN % 16), (nz_a or nz_b) * (t.singleCoreK % c0))
        ),
        "k_iter": loads[1] % loads[0] == 0,
        "l1_bias": l1 + bias <= r.l1,
        "bias_table": bias <= (r.bt if on_910b else BIAS_TABLE.get(r.soc, bias)),
        "depth_exact": t.depthA1 in (load_a, 2 * load_a) and t.depthB1 in (load_b, 2 * load_b),
        "padded": a * t.dbL0A <= r.hw_l0a
        and b * t.dbL0B <= r.hw_l0b
        and a * t.depthA1 + b * t.depthB1 + bias * on_910b <= r.l1,
        "ub_trans": t.transLength <= r.ub,
    }  # fmt: skip
    return {name for name, held in holds.items() if not held}


def is_invalid(r):
    """Whether the call asks for something that no tiling can give."""
    m, n, k = (
        r.fixed.get(name, least) for name, least in (("baseM", 16), ("baseN", 16), ("baseK", max(16, 32 // r.s)))
    )
    if r.s == 1:  # tiles that are transposed on their way to L0 take square fractals
        padded_m, padded_n = up(m, 32 if r.trans_a else 1), up(n, 1 if r.trans_b else 32)
    else:
        padded_m, padded_n = m, n
    batch = r.batch_num if getattr(r, "layout", "") == "BSNGD" else 0
    return (
        min(r.m, r.n, r.k) < 1
        or r.k > (r.org_kb or r.k)
        or r.fixed.get("baseM", 0) > up(r.m, 16)
        or r.fixed.get("baseN", 0) > up(r.n, 16)
        or 4 * m * n > r.l0c
        or r.s * max(padded_m, padded_n) * k > r.hw_l0a
        or r.s * k * (padded_m + padded_n) + r.sb * n > r.l1
        or (r.soc == "Ascend910B1" and r.sb and (n > 256 or r.sb * n > r.bt))
        or (r.soc == "Ascend310P3" and SIZE[r.c_dtype] * m * n > r.ub)
        or r.s * batch * (r.m * r.k + r.n * r.k + r.n * bool(r.sb)) > r.l1
    )


def check_row(row):
    r, tiling = described(row), ascendc.TCubeTiling()
    with warnings.catch_warnings(action="ignore", category=ascendc.AscendCWarning):
        tiler = vendor.replay(row)[0]
    if is_invalid(r):
        assert row["ret"] == -1 or r.k > r.org_kb  # the vendor tiles a k that reaches past the end of B
        with pytest.warns(ascendc.AscendCWarning, match=r"GetTiling found no tiling\. .*\d"):
            assert tiler.GetTiling(tiling) == -1
        assert tiling == ascendc.TCubeTiling()
        return
    with warnings.catch_warnings(record=True, action="always") as said:
        assert tiler.GetTiling(tiling) == 0, said[0].message
    single = {f"singleCore{axis}": row.get(f"single_{axis.lower()}", -1) for axis in "MNK"}
    asked = r.fixed | {name: size for name, size in single.items() if size > 0}
    asked |= {"FIRSTM": {"iterateOrder": 0}, "FIRSTN": {"iterateOrder": 1}, "NOSET": {}}[r.traverse]
    asked |= {name: row[name] for name in COPIED if row["ret"] == 0}
    assert {name: getattr(tiling, name) for name in asked} == asked
    excused = {"base_k_16"} if r.fixed.get("baseK", 0) % 16 else set()
    assert broken(r, tiling) <= excused
    assert bool(said) == bool(broken(r, tiling))
    with warnings.catch_warnings(action="ignore", category=ascendc.AscendCWarning):
        assert tiler.to_plan(tiling).time_us > 0


@pytest.mark.filterwarnings("ignore::tilekit.ascendc.AscendCWarning")
def test_setters_and_rules_agree_with_every_recorded_row():
    for row in ROWS.values():
        tiler, *statuses = vendor.replay(row)
        assert statuses == [row["ret_buffer_space"], row["ret_fix_split"]], row
        if row["ret"] == 0 and not is_invalid(r := described(row)):
            theirs = vendor.recorded_tiling(row)
            ours = {sentence.split(":")[0] for sentence in tiler.broken_rules(theirs, strict=True)}
            assert ours == broken(r, theirs) == set(filter(None, (row["breaks"] or "").split(";"))), row


@pytest.mark.parametrize("name", random.Random(0).sample(sorted(ROWS), 30))
def test_a_sample_of_rows(name):
    check_row(ROWS[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", ROWS)
def test_every_row(name):
    check_row(ROWS[name])


def small(row):
    r = described(row)
    return (
        row["ret"] == 0 and not is_invalid(r) and r.M * r.N * r.Ka <= 2**21 and row.get("batch_a") == row.get("batch_b")
    )


def check_execution(row):
    r, tiler, rng = described(row), vendor.replay(row)[0], np.random.default_rng(0)
    lead = (r.batch_num,) if row.get("batch_num", 1) > 1 else ()
    a, b = rng.integers(-2, 3, (*lead, r.M, r.Ka)), rng.integers(-2, 3, (*lead, r.Kb, r.N))
    inputs = {"a": a.swapaxes(-1, -2) if r.trans_a else a, "b": b.swapaxes(-1, -2) if r.trans_b else b}
    expected = a[..., : r.m, : r.k] @ b[..., : r.k, : r.n]
    if r.bias_dtype:
        inputs["bias"] = rng.integers(-2, 3, r.N)
        expected += inputs["bias"][: r.n]
    ours = ascendc.TCubeTiling()
    assert tiler.GetTiling(ours) == 0
    tilings = [ours, vendor.recorded_tiling(row)]
    if "padded" in (row["breaks"] or ""):  # the table itself records that the vendor's answer overflows
        with pytest.raises(tk.TilekitError, match="padded to whole fractals must fit"):
            tiler.to_plan(tilings.pop())
    elif (r.soc, r.c_dtype) == ("Ascend310P3", "int32") and r.singleCoreK < r.k:  # a split that the chip cannot add up
        with pytest.raises(tk.TilekitError, match="no atomic add of int32"):
            tiler.to_plan(tilings.pop())
    for tiling in tilings:
        result = tk.execute(tiler.to_plan(tiling), **inputs).c.values
        np.testing.assert_array_equal(result, expected.astype(np.float32).astype(result.dtype))


SMALL = [name for name, row in ROWS.items() if small(row)]


@pytest.mark.filterwarnings("ignore::tilekit.ascendc.AscendCWarning")
@pytest.mark.parametrize("name", random.Random(0).sample(SMALL, 12))
def test_our_tiling_and_the_vendors_execute_to_numpys_product(name):
    check_execution(ROWS[name])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tilekit.ascendc.AscendCWarning")
@pytest.mark.parametrize("name", SMALL)
def test_every_small_row_executes(name):
    check_execution(ROWS[name])
