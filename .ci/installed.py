"""Uses an installed tilekit that has no extras: the main job runs, data is found, and each extra is named."""

import sys

import numpy as np

import tilekit as tk
from tilekit import ascendc
from tilekit.ascendc import vendor

assert tk.__file__.startswith(sys.prefix), tk.__file__
a = np.random.default_rng(0).integers(-3, 4, (100, 100))
plan = tk.solve(tk.ops.matmul(100, 100, 100, "float16"), "910B1")
assert (tk.execute(plan, a, a).c == a @ a).all() and tk.simulate(plan).time_us > 0
assert tk.load(plan.save("plan.json")) == plan and tk.dashboard().plan is not None
assert tk.datasets.workloads("gpt2") and tk.datasets.path("kernels_tiled").is_file() and len(vendor.compare(1)) == 1
assert tk.solve(tk.llm("gpt2", tokens=1, context=64), "910B2").kernels

registry = ascendc.OpTilingRegistry()
assert registry.LoadTilingLibrary(ascendc.EXAMPLES / "add_custom_cpp")
add = registry.GetTilingFunc("AddCustom")
assert ascendc.commission(add, "910B1", [ascendc.Case([((8, 2048), "float16")] * 2)]).ok.all()

for extra, use in {
    "mlir": lambda: tk.mlir.load("func.func @main() { return }"),
    "export": lambda: tk.plot.save(tk.plot.timeline(plan), "timeline.pdf"),
    "calibrate": lambda: tk.calibrate(tk.datasets.path("kernels_tiled"), "910B1"),
    "commission": lambda: ascendc.find_failure(add, "910B1"),
}.items():
    try:
        use()
    except tk.TilekitError as error:
        assert f"'{extra}' extra" in str(error), error
    else:
        raise AssertionError(f"The {extra} extra is not installed, yet nothing asked for it.")
print("The installed package works.")
