"""Faults that users have reported, each with the answer worked out by hand. Cases 5, 7 and 8 also run elsewhere."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tilekit as tk
from tilekit import Buffer, Param

PHYSICAL, REPORTED = {"UB": "physical"}, {"UB": "reported"}


def test_field_case_1_double_buffering_doubles_the_bill():
    report = tk.fit([Buffer("x", "UB", 48_000, "float32", copies=2)], "910B1", budget={"UB": "1572864 bits"})
    assert report.needed["UB"] == 384_000 and "187,392" in report.problems[0]
    tile = [Buffer("x", "UB", Param("n"), "float32", copies=2)]
    assert [tk.fit(tile, "910B1", budget=budget).largest["n"] for budget in (PHYSICAL, None)] == [24_576, 23_520]
    once = [Buffer("x", "UB", 48_000, "float32")]
    assert tk.fit(once, "910B1", budget=PHYSICAL).ok and not tk.fit(once, "910B1").ok


def test_field_case_2_it_fits_192_kib_and_still_gives_nan():
    def kernel(kib):
        each = int(kib * 1024) // 81 // 32 * 32
        sizes = [each] * 80 + [int(kib * 1024) - 80 * each]
        return tk.fit([Buffer(f"b{number}", "UB", size, "uint8") for number, size in enumerate(sizes)], "910B1")

    assert kernel(183.3).ok and "usable budget; 8,448 of its 196,608 B are reserved" in kernel(188.8).problems[0]


def power(side, dtype):
    operands = [Buffer(name, "UB", side, dtype) for name in ("x", "y", "z")]
    return tk.fit([*operands, Buffer("tmp", "UB", 2 * side, dtype)], "910B3", budget=REPORTED)


def test_field_case_3_the_hidden_temporary():
    tiles = [(128, "float16"), (160, "float16"), (96, "float32"), (128, "float32")]
    reports = [power(side * side, dtype) for side, dtype in tiles]
    assert [(r.needed["UB"], r.ok) for r in reports] == [
        (163_840, True),
        (256_000, False),
        (184_320, True),
        (327_680, False),
    ]
    assert [power(Param("n"), dtype).largest["n"] for dtype in ("float16", "float32")] == [19_632, 9_816]


def test_field_case_4_rows_shorter_than_a_block():
    assert "Use 8 columns" in tk.fit([Buffer("x", "UB", (2, 4), "float32")], "910B1").problems[0]
    assert "Use 16 columns" in tk.fit([Buffer("x", "UB", (2, 4), "float16")], "910B1").problems[0]
    assert tk.fit([Buffer("x", "UB", (2, 8), "float32")], "910B1").ok


def test_field_case_5_an_unaligned_k_is_padded():
    report = tk.fit([Buffer("a", "L1", (64, 200), "float16"), Buffer("b", "L1", (200, 128), "float16")], "910B1")
    assert [each.bytes for each in report.buffers] == [26_624, 53_248]
    assert Buffer("a", "L1", (64, 200), "int8").padded_shape == (64, 224)


def test_the_nearest_tiling_keeps_the_given_keys_and_leaves_the_others_to_the_solver():
    op = tk.ops.softmax((512, 32000), "float32")
    assert tk.check(op, "910B1", {"variant": "whole_row", "tile_rows": 4}).nearest == {
        "variant": "online",
        "tile_rows": 4,
    }


def test_field_case_6_every_level_is_reported_at_once():
    def report(m, **tiling):
        return tk.check(
            tk.ops.matmul(m, 512, 128, "float16"), "910B1", {"base_m": m, "base_n": 512, "base_k": 128} | tiling
        )

    first = report(64, db_l0b=2)
    assert (first.needed["L0A"], first.needed["L0B"], first.needed["L0C"]) == (16_384, 2 * 131_072, 131_072)
    assert [problem.split()[0] for problem in first.problems] == ["L0B"]
    assert tk.check(tk.ops.matmul(64, 512, 128, "float16"), "910B1", first.nearest).ok
    assert report(64, base_n=128, db_l0b=2).ok and report(64, base_n=256, base_k=64, db_l0b=2).ok
    assert [problem.split()[0] for problem in report(512).problems] == ["L0A", "L0B", "L0C"]


def test_field_case_7_peak_use_follows_lifetimes():
    def tiles(live):
        return tk.fit(
            [Buffer(f"t{n}", "UB", 8192, "float32", live=live(n)) for n in range(17)], "950PR", budget=PHYSICAL
        )

    assert tiles(lambda n: None).needed["UB"] == 17 * 32_768 and tiles(lambda n: None).available["UB"] == 262_144
    assert tiles(lambda n: (n, n + 1)).needed["UB"] == 2 * 32_768


@given(st.lists(st.tuples(st.integers(1, 9000), st.integers(0, 6), st.integers(0, 3)), min_size=1, max_size=9))
def test_buffers_that_are_live_together_never_overlap(drawn):
    buffers = [
        Buffer(f"b{n}", "UB", size, "uint8", live=(first, first + more)) for n, (size, first, more) in enumerate(drawn)
    ]
    report = tk.fit(buffers, "910B1")
    for step in range(10):
        live = sorted((b.address, b.address + b.total) for b in report.buffers if b.live[0] <= step <= b.live[1])
        assert all(end <= start for (_, end), (start, _) in itertools.pairwise([*live, (report.needed["UB"], 0)]))


def test_a_budget_above_the_chip_points_to_replace():
    with pytest.raises(tk.TilekitError, match=r"chip\.replace"):
        tk.fit([Buffer("x", "UB", 8, "float32")], "910B1", budget={"UB": "1 MiB"})


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "rms_norm", "layer_norm", "dynamic_quant", "argmax"])
def test_buffers_gives_copies_to_the_rows_that_stream_in_and_not_to_weights(name):
    op, fix = getattr(tk.ops, name)((4096, 1000), "float16"), {"variant": "whole_row", "tile_rows": 2, "buffers": 3}
    copies = {buffer.name: buffer.copies for buffer in tk.solve(op, "910B1", fix=fix).buffers}
    assert copies["x_ub"] == 3 and copies.get("weight_ub", 1) == 1
