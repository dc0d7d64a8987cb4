"""From the statements of a function to a model's nodes.

A dynamic size stands in as a multiple of a prime of its own. When two sizes must be equal, one takes the other's
value and the function is read again.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence

from tilekit.errors import TilekitError, unknown
from tilekit.model.builder import Builder, SizeMismatch
from tilekit.model.mlir import harness, named
from tilekit.model.mlir.ir import Block, Module, Statement, Value
from tilekit.model.mlir.literals import Literal
from tilekit.model.mlir.loops import Nest, affine_node
from tilekit.model.mlir.packing import PACKS, packing_op
from tilekit.model.mlir.scalars import scalar_op
from tilekit.model.mlir.scans import SCANS, scan_op
from tilekit.model.mlir.tensors import tensor_op
from tilekit.model.model import Model, Unbound, finish
from tilekit.model.node import Node, Shape, Tensor

MAX_CALL_DEPTH = 32
MAX_STATEMENTS = 1_000_000
MAX_READINGS = 1000
DIVISIBLE = 192  # stand-ins can be halved, or split into heads
_ADVICE = "Lower it to linalg.generic, for example with mlir-opt --linalg-generalize-named-ops."
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, StopIteration)
_READ_LOOSELY = (*PACKS, *SCANS, "func.call", "func.return", "bufferization.materialize_in_destination")
_HARNESS = ("util.", "flow.", "hal.", "ml_program.", "iree_tensor_ext.", "tm_tensor.", "iree_linalg_ext.")


class _Located(TilekitError):
    """A refusal that already names its line. One that is not `fatal` matters only if the op's results are needed."""

    sizes: tuple[int, ...] = ()
    fatal = False


class StandIns:
    """The sizes that stand in for dynamic ones, by their value and axis."""

    def __init__(self, function: Statement) -> None:
        static = {size for each in function.walk() for value in each.results for size in value.shape if size}
        odd = (n for n in itertools.count(10_007, 2) if all(n % d for d in range(3, 200, 2)))
        self._supply = (n for n in odd if all(size % n for size in static))
        self._sizes: dict[tuple[Value, int], int] = {}
        self.primes: list[int] = []

    def shape_of(self, value: Value) -> Shape:
        for axis, size in enumerate(value.shape):
            if not size and (value, axis) not in self._sizes:
                self.primes.append(next(self._supply))
                self._sizes[value, axis] = self.primes[-1] * DIVISIBLE
        return tuple(size or self._sizes[value, axis] for axis, size in enumerate(value.shape))

    def free_among(self, sizes: Sequence[int]) -> list[int]:
        """Those of two sizes that differ which may still take the other's value."""
        in_use = {prime * DIVISIBLE for prime in self.primes}.intersection(self._sizes.values())
        return [size for size in sizes if size in in_use] if len(set(sizes)) == 2 else []

    def unify(self, sizes: Sequence[int]) -> bool:
        """Make two sizes equal, if one of them is still free."""
        if not (free := self.free_among(sizes)):
            return False
        other = sum(sizes) - max(free)
        self._sizes = {place: other if size == max(free) else size for place, size in self._sizes.items()}
        return True


class Reader:
    """With stand-ins for `opaque` shapes it is lenient: an op that is not known gives opaque values."""

    def __init__(
        self,
        module: Module,
        function: Statement,
        symbols: Mapping[str, Statement],
        shapes: Sequence[Shape],
        opaque: StandIns | None = None,
    ) -> None:
        self.module, self.symbols, self.opaque, self.lenient = module, symbols, opaque, opaque is not None
        self.b, self.block = Builder(), function.blocks[0]
        self.values: dict[Value, Node] = {}
        self.statements: list[Statement] = [function]  # by the number that nodes carry
        self.unread: list[Statement] = []
        self.doubts: dict[str, str] = {}
        self.from_sizes: set[str] = set()  # scalars that were worked out from dynamic sizes
        self.extra_inputs: list[str] = []
        self._failures: dict[Value, _Located] = {}
        self._sinks: list[Statement] = []
        self._globals: dict[Statement, Node] = {}
        self._compared: dict[Value, tuple[int, ...]] = {}
        self._nest: Nest | None = None
        self._depth = 0
        self.inputs = [
            self.b.input(value.name[1:], shape, value.dtype or "bool")
            for value, shape in zip(self.block.arguments, shapes)
        ]
        if len(function.blocks) > 1 and not self.lenient:
            raise module.refusal(function, "it branches between blocks. Export a function with one block.")
        self.outputs = self.run(self.block, self.inputs)
        if not self.outputs and not self.lenient:
            self.outputs = [self._operands(sink, sink.operands[:1])[0] for sink in self._sinks]

    def run(self, block: Block, arguments: Sequence[Node]) -> list[Node]:
        """The values that the block yields."""
        self.values.update(zip(block.arguments, arguments))
        for statement in block.statements:
            if self._nest is None:
                self.b.statement = len(self.statements)
                self.statements.append(statement)
            if len(self.statements) > MAX_STATEMENTS or self._depth > MAX_CALL_DEPTH:
                limit = f"calls may nest {MAX_CALL_DEPTH} deep and expand to {MAX_STATEMENTS:,} ops"
                failure = self._located(statement, ValueError(limit))
                failure.fatal = True
                raise failure
            if statement.name.endswith((".yield", ".return")) or statement.name == "return":
                return self._operands(statement, statement.operands)
            if harness.is_sink(statement) and statement.operands:
                self._sinks.append(statement)
            try:
                results = self._checked(statement, self._operands(statement, statement.operands))
            except _MALFORMED as error:
                failure = self._located(statement, error)
                if self._nest is not None or self._ends_reading(failure):
                    raise failure from error
                self.unread.append(statement)
                results = self._opaque(statement, self.opaque) if self.opaque else []
                self._failures |= dict.fromkeys(statement.results[len(results) :], failure)
            else:
                for value in statement.results:  # a function may be called again, with arguments that it can take
                    self._failures.pop(value, None)
            self.values.update(zip(statement.results, results))
        return []

    def _ends_reading(self, failure: _Located) -> bool:
        """Sizes that differ are a reason to read again, and for raising they are nothing worse."""
        return failure.fatal or bool(self.opaque.free_among(failure.sizes) if self.opaque else failure.sizes)

    def _operands(self, statement: Statement, operands: Sequence[Value]) -> list[Node]:
        given = statement.attributes
        is_read = given.get("is_whole") and statement.name.startswith((*_READ_LOOSELY, *_HARNESS, "check."))
        if "unreadable" in given and not is_read and not (self.lenient and not statement.results):
            raise _Located(str(self.module.unparsed(*given["unreadable"], name=statement.name)))
        for value in operands:
            if value in self._failures:
                raise self._failures[value]
            if value not in self.values:
                cause = f"tilekit cannot take {value.type_text}. Export it as linalg on tensors."
                raise self._located(statement, TilekitError(cause))
        return [self.values[value] for value in operands]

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

    def _opaque(self, statement: Statement, stand_ins: StandIns) -> list[Node]:
        def anything(value: Value) -> Node:
            return self.b.add("input", (), stand_ins.shape_of(value), value.dtype or "bool")

        for block in statement.blocks if not statement.name.startswith("linalg.") else ():
            try:
                self.run(block, list(map(anything, block.arguments)))
            except _Located as error:  # from a terminator that uses a value of another block
                if self._ends_reading(error):
                    raise
        return list(map(anything, statement.results))

    def _checked(self, statement: Statement, args: list[Node]) -> list[Node]:
        if not self.lenient and (results := self._around(statement, args)) is not None:
            return results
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
            result = self._constant(given["value"], statement.results[0])
        elif name == "cf.assert":
            if args[0].op == "scalar" and not args[0].detail:
                sizes = self._compared.get(statement.operands[0], ())
                raise SizeMismatch(f"Its check fails: {given.get('msg')}.", *sizes)
            return []
        elif name == "func.call" and not self.lenient:
            return self._call(given["callee"], args)
        elif name in PACKS:
            result = packing_op(b, statement, args)
        elif name in SCANS and not self.lenient:
            return scan_op(b, statement, args, functools.partial(self.run, statement.blocks[0]))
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
        if result is None and "unreadable" in given:
            raise _Located(str(self.module.unparsed(*given["unreadable"], name=name)))
        if result is None:
            raise TilekitError(f"tilekit does not know what this op computes. {_ADVICE}")
        return [result]

    def _call(self, name: str, args: list[Node]) -> list[Node]:
        callee = self.symbols.get(name)
        if callee is None or len(callee.blocks) != 1:
            raise ValueError(f"@{name} has no body in this module, or has one that branches")
        self._depth += 1
        try:
            return self.run(callee.blocks[0], args)
        finally:
            self._depth -= 1

    def _around(self, statement: Statement, args: list[Node]) -> list[Node] | None:
        """The ops of a compiler's harness. Raising leaves them opaque, so that none is bypassed."""
        name, given = statement.name, statement.attributes
        if name in harness.CONSTANTS and given.get("value") is not None:
            return [self._constant(given["value"], statement.results[0])]
        if name in harness.GLOBAL_LOADS:
            return [self._global(harness.global_name(statement), statement.results[0])]
        if name == "flow.dispatch.region":
            return self.run(statement.blocks[0], [])
        return harness.harness_op(self.b, statement, args)

    def _global(self, name: str, result: Value) -> Node:
        """One that may change, or whose value the file leaves out, is an input."""
        stores = (each for statement in self.unread for each in statement.walk() if each.name in harness.GLOBAL_STORES)
        if any(name == harness.global_name(each) for each in stores):
            raise ValueError(f"it loads @{name} after a store to it")
        definition = self.symbols[name]
        if definition not in self._globals:
            given, head = definition.attributes, self.module.text[definition.start : definition.start + 60]
            is_fixed = "is_mutable" not in given and "mutable" not in head.split()
            value = given.get("value", given.get("initial_value")) if is_fixed else None
            self._globals[definition] = self._constant(Literal(None, "") if value is None else value, result)
        return self._globals[definition]

    def _constant(self, value: Literal | float | None, result: Value) -> Node:
        dtype = str(result.dtype)
        if value is None or (result.shape and not isinstance(value, Literal)):
            raise ValueError("its value is of a kind that is not known")
        if not isinstance(value, Literal):
            return self.b.scalar(value, dtype)
        if value.payload is not None:
            is_alias = value.type_text.startswith("!")
            return self.b.constant((value._replace(type_text=result.type_text) if is_alias else value).array())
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


def read_unbound(
    module: Module, function: Statement, symbols: Mapping[str, Statement], lenient: bool = False
) -> tuple[Reader, list[int]]:
    """The function with stand-ins for its dynamic sizes, and their primes."""
    stand_ins = StandIns(function)
    for _ in range(MAX_READINGS):
        shapes = list(map(stand_ins.shape_of, function.blocks[0].arguments))
        try:
            return Reader(module, function, symbols, shapes, stand_ins if lenient else None), stand_ins.primes
        except _Located as error:
            if not stand_ins.unify(error.sizes):
                raise TilekitError(str(error)) from error
    raise module.refusal(function, f"it ties over {MAX_READINGS} dynamic sizes together. Export it with static shapes.")


def _finished(reader: Reader, unbound: Unbound | None = None) -> Model:
    inputs = [*(node.name for node in reader.inputs), *reader.extra_inputs]
    return finish(reader.b, inputs, [node.name for node in reader.outputs], unbound)


def _bound(module: Module, function: Statement, symbols: Mapping[str, Statement], shapes: Sequence[Shape]) -> Model:
    try:
        return _finished(Reader(module, function, symbols, shapes))
    except _Located as error:
        raise TilekitError(f"The shapes {', '.join(map(str, shapes))} do not suit the model. {error}") from error


def _chosen(module: Module, name: str | None) -> Statement:
    """A damaged part is never passed over if it may hold the function that is meant."""
    named = [each for each in module.functions if each.attributes.get("sym_name") == (name or "main")]
    public = [each for each in module.functions if each.attributes.get("sym_visibility") != "private"]
    for damage in module.damaged if not named else ():
        is_first = name is None and damage.start < (public or list(module.functions))[0].start
        if is_first or f"@{name or 'main'}(" in module.text[damage.start : damage.end]:
            raise module.unparsed(damage.position, damage.cause)
    if name is not None and not named:
        raise unknown("function", name, (each.attributes.get("sym_name") for each in module.functions))
    return (named or public or list(module.functions))[0]


def model_of(module: Module, name: str | None) -> Model:
    """The model of the function with this name, or else of ``@main``, or of the first public function."""
    chosen = _chosen(module, name)
    function, symbols = harness.entry_point(chosen), module.functions[chosen]
    reader, primes = read_unbound(module, function, symbols)
    if not reader.outputs:
        raise module.refusal(function, "it returns nothing. Export it on tensors, before bufferization.")
    bound = functools.partial(_bound, module, function, symbols)
    return _finished(reader, Unbound(tuple(primes), bound) if primes else None)
