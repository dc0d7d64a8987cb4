"""Check and time the kernels of this folder on an Ascend NPU. It needs torch_npu and triton-ascend, and no tilekit.

    python measure.py

Each kernel runs in a process of its own. Its result is checked, and then the profiler times it with L2 warm and cold.
Times go to results.csv, for tk.validate and tk.calibrate. A kernel that fails gets a file in failures/, and the rest
go on. Run it again to resume. With TRITON_INTERPRET=1 it rehearses on the CPU, into files of other names.
"""

from __future__ import annotations

import argparse
import csv
import io
import json
import math
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

FOLDER = Path(__file__).resolve().parent
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = "cpu" if INTERPRETED else "npu"
RESULTS = FOLDER / ("interpreter_results.csv" if INTERPRETED else "results.csv")
FAILURES = FOLDER / ("interpreter_failures" if INTERPRETED else "failures")
SAMPLES = 4096
WARM_UP = 5


def made_up(shape: list[int], dtype: str, seed: int) -> np.ndarray:
    """The same numbers on every machine, which every dtype holds exactly."""
    low, high = {"bool": (0, 2)}.get(dtype, (0, 8) if dtype.startswith("u") else (-8, 8))
    numbers = np.random.RandomState(seed).randint(low, high, shape, np.int8)
    return numbers / np.float32(8) if "float" in dtype else numbers.astype(dtype)


def sampled(size: int) -> np.ndarray:
    """The places at which a result is compared: all of a small one, and both ends of any."""
    if size <= SAMPLES:
        return np.arange(size)
    return np.concatenate([[0, size - 1], np.random.RandomState(0).randint(0, size, SAMPLES - 2, np.int64)])


def check(run: Callable[[], Any], outputs: list[dict[str, Any]]) -> None:
    """Results start as NaN, so that a tile that is never written shows wherever it is."""
    import torch

    def poisoned(shape: tuple[int, ...], dtype: Any, device: Any) -> Any:
        return torch.full(shape, math.nan if dtype.is_floating_point else 111, dtype=dtype, device=device)

    with mock.patch.object(torch, "empty", poisoned):
        returned = run()
    for number, (tensor, wanted) in enumerate(zip(returned if isinstance(returned, tuple) else [returned], outputs)):
        got = tensor.cpu().double().numpy().ravel()
        if (got.size, np.count_nonzero(~np.isfinite(got))) != (wanted["size"], wanted["not_finite"]):
            sys.exit(f"Wrong result: {np.count_nonzero(~np.isfinite(got)):,} values of output {number} are not finite.")
        close = np.isclose(got[sampled(got.size)], wanted["samples"], rtol=0, atol=wanted["limit"], equal_nan=True)
        if not close.all():
            sys.exit(f"Wrong result: {np.count_nonzero(~close):,} of {close.size:,} samples of output {number} differ.")


def profiled_us(run: Callable[[], Any], before: Callable[[], Any], kernel: str, repeats: int) -> list[float]:
    """The kernel's own time in each run, as the profiler records it."""
    import torch
    from torch_npu import profiler

    detail = profiler._ExperimentalConfig(
        profiler_level=profiler.ProfilerLevel.Level1, aic_metrics=profiler.AiCMetrics.PipeUtilization
    )
    with tempfile.TemporaryDirectory() as traces:
        handler, activities = profiler.tensorboard_trace_handler(traces), [profiler.ProfilerActivity.NPU]
        one_step = profiler.schedule(wait=0, warmup=0, active=1, repeat=1)
        with profiler.profile(
            activities=activities, schedule=one_step, on_trace_ready=handler, experimental_config=detail
        ) as recording:
            for _ in range(WARM_UP + repeats):
                before()
                run()
                torch.npu.synchronize()
            recording.step()
        rows = [row for path in Path(traces).rglob("kernel_details.csv") for row in read_rows(path)]
    own = sorted((row for row in rows if kernel in row["Name"]), key=lambda row: float(row["Start Time(us)"]))
    if len(own) != WARM_UP + repeats:
        sys.exit(f"The profiler recorded {len(own)} runs of {kernel}, and there were {WARM_UP + repeats}.")
    return [float(row["Duration(us)"]) for row in own[WARM_UP:]]


def measure(kit: dict[str, Any], kernel: dict[str, Any], repeats: int) -> list[dict[str, Any]]:
    """One kernel's rows."""
    import torch

    expected = json.loads((FOLDER / "expected.json").read_text(encoding="utf-8"))[kernel["problem"]]
    module = runpy.run_path(str(FOLDER / "kernels" / f"{kernel['row']['id']}.py"))
    inputs = [
        torch.from_numpy(made_up(**each, seed=seed)).to(getattr(torch, each["dtype"])).to(DEVICE)
        for seed, each in enumerate(expected["inputs"])
    ]

    def run() -> Any:
        return module["run"](*inputs)

    started = time.perf_counter()
    check(run, expected["outputs"])
    if INTERPRETED:  # its time says nothing about a device, so it never stands as duration_us
        took = {
            "duration_us": "",
            "interpreter_us": round((time.perf_counter() - started) * 1e6),
            "timing": "interpreter",
        }
        times = {"cold": took, "warm": took}
    else:
        name = next(name for name in module if name.endswith("_kernel"))
        other_data = torch.zeros(kit["l2_bytes"] // 2, dtype=torch.float32, device=DEVICE)  # twice the size of L2
        times = {}
        for state, before in (("cold", other_data.sum), ("warm", lambda: None)):  # a read leaves nothing to write back
            runs = profiled_us(run, before, name, repeats)
            middle = statistics.median(runs)
            spread = round((max(runs) - min(runs)) / middle, 3)
            times[state] = {"duration_us": round(middle, 3), "timing": "profiler", "repeats": repeats, "spread": spread}
    row = kernel["row"] | {"soc": kit["soc"], "source": f"Triton-Ascend {sys.modules['triton'].__version__}"}
    return [row | {"id": f"{row['id']}_{state}", "l2_state": state} | took for state, took in times.items()]


def read_rows(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(io.StringIO(path.read_text(encoding="utf-8-sig")))) if path.exists() else []


def save(rows: list[dict[str, Any]]) -> None:
    """Replace the table in one step, so that an interruption loses one kernel at most."""
    with open(draft := RESULTS.with_suffix(".partial"), "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list({name: None for row in rows for name in row}))
        writer.writeheader()
        writer.writerows(rows)
    draft.replace(RESULTS)


def check_machine(soc: str) -> None:
    """Stop at once on what would fail every kernel."""
    try:
        import torch
        import triton  # noqa: F401

        if not INTERPRETED:
            import torch_npu  # noqa: F401
    except ImportError as error:
        sys.exit(f"{error}. Install torch_npu and triton-ascend, or rehearse with TRITON_INTERPRET=1.")
    if not INTERPRETED and not torch.npu.is_available():
        sys.exit("torch_npu finds no device. Source CANN's set_env.sh, and check npu-smi info.")
    if not INTERPRETED and (found := torch.npu.get_device_name()) != soc:
        sys.exit(f"This kit is for {soc}, and the device is {found}. Write one with --chip {found}.")


def in_own_process(name: str, args: argparse.Namespace) -> list[dict[str, Any]] | str:
    """A kernel's rows, or what went wrong. One that faults leaves its process unable to use the device."""
    with tempfile.TemporaryDirectory() as scratch:
        answer, log = Path(scratch, "rows.json"), Path(scratch, "log")
        command = [sys.executable, __file__, "--repeats", str(args.repeats), "--one", name, str(answer)]
        try:
            with open(log, "wb") as output:
                code = subprocess.run(command, stdout=output, stderr=output, timeout=args.timeout).returncode
        except subprocess.TimeoutExpired:
            return f"It took over {args.timeout:g} s."
        if answer.exists():
            return json.loads(answer.read_text(encoding="utf-8"))
        return log.read_text(encoding="utf-8", errors="replace").strip() + f"\nIt ended with code {code}." * (code != 1)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--limit", type=positive, metavar="N", help="stop after N more kernels")
    parser.add_argument("--repeats", type=positive, default=30, metavar="N", help="timed runs (default: 30)")
    parser.add_argument("--timeout", type=positive, default=600, metavar="SECONDS", help="for a kernel (default: 600)")
    parser.add_argument("--retry", action="store_true", help="also run the kernels that failed before")
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    args, kit = parser.parse_args(), json.loads((FOLDER / "kit.json").read_text(encoding="utf-8"))
    kernels = {kernel["row"]["id"]: kernel for kernel in kit["kernels"]}
    check_machine(kit["soc"])
    if args.one:
        Path(args.one[1]).write_text(json.dumps(measure(kit, kernels[args.one[0]], args.repeats)), encoding="utf-8")
        return 0
    rows: list[dict[str, Any]] = read_rows(RESULTS)
    if not all(row.get("id") for row in rows):
        sys.exit(f"{RESULTS} is not as this script wrote it. Move it away to start again.")
    settled = {row["id"].rpartition("_")[0] for row in rows}
    settled |= set() if args.retry else {path.stem for path in FAILURES.glob("*.txt")}
    # A device takes the most telling kernels first, and a rehearsal the quickest.
    waiting = sorted(kernels.keys() - settled, key=lambda name: (INTERPRETED and kernels[name]["work"], name))
    for name in waiting[: args.limit]:
        found, report = in_own_process(name, args), FAILURES / f"{name}.txt"
        if isinstance(found, str):
            FAILURES.mkdir(exist_ok=True)
            report.write_text(found + "\n", encoding="utf-8")
            print(f"{name}: failed, see {report}. {found.rpartition(chr(10))[2][:200]}", flush=True)
            continue
        save(rows := rows + found)
        report.unlink(missing_ok=True)
        times = ", ".join(f"{row['l2_state']} {row['duration_us']} us" for row in found)
        print(f"{name}: right, {'in the CPU interpreter' if INTERPRETED else times}", flush=True)
    print(f"{len(rows) // 2} of {len(kernels)} kernels are in {RESULTS}; {len(list(FAILURES.glob('*.txt')))} failed.")
    return 0 if rows else 1


if __name__ == "__main__":
    sys.exit(main())
