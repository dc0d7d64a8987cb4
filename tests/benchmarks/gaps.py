"""The proven gap over the named workloads. Run: python tests/benchmarks/gaps.py"""

import numpy as np

import tilekit as tk

if __name__ == "__main__":
    workloads = tk.datasets.workloads()
    for chip in ("Ascend910B1", "Ascend950PR_9589", "Ascend310P3"):
        gaps = {name: tk.solve(op, chip).gap for name, op in workloads.items()}
        worst = max(gaps, key=gaps.get)
        print(
            f"{chip}: {len(gaps)} ops, median {np.median(list(gaps.values())):.2%}, worst {gaps[worst]:.2%} ({worst})"
        )
