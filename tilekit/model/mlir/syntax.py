"""The one adapter to xDSL: it parses the text, and is taught the forms of linalg, arith and math that it lacks."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from xdsl.context import Context
from xdsl.dialects import builtin, get_all_dialects
from xdsl.ir import Attribute, Operation, Region, SSAValue
from xdsl.ir.affine import AffineBinaryOpExpr, AffineConstantExpr, AffineDimExpr
from xdsl.parser import Parser
from xdsl.utils.exceptions import ParseError
from xdsl.utils.lexer import Span

from tilekit.errors import TilekitError
from tilekit.model.mlir import loose
from tilekit.model.mlir.ir import TYPE_NAMES, Affine, Block, Damage, Module, Statement, Value
from tilekit.model.mlir.literals import Masked, masked

_OURS = ("linalg", "arith", "math")
_SAME_SYNTAX = {"util.func": "func.func", "util.return": "func.return", "util.call": "func.call"}
_AFFINE = {"Add": "add", "Mul": "multiply", "Mod": "remainder", "FloorDiv": "floor_divide", "CeilDiv": "ceil_divide"}
_SETTING = re.compile(r"(indexing_maps|dimensions|permutation|attrs|kind|cast)\s*=")
_SHORT_BODY = re.compile(r"\{\s*(\w+\.\w+)\s*(\{[^{}]*\})?\s*\}")
_WORD_IN_BRACKETS = re.compile(r"(?:dimension\(|<)\s*(\w+)\s*[)>]")
_FLAGS = re.compile(r"(fastmath|overflow)<[\w, ]*>|(exact|nneg|to_nearest_\w+|downward|upward|toward_zero)\b")
_ROUNDING_MODES = ("to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away")
_SPLIT = re.compile(r"^[ \t]*// -----[ \t]*$", re.MULTILINE)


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
        self.source = source
        self.unreadable: dict[int, tuple[int, str]] = {}  # by an op's start: where its syntax failed, and why
        self.loose_settings: dict[Operation, dict[str, Any]] = {}
        self._failed_regions: set[int] = set()  # trying one again would double the work at each level
        self._guessed: set[SSAValue] = set()  # values whose types their first use will tell
        self.spans: dict[Operation, tuple[int, int]] = {}
        self.names: dict[SSAValue, str] = {}

    @contextlib.contextmanager
    def _restoring_scope(self) -> Iterator[None]:
        """A region that fails to parse leaves its names behind."""
        scope, count, state = self.ssa_values, len(self.ssa_values), self._parser_state
        blocks, forward, dialects = self.blocks, self.forward_block_references, list(state.dialect_stack)
        try:
            yield
        except Exception:
            self.ssa_values = dict(itertools.islice(scope.items(), count))
            self.blocks, self.forward_block_references, state.dialect_stack[:] = blocks, forward, dialects
            raise

    def parse_operation(self) -> Operation:
        """An op that cannot be parsed is read loosely. It stops only a function that needs its results."""
        start = self.pos
        if start not in self.unreadable:
            try:
                with self._restoring_scope():
                    op = super().parse_operation()
                    if not loose.BOUNDARY.match(self.source.text, self.pos):
                        self.raise_error("the op goes on past its end")
            except Exception as error:  # on text that it does not expect, xDSL raises errors of many kinds
                self.unreadable[start] = _failure(error, self.pos)
        if start in self.unreadable:
            op = self._loose_op(start)
        end = self.pos
        while self.source.text[end - 1].isspace():
            end -= 1
        self.spans[op] = start, self.source.locations.get(end + 1, end)
        return op

    def _loose_op(self, start: int) -> Operation:
        text, regions = self.source.text, []
        declared: set[str] = set()
        if not (head := loose.HEAD.match(text, start)):
            self.raise_error(self.unreadable[start][1], start)

        def read_region(at: int, header: str) -> int | None:
            """Names that the header is the first to mention are the region's arguments."""
            if at in self._failed_regions:
                return None
            new = [name for name in loose.VALUE.finditer(header) if name[1] not in self.ssa_values]
            first = {name[1]: name for name in reversed(new)}
            arguments = [self._argument(head.end(), name) for name in new if first[name[1]] is name]
            with contextlib.suppress(Exception), self._restoring_scope():
                self._resume_from(at)
                regions.append(self.parse_region(None if re.match(r"\{\s*\^", text[at : at + 400]) else arguments))
                declared.update(first)
                return text.rindex("}", at, self.pos) + 1
            self._failed_regions.add(at)
            return None

        end, header = loose.scan(text, head.end(), read_region)
        if header.count("{") > header.count("}") and end == len(text):
            self.raise_error("the file ends before this op's braces close", start)
        settings = loose.settings(header)
        mentioned = [(name, int(index or 0)) for name, index in loose.VALUE.findall(header) if name not in declared]
        operands = [self.ssa_values[name][index] for name, index in mentioned if self.ssa_values.get(name, ())[index:]]
        results = [
            (name, int(count or 1)) for name, count in re.findall(r"%([\w$.-]+)(?::(\d{1,4}))?", head["results"] or "")
        ]
        count = sum(size for _, size in results)
        types = self._last_types(head.end(), header, count)
        if count and (literal := self.source.literals.get(settings.get("value", ""))) and not loose.TYPE.search(header):
            with contextlib.suppress(ParseError):
                types[-1] = self._type_of(literal.type_text)
        op = _op_type(_SAME_SYNTAX.get(head["name"], head["name"])).create(
            operands=operands, result_types=types, regions=regions
        )
        self._guessed.update(op.results)
        supply = iter(op.results)
        for name, size in results:
            self._register_ssa_definition(
                name, list(itertools.islice(supply, size)), Span(start, end, self.lexer.input)
            )
        self.loose_settings[op] = settings | {"is_whole": len(operands) == len(mentioned)}
        self._resume_from(end)
        return op

    def _argument(self, offset: int, name: re.Match[str]) -> Any:
        kind = builtin.NoneType()
        if colon := re.match(r"\s*:\s*", name.string[name.end() : name.end() + 20]):
            kind = self._type_at(offset + name.end() + colon.end()) or kind
        return self.Argument(Span(offset + name.start(), offset + name.end(), self.lexer.input), kind)

    def _type_at(self, position: int) -> Any:
        with contextlib.suppress(Exception):
            self._resume_from(position)
            return self.parse_type()
        return None

    def _type_of(self, text: str) -> Attribute:
        parser = Parser(self.ctx, text)
        parser.attribute_aliases = self.attribute_aliases
        return parser.parse_type()

    def _last_types(self, offset: int, header: str, count: int) -> list[Attribute]:
        """An op's result types are the last that it writes, in nearly every dialect."""
        types, done = [builtin.NoneType()] * count, 0
        for found in loose.TYPE.finditer(header) if count else ():
            if offset + found.start() >= done and (kind := self._type_at(offset + found.start())) is not None:
                types.append(kind)
                done = self.pos
        return list(types[len(types) - count :])

    def _learn_type(self, value: SSAValue, kind: Attribute) -> None:
        if value in self._guessed or isinstance(value.type, builtin.NoneType):
            self._guessed.discard(value)
            value._type = kind

    def resolve_operand(self, operand: Any, type: Any) -> Any:
        defined = self.ssa_values.get(operand.operand_name, ())
        if operand.index >= len(defined):
            self.raise_error(f"{operand.span.text} is used before it is defined", operand.span)
        self._learn_type(defined[operand.index], type)
        return super().resolve_operand(operand, type)

    def parse_optional_attribute(self) -> Attribute | None:
        attribute = super().parse_optional_attribute()
        if isinstance(attribute, builtin.UnregisteredAttr) and self.parse_optional_punctuation(":"):
            self.parse_type()
        return attribute

    def _parse_alias_def(self) -> None:
        """An alias that cannot be read stays undefined, and so stops only the ops that use it."""
        start = self.pos
        with contextlib.suppress(Exception):
            super()._parse_alias_def()
            if loose.BOUNDARY.match(self.source.text, self.pos):
                return
        self._resume_from(loose.scan(self.source.text, start + 1, lambda at, header: None).end)

    def _register_ssa_definition(self, name: str, values: Sequence[SSAValue], span: Any) -> None:
        super()._register_ssa_definition(name, values, span)
        self.names |= {value: f"%{name}#{n}" if len(values) > 1 else f"%{name}" for n, value in enumerate(values)}

    def _get_op_by_name(self, name: str) -> Any:
        name = _SAME_SYNTAX.get(name, name)
        generic = self.source.text[self.pos - 1 : self.pos + 1] == '"('
        if name in ("linalg.pack", "linalg.unpack") and not generic:
            self.raise_error("tilekit reads this op loosely")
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
            for operand, kind in zip(operands, self._types()):
                self._learn_type(operand, kind)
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
            kind = value.type if literal is None else self._type_of(literal.type_text)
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
        for operand in operands if len(types) == 1 and name != "arith.select" else ():
            self._learn_type(operand, types[0])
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
    def __init__(self, parser: _Parser, offset: int) -> None:
        self.parser, self.offset = parser, offset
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
        start, end = self.parser.spans.get(op, (0, 0))
        if op in self.parser.loose_settings:
            attributes, (position, cause) = self.parser.loose_settings[op], self.parser.unreadable[start]
            attributes |= {"sym_name": attributes.get("symbol"), "callee": attributes.get("symbol")}
            attributes["value"] = self.parser.source.literals.get(attributes.get("value", ""), attributes.get("value"))
            attributes["unreadable"] = position + self.offset, cause
        blocks = self.blocks(op.regions)
        return Statement(name, operands, results, attributes, blocks, start + self.offset, end + self.offset)


def _failure(error: Exception, position: int) -> tuple[int, str]:
    if isinstance(error, ParseError):
        return error.span.start, error.msg
    return position, f"{type(error).__name__}: {error}"


def _register(module: Module, container: Statement) -> None:
    """A function sees the symbols of the module that it stands in."""
    symbols: dict[str, Statement] = {}
    for statement in (each for block in container.blocks for each in block.statements):
        if isinstance(name := statement.attributes.get("sym_name"), str):
            symbols.setdefault(name, statement)
        if statement.name != "func.func":
            _register(module, statement)
        elif statement.blocks and statement.blocks[0].statements:
            module.functions[statement] = symbols
        elif "unreadable" in statement.attributes and "{" in module.text[statement.start : statement.end]:
            module.damaged.append(Damage(statement.start, statement.end, *statement.attributes["unreadable"]))


def parse(text: str, origin: str) -> Module:
    """The functions of a file, whose parts between ``// -----`` lines are separate modules."""
    module, lines_before = Module(text, origin), 0
    cuts = [0, *(found.start() for found in _SPLIT.finditer(text)), len(text)]
    for start, end in itertools.pairwise(cuts):
        source, parser = masked(text[start:end], origin, lines_before), None
        lines_before += text.count("\n", start, end)
        try:
            parser = _Parser(source)
            if source.text.strip():
                _register(module, _Converter(parser, start).statement(parser.parse_module()))
        except Exception as error:  # on damaged text, xDSL raises errors of many kinds
            position, cause = _failure(error, parser.pos if parser else 0)
            module.damaged.append(Damage(start, end, start + position, cause))
    if not module.functions and module.damaged:
        raise module.unparsed(module.damaged[0].position, module.damaged[0].cause)
    if not module.functions:
        raise TilekitError(f"No func.func with a body is in {origin}. Export the model as linalg on tensors.")
    return module
