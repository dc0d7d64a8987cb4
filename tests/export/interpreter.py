"""Runs an exported module in Triton's CPU interpreter, on poisoned outputs, and with every address checked."""

import contextlib
import importlib.util
import itertools
import os
import warnings
from unittest import mock

import numpy as np

import tilekit as tk
from tilekit.hardware.dtypes import numpy_dtype

_numbers = itertools.count()


def imported(source, folder):
    os.environ["TRITON_INTERPRET"] = "1"
    path = folder / f"exported_{next(_numbers)}.py"
    path.write_text(source, encoding="utf-8")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def as_tensor(array, dtype):
    import torch

    array = np.asarray(array).astype(numpy_dtype("int8" if dtype == "int4" else dtype), order="C")
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))


@contextlib.contextmanager
def watched():
    """Gives a list that gains (program, address) for each store. An access outside the launch's tensors fails."""
    import torch
    from triton.runtime.interpreter import GridExecutor, InterpreterBuilder

    spans, stores = [], []

    def launch(self, *args, original=GridExecutor.__call__, **kwargs):
        spans[:] = [(each.data_ptr(), each.data_ptr() + each.nbytes) for each in args if torch.is_tensor(each)]
        return original(self, *args, **kwargs)

    def checked(name, pointers, mask):
        original = getattr(InterpreterBuilder, name)

        def access(self, *args):
            places = args[pointers].data[np.broadcast_to(args[mask].data != 0, args[pointers].data.shape)]
            assert not places.size or any(low <= places.min() and places.max() < high for low, high in spans)
            if places.size and name != "create_masked_load":
                assert 8 * args[pointers + 1].data.itemsize == args[pointers].get_element_ty().primitive_bitwidth
                stores.append((self.grid_idx[0], int(places.min())))
            return original(self, *args)

        return mock.patch.object(InterpreterBuilder, name, access)

    def poisoned(*args, original=torch.empty, **kwargs):
        tensor = original(*args, **kwargs)
        tensor.view(-1).view(torch.uint8).fill_(0xFF)
        return tensor

    with (
        mock.patch.object(GridExecutor, "__call__", launch),
        mock.patch.object(torch, "empty", poisoned),
        checked("create_masked_load", 0, 1),
        checked("create_masked_store", 0, 2),
        checked("create_atomic_rmw", 1, 3),
        warnings.catch_warnings(action="ignore"),  # NumPy's, of the junk under a mask
    ):
        yield stores


def tensors_for(plan, inputs):
    wanted = [tensor for tensor in plan._kernel.tensors.values() if tensor.role == "input"]
    return [as_tensor(inputs[tensor.name], tensor.dtype) for tensor in wanted]


def results(plan, inputs, folder):
    """What the plan's module returns for named arrays, as float64 arrays."""
    module = imported(tk.export(plan, "triton"), folder)
    with watched():
        returned = module.run(*tensors_for(plan, inputs))
    return [each.double().numpy() for each in (returned if isinstance(returned, tuple) else [returned])]


def assert_computes(plan, problem, folder):
    found = results(plan, problem.inputs, folder)
    assert len(found) == len(problem.outputs)
    for got, wanted in zip(found, problem.outputs):
        wanted = np.asarray(wanted, float)
        limit = problem.tolerance * max(1, np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
        np.testing.assert_allclose(got.reshape(wanted.shape or ()), wanted, rtol=0, atol=limit)
        assert got.shape == wanted.shape or got.size == 1
