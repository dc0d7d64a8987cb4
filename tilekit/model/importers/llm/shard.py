"""One chip's part of a decoder's step: its weights, projections, norms and collectives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tilekit.errors import TilekitError
from tilekit.model import whole_ops
from tilekit.model.builder import Builder
from tilekit.model.importers.llm.config import Decoder
from tilekit.model.node import Node

SCHEMES = {"w8a8": "w8a8_static", "w8a8_dynamic": "w8a8_dynamic", "w8a16": "w8a16", "w4a16": "w4a16"}


@dataclass(frozen=True)
class Request:
    """`batch` counts all sequences. With `ep` above `tp`, they are dealt to ``ep / tp`` replicas of the attention."""

    batch: int
    tokens: int
    context: int
    dtype: str
    quant: str | None
    group: int
    tp: int
    ep: int

    @property
    def sequences(self) -> int:
        """Those of the busiest replica."""
        return math.ceil(self.batch / max(1, self.ep // self.tp))


class Shard(Builder):
    """Weights carry transformers' names, with shapes but no values."""

    def __init__(self, sizes: Decoder, request: Request) -> None:
        super().__init__()
        self.sizes, self.request, self.dtype = sizes, request, request.dtype

    def enter(self, scope: str) -> None:
        self.scope, self.statement = scope, self.statement + 1

    def part(self, size: int, what: str, ways: int | None = None) -> int:
        """This chip's share of something that must divide evenly."""
        ways = ways or self.request.tp
        if size % ways:
            divisors = [str(each) for each in range(1, min(size, 64) + 1) if size % each == 0]
            raise TilekitError(f"The {size} {what} do not divide over {ways} chips. Choose from {', '.join(divisors)}.")
        return size // ways

    def tensor(self, name: str, *shape: int, dtype: str | None = None) -> Node:
        return self.parameter(name, shape, dtype or self.dtype)

    def quantised(self, name: str, *shape: int) -> tuple[str, Node, Node]:
        """The scheme, integer weights of a shape that ends in [k, n], and their scales."""
        *groups, k, n = shape
        scheme = SCHEMES[str(self.request.quant)]
        packed = scheme == "w4a16"
        weight = self.parameter(f"{name}.qweight", shape, "int8", bits=4 if packed else None)
        rows = [k // math.gcd(k, self.request.group)] if packed else []
        return scheme, weight, self.tensor(f"{name}.scales", *groups, *rows, n, dtype="float32")

    def linear(
        self, x: Node, scope: str, parts: Sequence[tuple[str, int]] | int, bias: bool = False, plain: bool = False
    ) -> Node:
        """One product for the module at `scope`, or for several beside it that read `x`, each a (name, width).

        A `plain` one is never quantised.
        """
        self.enter(scope)
        parent, k = scope.rpartition(".")[0], x.shape[-1]
        widths = {scope: parts} if isinstance(parts, int) else {f"{parent}.{name}": width for name, width in parts}
        offset = self.concat([self.tensor(f"{name}.bias", n) for name, n in widths.items()], 0) if bias else None
        if self.request.quant and not plain:
            scheme, weight, scale = self.quantised(scope, k, sum(widths.values()))
            if scheme == "w8a8_static":
                x = self._rounded(x, self.tensor(f"{scope}.input_scale", 1))
            return whole_ops.quant_matmul(self, x, weight, scale, offset, scheme, self.dtype)
        if self.sizes.family == "gpt2":  # its weights are stored as [k, n]
            weight = self.tensor(f"{scope}.weight", k, widths[scope])
        else:
            weight = self.swap_last(self.concat([self.tensor(f"{name}.weight", n, k) for name, n in widths.items()], 0))
        product = self.matmul(x, weight, self.dtype)
        return self.map("add", [product, offset]) if offset else product

    def _rounded(self, x: Node, inverse_step: Node) -> Node:
        steps = self.map("rint", [self.map("multiply", [x, inverse_step])])
        low, high = (self.scalar(each, self.dtype) for each in (-128, 127))
        return self.cast(self.map("minimum", [self.map("maximum", [steps, low]), high]), "int8")

    def norm(self, x: Node, scope: str, eps: float | None = None) -> Node:
        self.enter(scope)
        weight, eps = self.tensor(f"{scope}.weight", x.shape[-1]), eps or self.sizes.eps
        if self.sizes.family == "gpt2":
            return whole_ops.norm(self, "layer_norm", x, weight, self.tensor(f"{scope}.bias", x.shape[-1]), eps)
        return whole_ops.norm(self, "rms_norm", x, weight, None, eps)

    def collective(self, op: str, x: Node, scope: str, chips: int, shape: Sequence[int] | None = None) -> Node:
        self.enter(f"{scope}.{op}")
        return x if chips == 1 else self.add(op, [x], shape or x.shape, x.dtype, chips)
