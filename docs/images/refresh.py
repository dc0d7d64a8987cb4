"""Draw the manual's figures again. It needs Chromium.

Run: python docs/images/refresh.py
dashboard.png and model_dashboard.png are voila_tiling.png and model.png from:
TILEKIT_SCREENSHOTS=FOLDER pytest -m browser
"""

from pathlib import Path

import pandas as pd

import tilekit as tk

if __name__ == "__main__":
    op, fix = tk.ops.matmul(1000, 1500, 768, "float16"), {"variant": "direct", "schedule": "matmul_v3"}
    plan, sizes = tk.solve(op, "910B1", fix=fix), range(32, 385, 32)
    softmax = tk.ops.softmax((4096, 1024), "float16")
    by_ub = tk.sweep(
        lambda chip, ub: tk.solve(softmax, chip, budget={"UB": ub}),
        chip=["910B2", "950PR_9589"],
        ub=range(8192, 188160, 16384),
    )
    held_out = pd.read_csv(tk.datasets.path("cross_validation"), index_col="id")
    figures = {
        "accuracy": tk.plot.accuracy(held_out[held_out.locked].to_xarray(), color="kind"),
        "graph": tk.plot.graph(plan),
        "timeline": tk.plot.timeline(plan),
        "heatmap": tk.plot.heatmap(tk.explore(op, "910B1", fix=fix, base_m=sizes, base_n=sizes)),
        "curve": tk.plot.curve(by_ub, x="ub", y="time_us"),
        "roofline": tk.plot.roofline(plan),
        "split": tk.plot.split(plan),
    }
    for name, figure in figures.items():
        tk.plot.save(figure, Path(__file__).with_name(f"{name}.png"), height=3)
