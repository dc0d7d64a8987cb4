"""tilekit's speed beside its peers', in CPU seconds on one thread. Each figure is the median of some repeats.

Run: python tests/benchmarks/speed.py [--accelforge PYTHON] [--zigzag PYTHON]
Each peer runs in the environment of the interpreter given for it; peers/*/bench.py says what to install there.
"""

import argparse
import contextlib
import importlib.util
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np  # noqa: E402
from random_problems import random_problems  # noqa: E402

import tilekit as tk  # noqa: E402
from tilekit import ascendc  # noqa: E402

HERE, CHIP, REPEATS = Path(__file__).parent, "910B1", 5
MSKPP_EVENTS_A_SECOND = 20_000  # stated, not run: it needs CANN


def seconds(work, prepare=lambda: None, clock=time.process_time):
    times = []
    for _ in range(REPEATS):
        given = prepare()
        start = clock()
        work(given)
        times.append(clock() - start)
        del given
    return statistics.median(times)


def peer(python, name, size):
    """Its median seconds, and mappings a second."""
    if not python:
        return float("nan"), float("nan")
    with tempfile.TemporaryDirectory() as folder:
        command = [python, (HERE / "peers" / name / "bench.py").resolve(), str(size)]
        lines = [subprocess.check_output(command, text=True, cwd=folder).splitlines()[-1] for _ in range(3)]
    return [
        statistics.median(float(re.search(rf" {key}=([\d.]+)", x)[1]) for x in lines) for key in ("cpu_s", "per_cpu_s")
    ]


def cube(size, **fix):
    return tk.solve(tk.ops.matmul(size, size, size, "float16"), CHIP, fix=fix)


def small_tiles(size, cores=1):
    return cube(size, cores=cores, base_m=64, base_n=64, base_k=64, step_ka=1, step_kb=1, step_m=1, step_n=1)


def row(work, ours, other, ratio, target):
    print(f"| {work} | {ours} | {other} | {ratio} | {target} |", flush=True)


def fresh(code):
    """What a new process prints."""
    return float(subprocess.check_output([sys.executable, "-c", code]))


def searching(accelforge, zigzag):
    for work, size, name, theirs, target in (
        ("solve 4096³", 4096, "AccelForge", accelforge, 20),
        ("solve 1024³", 1024, "ZigZag", zigzag, 100),
    ):
        ours = seconds(lambda _, size=size: cube(size))
        row(work, f"{ours:.3f} s", f"{name} {theirs:.2f} s", f"{theirs / ours:.0f}× faster", f"{target}×")
    products = [op for op in tk.datasets.workloads().values() if op.name.startswith("matmul")]
    ours = statistics.median(seconds(lambda _, op=op: tk.solve(op, CHIP)) for op in products)
    row(
        f"the median of {len(products)} named matmuls",
        f"{ours:.3f} s",
        "the same",
        f"{zigzag / ours:.0f}× faster",
        "100×",
    )
    start = "import time, tilekit as tk; t = time.process_time(); "
    ours = fresh(f"{start}tk.solve(tk.ops.matmul(4096, 4096, 4096, 'fp16'), '{CHIP}'); print(time.process_time() - t)")
    row("4096³, the first solve of a process", f"{ours:.2f} s", "AccelForge", f"{ours / accelforge:.2f} searches", "")
    times, gaps = [], []
    for op, chip in random_problems(500):
        begun = time.process_time()
        with contextlib.suppress(tk.TilekitError):  # it may be too large for the chip, which is timed too
            gaps.append(tk.solve(op, chip).gap)
        times.append((time.process_time() - begun) / accelforge)
    found = f"{np.mean(np.array(times) <= 1):.1%} within 1 search, worst {max(times):.1f}"
    row("500 random solves", f"median {np.median(times) * accelforge:.3f} s", "AccelForge", found, "99%, 3")
    wide = f"{np.mean(np.array(gaps) > 0.05):.1%} over 5%, worst {max(gaps):.0%}"
    row("their proven gaps", f"median {np.median(gaps):.2%}", "", wide, "1%, 5%")


def exploring(mappings):
    op, sizes, copies = tk.ops.matmul(4096, 4096, 4096, "fp16"), range(16, 513, 16), (1, 2)
    searched = {"base_m": sizes, "base_n": sizes, "base_k": (32, 64, 128), "step_ka": (1, 2, 4, 8)}
    whole = searched | {"base_k": sizes, "step_kb": (1, 2, 4, 8), "db_l0a": copies, "db_l0b": copies}
    held = {"variant": "direct", "schedule": "round_robin", "single_m": 512, "single_n": 512, "order": "m"}
    held |= {"step_m": 1, "step_n": 1, "l2_split": 1, "db_l0c": 1}
    for work, axes, fix in (
        ("`explore`, tilings that fit", whole, held),
        ("`explore`, points whose other keys are all searched", searched, {}),
    ):
        count = int(tk.explore(op, CHIP, fix=fix | {"cores": 1}, **axes).feasible.sum())
        begun = time.process_time()
        tk.explore(op, CHIP, fix=fix | {"cores": 1}, **axes)
        rate = count / (time.process_time() - begun)
        row(work, f"{rate:,.0f} a second", f"AccelForge {mappings:,.0f}", f"{rate / mappings:.2g}×", "5×" * bool(fix))


def models(accelforge):
    step = "tk.llm('qwen3-8b', batch=32, tokens=1, context=1536)"
    solved = f"import time, tilekit as tk; step = {step}; tk.solve(step, '910B2'); "
    again = "t = time.process_time(); tk.solve(step, tk.chip('910B2').replace(l2='96 MiB')); "
    resnet = (
        "import time, torch, transformers, tilekit as tk; "
        "net = transformers.ResNetForImageClassification(transformers.ResNetConfig()).half().eval(); "
        "model = tk.trace(net, torch.zeros(1, 3, 224, 224).half()); t = time.process_time(); tk.solve(model, '910B2'); "
    )
    for work, code, target in (
        ("an 8B decoder's step, with the process's start", f"{solved}t = 0; ", 3),
        ("the same on another what-if chip", solved + again, 1),
        *[("ResNet-50, after import", resnet, 10)] * bool(importlib.util.find_spec("transformers")),
    ):
        ours = statistics.median(fresh(f"{code}print(time.process_time() - t)") for _ in range(3))
        row(work, f"{ours:.2f} s", "AccelForge", f"{ours / accelforge:.1f} searches", target)


def reading():
    for cores in (24, 1):
        rate = tk.timeline(small_tiles(4096, cores)).sizes["event"] / seconds(
            tk.timeline, lambda n=cores: small_tiles(4096, n)
        )
        ratio = f"{rate / MSKPP_EVENTS_A_SECOND:.0f}× more"
        row(
            f"`timeline`, {cores} core{'s' * (cores > 1)}",
            f"{rate:,.0f} events a second",
            "msKPP 20,000 (stated)",
            ratio,
            "50×",
        )
    large, small = (seconds(tk.simulate, lambda size=size: small_tiles(size)) for size in (8192, 1024))
    row(
        "`simulate` 8192³, 64³ tiles",
        f"{large * 1e3:.1f} ms",
        f"1024³ {small * 1e3:.1f} ms",
        f"{large / small:.1f}× as long",
        "3×",
    )
    x = np.random.default_rng(0).normal(size=(4096, 4096)).astype("float32")
    a = x[:2048, :2048].copy()

    def softmax(_):
        grown = np.exp(x - x.max(1, keepdims=True))
        return grown / grown.sum(1, keepdims=True)

    for op, inputs, plain in (
        (tk.ops.matmul(2048, 2048, 2048, "float16"), [a, a], lambda _: a @ a),
        (tk.ops.softmax(x.shape, "float16"), [x], softmax),
    ):
        halves = [each.astype("float16") for each in inputs]
        ours, theirs = (
            seconds(lambda plan, given=halves: tk.execute(plan, *given), lambda op=op: tk.solve(op, CHIP)),
            seconds(plain),
        )
        row(f"`execute` {op}", f"{ours:.2f} s", f"NumPy {theirs:.2f} s", f"{ours / theirs:.1f}× as long", "10×")


def interactive():
    def slider():
        return tk.dashboard().children[1]._keys.controls["step_ka"]

    def drag(control):
        control.index -= 1

    row("dashboard redraw", f"{seconds(drag, slider) * 1e3:.0f} ms", "", "", "300 ms")
    body = (HERE.parent / "model/corpus/torch_softmax_r2.mlir").read_text().splitlines()
    first, last = (
        next(n for n, x in enumerate(body) if "func.func" in x),
        next(n for n, x in enumerate(body) if "return" in x),
    )
    result = body[last].split()[1][1:]
    for lines in (2000, 20_000):
        count, block = lines // (last - first - 1) + 1, "\n".join(body[first + 1 : last])
        parts = [
            re.sub(r"%(\w+)", rf"%v{n}_\1", block).replace(f"%v{n}_arg0", f"%v{n - 1}_{result}" if n else "%arg0")
            for n in range(count)
        ]
        text = "\n".join([*body[: first + 1], *parts, body[last].replace("%", f"%v{count - 1}_"), *body[last + 1 :]])
        ours = seconds(lambda _, text=text: (tk.mlir.load(text), tk.mlir.raise_softmax(text)))
        row(f"load and raise {lines:,} lines of MLIR", f"{ours:.1f} s", "", "", "5 s" if lines == 2000 else "linear")
    registry = ascendc.OpTilingRegistry()
    registry.LoadTilingLibrary(ascendc.EXAMPLES / "add_custom_cpp")
    cases = [ascendc.Case([((n, 8), "float16")] * 2) for n in range(1, 2001)]
    ours = seconds(
        lambda _: ascendc.commission(registry.GetTilingFunc("AddCustom"), CHIP, cases), clock=time.perf_counter
    )
    row("`commission`, C++ (wall clock)", f"{len(cases) / ours:,.0f} cases a second", "", "", "1,000")


def footprint():
    imports = [fresh("import time; t = time.time(); import tilekit; print(time.time() - t)") for _ in range(REPEATS)]
    row("`import tilekit` (wall clock)", f"{statistics.median(imports):.2f} s", "", "", "1 s")
    solve = "import tilekit as tk; tk.solve(tk.ops.matmul(40960, 40960, 40960, 'float16'), '910B1')"
    peak = fresh(f"{solve}; print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])")
    row("solve 40960³, peak memory", f"{peak / 1000:.0f} MB", "", "", "300 MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--accelforge")
    parser.add_argument("--zigzag")
    arguments = parser.parse_args()
    tk.timeline(cube(16))  # so that no figure pays for imports
    row("work", "tilekit", "beside it", "ratio", "target")
    row(*["---"] * 5)
    (accelforge, mappings), (zigzag, _) = (
        peer(arguments.accelforge, "accelforge", 4096),
        peer(arguments.zigzag, "zigzag", 1024),
    )
    searching(accelforge, zigzag)
    exploring(mappings)
    models(accelforge)
    reading()
    interactive()
    footprint()
