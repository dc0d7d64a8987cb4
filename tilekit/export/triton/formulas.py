"""A vector stage's formula in Triton, with NumPy's meaning. Narrow floats compute in float32, as in `execute`."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilekit.export.triton import dtypes
from tilekit.export.triton.blocks import Block, along, constant, replaced
from tilekit.export.triton.body import Body
from tilekit.export.triton.functions import COMPARISONS, form_of
from tilekit.export.triton.nest import refusal
from tilekit.export.triton.text import tidy
from tilekit.hardware.dtypes import bits, is_float, widened
from tilekit.kernel.expr import Expr, Term, in_order
from tilekit.kernel.formula import OPERATIONS, REDUCTIONS, Formula, compute
from tilekit.kernel.ir import Stage

_LONGEST_PART = 72  # characters of a step that stays inside a longer expression


class FormulaWriter:
    """Writes one stage's formula. A step that is used twice, or is long, gets a line of its own."""

    def __init__(self, body: Body, stage: Stage, formula: Formula) -> None:
        self._body, self._stage, self._formula = body, stage, formula
        named = [view.dtype for view in stage.views] + [step.detail for step in formula.steps if step.op == "cast"]
        self._needs_64_bits = any(dtype in ("int64", "uint64", "uint32") for dtype in named)
        if lacking := set(named) & set(dtypes.UNSUPPORTED):
            raise refusal(stage, f"Triton-Ascend has no {min(lacking)}")

    def result(self) -> Block:
        first: dict[Any, Formula] = {}
        same: dict[int, Formula] = {}  # steps that are written alike are worked out once
        for step in self._formula.steps:
            detail = self._stage.reads[step.detail] if step.op == "input" else repr(step.detail)
            same[id(step)] = first.setdefault((step.op, detail, *(id(same[id(arg)]) for arg in step.args)), step)
        uses = Counter(id(same[id(arg)]) for step in first.values() for arg in step.args)
        done: dict[int, Block] = {}

        def block_of(step: Formula) -> Block:
            step = same[id(step)]
            if id(step) not in done:
                taken = step.args[1:] if step.op == "take" else step.args
                block = self._step(step, [block_of(arg) for arg in taken])
                long = step is not self._formula and len(tidy(block.text)) > _LONGEST_PART
                done[id(step)] = self._named(block, step) if long or uses[id(step)] > 1 else block
            return done[id(step)]

        return block_of(self._formula)

    def _named(self, block: Block, step: Formula) -> Block:
        wishes = {"subtract": "difference", "add": "total", "multiply": "product", "divide": "ratio", "sum": "total"}
        wishes |= {"max": "largest", "min": "smallest", "input": "wide", "where": "chosen"}
        return self._body.named(block, wishes.get(step.op, f"{step.op}_value"))

    def _step(self, step: Formula, args: list[Block]) -> Block:
        if step.op == "input":
            dtype = self._stage.reads[step.detail].dtype
            return self._body.read(self._stage, step.detail, "int8" if dtype == "int4" else widened(dtype))
        if step.op == "constant":
            return self._constant(step.detail)
        if all(arg.number is not None for arg in args) and step.op != "take":
            with np.errstate(all="ignore"):
                return self._constant(np.asarray(compute(step, [arg.number for arg in args])).item())
        if step.op == "cast":
            return args[0].to(step.detail).to(widened(step.detail))
        if step.op == "take":
            return self._body.taken(self._stage, step.args[0].detail, self._named(args[0], step), step.detail)
        if step.op in OPERATIONS:
            return self._elementwise(step, args)
        return self._along_an_axis(step, args[0], step.detail % len(args[0].shape))

    def _constant(self, term: Term) -> Block:
        parts = in_order([term])
        fractional = any(part.op == "div" or float in map(type, part.args) for part in parts)
        sample = (0.5 if fractional else 1) if parts else term
        dtype = "bool" if isinstance(sample, bool) else "float32" if isinstance(sample, float) else "int32"
        return Block(self._body.indices.text(term), dtype) if isinstance(term, Expr) else constant(term, dtype)

    def _computed_in(self, exact: np.dtype) -> str:
        if exact.kind == "f":
            return "float32"
        return exact.name if self._needs_64_bits else exact.name.replace("64", "32")

    def _elementwise(self, step: Formula, args: list[Block]) -> Block:
        op, samples = step.op, [np.ones(1, arg.dtype) if arg.shape else np.ones(1, arg.dtype).item() for arg in args]
        result = self._computed_in(np.asarray(OPERATIONS[op](*samples)).dtype)
        kinds = [result] * len(args)
        if op in COMPARISONS:
            kinds = [self._computed_in(np.result_type(*samples)).replace("bool", "int8")] * 2
        elif op.startswith("is"):
            kinds = ["float32"]
        elif op == "where":
            kinds[0] = "bool"
        args, shape, sizes = self._aligned([arg.to(kind) for arg, kind in zip(args, kinds)])
        if op == "where" and not (args[1].shape or args[2].shape) and result not in ("float32", "int32"):
            args[1] = args[1].fitted(shape or (1,), result)
        if op == "reciprocal" and step.args[0].op == "sqrt" and args[0].text.startswith("tl.sqrt("):
            return dataclasses.replace(args[0], text=args[0].text.replace("sqrt", "rsqrt", 1))
        form = form_of(op, kinds[0])
        if op in ("maximum", "minimum") and bits(result) < 32 and result != "bool":  # a number counts as int32 there
            form += f".to({dtypes.in_triton(result)})"
        if op in ("power", "floor_divide", "remainder") and shape:  # their helpers take blocks
            args = [arg if arg.shape else arg.fitted((1,) * len(shape), result) for arg in args]
        texts = [
            self._named(arg, own).text if form.count(f"{{{at}}}") > 1 else arg.text
            for at, (arg, own) in enumerate(zip(args, step.args))
        ]
        return Block(form.format(*(f"({text})" for text in texts)), result, shape, sizes)

    def _aligned(self, args: Sequence[Block]) -> tuple[list[Block], tuple[int, ...], tuple[Term, ...]]:
        """The operands, ready to broadcast, and the shape and sizes of their result."""
        args, shape, sizes = list(args), list[int](), list[Term]()
        for back in itertools.takewhile(lambda back: any(len(arg.shape) >= back for arg in args), itertools.count(1)):
            column = {at: (arg.shape[-back], arg.sizes[-back]) for at, arg in enumerate(args) if len(arg.shape) >= back}
            long = [own for own in column.values() if self._body.nest.bounds.upper(own[1]) > 1]
            length, size = long[0] if long else max(column.values(), key=lambda own: own[0])
            for at, own in column.items():
                if own not in long and (long or own[0] != length):
                    args[at] = args[at].narrowed(len(args[at].shape) - back)
            shape, sizes = [length, *shape], [size, *sizes]
        return args, tuple(shape), tuple(sizes)

    def _along_an_axis(self, step: Formula, block: Block, axis: int) -> Block:
        op, result = step.op, self._computed_in(compute(step, [np.ones((1,) * len(block.shape), block.dtype)]).dtype)
        adds = op in ("sum", "cumsum")
        block = block.to(result if adds else "int32" if bits(block.dtype) < 32 else block.dtype)
        if op == "cumsum":
            text = dtypes.summed(f"tl.cumsum({block.text}, {axis})", result)
            return dataclasses.replace(block, text=text, zeroed=False)
        assert op in REDUCTIONS
        limits = None if is_float(block.dtype) else np.iinfo(block.dtype)
        low, high = (limits.min, limits.max) if limits else (-math.inf, math.inf)
        text, mask = block.text, self._body.indices.mask(block.sizes[axis], block.shape[axis])
        if mask and not (adds and block.zeroed):
            neutral = constant(0 if adds else high if op == "min" else low, block.dtype)
            text = f"tl.where({along(mask, axis, len(block.shape))}, {text}, {neutral.text})"
        places = along(f"tl.arange(0, {block.shape[axis]})", axis, len(block.shape))
        forms = {
            "sum": dtypes.summed(f"tl.sum({text}, {axis}, keep_dims=True)", result),
            "max": f"max_along({text}, {axis})",
            "min": f"tl.min({text}, {axis}, keep_dims=True)" if limits else f"-max_along(-({text}), {axis})",
            "argmax": f"argmax_along({text}, {places}, {axis})",
        }
        dtype = "int32" if op == "argmax" else block.dtype
        return Block(forms[op], dtype, replaced(block.shape, axis, 1), replaced(block.sizes, axis, 1)).to(result)
