"""Figures. Each function returns a plain plotly Figure, which `save` writes at print size."""

from tilekit.viz.breakdown import breakdown
from tilekit.viz.comparisons import accuracy, heatmap, speedup
from tilekit.viz.curves import curve, pareto
from tilekit.viz.export import save, save_trace
from tilekit.viz.graphs import graph
from tilekit.viz.memory import buffers, memory_map, split
from tilekit.viz.schedule import roofline, timeline

__all__ = [
    "accuracy",
    "breakdown",
    "buffers",
    "curve",
    "graph",
    "heatmap",
    "memory_map",
    "pareto",
    "roofline",
    "save",
    "save_trace",
    "speedup",
    "split",
    "timeline",
]
