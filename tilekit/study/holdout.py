"""The published timings as the fit sees them: which are locked away, and how much each of the rest weighs."""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tilekit.study import datasets
from tilekit.study.measurements import is_tiled, read_measurements

if TYPE_CHECKING:
    import pandas as pd

TABLES = (
    *("kernels_tiled", "kernels_tiled_more", "tiling_sweeps"),
    *("kernels_library", "kernels_library_more", "kernels_ops", "kernels_traced"),
)
FOLDS = 3  # of the shapes that are not locked; the locked ones are one more part of the same size
LOCKED = FOLDS
MOST_OF_A_GRID = 100  # rows of one source, chip and op that the fit takes
_ROWS_OF_WEIGHT_1 = 16
# Only tiled rows test the model apart from the library's choice of tiling.
_WEIGHT_OF_KIND = {"tiled": 2}
_KINDS = {"matmul": "library matmul", "quant_matmul": "quantised matmul", "attention": "attention"}


def published() -> pd.DataFrame:
    """Every published kernel timing, as `read_measurements` gives it."""
    table = read_measurements([datasets.path(name) for name in TABLES])
    return table[table.skipped == ""].reset_index(drop=True)


def split(table: pd.DataFrame) -> pd.DataFrame:
    """For each row its `source`, `kind`, `shape` and `part`, and whether it is `fitted`. No time plays a part."""
    import pandas as pd

    rows = table.to_dict("records")
    labels = pd.DataFrame({"source": list(map(_source, rows)), "kind": list(map(_kind, rows))}, table.index)
    labels["shape"] = list(map(shape_of, rows))
    labels["part"] = labels["shape"].map(scrambled) % (FOLDS + 1)
    free = labels.part != LOCKED
    place = (
        table.id.map(scrambled)[free].groupby([labels.source, table.soc, table.op, labels.kind]).rank(method="first")
    )
    return labels.assign(fitted=place.reindex(table.index) <= MOST_OF_A_GRID)


def weights(table: pd.DataFrame, labels: pd.DataFrame) -> np.ndarray:
    """The rows of one source, chip and kind together weigh as the root of their number, so that no grid decides."""
    alike = table.groupby([labels.source, table.soc, labels.kind]).id.transform("size").to_numpy()
    return np.sqrt(_ROWS_OF_WEIGHT_1 / alike) * labels.kind.map(_WEIGHT_OF_KIND).fillna(1).to_numpy()


def shape_of(row: Mapping[str, Any]) -> str:
    """What rows that stay together share, whatever their chip, dtype or tiling.

    The grids vary a product's rows and an attention's lengths finely, so those sizes are no part of it.
    """
    args = {**row, **json.loads(row.get("args") or "{}")}
    if args.get("heads"):
        return f"{args['heads']} heads, {args.get('kv_heads') or args['heads']} KV"
    if args.get("n") and args.get("k") and row["op"] != "topk":
        return f"product {args['n']} {args['k']}"
    first = args.get("shape") or row["shapes"].split(";")[0] or (row["m"], row["n"])
    return "x".join(re.findall(r"\d+", str(first))) or str(row["args"])


def scrambled(text: str) -> int:
    return zlib.crc32(text.encode())


def _source(row: Mapping[str, Any]) -> str:
    """The repository, without its commit and file."""
    return re.split(r"[\s@:]", row["source"])[0]


def _kind(row: Mapping[str, Any]) -> str:
    return "tiled" if is_tiled(row) else _KINDS.get(row["op"], "other library ops")
