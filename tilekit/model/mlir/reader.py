"""From the statements of a function to a model's nodes.

A dynamic size stands in as a multiple of a prime of its own. When two sizes must be equal, one takes the other's
value and the function is read again.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from tilekit.errors import TilekitError
from tilekit.model.builder import Builder, SizeMismatch
from tilekit.model.mlir import named
from tilekit.model.mlir.ir import Block, Module, Statement, Value
from tilekit.model.mlir.literals import Literal
from tilekit.model.mlir.loops import Nest, affine_node
from tilekit.model.mlir.scalars import scalar_op
from tilekit.model.mlir.tensors import tensor_op
from tilekit.model.model import Model, Unbound, finish
from tilekit.model.node import Node, Shape, Tensor

MAX_CALL_DEPTH = 32
MAX_STATEMENTS = 1_000_000
DIVISIBLE = 192  # stand-ins can be halved, or split into heads
_ADVICE = "Lower it to linalg.generic, for example with mlir-opt --linalg-generalize-named-ops."
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, StopIteration)


class _Located(TilekitError):
    """A refusal that already names its line."""

    sizes: tuple[int, ...] = ()


class Reader:
    """With `lenient`, an op that is not known gives opaque values instead of a refusal."""

    def __init__(self, module: Module, function: Statement, shapes: Sequence[Shape], lenient: bool = False) -> None:
        self.module, self.lenient, self.shapes = module, lenient, shapes
        self.b, self.block = Builder(), function.blocks[0]
        self.values: dict[Value, Node] = {}
        self.statements: list[Statement] = [function]  # by the number that nodes carry
        self.doubts: dict[str, str] = {}
        self.from_sizes: set[str] = set()  # scalars that were worked out from dynamic sizes
        self.extra_inputs: list[str] = []
        self._compared: dict[Value, tuple[int, ...]] = {}
        self._nest: Nest | None = None
        self._depth = 0
        self.inputs = [
            self.b.input(value.name[1:], shape, value.dtype or "bool")
            for value, shape in zip(self.block.arguments, shapes)
        ]
        if len(function.blocks) > 1 and not lenient:
            raise module.refusal(function, "it branches between blocks. Export a function with one block.")
        self.outputs = self.run(self.block, self.inputs)

    def run(self, block: Block, arguments: Sequence[Node]) -> list[Node]:
        """The values that the block yields."""
        self.values.update(zip(block.arguments, arguments))
        for statement in block.statements:
            if self._nest is None:
                self.b.statement = len(self.statements)
                self.statements.append(statement)
            try:
                args = [self.values[value] for value in statement.operands]
                if statement.name.endswith((".yield", ".return")):
                    return args
                results = self._checked(statement, args)
            except _MALFORMED as error:
                failure = self._located(statement, error)
                if not self.lenient or self._nest is not None or failure.sizes:
                    raise failure from error
                results = self._opaque(statement)
            self.values.update(zip(statement.results, results))
        return []

    def _located(self, statement: Statement, error: Exception) -> _Located:
        if isinstance(error, _Located):
            return error
        cause = (
            str(error)
            if type(error) is ValueError or isinstance(error, TilekitError)
            else f"it is malformed ({error!r})"
        )
        advice = "" if cause.endswith(".") else ". Check the file with mlir-opt, or simplify this op."
        failure = _Located(str(self.module.refusal(statement, f"{cause:.400}{advice}")))
        failure.sizes = getattr(error, "sizes", ())
        return failure

    def _opaque(self, statement: Statement) -> list[Node]:
        def unknown(value: Value) -> Node:
            return self.b.add("input", (), [size or 7919 * DIVISIBLE for size in value.shape], value.dtype or "bool")

        for block in statement.blocks if not statement.name.startswith("linalg.") else ():
            self.run(block, list(map(unknown, block.arguments)))
        return list(map(unknown, statement.results))

    def _checked(self, statement: Statement, args: list[Node]) -> list[Node]:
        if len(self.statements) > MAX_STATEMENTS or self._depth > MAX_CALL_DEPTH:
            raise ValueError(f"calls may nest {MAX_CALL_DEPTH} deep and expand to {MAX_STATEMENTS:,} ops")
        for value in (*statement.operands, *statement.results):
            if value.dtype is None:
                raise TilekitError(f"tilekit has no type {value.type_text}. Use tensors of floats or integers.")
        results = self._results(statement, args)
        if statement.name == "tensor.dim" or any(arg.name in self.from_sizes for arg in args):
            self.from_sizes.update(node.name for node in results if node.op == "scalar")
        if self._nest is not None:
            return [self.b.unbroadcast(node) for node in results]
        for value, node in zip(statement.results, results, strict=True):
            for declared, size in zip(value.shape, node.shape, strict=True):
                if declared not in (None, size):
                    raise SizeMismatch(f"It gives the shape {node.shape}, not {value.type_text}.", declared or 0, size)
        return results

    def _results(self, statement: Statement, args: list[Node]) -> list[Node]:
        b, name, given = self.b, statement.name, statement.attributes
        dtype = str(statement.results[0].dtype) if statement.results else ""
        result = None
        if name == "arith.constant":
            result = self._constant(statement, dtype)
        elif name == "cf.assert":
            if args[0].op == "scalar" and not args[0].detail:
                sizes = self._compared.get(statement.operands[0], ())
                raise SizeMismatch(f"Its check fails: {given.get('msg')}.", *sizes)
            return []
        elif name == "func.call" and not self.lenient:
            self._depth += 1
            results = self.run(self.module.functions[given["callee"]].blocks[0], args)
            self._depth -= 1
            return results
        elif name == "scf.if" and args[0].op == "scalar" and not self.lenient:
            return self.run(statement.blocks[not args[0].detail], [])
        elif name == "affine.apply":
            result = affine_node(b, given["map"][0], args)
        elif name == "linalg.index" and self._nest is not None:
            result = self._nest.index(given["dim"])
        elif name == "linalg.softmax":
            result = b.add("softmax", args[:1], args[0].shape, dtype, (int(given["dimension"]), True))
        elif name.startswith("linalg.") and statement.results and (maps := named.maps_of(statement)) is not None:
            return self._loops(statement, args, maps)
        elif name.startswith("tensor.") and statement.results:
            value = self.run(statement.blocks[0], []) if name == "tensor.pad" else []
            result = tensor_op(b, statement, args + value)
        elif name.startswith(("arith.", "math.")):
            if given.get("roundingmode"):
                raise TilekitError("tilekit rounds only to the nearest even value. Remove the rounding mode.")
            result = scalar_op(b, name, args, dtype, given.get("predicate"))
            if name == "arith.cmpi" and all(arg.op == "scalar" for arg in args):
                self._compared[statement.results[0]] = tuple(arg.detail for arg in args)
        if result is None:
            raise TilekitError(f"tilekit does not know what this op computes. {_ADVICE}")
        return [result]

    def _constant(self, statement: Statement, dtype: str) -> Node:
        value, (result,) = statement.attributes["value"], statement.results
        if not isinstance(value, Literal):
            return self.b.scalar(value, dtype)
        if value.payload is not None:
            return self.b.constant(value.array())
        self.extra_inputs.append(f"elided_{len(self.extra_inputs)}")  # a weight that the file leaves out
        return self.b.input(self.extra_inputs[-1], Tensor(result.shape, dtype).shape, dtype)

    def _loops(self, statement: Statement, args: list[Node], maps: named.Maps) -> list[Node]:
        body = (
            functools.partial(self.run, statement.blocks[0]) if statement.blocks else named.body_of(statement, self.b)
        )
        self._nest = nest = Nest(self.b, args, maps)
        try:
            results = nest.results(body, len(statement.results))
        finally:
            self._nest = None
        for loop, kind in enumerate(statement.attributes.get("iterator_types", ())):
            if (kind == "reduction") == (loop in maps[-1]) and nest.sizes[loop] > 1:
                doubt = f"loop {loop} is marked {kind}, which the map of the result contradicts"
                self.doubts |= {node.name: doubt for node in nest.reductions}
        return results


def _primes(function: Statement) -> list[int]:
    """One for each dynamic size of the arguments, dividing no static size."""
    wanted = sum(value.shape.count(None) for value in function.blocks[0].arguments)
    static = {size for each in function.walk() for value in each.results for size in value.shape if size}
    primes = (n for n in itertools.count(10_007, 2) if all(n % d for d in range(3, 200, 2)))
    return list(itertools.islice((n for n in primes if all(size % n for size in static)), wanted))


def read_unbound(module: Module, function: Statement, lenient: bool = False) -> tuple[Reader, list[int]]:
    """The function with stand-ins for its dynamic sizes, and their primes."""
    primes = _primes(function)
    stand_ins = [prime * DIVISIBLE for prime in primes]
    supply = iter(stand_ins)
    shapes = [
        tuple(next(supply) if size is None else size for size in each.shape) for each in function.blocks[0].arguments
    ]
    while True:
        try:
            return Reader(module, function, shapes, lenient), primes
        except _Located as error:
            free = [size for size in error.sizes if size in stand_ins]
            if not free or len(set(error.sizes)) != 2:
                raise TilekitError(str(error)) from error
            stand_ins.remove(max(free))
            other = sum(error.sizes) - max(free)
            shapes = [tuple(other if size == max(free) else size for size in shape) for shape in shapes]


def _finished(reader: Reader, unbound: Unbound | None = None) -> Model:
    inputs = [*(node.name for node in reader.inputs), *reader.extra_inputs]
    return finish(reader.b, inputs, [node.name for node in reader.outputs], unbound)


def _bound(module: Module, function: Statement, shapes: Sequence[Shape]) -> Model:
    try:
        return _finished(Reader(module, function, shapes))
    except _Located as error:
        raise TilekitError(f"The shapes {', '.join(map(str, shapes))} do not suit the model. {error}") from error


def model_of(module: Module) -> Model:
    """The model of ``@main``, or of the first public function."""
    functions = module.functions
    public = [each for each in functions.values() if each.attributes.get("sym_visibility") != "private"]
    function = functions.get("main") or (public or list(functions.values()))[0]
    for value in function.blocks[0].arguments:
        if value.dtype is None or 0 in value.shape:
            raise module.refusal(function, f"tilekit cannot take {value.type_text}. Export it as linalg on tensors.")
    reader, primes = read_unbound(module, function)
    if not reader.outputs:
        raise module.refusal(function, "it returns nothing. Export it on tensors, before bufferization.")
    return _finished(reader, Unbound(tuple(primes), functools.partial(_bound, module, function)) if primes else None)
