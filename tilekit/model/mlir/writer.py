"""Nodes as MLIR text, in the forms that MLIR 19 to 24 all accept."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tilekit.hardware.dtypes import itemsize
from tilekit.kernel.formula import convert
from tilekit.model.mlir.ir import TYPE_NAMES, Value
from tilekit.model.mlir.reader import DIVISIBLE, Reader
from tilekit.model.mlir.scalars import COMPARISONS, ON_BOOLEANS, ON_FLOATS, ON_INTEGERS
from tilekit.model.node import Node, Shape, is_float

_TYPES = {dtype: name for name, dtype in TYPE_NAMES.items()}
_NEUTRAL = {"add": 0, "multiply": 1, "maximum": -math.inf, "minimum": math.inf, "fmax": math.nan, "fmin": math.nan}
_NEUTRAL["logical_and"] = 1


class Unwritable(Exception):
    """Why a node cannot be written."""


class Written(NamedTuple):
    name: str
    type_text: str

    def __str__(self) -> str:
        return f"{self.name} : {self.type_text}"


class Writer:
    """Writes the lines that compute nodes, from the `known` values of the source and with names from `fresh`."""

    def __init__(
        self,
        reader: Reader,
        primes: Sequence[int],
        known: dict[str, Value],
        instead: dict[str, Node],
        fresh: Iterator[str],
    ) -> None:
        self.reader, self.primes, self.known, self.instead, self.fresh = reader, primes, known, instead, fresh
        self.lines: list[str] = []
        self.used: list[Value] = []
        self._written: dict[object, Written] = {}

    def type_of(self, shape: Shape, dtype: str) -> str:
        sizes = ("?" if any(size % prime == 0 for prime in self.primes) else size for size in shape)
        return f"tensor<{''.join(f'{size}x' for size in sizes)}{_TYPES[dtype]}>"

    def add(self, text: str, type_text: str) -> Written:
        written = Written(next(self.fresh), type_text)
        self.lines.append(f"{written.name} = {text}")
        return written

    def as_type(self, x: Written, type_text: str) -> Written:
        return x if x.type_text == type_text else self.add(f"tensor.cast {x} to {type_text}", type_text)

    def tensor(self, node: Node) -> Written:
        if node.name not in self._written:
            self._written[node.name] = self.as_type(self._value(node), self.type_of(node.shape, node.dtype))
        return self._written[node.name]

    def _value(self, node: Node) -> Written:
        if node.name in self.instead:
            return self.tensor(self.instead[node.name])
        source = self.known.get(node.name)
        if source is not None and source.type_text.startswith("tensor"):
            self.used.append(source)
            return Written(source.name, source.type_text)
        args, kind = [self.reader.b.nodes[name] for name in node.args], self.type_of(node.shape, node.dtype)
        if node.op == "softmax":
            operands = f"ins({self.tensor(args[0])}) outs({self._empty(node)})"
            return self.add(f"linalg.softmax dimension({node.detail[0]}) {operands} -> {kind}", kind)
        if node.op == "reshape":
            return self._reshape(self.tensor(args[0]), args[0].shape, node.shape, node.dtype)
        if node.op == "transpose":
            operands = f"ins({self.tensor(args[0])}) outs({self._empty(node)})"
            return self.add(f"linalg.transpose {operands} permutation = {list(node.detail)}", kind)
        return self._generic(node, args if node.op != "scalar" else [node])

    def _size(self, size: int) -> str | int:
        """A static size, or the name of a dynamic one."""
        if not any(size % prime == 0 for prime in self.primes):
            return size
        if ("size", size) not in self._written:
            for name, value in self.known.items():
                for axis, own in enumerate(self.reader.b.nodes[name].shape):
                    if (
                        value.shape[axis] is None
                        and own > DIVISIBLE
                        and size % own == 0
                        and own // DIVISIBLE in self.primes
                    ):
                        self.used.append(value)
                        index = self.add(f"arith.constant {axis} : index", "index").name
                        found = self.add(f"tensor.dim {value.name}, {index} : {value.type_text}", "index")
                        if size > own:
                            found = self.add(f"arith.muli {found.name}, {self._index(size // own)} : index", "index")
                        return self._written.setdefault(("size", size), found).name
            raise Unwritable("one of its dynamic sizes is no multiple of an earlier value's")
        return self._written["size", size].name

    def _index(self, size: int) -> str:
        known = self._size(size)
        return known if isinstance(known, str) else self.add(f"arith.constant {size} : index", "index").name

    def _empty(self, node: Node) -> Written:
        kind = self.type_of(node.shape, node.dtype)
        dynamic = [size for size in map(self._size, node.shape) if isinstance(size, str)]
        return self.add(f"tensor.empty({', '.join(dynamic)}) : {kind}", kind)

    def _reshape(self, x: Written, old: Shape, new: Shape, dtype: str) -> Written:
        kind = self.type_of(new, dtype)
        if len(old) > len(new) and (groups := _groups(old, new)) is not None:
            return self.add(f"tensor.collapse_shape {x.name} {groups} : {x.type_text} into {kind}", kind)
        if len(old) < len(new) and (groups := _groups(new, old)) is not None:
            sizes = ", ".join(map(str, map(self._size, new)))
            return self.add(
                f"tensor.expand_shape {x.name} {groups} output_shape [{sizes}] : {x.type_text} into {kind}", kind
            )
        flat = (math.prod(old),)
        return self._reshape(self._reshape(x, old, flat, dtype), flat, new, dtype)

    def _scalar(self, node: Node) -> str:
        source = self.known.get(node.name)
        if source is not None and source.type_text == _TYPES[node.dtype]:
            self.used.append(source)
            return source.name
        if node.name in self.reader.from_sizes and self.primes:
            raise Unwritable("it uses a number that is worked out from a dynamic size")
        return self._constant(node.detail, node.dtype)

    def _constant(self, number: float, dtype: str) -> str:
        bits = convert(number, dtype).tobytes()[::-1].hex().upper()
        text = f"0x{bits}" if is_float(dtype) else int(number)
        return self.add(f"arith.constant {text} : {_TYPES[dtype]}", _TYPES[dtype]).name

    def _generic(self, node: Node, args: Sequence[Node]) -> Written:
        """An elementwise op, a broadcast, a reduction or a matmul."""
        combine = {"matmul": "add"}.get(node.op) or (node.detail[0] if node.op == "reduce" else None)
        tensors, element, rank = [arg for arg in args if arg.op != "scalar"], _TYPES[node.dtype], len(node.shape)
        inputs, result = list(map(self.tensor, tensors)), self._empty(node)
        if combine is not None:
            if combine not in _NEUTRAL or (combine != "logical_and" and not is_float(node.dtype)):
                raise Unwritable(f"it shares an op with a reduction of {node.dtype}, which cannot be written back")
            start = self._constant(_NEUTRAL[combine], node.dtype)
            result = self.add(
                f"linalg.fill ins({start} : {element}) outs({result}) -> {result.type_text}", result.type_text
            )
        names = [next(self.fresh) for _ in range(len(tensors) + 1)]
        supply, body = iter(names), []

        def computed(op: str, operands: list[str], source: str) -> list[str]:
            name = next(self.fresh)
            body.append(f"  {name} = {self._scalar_text(op, operands, source, node.dtype)}")
            return [name]

        values = [self._scalar(arg) if arg.op == "scalar" else next(supply) for arg in args]
        space, loops = list(args[0].shape if node.op == "reduce" else node.shape), [list(range(rank))] * len(names)
        if node.op == "matmul":
            space.append(args[0].shape[-1])
            loops = [[*range(rank - 1), rank], [*range(rank - 2), rank, rank - 1], list(range(rank))]
            wide = [
                x if arg.dtype == node.dtype else computed("cast", [x], arg.dtype)[0] for x, arg in zip(values, args)
            ]
            values = computed("multiply", wide, node.dtype)
        if combine is not None:
            values = computed(combine, values + names[-1:], node.dtype)
        elif node.op not in ("broadcast", "scalar"):
            values = computed(node.op, values, args[-1].dtype if args else node.dtype)
        every = _listed(f"d{loop}" for loop in range(len(space)))
        indices = [
            [f"d{d}" if n == space[d] else "0" for d, n in zip(own, x.shape)] for own, x in zip(loops, (*tensors, node))
        ]
        maps = _listed(f"affine_map<({every}) -> ({_listed(each)})>" for each in indices)
        kinds = _listed('"parallel"' if f"d{loop}" in indices[-1] else '"reduction"' for loop in range(len(space)))
        ins = f" ins({_listed(x.name for x in inputs)} : {_listed(x.type_text for x in inputs)})" if inputs else ""
        header = f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}{ins} outs({result}) {{"
        block = _listed(f"{name}: {_TYPES[x.dtype]}" for name, x in zip(names, (*tensors, node)))
        lines = [
            header,
            f"^bb0({block}):",
            *body,
            f"  linalg.yield {values[0]} : {element}",
            f"}} -> {result.type_text}",
        ]
        return self.add("\n".join(lines), result.type_text)

    def _scalar_text(self, op: str, operands: list[str], source: str, dtype: str) -> str:
        if op in ("reciprocal", "square", "logical_not"):
            one = self._constant(1, dtype)
            op, operands = {"reciprocal": ("divide", [one, *operands]), "square": ("multiply", operands * 2)}.get(
                op, ("logical_xor", [one, *operands])
            )
        table = ON_FLOATS if is_float(source) else ON_BOOLEANS if source == "bool" else ON_INTEGERS
        name = next((name for name, meaning in table.items() if meaning == op), "arith.select" * (op == "where"))
        if test := next((short for short, meaning in COMPARISONS.items() if meaning == op), None):
            prefix = ("u" if test == "ne" else "o") if is_float(source) else "s" * (test not in ("eq", "ne"))
            name = f"arith.cmp{'f' if is_float(source) else 'i'} {prefix}{test},"
        if op == "cast" and is_float(dtype) and (not is_float(source) or itemsize(source) != itemsize(dtype)):
            widening = "extf" if itemsize(source) < itemsize(dtype) else "truncf"
            name = widening if is_float(source) else "uitofp" if source == "bool" else "sitofp"
            return f"arith.{name} {operands[0]} : {_TYPES[source]} to {_TYPES[dtype]}"
        if not name or source.startswith("uint"):
            raise Unwritable(f"it shares an op with {op}, which cannot be written back on its own")
        return f"{name} {_listed(operands)} : {_TYPES[source]}"


def _listed(parts: Iterable[str]) -> str:
    return ", ".join(parts)


def _groups(fine: Shape, coarse: Shape) -> list[list[int]] | None:
    """Which axes of `fine` make up each axis of `coarse`, if it only merges them."""
    groups, axes = [], list(range(len(fine)))
    for size in coarse:
        group = axes[:1]
        while math.prod(fine[axis] for axis in group) < size and len(group) < len(axes):
            group = axes[: len(group) + 1]
        if not group or math.prod(fine[axis] for axis in group) != size:
            return None
        groups.append(group)
        axes = axes[len(group) :]
    return [*groups[:-1], groups[-1] + axes] if groups else []


def fresh_names(text: str) -> Iterator[str]:
    """SSA names that the text does not use."""
    taken = set(re.findall(r"%raised\d+", text))
    return (name for number in itertools.count() if (name := f"%raised{number}") not in taken)
