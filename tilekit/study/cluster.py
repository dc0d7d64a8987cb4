"""A sweep's points on Dask, where workers die and clients restart."""

from __future__ import annotations

import functools
import pickle
import queue
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

from tilekit._version import __version__
from tilekit.errors import TilekitError, need
from tilekit.study.points import Point, failed, run_point

_MAX_BATCH = 16
_QUIET_SECONDS = 5  # with no result for this long, see whether the cluster still has workers
_MAX_CANCELLATIONS = 3  # of one point


def on_cluster(
    client: Any, fn: Callable[..., Any], points: Sequence[Mapping[str, Any]], cache: Path | None
) -> Iterator[tuple[int, Point]]:
    """Each point's number and result, as it finishes."""
    distributed = need("distributed", "dask")
    if not isinstance(client, distributed.Client) or client.asynchronous:
        raise TilekitError(
            f"client must be a synchronous distributed.Client, not {client!r:.80}. "
            "For a cluster or an address, pass client=Client(cluster)."
        )
    _check_open(client)
    size = max(1, min(_MAX_BATCH, len(points) // (4 * max(1, sum(client.nthreads().values())))))
    task = functools.partial(_run_batch, __version__, cache, _pickled(fn))
    run = functools.partial(_run_batches, client, task, points)
    suspects: list[int] = []
    batches = [range(start, min(start + size, len(points))) for start in range(0, len(points), size)]
    for numbers, results in run(batches):
        if results is None:
            suspects += numbers
        else:
            yield from zip(numbers, results)
    # Dask blames every task that a worker held when it died. With no other point running, the blame is right.
    for number in suspects:
        ((_, results),) = run([[number]])
        yield number, results[0] if results else failed("The worker died each time that it ran this point.")


def _run_batches(
    client: Any, task: Callable[..., list[Point]], points: Sequence[Mapping[str, Any]], batches: Sequence[Sequence[int]]
) -> Iterator[tuple[Sequence[int], list[Point] | None]]:
    """Each batch with its results, or with None if Dask gave it up because its workers died."""
    distributed = need("distributed", "dask")
    for _ in range(_MAX_CANCELLATIONS):
        _check_open(client)
        payloads = [_pickled([points[number] for number in numbers]) for numbers in batches]
        waiting = {client.submit(task, each, pure=False): numbers for each, numbers in zip(payloads, batches)}
        batches = []
        done: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for future in waiting:
            future.add_done_callback(done.put)
        try:
            while waiting:
                future = _next_done(client, done)
                numbers = waiting.pop(future)
                try:
                    yield numbers, future.result()
                except distributed.KilledWorker:
                    yield numbers, None
                except CancelledError:  # as a restart does to every task
                    batches.append(numbers)
        finally:
            if waiting and client.status == "running":
                client.cancel(list(waiting))
        if not batches:
            return
    raise TilekitError(
        f"Dask cancelled the sweep's tasks {_MAX_CANCELLATIONS} times. Run it again once the cluster is steady; "
        "with cache=, finished solves are kept."
    )


def _next_done(client: Any, done: queue.SimpleQueue[Any]) -> Any:
    while True:
        try:
            return done.get(timeout=_QUIET_SECONDS)
        except queue.Empty:
            _check_open(client)
        cluster = client.cluster
        if isinstance(cluster, need("distributed", "dask").LocalCluster) and cluster.worker_spec:
            # It drops a worker that dies twice in quick succession. Asking for the size that it has brings it back.
            cluster.scale(len(cluster.worker_spec))
        elif not client.nthreads():
            warnings.warn("The sweep is waiting, since the Dask cluster has no workers.", stacklevel=2)


def _check_open(client: Any) -> None:
    if client.status != "running":
        raise TilekitError(f"The Dask client is {client.status}. Run the sweep again, with a new Client.")


def _pickled(item: Any) -> bytes:
    try:
        return need("cloudpickle", "dask").dumps(item)
    except (pickle.PicklingError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise TilekitError(
            f"The function and the axes must be pickled to reach Dask's workers, and that failed: {error}. "
            "Make open files, locks, generators and the like inside the function."
        ) from error


def _run_batch(version: str, cache: Path | None, function: bytes, points: bytes) -> list[Point]:
    """Runs on a worker. It unpickles for itself, so that a failure can be explained."""
    if version != __version__:
        raise TilekitError(
            f"A Dask worker has tilekit {__version__}. Install {version} there, as here, and restart it."
        )
    try:
        fn, batch = pickle.loads(function), pickle.loads(points)
    except (ImportError, AttributeError) as error:
        raise TilekitError(
            f"A Dask worker cannot load the function: {error}. Install its module there, or use client.upload_file."
        ) from error
    return [run_point(fn, point, cache) for point in batch]
