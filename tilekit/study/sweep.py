"""Running a function over a grid: serially or on Dask, with a cache to resume from."""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm  # as text: a widget is an error message once its notebook is reopened

from tilekit._version import __version__
from tilekit.errors import TilekitError
from tilekit.files import PathLike, write_atomic
from tilekit.study.cache import cache_folder
from tilekit.study.cluster import on_cluster
from tilekit.study.points import coordinate, dataset, run_point
from tilekit.study.tables import csv_text

if TYPE_CHECKING:
    import xarray as xr

MAX_POINTS = 100_000


def sweep(fn: Callable[..., Any], *, client: Any = None, cache: PathLike | None = None, **axes: Any) -> xr.Dataset:
    """Call `fn` at every point of a grid. A point that fails is NaN with its reason, and the sweep goes on.

    Parameters
    ----------
    fn : callable
        Takes one keyword for each axis, and returns a plan or a mapping of numbers, which may hold its own
        ``feasible`` and ``reason``.
    client : dask.distributed.Client, optional
        Runs the points in batches on its workers.
    cache : path, optional
        A folder that keeps the plan of each `solve` that `fn` calls. `fn` itself always runs, so no answer is stale.
    **axes
        The values of each axis; at most 100,000 points in all.

    Returns
    -------
    xarray.Dataset
        One dimension for each axis, with sizes in bytes and chips, ops and shapes as text. It has ``feasible`` and
        ``reason`` and, for plans, the variables of `simulate`, ``gap`` and each tiling key. A key that shares an
        axis' name is called ``chosen_<key>``, and a dimension of `simulate` that does, ``plan_<name>``.

    Examples
    --------
    >>> import tilekit as tk
    >>> op = tk.ops.softmax((512, 1000), "float16")
    >>> curve = tk.sweep(lambda ub: tk.solve(op, "910B1", budget={"UB": ub}), ub=["64 B", "4 KiB", "64 KiB"])
    >>> curve.ub.values.tolist(), curve.variant.values.tolist()
    ([64, 4096, 65536], ['', 'online', 'whole_row'])
    """
    grid = {name: _values(each) for name, each in axes.items()}
    if not grid or not 0 < math.prod(map(len, grid.values())) <= MAX_POINTS:
        raise TilekitError(f"A sweep needs axes, such as ub=[8192, 16384], with 1 to {MAX_POINTS:,} points in all.")
    if clash := {"feasible", "reason"} & set(grid):
        raise TilekitError(f"An axis cannot be called {min(clash)}, which the results use. Rename it.")
    try:
        inspect.signature(fn).bind(**grid)
    except TypeError as error:
        raise TilekitError(f"The function must take the axes {', '.join(grid)} by name: {error}.") from error
    coords = [coordinate(name, values) for name, values in grid.items()]
    points = [dict(zip(grid, values)) for values in itertools.product(*grid.values())]
    folder = None if cache is None else cache_folder(cache)
    if client is None:
        finished: Any = enumerate(run_point(fn, point, folder) for point in points)
    else:
        finished = on_cluster(client, fn, points, folder)
    results = dict(iter(tqdm(finished, total=len(points), desc="sweep", unit="point", delay=2, leave=False)))
    return dataset(coords, [results[number] for number in range(len(points))], __version__)


def _values(given: Any) -> list[Any]:
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        return list(given) if isinstance(given, Mapping) else [given]
    values = given.values.tolist() if hasattr(given, "dims") else itertools.islice(given, MAX_POINTS + 1)  # type: ignore[attr-defined]
    return [each.item() if getattr(each, "shape", None) == () and hasattr(each, "item") else each for each in values]


def save_csv(result: xr.Dataset, path: PathLike) -> Path:
    """Write a sweep, or any other result, as CSV with one row for each point.

    A variable over pipes, paths, memories or kernels takes a column for each, and ``busy_us`` is the busiest core's.
    Text that a spreadsheet would run as a formula gets an apostrophe in front.

    Examples
    --------
    >>> import tempfile, tilekit as tk
    >>> squares = tk.sweep(lambda n: {"square": n * n}, n=[2, 3])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     print(tk.save_csv(squares, f"{folder}/squares.csv").read_text())
    n,square,feasible,reason
    2,4.0,True,
    3,9.0,True,
    """
    import xarray as xr

    if not isinstance(result, xr.Dataset):
        raise TilekitError(f"save_csv takes a Dataset, such as a sweep, and then a path; not {result!r:.60}.")
    columns, axes = {}, result["feasible"].dims if "feasible" in result else ()
    for name, data in result.data_vars.items():
        data_name = data.attrs.get("key", name)
        own = {str(dim).removeprefix("plan_"): dim for dim in data.dims if dim not in axes}
        data = data.max([own["core"]]) if "core" in own else data
        inner = [dim for kind, dim in own.items() if kind in ("pipe", "path", "memory", "kernel")]
        for labels in itertools.product(*(data[dim].values for dim in inner)):
            columns[str(data_name) + "".join(f"[{label}]" for label in labels)] = data.sel(
                dict(zip(inner, labels)), drop=True
            )
    flat = xr.Dataset(columns)
    table = flat.to_dataframe().reset_index() if flat.dims else flat.expand_dims("row").to_dataframe()
    return write_atomic(path, csv_text(table))
