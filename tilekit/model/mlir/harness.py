"""What IREE and torch-mlir put around a computation: barriers, test constants, checks, globals and buffers."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from tilekit.model.builder import Builder
from tilekit.model.mlir.ir import Block, Statement
from tilekit.model.mlir.tensors import filled
from tilekit.model.node import Node

CONSTANTS = ("util.unfoldable_constant", "flow.tensor.constant", "flow.tensor.dynamic_constant")
GLOBALS = ("util.global", "ml_program.global")
GLOBAL_LOADS = ("util.global.load", "ml_program.global_load", "ml_program.global_load_const")
GLOBAL_STORES = ("util.global.store", "ml_program.global_store")
_UNCHANGED = {"util.optimization_barrier", "util.do_not_optimize", "util.assume.int", "flow.dispatch.workload.ordinal"}
_UNCHANGED |= {f"hal.tensor.{name}" for name in ("import", "export", "barrier", "alias")}
_UNCHANGED |= {f"flow.tensor.{name}" for name in ("clone", "tie_shape", "transfer", "barrier")}
_UNCHANGED |= {f"iree_tensor_ext.compute_barrier{end}" for end in ("", ".start", ".end")}
_UNCHANGED |= {"iree_tensor_ext.dispatch.workload.ordinal", "bufferization.materialize_in_destination"}


def entry_point(function: Statement) -> Statement:
    """The function with tensors for arguments: those that it imports from buffers, and those that it loads."""
    block, *others = function.blocks
    arguments, statements = list(block.arguments), []
    for statement in block.statements:
        if statement.name.startswith("hal.tensor."):  # which may also wait on a fence, or name a buffer to write to
            sources = [value for value in statement.operands if "hal.fence" not in value.type_text]
            statement.operands = sources[: len(statement.results)]
        if statement.name == "hal.tensor.import" and statement.operands and statement.operands[0] in arguments:
            for buffer, tensor in zip(statement.operands, statement.results):
                buffer.type_text, buffer.shape, buffer.dtype = tensor.type_text, tensor.shape, tensor.dtype
        if statement.name.endswith(".dispatch.tensor.load"):
            arguments += statement.results
        else:
            statements.append(statement)
    tensors = [value for value in arguments if value.dtype is not None and 0 not in value.shape]
    return dataclasses.replace(function, blocks=[Block(tensors, statements), *others])


def global_name(statement: Statement) -> str:
    given = statement.attributes
    return given.get("global") or given.get("global_attr") or given["symbol"]


def is_sink(statement: Statement) -> bool:
    """Whether its first operand is a result of a function that returns nothing."""
    return statement.name.startswith("check.expect_") or statement.name.endswith(".dispatch.tensor.store")


def harness_op(b: Builder, statement: Statement, args: Sequence[Node]) -> list[Node] | None:
    """The nodes for an op, or None for one that is not known."""
    results = statement.results
    if statement.name in _UNCHANGED:
        return list(args[: len(results)])
    if statement.name == "hal.buffer_view.dim":
        return [b.scalar(args[0].shape[statement.attributes["index"]], "int64")]
    if statement.name not in ("flow.tensor.reshape", "flow.tensor.splat", "flow.tensor.empty"):
        return None
    dynamic = results[0].shape.count(None)
    shape = filled(results[0].shape, iter(args[len(args) - dynamic :]))
    if statement.name.endswith("empty"):
        return [b.add("empty", (), shape, str(results[0].dtype))]
    return [b.reshape(args[0], shape) if statement.name.endswith("reshape") else b.broadcast(args[0], shape)]
