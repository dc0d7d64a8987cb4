"""The one adapter to xDSL: it parses the text, and is taught the forms of linalg, arith and math that it lacks."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any

from xdsl.context import Context
from xdsl.dialects import builtin, get_all_dialects
from xdsl.ir import Attribute, Operation, Region, SSAValue
from xdsl.ir.affine import AffineBinaryOpExpr, AffineConstantExpr, AffineDimExpr
from xdsl.parser import Parser
from xdsl.utils.exceptions import ParseError

from tilekit.errors import TilekitError
from tilekit.model.mlir.ir import TYPE_NAMES, Affine, Block, Module, Statement, Value
from tilekit.model.mlir.literals import Masked, masked

_OURS = ("linalg", "arith", "math")
_SAME_SYNTAX = {"util.func": "func.func", "util.return": "func.return", "util.call": "func.call"}
_AFFINE = {"Add": "add", "Mul": "multiply", "Mod": "remainder", "FloorDiv": "floor_divide", "CeilDiv": "ceil_divide"}
_SETTING = re.compile(r"(indexing_maps|dimensions|permutation|attrs|kind|cast)\s*=")
_SHORT_BODY = re.compile(r"\{\s*(\w+\.\w+)\s*(\{[^{}]*\})?\s*\}")
_WORD_IN_BRACKETS = re.compile(r"(?:dimension\(|<)\s*(\w+)\s*[)>]")
_FLAGS = re.compile(r"(fastmath|overflow)<[\w, ]*>|(exact|nneg|to_nearest_\w+|downward|upward|toward_zero)\b")
_ROUNDING_MODES = ("to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away")
_GENERIC_FORM = "If it is valid, print the file with mlir-opt --mlir-print-op-generic and load that."


@functools.cache
def _op_type(name: str) -> Any:
    """An op that xDSL does not verify, since it rejects valid IR."""

    def parse_custom(cls: Any, parser: _Parser) -> Operation:
        structured = name.startswith("linalg.") and name not in ("linalg.yield", "linalg.index")
        return cls.create(**(parser.structured_op() if structured else parser.scalar_op(name)))

    return type("Unverified", (builtin.UnregisteredOp.with_name(name),), {"parse": classmethod(parse_custom)})


class _Parser(Parser):
    def __init__(self, source: Masked) -> None:
        context = Context(allow_unregistered=True)
        for name, factory in get_all_dialects().items():
            if name in ("builtin", "func", "tensor", "scf", "cf", "affine", "memref", "ml_program", "bufferization"):
                context.register_dialect(name, factory)
        super().__init__(context, source.text)
        self.source, self.current = source, ""
        self.spans: dict[Operation, tuple[int, int]] = {}
        self.names: dict[SSAValue, str] = {}

    def parse_operation(self) -> Operation:
        start, op = self.pos, super().parse_operation()
        end = self.pos
        while self.source.text[end - 1].isspace():
            end -= 1
        self.spans[op] = start, self.source.locations.get(end + 1, end)
        return op

    def _register_ssa_definition(self, name: str, values: Sequence[SSAValue], span: Any) -> None:
        super()._register_ssa_definition(name, values, span)
        self.names |= {value: f"%{name}#{n}" if len(values) > 1 else f"%{name}" for n, value in enumerate(values)}

    def _get_op_by_name(self, name: str) -> Any:
        self.current, name = name, _SAME_SYNTAX.get(name, name)
        generic = self.source.text[self.pos - 1 : self.pos + 1] == '"('
        if name not in ("builtin.module", "func.func") and (generic or name.split(".")[0] in _OURS):
            return _op_type(name)
        found = super()._get_op_by_name(name)
        if issubclass(found, builtin.UnregisteredOp):
            self.raise_error("tilekit does not know this op's syntax")
        return found

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.source.text, self.pos):
            self._resume_from(found.end())
        return found

    def _types(self) -> list[Attribute]:
        return self.parse_comma_separated_list(self.Delimiter.NONE, self.parse_type)

    def _operands(self) -> list[SSAValue]:
        operands: list[SSAValue] = []
        while named := self.parse_optional_unresolved_operand():
            defined = self.ssa_values.get(named.operand_name, ())
            if named.index >= len(defined):
                self.raise_error(f"{named.span.text} is used before it is defined", named.span)
            operands.append(defined[named.index])
            if not self.parse_optional_punctuation(","):
                break
        return operands

    def _group(self, keyword: str) -> list[SSAValue]:
        if not self.parse_optional_keyword(keyword):
            return []
        self.parse_punctuation("(")
        operands = self._operands()
        if operands:
            self.parse_punctuation(":")
            self._types()
        self.parse_punctuation(")")
        return operands

    def _settings(self, attributes: dict[str, Attribute]) -> None:
        """Whatever stands around ``ins(...) outs(...)``, in the spelling of any version."""
        while not re.match(r"\{\s*[\^%]", self.source.text[self.pos : self.pos + 200]):
            if found := self._take(_SETTING):
                attributes[found[1]] = self.parse_attribute()
            elif found := self._take(_SHORT_BODY):
                attributes["body"] = builtin.StringAttr(found[1])
            elif found := self._take(_WORD_IN_BRACKETS):
                attributes["kind" if found[0][0] == "<" else "dimension"] = builtin.StringAttr(found[1])
            elif more := self.parse_optional_attr_dict():
                attributes |= more
            else:
                return

    def structured_op(self) -> dict[str, Any]:
        attributes: dict[str, Attribute] = {}
        self._settings(attributes)
        inputs, outputs = self._group("ins"), self._group("outs")
        if not outputs:
            self.raise_error("expected ins(...) outs(...)")
        self._settings(attributes)
        arguments = self.parse_optional_comma_separated_list(self.Delimiter.PAREN, self.parse_argument)
        region = self.parse_optional_region(arguments)
        if self.parse_optional_punctuation("->"):
            _ = self.parse_optional_comma_separated_list(self.Delimiter.PAREN, self.parse_type) or self._types()
        return {
            "operands": inputs + outputs,
            "result_types": [each.type for each in outputs if isinstance(each.type, builtin.TensorType)],
            "attributes": attributes,
            "regions": [] if region is None else [region],
        }

    def scalar_op(self, name: str) -> dict[str, Any]:
        attributes: dict[str, Any] = {}
        if name == "arith.constant":
            self.parse_optional_attr_dict()
            value: Any = self.parse_attribute()
            literal = self.source.literals[value.data] if isinstance(value, builtin.StringAttr) else None
            kind = value.type if literal is None else Parser(self.ctx, literal.type_text).parse_type()
            return {"attributes": {"value": value}, "result_types": [kind]}
        if name == "linalg.index":
            attributes["dim"] = builtin.IntegerAttr(self.parse_integer(), 64)
        elif name.startswith("arith.cmp"):
            attributes["predicate"] = builtin.StringAttr(self.parse_identifier())
            self.parse_punctuation(",")
        operands = self._operands()
        if name == "math.clampf" and self.parse_optional_keyword("to"):
            self.parse_punctuation("[")
            operands += self._operands()
            self.parse_punctuation("]")
        while flag := self._take(_FLAGS):
            if flag[0] in _ROUNDING_MODES:
                attributes["roundingmode"] = builtin.IntegerAttr(_ROUNDING_MODES.index(flag[0]), 32)
        self.parse_optional_attr_dict()
        self.parse_punctuation(":")
        types = self._types()
        kind = self.parse_type() if self.parse_optional_keyword("to") else types[0 if name == "math.fpowi" else -1]
        if name.startswith(("arith.cmp", "math.is")):
            kind = builtin.TensorType(builtin.i1, kind.shape) if isinstance(kind, builtin.TensorType) else builtin.i1
        return {"operands": operands, "attributes": attributes, "result_types": [kind] * (name != "linalg.yield")}


def _affine(expression: Any) -> Affine:
    if isinstance(expression, AffineDimExpr):
        return expression.position
    if isinstance(expression, AffineConstantExpr):
        return "constant", expression.value
    if isinstance(expression, AffineBinaryOpExpr):
        return _AFFINE[expression.kind.name], _affine(expression.lhs), _affine(expression.rhs)
    return "symbol", expression.position


class _Converter:
    def __init__(self, parser: _Parser) -> None:
        self.parser = parser
        self.values: dict[SSAValue, Value] = {}
        self.types: dict[Attribute, tuple[str, tuple[int | None, ...], str | None]] = {}

    def value(self, value: SSAValue) -> Value:
        if value not in self.values:
            kind: Any = value.type
            if kind not in self.types:
                tensor = isinstance(kind, builtin.TensorType)
                shape = tuple(None if size < 0 else size for size in kind.get_shape()) if tensor else ()
                element = str(kind.element_type if tensor else kind).replace("index", "i64").replace("si", "i")
                self.types[kind] = str(kind), shape, TYPE_NAMES.get(element)
            self.values[value] = Value(self.parser.names.get(value, ""), *self.types[kind])
        return self.values[value]

    def attribute(self, given: Any) -> Any:
        if isinstance(given, builtin.IntegerAttr | builtin.FloatAttr):
            return given.value.data
        if isinstance(given, builtin.StringAttr):
            return self.parser.source.literals.get(given.data, given.data)
        if isinstance(given, builtin.ArrayAttr):
            return tuple(map(self.attribute, given.data))
        if isinstance(given, builtin.DenseArrayBase):
            return tuple(given.get_values())
        if isinstance(given, builtin.AffineMapAttr):
            return tuple(map(_affine, given.data.results))
        if isinstance(given, builtin.SymbolRefAttr):
            return given.string_value()
        return given.value.data if isinstance(given, builtin.UnregisteredAttr) else None

    def blocks(self, regions: Sequence[Region]) -> list[Block]:
        return [
            Block(list(map(self.value, block.args)), list(map(self.statement, block.ops)))
            for region in regions
            for block in region.blocks
        ]

    def statement(self, op: Operation) -> Statement:
        name = op.op_name.data if isinstance(op, builtin.UnregisteredOp) else op.name
        attributes = {key: self.attribute(each) for key, each in (op.attributes | op.properties).items()}
        operands, results = (list(map(self.value, values)) for values in (op.operands, op.results))
        return Statement(
            name, operands, results, attributes, self.blocks(op.regions), *self.parser.spans.get(op, (0, 0))
        )


def parse(text: str, origin: str) -> Module:
    """The functions of a module, by name."""
    module, source, parser = Module(text, origin), masked(text, origin), None
    try:
        parser = _Parser(source)
        top = _Converter(parser).statement(parser.parse_module())
    except Exception as error:  # on damaged text, xDSL raises errors of many kinds
        located = isinstance(error, ParseError)
        offset = error.span.start if located else parser.pos if parser else 0  # type: ignore[attr-defined]
        cause = error.msg if located else f"{type(error).__name__}: {error}"  # type: ignore[attr-defined]
        near = f", in or after {parser.current}" if parser and parser.current else ""
        raise TilekitError(
            f"Line {module.line(offset)} of {origin} cannot be parsed{near}: {cause!s:.300}. {_GENERIC_FORM}"
        ) from error
    for statement in top.walk():
        if statement.name == "func.func" and statement.blocks and statement.blocks[0].statements:
            module.functions.setdefault(statement.attributes["sym_name"], statement)
    if not module.functions:
        raise TilekitError(f"No func.func with a body is in {origin}. Export the model as linalg on tensors.")
    return module
