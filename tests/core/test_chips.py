"""Chips, against the vendor's platform files where those are at hand."""

import csv
import json
from pathlib import Path

import pytest

import tilekit as tk

HARDWARE = Path(__file__).parents[3] / "shared/reference/hardware"
needs_reference = pytest.mark.skipif(not HARDWARE.is_dir(), reason="the vendor's platform files may not be shipped")
INI = (Path(__file__).parents[1] / "release/samples/platform.ini").read_text()


@needs_reference
def test_platform_files_give_the_shipped_chips():
    for path in (HARDWARE / "ini").glob("*.ini"):
        read, shipped = tk.chip(path), tk.chip(path.stem)
        assert (read.memory, read.cube_cores, read.timing) == (shipped.memory, shipped.cube_cores, shipped.timing)
    rows = list(csv.DictReader((HARDWARE / "socs.csv").read_text().splitlines()))
    assert [tk.chip(row["soc"]).cube_cores for row in rows] == [int(row["cube_cores"]) for row in rows]


@pytest.mark.parametrize("text", [INI, INI.lower(), "A title\n\n" + INI.replace("=", " = ").replace("\n", "\r\n")])
def test_a_platform_file_of_ones_own(text, tmp_path):
    (tmp_path / "mine.ini").write_text(text)
    chip = tk.chip(tmp_path / "mine.ini")
    assert (chip.cube_cores, chip.capacity()["UB"]) == (4, 131_072 - 8448) and "hbm_gb_s" in chip.assumed
    assert tk.solve(tk.ops.matmul(256, 256, 256, "fp16"), chip).evidence != "measured"


def test_a_what_if_chip_is_extrapolated_and_saves_whole(tmp_path):
    chip = tk.chip("910b1").replace(ub="64 KiB", cube_cores=12)
    assert (chip.vector_cores, chip.capacity()["UB"]) == (24, 65_536 - 8448)
    assert tk.solve(tk.ops.add(64, "half"), chip).evidence == "extrapolated"
    assert tk.chip(chip.save(tmp_path / "chip.json")) == chip
    assert chip.graph.edges["L1", "L0A"]["pipe"] == "MTE1" and not tk.chip("310P3").graph.has_edge("L0C", "L2")


@pytest.mark.parametrize("edit", [{"hbm_gb_s": 400}, {"cube_cores": 12}, {"timing": {"launch_us": 9}}])
def test_an_edited_chip_file_loses_its_name_and_its_evidence(edit, tmp_path):
    path = tk.chip("910B1").save(tmp_path / "chip.json")
    assert tk.chip(path) == tk.chip("910B1")
    path.write_text(json.dumps(json.loads(path.read_text()) | edit))
    chip = tk.chip(path)
    assert chip.name == "Ascend910B1[edited]" and not chip.measured and not chip.family_measured
    assert tk.chip(chip.save(path)) == chip


def test_the_catalogue_follows_the_manual():
    assert not tk.chip("310B2").split and tk.chip("910B2C").paths["L0C>L1"] == "FIXPIPE"
    assert (tk.chip("950PR_957b").memory["UB"], tk.chip("950PR_957b").capacity()["UB"]) == (262_144, 253_952)
    assert tk.chip("310P3").capacity()["UB"] == 253_952
