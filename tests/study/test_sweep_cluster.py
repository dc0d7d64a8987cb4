"""Sweeps on a Dask cluster of this machine."""

import os
import sys
import threading
import time

import pytest
import xarray as xr
from distributed import Client, LocalCluster

import tilekit as tk

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}


@pytest.fixture(scope="module")
def client():
    with LocalCluster(n_workers=1, threads_per_worker=4, **LOOPBACK) as cluster, Client(cluster) as connected:
        yield connected


def test_a_cluster_gives_the_serial_dataset_even_if_a_worker_dies(client, tmp_path):
    def solved(rows, ub):
        if rows == 3 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return tk.solve(tk.ops.softmax((rows, 1000), "float16"), "910B1", budget={"UB": ub})

    axes = {"rows": [64, 3], "ub": ["64 B", "16 KiB"]}
    result = tk.sweep(solved, client=client, cache=tmp_path / "cache", **axes)
    assert (tmp_path / "died").exists() and len(list(tmp_path.glob("cache/*.json"))) == 2
    xr.testing.assert_identical(result, tk.sweep(solved, **axes))


@pytest.mark.slow
def test_a_point_that_kills_its_worker_fails_alone(client):
    def point(n):
        time.sleep(0.2 if n == 1 else 0.6)  # the others are running when it strikes
        return os._exit(1) if n == 1 else {"n": n}

    assert tk.sweep(point, client=client, n=range(4)).feasible.values.tolist() == [True, False, True, True]


@pytest.mark.slow
def test_a_sweep_outlives_a_restart(client, tmp_path):
    def point(n):
        if not (tmp_path / "started").exists():
            (tmp_path / "started").touch()
            time.sleep(60)
        return {"square": n * n}

    def restart():
        while not (tmp_path / "started").exists():
            time.sleep(0.05)
        client.restart()

    thread = threading.Thread(target=restart)
    thread.start()
    assert tk.sweep(point, client=client, n=range(3)).square.values.tolist() == [0, 1, 4]
    thread.join()


def test_what_cannot_reach_a_worker_is_refused_with_the_cause(client, tmp_path, monkeypatch):
    lock = threading.Lock()
    with pytest.raises(tk.TilekitError, match="pickle.*lock"):
        tk.sweep(lambda n: {"locked": lock.locked()}, client=client, n=[1])
    with pytest.raises(tk.TilekitError, match=r"Client\(cluster\)"):
        tk.sweep(lambda n: {}, client=client.cluster, n=[1])
    with Client(client.cluster, set_as_default=False) as closed:
        pass
    with pytest.raises(tk.TilekitError, match="client is closed"):
        tk.sweep(lambda n: {}, client=closed, n=[1])
    (tmp_path / "only_here.py").write_text("def point(n): return {}")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(tk.TilekitError, match="worker cannot load.*only_here"):
        tk.sweep(__import__("only_here").point, client=client, n=[1])
    del sys.modules["only_here"]
