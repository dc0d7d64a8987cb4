"""Profiler exports (msprof's op_summary, PyTorch's kernel_details), restated as tables of timed kernels."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from tilekit.errors import TilekitError
from tilekit.study.tables import column_name

if TYPE_CHECKING:
    import pandas as pd

HEADERS = (("type", "duration_us"), ("op_type", "task_duration_us"))
Shape = tuple[int, ...]
_SAME_NAME = ("add", "maximum", "minimum", "abs", "relu", "exp", "log", "sqrt", "rsqrt", "reciprocal", "tanh")
_OPS = {name: name for name in (*_SAME_NAME, "sigmoid", "gelu", "silu", "softmax", "sort", "topk", "matmul")}
_OPS |= {"sub": "subtract", "mul": "multiply", "div": "divide", "realdiv": "divide", "pow": "power", "neg": "negative"}
_OPS |= {"swish": "silu", "logsoftmax": "log_softmax", "rmsnorm": "rms_norm", "batchmatmul": "matmul"}
_NO_HEADS = "A profile does not record its head count and layout. Time it with tk.ops.attention."
_CALL = ("input_shapes", "input_data_types", "input_formats", "output_shapes", "output_data_types")


def is_profile(table: pd.DataFrame) -> bool:
    return "op" not in table and any(set(header) <= set(table) for header in HEADERS)


def kernels_in(profile: pd.DataFrame, origin: object) -> pd.DataFrame:
    """One row for each distinct call, with its median time. One that cannot be modelled has a ``skipped`` reason."""
    import pandas as pd

    table = profile.rename(columns=dict(zip(HEADERS[1], HEADERS[0])))
    if "input_shapes" not in table or not table["input_shapes"].str.contains(r"\d").any():
        raise TilekitError(
            f"The profile {origin} records no shapes or types. Profile again at a higher level: "
            "profiler_level=ProfilerLevel.Level1 in torch_npu, or --task-time=l1 in msprof."
        )
    times = pd.to_numeric(table["duration_us"], errors="coerce")
    unreadable = table["duration_us"][
        times.isna() & ~table["duration_us"].str.upper().isin(["", "N/A"]) & (table["type"] != "")
    ]
    if len(unreadable):
        raise TilekitError(f"The profile {origin} has the duration {unreadable.iloc[0]!r:.40}. Write it like 1234.5.")
    spelling = table["type"].groupby(table["type"].map(column_name)).transform("first")
    table = table.assign(type=spelling)[table["type"] != ""]  # a row with no op is a sum or a remark
    if table.empty:
        raise TilekitError(f"The profile {origin} names no op in its Type column. Export it again.")
    times = times[table.index]
    keys = [name for name in ("type", "block_dim", *_CALL) if name in table]
    rows = []
    for call, durations in times.groupby([table[name] for name in keys], sort=False):
        cells = dict(zip(keys, call))
        row = {"kernel": cells["type"], "duration_us": repr(float(durations.median())), "count": str(len(durations))}
        row |= {"total_us": repr(float(durations.sum())), "l2_state": "in_model", "op": cells["type"]}
        row["shapes"] = ";".join("x".join(map(str, shape)) for shape in _shapes(cells["input_shapes"]))
        try:
            row |= _problem(cells)
        except TilekitError as error:
            row["skipped"] = str(error)
        rows.append(row)
    return pd.DataFrame(rows, dtype=object).fillna("")


def _shapes(cell: str) -> list[Shape]:
    return [tuple(map(int, re.findall(r"-?\d{1,18}", each))) for each in cell.split(";")]


def _problem(cells: Mapping[str, str]) -> dict[str, str]:
    kind = re.sub(r"v\d+$", "", cells["type"].lower())
    if kind not in _OPS:
        raise TilekitError(_NO_HEADS if "attention" in kind else f"tilekit has no op for {cells['type']}.")
    inputs, outputs = _shapes(cells["input_shapes"]), _shapes(cells.get("output_shapes", ""))
    if any(size < 1 for shape in inputs + outputs for size in shape) or "n/a" in cells["input_shapes"].lower():
        raise TilekitError(f"Its shapes are not recorded, or are dynamic or empty: {cells['input_shapes']:.60}.")
    dtype, out_dtype = (cells.get(f"{side}_data_types", "").split(";")[0] for side in ("input", "output"))
    row = {"op": _OPS[kind], "dtype": dtype}
    if re.fullmatch(r"[1-9]\d*(\.0*)?", cells.get("block_dim", "")):
        row["block_dim"] = cells["block_dim"]
    if row["op"] == "matmul":
        return row | {"out_dtype": out_dtype} | _matmul(inputs, outputs[0], cells.get("input_formats", "").split(";"))
    row["shapes"] = ";".join("x".join(map(str, shape or (1,))) for shape in inputs)
    if row["op"] in ("softmax", "log_softmax", "sort", "topk") and len(inputs[0]) > 1:
        row["note"] = "The axis is not recorded, and the last is assumed."
    if row["op"] == "topk":
        if outputs[0][:-1] != inputs[0][:-1] or not outputs[0]:
            raise TilekitError("Top-k is modelled along the last axis only.")
        row |= {"k": str(outputs[0][-1]), "note": ""}
    return row


def _matmul(inputs: list[Shape], out: Shape, formats: list[str]) -> dict[str, str]:
    """No column gives the transposes, so they are those under which the shapes agree."""
    fractal = [each.upper().startswith("FRACTAL_NZ") for each in (*formats, "", "")[:2]]
    if len(inputs) < 2 or min(map(len, (*inputs[:2], out))) < 2 or fractal[0] or (fractal[1] and len(inputs[1]) < 4):
        raise TilekitError("Its operands are not recorded as row-major matrices, so M, N and K cannot be told.")
    a, b, (m, n) = inputs[0][-2:], inputs[1][-2:], out[-2:]
    slack = 1
    if fractal[1]:  # [columns / width, rows / 16, 16, width], each side rounded up
        across, down, height, width = inputs[1][-4:]
        b, slack = (down * height, across * width), max(height, width)
    readings = []
    for trans_a, trans_b in itertools.product((0, 1), (0, 1)):
        (rows, k), stored = a[:: 1 - 2 * trans_a], b[:: 1 - 2 * trans_b]
        if rows == m and all(0 <= held - size < slack for held, size in zip(stored, (k, n))):
            readings.append({"m": m, "n": n, "k": k, "trans_a": trans_a, "trans_b": trans_b})
    if not readings:
        raise TilekitError(f"No transposes make {a} times {b} give {out}.")
    unsure = [side.upper() for side in "ab" if len({each[f"trans_{side}"] for each in readings}) > 1]
    note = f"A square operand leaves the transpose of {' and '.join(unsure)} ambiguous; none is assumed."
    batch = math.prod(out[:-2])
    if batch > 1 and len(inputs[1]) == 2 + 2 * fractal[1] and not readings[0]["trans_a"]:  # one B for every batch
        readings[0]["m"], batch = m * batch, 1
    found = readings[0] | {"batch": batch, "bias": int(len(inputs) > 2 and bool(inputs[2]))}
    layout = {"b_layout": "NZ" if fractal[1] else "ND", "note": note if unsure else ""}
    return {name: str(number) for name, number in found.items()} | layout
