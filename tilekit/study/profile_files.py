"""The profiler's other exports, as the table of its CSV: the SQLite database, and the files of ``msprof op``."""

from __future__ import annotations

import contextlib
import sqlite3
from pathlib import Path
from typing import TYPE_CHECKING

from tilekit.errors import TilekitError
from tilekit.hardware import catalog
from tilekit.study.columns import squashed
from tilekit.study.profiles import pipe_times
from tilekit.study.tables import Header, column_name, read_tables, with_plain_numbers

if TYPE_CHECKING:
    import pandas as pd

MAX_TASKS = 5_000_000
DATABASE_SUFFIXES = (".db", ".sqlite", ".sqlite3")
_TEXT_COLUMNS = ["name", "opType", "taskType", "hf32Eligible"]
_TEXT_COLUMNS += [side + part for side in ("input", "output") for part in ("Shapes", "DataTypes", "Formats")]
_PIPES = Header(lambda names: "blockid" in map(squashed, names), "the column block_id")


def database_launches(path: Path) -> pd.DataFrame:
    """A row for each kernel that was launched, and each collective."""
    import pandas as pd

    try:
        with contextlib.closing(sqlite3.connect(f"{path.expanduser().resolve().as_uri()}?mode=ro", uri=True)) as file:
            return _launches(file, path)
    except (sqlite3.Error, pd.errors.DatabaseError, KeyError, TypeError) as error:
        raise TilekitError(
            f"Cannot read {path} as the profiler's SQLite database ({error!s:.200}). Check the path and the file."
        ) from error


def _launches(file: sqlite3.Connection, path: Path) -> pd.DataFrame:
    import pandas as pd

    tables = {name.upper() for (name,) in file.execute("select name from sqlite_master where type = 'table'")}
    if missing := sorted({"COMPUTE_TASK_INFO", "STRING_IDS", "TASK"} - tables):
        raise TilekitError(
            f"The database {path} has no table {missing[0]}. Give msprof_*.db or ascend_pytorch_profiler_*.db."
        )
    strings = dict(file.execute("select id, value from STRING_IDS"))
    joined = "select info.*, startNs, endNs from COMPUTE_TASK_INFO info join TASK using (globalTaskId)"
    tasks = pd.read_sql(f"{joined} limit {MAX_TASKS + 1}", file)
    if len(tasks) > MAX_TASKS:
        raise TilekitError(f"The database {path} is over the limit of {MAX_TASKS:,} tasks. Profile fewer steps.")
    table = pd.DataFrame({name: tasks[name].map(strings) for name in _TEXT_COLUMNS if name in tasks})
    table["duration_us"] = (tasks["endNs"] - tasks["startNs"]) / 1000
    table["block_dim"] = tasks.get("blockNum", tasks.get("blockDim"))
    if "AICORE_FREQ" in tables:
        changes = pd.read_sql("select timestampNs, freq from AICORE_FREQ order by timestampNs", file)
        if len(changes):
            in_force = (changes["timestampNs"].searchsorted(tasks["startNs"], side="right") - 1).clip(0)
            table["clock_mhz"] = changes["freq"].to_numpy()[in_force]
    if "NPU_INFO" in tables and len(names := file.execute("select distinct name from NPU_INFO").fetchall()) == 1:
        with contextlib.suppress(TilekitError):  # it may name only the family
            table["soc"] = catalog.named(str(names[0][0])).name
    if "COMMUNICATION_OP" in tables:
        query = f"select opType, (endNs - startNs) / 1000.0 as duration_us from COMMUNICATION_OP limit {MAX_TASKS}"
        collectives = pd.read_sql(query, file)
        if len(collectives):
            collectives = collectives.assign(opType=collectives["opType"].map(strings), taskType="COMMUNICATION")
            table = pd.concat([table, collectives], ignore_index=True)
    return table


def single_op_file(path: Path) -> Path:
    """For the folder of ``msprof op``, or its table of pipes, the file that has the kernel's time."""
    if not (path.is_dir() or path.name.startswith("PipeUtilization")):
        return path
    folder = path if path.is_dir() else path.parent
    found = sorted(folder.glob("OpBasicInfo*.csv"))
    if len(found) != 1:
        raise TilekitError(f"{folder} holds {len(found)} files OpBasicInfo*.csv. Name the table or profile to read.")
    return found[0]


def with_pipe_times(basic_info: pd.DataFrame, path: Path) -> pd.DataFrame:
    """``OpBasicInfo.csv`` with each pipe's mean time over the cores, if ``PipeUtilization.csv`` lies beside it."""
    table = basic_info.assign(l2_state="warm")  # msprof op runs the kernel several times before it measures
    beside = path.with_name(path.name.replace("OpBasicInfo", "PipeUtilization"))
    if beside == path or not beside.is_file() or len(table) != 1:
        return table
    cores = read_tables(beside, _PIPES, "table of pipes")[0].rename(columns=column_name)
    cores = with_plain_numbers(cores, lambda name: name.endswith("_us"))
    return table.assign(**{pipe: str(times[times > 0].mean()) for pipe, times in pipe_times(cores).items()})
