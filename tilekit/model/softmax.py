"""Finds softmax and log-softmax by what the nodes compute, whichever ops spell them out.

Two identities do the work. ``exp(t) / sum(exp(t))`` is the softmax of `t`, whatever `t` is. And if `t` is ``x - m``
with `m` the maximum of `x` along the same axis, that is the softmax of `x` in its usual, stable form.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from tilekit.model.builder import Builder
from tilekit.model.indexing import Element, Follower, Position, any_element, finest, joined, laid_out
from tilekit.model.meaning import is_elementwise
from tilekit.model.model import Model, finish
from tilekit.model.node import Node, holds, is_float

SIGNS = {"add": (1, 1), "subtract": (1, -1), "negative": (-1,)}
MAX_TERMS = 8  # steps taken to expand a sum of terms
NEARBY = 4  # how many elementwise ops may hide a sum of exponentials from the report of near misses

_LOWEST = {"float16": -65504, "bfloat16": -3.3895e38, "float32": -3.4028e38, "float64": -1.7976e308}

Term = tuple[int, Element]


class Found(NamedTuple):
    """`root` is the softmax, along `axis`, of argument number `operand` of the elementwise op at `site`."""

    kind: str
    root: Node
    site: Element
    operand: int
    axis: int
    stable: bool


class Missed(NamedTuple):
    """`root` looks like a softmax and fails a check."""

    root: Node
    check: str
    reason: str


class _Fails(Exception):
    """The name of the check that failed, and why."""


def find(
    nodes: Mapping[str, Node], live: Collection[str], doubts: Mapping[str, str] | None = None
) -> tuple[list[Found], list[Missed]]:
    """Every softmax and near miss, in order. `doubts` says which reductions had the wrong iterator types."""
    matcher = _Matcher(nodes, doubts or {})
    found: list[Found] = []
    missed: list[Missed] = []
    for root in nodes.values():
        if root.op in ("divide", "multiply", "subtract", "add") and is_float(root.dtype):
            try:
                match = matcher.match(root)
            except _Fails as failure:
                if any(matcher.near_pool(arg) for arg in matcher.operands(any_element(root))):
                    missed.append(Missed(root, *failure.args))
                    matcher.seen.add(root.name)
                continue
            if match:
                matcher.seen.add(root.name)
                if root.name in live:
                    found.append(match)
                else:
                    missed.append(Missed(root, "result", "the result is computed, but never yielded or used"))
    return found, [miss for miss in missed if miss.root.name not in matcher.absorbed]


class _Matcher(Follower):
    def __init__(self, nodes: Mapping[str, Node], doubts: Mapping[str, str]) -> None:
        super().__init__(nodes)
        self.doubts = doubts
        self.seen: set[str] = set()  # roots already matched or reported
        self.absorbed: set[str] = set()  # partial sums inside a log-softmax

    def match(self, root: Node) -> Found | None:
        element = any_element(root)
        if any(self.nodes[arg].op == "scalar" for arg in root.args):
            return None
        if root.op in SIGNS:
            return self._log_softmax(element)
        first, second = self.operands(element, root.dtype)
        if root.op == "divide":
            return self._softmax(root, first, second)
        for numerator, factor in ((first, second), (second, first)):
            if divisor := self._inverted(factor, root.dtype):
                return self._softmax(root, numerator, divisor)
        if any(each.node.op == "exp" for each in (first, second)):
            raise _Fails("operation", "the exponential is multiplied by the sum, not divided by it")
        return None

    def _inverted(self, factor: Element, dtype: str) -> Element | None:
        node = factor.node
        if node.op not in ("reciprocal", "divide", "power") or not holds(node.dtype, dtype):
            return None
        args = self.operands(factor, dtype)
        if node.op == "divide":
            return args[1] if _is_scalar(args[0], 1) else None
        return args[0] if node.op == "reciprocal" or _is_scalar(args[1], -1) else None

    def _softmax(self, root: Node, numerator: Element, divisor: Element) -> Found:
        if numerator.node.op == "reduce" and divisor.node.op == "exp":
            raise _Fails("operand order", "the sum is divided by the exponential, not the other way round")
        self._check_exp(numerator, root, "the numerator")
        self._check_sum(divisor, root)
        for position, term in self._terms(divisor, numerator.at, root):
            if self.same(term, numerator):
                return self._found("softmax", root, numerator, position)
        term = self.source(any_element(self.nodes[divisor.node.args[0]]), root.dtype)
        self._check_exp(term, root, "the term of the sum")
        if term.node.name == numerator.node.name or self.same(any_element(term.node), any_element(numerator.node)):
            raise _Fails("indexing map", "the sum does not run along one axis through the element that it divides")
        raise _Fails("operands", "the numerator is not the exponential that is summed")

    def _log_softmax(self, element: Element) -> Found | None:
        root = element.node
        expanded: list[str] = []
        terms = self._expand([(1, element)], root.dtype, expanded, depth=3)
        logs = [(sign, term) for sign, term in terms if term.node.op == "log"]
        failure = None
        for sign, log in logs:
            total = self.operands(log, root.dtype)[0]
            rest = [term for term in terms if term[1] is not log]
            try:
                if sign < 0:
                    found = self._less_log_sum(root, rest, total, log.node)
                    self.absorbed.update(expanded)
                    return found
                if root.op == "subtract":
                    raise _Fails("operand order", "the logarithm of the sum is added, not subtracted")
            except _Fails as error:
                failure = error
        if failure:
            raise failure
        return None

    def _less_log_sum(self, root: Node, terms: list[Term], total: Element, log: Node) -> Found:
        self._check_precision(log, root)
        self._check_sum(total, root)
        positions = dict.fromkeys(position for _, term in terms for position in term.at)
        for position, power in self._terms(total, tuple(positions), root):
            self._check_exp(power, root, "the term of the sum")
            if self._cancel([*terms, (-1, self.operands(power)[0])], root.dtype):
                return self._found("log_softmax", root, power, position)
        raise _Fails("operands", "the logarithm is not subtracted from the exponent that is summed along its axis")

    def _terms(self, total: Element, positions: tuple[Position, ...], root: Node) -> Iterator[tuple[Position, Element]]:
        """Each position that the sum could run over, with the sum's term there."""
        for position in positions:
            if position and not total.varies_with(position) and (term := self.reduced(total, position)):
                yield position, self.source(term, root.dtype)

    def _expand(self, terms: list[Term], dtype: str, expanded: list[str], depth: int) -> list[Term]:
        result: list[Term] = []
        for sign, term in terms:
            if depth and term.node.op in SIGNS and holds(term.node.dtype, dtype):
                expanded.append(term.node.name)
                inner = [(sign * own, arg) for own, arg in zip(SIGNS[term.node.op], self.operands(term))]
                result += self._expand(inner, dtype, expanded, depth - 1)
            else:
                result.append((sign, term))
        return result

    def _cancel(self, terms: list[Term], dtype: str) -> bool:
        """Whether the signed terms add up to zero."""
        for _ in range(MAX_TERMS):
            left: list[Term] = []
            for sign, term in terms:
                twin = next((i for i, other in enumerate(left) if other[0] != sign and self.same(other[1], term)), None)
                if twin is None:
                    left.append((sign, term))
                else:
                    del left[twin]
            sums = [each for each in left if each[1].node.op in SIGNS]
            if not sums:
                return not left
            latest = max(sums, key=lambda each: each[1].node.statement)
            terms = [each for each in left if each is not latest] + self._expand([latest], dtype, [], depth=1)
        return False

    def _check_precision(self, node: Node, root: Node) -> None:
        if not holds(node.dtype, root.dtype):
            raise _Fails("precision", f"{node.op} rounds to {node.dtype}, but the result is {root.dtype}")

    def _check_exp(self, element: Element, root: Node, role: str) -> None:
        self._check_precision(element.node, root)
        if element.node.op != "exp":
            raise _Fails("operation", f"{role} comes from {element.node.op}, not from exp")

    def _check_sum(self, total: Element, root: Node) -> None:
        node = total.node
        self._check_precision(node, root)
        if node.name in self.doubts:
            raise _Fails("iterator types", self.doubts[node.name])
        if node.op == "add":
            extra = [arg.node for arg in self.operands(total) if arg.node.op != "reduce"]
            what = f"{extra[0].detail:g}" if extra and extra[0].op == "scalar" else "another value"
            raise _Fails("fill value", f"the sum starts from {what}, or has it added; it must start from 0")
        if node.op != "reduce" or node.detail[0] != "add":
            what = f"a reduction by {node.detail[0]}" if node.op == "reduce" else f"the result of {node.op}"
            raise _Fails("operation", f"the normaliser is {what}, not a plain sum")
        lengths = [size for axis in node.detail[1] if (size := self.nodes[node.args[0]].shape[axis]) > 1]
        if not lengths:
            raise _Fails("axis", "the sum runs over an axis of length 1, so there is nothing to gain")

    def _found(self, kind: str, root: Node, power: Element, position: Position) -> Found:
        exponent = self.operands(power)[0]
        sites, stable = [(power, 0)], False
        if (operand := self._unshifted(exponent, position)) is not None:
            stable = True
            if exponent.node.dtype == power.node.dtype:
                sites.insert(0, (exponent, operand))
        elif exponent.node.op in ("multiply", "divide"):  # a temperature applied after the shift
            args = self.operands(exponent)
            orders = [args, args[::-1]] if exponent.node.op == "multiply" else [args]
            stable = any(
                scale.node.op == "scalar" and scale.node.detail > 0 and self._unshifted(shifted, position) is not None
                for shifted, scale in orders
            )
        for site, operand in sites:
            axes = [axis for axis, each in enumerate(site.at) if joined([each]) == joined([position])]
            if axes and finest(site.at, any_element(root).at):
                return Found(kind, root, site, operand, axes[0], stable)
        raise _Fails("axis", "the sum does not run along a single axis of the exponential")

    def _unshifted(self, exponent: Element, position: Position) -> int | None:
        """Which argument of `exponent` has its own maximum taken away, if any."""
        if exponent.node.op not in ("subtract", "add"):
            return None
        args = self.operands(exponent)
        if exponent.node.op == "subtract":
            return 0 if self._is_maximum(args[1], args[0], position) else None
        for number, (x, shift) in enumerate((args, args[::-1])):
            if shift.node.op == "negative" and self._is_maximum(self.operands(shift)[0], x, position):
                return number
        return None

    def _is_maximum(self, shift: Element, x: Element, position: Position) -> bool:
        while shift.node.op in ("maximum", "fmax"):  # a start value, which must lose to every number
            others = [arg for arg in self.operands(shift) if not _never_wins(arg.node, shift.node)]
            if len(others) != 1:
                return False
            shift = others[0]
        node = shift.node
        if node.op != "reduce" or node.detail[0] not in ("maximum", "fmax") or node.name in self.doubts:
            return False
        term = self.reduced(shift, position)
        return term is not None and not shift.varies_with(position) and self.same(term, x)

    def near_pool(self, element: Element, depth: int = NEARBY, reduced: bool = False) -> bool:
        """Whether a reduction of exponentials, not yet accounted for, is within a few ops of `element`."""
        node = element.node
        if reduced and node.op in ("exp", "exp2", "expm1"):
            return True
        if not depth or node.name in self.seen:
            return False
        if node.op in ("reduce", "fold") and not reduced:
            terms = (self.source(any_element(self.nodes[arg])) for arg in node.args)
            return any(self.near_pool(term, 2, reduced=True) for term in terms)
        return is_elementwise(node) and any(self.near_pool(arg, depth - 1, reduced) for arg in self.operands(element))


def _is_scalar(element: Element, value: float) -> bool:
    return element.node.op == "scalar" and element.node.detail == value


def _never_wins(start: Node, maximum: Node) -> bool:
    if start.op != "scalar":
        return False
    return start.detail <= _LOWEST.get(maximum.dtype, -math.inf) or (maximum.op == "fmax" and math.isnan(start.detail))


def raised_node(builder: Builder, match: Found, renamed: Mapping[str, str]) -> Node:
    """A node with the value of the match's root, computed by a softmax or log_softmax node."""
    kind, root, site, operand, axis, stable = match
    builder.statement = root.statement
    source = site.node.args[operand]
    x = builder.broadcast(builder.nodes[renamed.get(source, source)], site.node.shape)
    result = builder.cast(builder.add(kind, [x], x.shape, x.dtype, (axis, stable)), root.dtype)
    return laid_out(builder, Element(result, site.at), any_element(root).at)


def raise_model(model: Model) -> Model:
    """The model with a softmax or log_softmax node in place of each one that is spelled out."""
    found = {match.root.name: match for match in find(model._nodes, model._nodes)[0]}
    if not found:
        return model
    builder = Builder(taken=model._nodes)
    builder.weights = dict(model.weights)
    renamed: dict[str, str] = {}
    for node in model._nodes.values():
        if node.name not in found:
            builder.copy(node, renamed)
            continue
        renamed[node.name] = raised_node(builder, found[node.name], renamed).name
    return replace(finish(builder, model.inputs, [renamed.get(name, name) for name in model.outputs]), name=model.name)
