"""The formula for collectives, against all-reduces that others timed.

Each row names its repository, whose custom_allreduce_perf.txt it is from. The chip and the unit of size are inferred.
"""

from pathlib import Path

import pandas as pd

import tilekit as tk
from tilekit.model.intervals import COLLECTIVE_RATIOS
from tilekit.model.links import collective_us
from tilekit.model.node import Node


def test_published_all_reduces_lie_in_their_interval_and_large_ones_are_close():
    table = pd.read_csv(Path(__file__).with_name("all_reduces.csv"))
    nodes = [Node("", "all_reduce", (), (row.bytes // 2,), "float16", row.ranks) for row in table.itertuples()]
    ratios = table.duration_us / [collective_us(node, node, tk.chip(chip)) for node, chip in zip(nodes, table.chip)]
    assert 0.9 <= ratios.between(*COLLECTIVE_RATIOS).mean() < 0.97
    assert (1 / ratios[table.bytes >= 2**25] - 1).abs().median() < 0.15
