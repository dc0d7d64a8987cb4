"""A linalg op's loop nest as whole-tensor nodes. Every operand is laid out with one axis for each loop."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tilekit.hardware.dtypes import numpy_dtype
from tilekit.kernel.formula import convert
from tilekit.model.builder import Builder, SizeMismatch, common_shape
from tilekit.model.meaning import REDUCERS, ancestry
from tilekit.model.mlir.ir import Affine
from tilekit.model.mlir.named import Body, Maps
from tilekit.model.mlir.scalars import ceil_divide
from tilekit.model.mlir.windows import windowed
from tilekit.model.node import Node, is_float

MAX_FOLD_STEPS = 2**24


def affine_node(b: Builder, expression: Affine, variables: Sequence[Node]) -> Node:
    """The value of an index. Symbols are the last of `variables`, and never mix with loops."""
    if isinstance(expression, int):
        return variables[expression]
    kind, *parts = expression
    if kind in ("constant", "symbol"):
        return b.scalar(parts[0], "int64") if kind == "constant" else variables[parts[0]]
    left, right = (affine_node(b, part, variables) for part in parts)
    return ceil_divide(b, left, right) if kind == "ceil_divide" else b.map(kind, [left, right])


class Nest:
    """The loops of one op. `reductions` gathers the nodes that reduce over them."""

    def __init__(self, b: Builder, operands: Sequence[Node], maps: Maps) -> None:
        self.b, self.operands, self.maps = b, operands, maps
        sizes: dict[int, int] = {}
        for operand, indices in zip(operands, maps, strict=True):
            for size, index in zip(operand.shape, indices, strict=True):
                if isinstance(index, int) and sizes.setdefault(index, size) != size:
                    raise SizeMismatch(f"Its operands give loop {index} two lengths.", sizes[index], size)
        self.sizes = [sizes[loop] for loop in range(len(sizes))]
        self.reductions: list[Node] = []

    def index(self, loop: int) -> Node:
        return self.b.iota(self.sizes[loop], loop, len(self.sizes))

    def _laid_out(self, x: Node, indices: Sequence[Affine]) -> Node:
        b, loops = self.b, [index for index in indices if isinstance(index, int)]
        if b.unbroadcast(x).op == "scalar":
            return b.unbroadcast(x)
        if len(set(loops)) == len(loops) and all(isinstance(each, int) or each[0] == "constant" for each in indices):
            x = b.slice(x, [(0, n, 1) if isinstance(at, int) else (at[1], 1, 1) for at, n in zip(indices, x.shape)])
            labels = [index if isinstance(index, int) else ("fixed", axis) for axis, index in enumerate(indices)]
            return b.unbroadcast(b.arrange(x, labels, range(len(self.sizes))))
        positions = [self.index(loop) for loop in range(len(self.sizes))]
        return b.gather(x, [affine_node(b, index, positions) for index in indices])

    def results(self, body: Body, count: int) -> list[Node]:
        """The values of the last `count` operands after the loops."""
        b, every = self.b, range(len(self.sizes))
        if (len(self.operands), count) == (3, 1) and (slid := self._windowed(body)):
            return [slid]
        args = [self._laid_out(x, indices) for x, indices in zip(self.operands, self.maps)]
        targets = list(zip(self.operands[-count:], self.maps[-count:]))
        for target, indices in targets:
            if any(not isinstance(at, int) and (at, n) != (("constant", 0), 1) for at, n in zip(indices, target.shape)):
                raise ValueError("it scatters into its result, which tilekit does not follow")
        dropped = {tuple(loop for loop in every if loop not in at and self.sizes[loop] > 1) for _, at in targets}
        if len(dropped) > 1:
            raise ValueError("its results are reduced along different loops")
        (axes,) = dropped
        kept = [1 if loop in axes else size for loop, size in enumerate(self.sizes)]
        if axes and (len(args), count) == (3, 1) and (product := self._product(body, args, axes)):
            values = [product]
        else:
            values = self._reduced(body, args[:-count], args[-count:], axes, kept) if axes else body(args)
        results = []
        for value, (_, indices) in zip(values, targets, strict=True):
            labels = [index if isinstance(index, int) else ("fixed", axis) for axis, index in enumerate(indices)]
            results.append(b.arrange(b.broadcast(value, kept), every, labels))
        return results

    def _kind(self, body: Body) -> str | None:
        """ "product" if the body adds up its two inputs' products, or else the op that combines its first inputs."""
        b = self.b
        *probes, carry = (b.add("empty", (), (), each.dtype) for each in self.operands)
        (result,) = body([*probes, carry])
        terms = [b.nodes[name] for name in result.args if name != carry.name]
        if len(terms) != 1 or len(result.args) != 2:
            return None
        if terms[0] is probes[0]:
            return result.op
        factors = {each.args[0] if each.op == "cast" else each.name for each in map(b.nodes.__getitem__, terms[0].args)}
        return (
            "product"
            if (result.op, terms[0].op, factors) == ("add", "multiply", {each.name for each in probes})
            else None
        )

    def _windowed(self, body: Body) -> Node | None:
        b, (image, taps, start) = self.b, self.operands
        if all(isinstance(index, int) or index[0] == "constant" for index in self.maps[0]):
            return None
        kind = self._kind(body)
        if kind != "product" and (kind not in ("maximum", "add") or not is_float(start.dtype)):
            return None
        result = windowed(b, kind, image, taps, self.maps, self.sizes, start.dtype)
        combine = "add" if kind == "product" else kind
        return result if not result or _is_neutral(b.unbroadcast(start), combine) else b.map(combine, [result, start])

    def _product(self, body: Body, args: list[Node], axes: tuple[int, ...]) -> Node | None:
        """The result if the op is a matmul, at the full size of its operands, even where they repeat a value."""
        b, every = self.b, range(len(self.sizes))
        spans = [[loop for loop in every if _mentions(indices, loop)] for indices in self.maps[:2]]
        if not all(set(axes) <= set(span) for span in spans):
            return None
        if self._kind(body) != "product":
            return None
        dtype = args[2].dtype
        full = []
        for arg, operand, indices, span, other in zip(args, self.operands, self.maps, spans, spans[::-1]):
            if arg.op == "scalar":
                arg = self._laid_out(b.weight(np.broadcast_to(convert(arg.detail, arg.dtype), operand.shape)), indices)
            batch = set(other) - set(axes)  # one matrix may serve a whole batch
            shape = tuple(self.sizes[loop] if loop in span and loop not in batch else 1 for loop in every)
            full.append(b.broadcast(b.cast(arg, dtype), common_shape([arg.shape, shape])))
        if spans[0] == spans[1]:  # dot products, which the vector cores take
            total = b.reduce("add", b.broadcast(b.map("multiply", full), self.sizes), axes)
        else:
            total = b.contract(full[0], full[1], axes, dtype)
        self.reductions.append(total)
        return total if _is_neutral(args[2], "add") else b.map("add", [total, args[2]])

    def _reduced(
        self, body: Body, inputs: list[Node], starts: list[Node], axes: tuple[int, ...], kept: list[int]
    ) -> list[Node]:
        b = self.b
        before = _Known(b)
        carries = [b.add("empty", (), kept, start.dtype) for start in starts]
        yields = body(inputs + carries)
        carried = {carry.name for carry in carries}
        steps = []
        for node in ancestry(b.nodes, [each.name for each in yields], before):
            if carried.intersection(node.args):
                carried.add(node.name)
                steps.append(node)
        results = []
        for number, (start, carry, result) in enumerate(zip(starts, carries, yields, strict=True)):
            terms = [b.nodes[name] for name in result.args if name not in carried]
            if result.op in REDUCERS and carry.name in result.args and len(terms) == 1:
                total = self._combined(result.op, terms[0], axes)
                self.reductions.append(total)
                results.append(total if _is_neutral(start, result.op) else b.map(result.op, [total, start]))
                continue
            if math.prod(self.sizes[axis] for axis in axes) > MAX_FOLD_STEPS and len(yields) == 1:
                raise ValueError(f"a reduction with a body of its own may take {MAX_FOLD_STEPS:,} steps")
            used = [*(name for step in steps for name in step.args), *(each.name for each in yields)]
            rest = list(dict.fromkeys(name for name in used if name not in carried))
            names = tuple(carry.name for carry in carries), (*(each.name for each in yields), *rest)
            detail = (axes, tuple(self.sizes[axis] for axis in axes), tuple(map(tuple, steps)), *names, number)
            results.append(b.add("fold", [*starts, *(b.nodes[name] for name in rest)], kept, start.dtype, detail))
        return results

    def _combined(self, op: str, term: Node, axes: tuple[int, ...]) -> Node:
        b = self.b
        if op == "add" and term.op == "multiply":
            left, right = factors = [b.nodes[name] for name in term.args]
            spans = all(x.shape and x.shape[axis] == self.sizes[axis] for x in factors for axis in axes)
            if spans and left.shape != right.shape:
                return b.contract(left, right, axes, term.dtype)
        own = term.shape or (1,) * len(self.sizes)
        shape = [self.sizes[loop] if loop in axes else size for loop, size in enumerate(own)]
        return b.reduce(op, b.broadcast(term, shape), axes)


def _mentions(index: Affine | Sequence[Affine], loop: int) -> bool:
    """Whether an index, or any of a map's, depends on a loop."""
    if isinstance(index, int):
        return index == loop
    if index and isinstance(index[0], str):
        return index[0] not in ("constant", "symbol") and _mentions(index[1:], loop)
    return any(_mentions(each, loop) for each in index)


class _Known:
    """The nodes of earlier statements, without copying their names."""

    def __init__(self, b: Builder) -> None:
        self.b = b

    def __contains__(self, name: object) -> bool:
        return self.b.nodes[str(name)].statement < self.b.statement


def _is_neutral(start: Node, op: str) -> bool:
    if start.op != "scalar":
        return False
    if op in ("maximum", "minimum", "fmax", "fmin") and start.dtype != "bool":
        dtype = numpy_dtype(start.dtype)
        low, high = (-np.inf, np.inf) if is_float(start.dtype) else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return math.isnan(start.detail) if op[0] == "f" else start.detail == (low if op == "maximum" else high)
    return start.detail == (op in ("multiply", "logical_and", "minimum"))
