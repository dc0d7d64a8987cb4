"""Running a function over a grid: serially or on Dask, with a cache to resume from."""

from __future__ import annotations

import functools
import hashlib
import inspect
import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm.auto import tqdm

from tilekit._version import __version__
from tilekit.errors import TilekitError, need
from tilekit.files import PathLike, read_document, write_atomic, write_document
from tilekit.hardware import catalog
from tilekit.study.fingerprint import fingerprint
from tilekit.study.points import Point, coordinate, dataset, failed, run_points
from tilekit.study.tables import csv_text

if TYPE_CHECKING:
    import xarray as xr

FORMAT_VERSION = 1
MAX_POINTS = 100_000
_MAX_BATCH = 16


def sweep(fn: Callable[..., Any], *, client: Any = None, cache: PathLike | None = None, **axes: Any) -> xr.Dataset:
    """Call `fn` at every point of a grid. A point that fails is NaN with its reason, and the sweep goes on.

    Parameters
    ----------
    fn : callable
        Takes one keyword for each axis, and returns a plan or a mapping of numbers.
    client : dask.distributed.Client, optional
        Runs the points in batches on its workers.
    cache : path, optional
        A folder that keeps each finished point, keyed on `fn` with all that it refers to, the point and the version.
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
    coords = {name: coordinate(name, values) for name, values in grid.items()}
    points = [dict(zip(grid, values)) for values in itertools.product(*grid.values())]
    files = [] if cache is None else _cache_files(cache, fn, grid)
    results = {number: found for number, file in enumerate(files) if (found := _cached(file))}
    waiting = [number for number in range(len(points)) if number not in results]
    finished = (
        _on_cluster(client, fn, points, waiting) if client else ((n, *run_points(fn, [points[n]])) for n in waiting)
    )
    bar = {"total": len(points), "initial": len(results), "desc": "sweep", "unit": "point", "delay": 2, "leave": False}
    for number, result in tqdm(finished, **bar):  # type: ignore[call-overload]
        results[number] = result
        if files and result["lasting"]:
            write_document(files[number], "sweep_point", FORMAT_VERSION, result)
    return dataset(coords, [results[number] for number in range(len(points))], __version__)


def _values(given: Any) -> list[Any]:
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        return list(given) if isinstance(given, Mapping) else [given]
    values = given.values.tolist() if hasattr(given, "dims") else itertools.islice(given, MAX_POINTS + 1)  # type: ignore[attr-defined]
    return [each.item() if getattr(each, "shape", None) == () else each for each in values]


@functools.cache
def _version() -> str:
    """The release and its fitted figures, which a clone can change without a new number."""
    return __version__ + json.dumps(catalog.data_file("fitted"))


def _cache_files(cache: PathLike, fn: Callable[..., Any], grid: Mapping[str, list[Any]]) -> list[Path]:
    folder, common = Path(cache).expanduser(), fingerprint(fn) + _version()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise TilekitError(f"Cannot use {folder} as a cache: {error.strerror}. Name a writable folder.") from error
    keys = itertools.product(*([fingerprint((name, each)) for each in values] for name, values in grid.items()))
    return [
        folder / f"{hashlib.sha256(''.join([common, *sorted(key)]).encode()).hexdigest()[:40]}.json" for key in keys
    ]


def _cached(file: Path) -> Point | None:
    try:
        point = read_document(file, {"sweep_point": FORMAT_VERSION})[1]
    except TilekitError:  # absent or damaged, so it is worked out again
        return None
    return point if point.keys() == failed("", True).keys() else None


def _on_cluster(
    client: Any, fn: Callable[..., Any], points: Sequence[Mapping[str, Any]], waiting: list[int]
) -> Iterator[tuple[int, Point]]:
    distributed = need("distributed", "dask")
    size = max(1, min(_MAX_BATCH, len(waiting) // (4 * max(1, sum(client.nthreads().values())))))
    batches, running = {}, distributed.as_completed(loop=client.loop)

    def submit(numbers: list[int]) -> None:
        future = client.submit(functools.partial(run_points, fn, [points[number] for number in numbers]), pure=False)
        batches[future] = numbers
        running.add(future)

    try:
        for start in range(0, len(waiting), size):
            submit(waiting[start : start + size])
        for future in running:
            numbers = batches.pop(future)
            try:
                results = future.result()
            except distributed.KilledWorker:  # Dask has tried other workers; find the point that kills them
                results = [failed("The worker died each time that it ran this point.", False)] * (len(numbers) == 1)
                for number in numbers * (len(numbers) > 1):
                    submit([number])
            yield from zip(numbers, results)
    finally:
        client.cancel(list(batches))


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
        own = {str(dim).removeprefix("plan_"): dim for dim in data.dims if dim not in axes}
        data = data.max([own["core"]]) if "core" in own else data
        inner = [dim for kind, dim in own.items() if kind in ("pipe", "path", "memory", "kernel")]
        for labels in itertools.product(*(data[dim].values for dim in inner)):
            columns[str(name) + "".join(f"[{label}]" for label in labels)] = data.sel(
                dict(zip(inner, labels)), drop=True
            )
    flat = xr.Dataset(columns)
    table = flat.to_dataframe().reset_index() if flat.dims else flat.expand_dims("row").to_dataframe()
    return write_atomic(path, csv_text(table))
