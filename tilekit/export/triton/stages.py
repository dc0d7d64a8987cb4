"""What each kind of stage means in Triton."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from tilekit.export.triton import dtypes
from tilekit.export.triton.blocks import Block, along, constant
from tilekit.export.triton.body import Body
from tilekit.export.triton.formulas import FormulaWriter
from tilekit.export.triton.memory import Access
from tilekit.export.triton.nest import refusal
from tilekit.hardware.dtypes import is_float, widened
from tilekit.kernel.expr import Term
from tilekit.kernel.ir import NEW_AXIS, Stage
from tilekit.kernel.primitives import Band, Clear, Img2col, Mmad, Vector


def write_stages(body: Body, stages: Sequence[Stage], notes: Mapping[str, str], depth: int = 0) -> None:
    """Write stages inside their loops, from that depth on. `notes` has a comment for each loop."""
    for loops, group in itertools.groupby(stages, lambda stage: stage.loops[depth : depth + 1]):
        if loops:
            with body.loop(loops[0], notes.get(loops[0].name, "")):
                write_stages(body, list(group), notes, depth + 1)
        else:
            for stage in group:
                body.write(stage, _result(body, stage))


def _result(body: Body, stage: Stage) -> Block:
    primitive = stage.primitive
    if lacking := {view.dtype for view in stage.views} & set(dtypes.UNSUPPORTED):
        raise refusal(stage, f"Triton-Ascend has no {min(lacking)}")
    if isinstance(primitive, Vector):
        return FormulaWriter(body, stage, primitive.formula).result()
    if isinstance(primitive, Mmad):
        return _product(body, stage, primitive)
    if isinstance(primitive, Band):
        return _banded(body, stage, primitive)
    if isinstance(primitive, Img2col):
        return _unfolded(body, stage, primitive)
    if isinstance(primitive, Clear) and not stage.reads:
        return constant(0, stage.writes[0].dtype)
    if len(stage.reads) > 1 and not any(view.indirect for view in stage.views):
        return _scaled(body, stage)
    return body.read(stage, len(stage.reads) - 1)


def _scaled(body: Body, stage: Stage) -> Block:
    """What FixPipe makes of sums and their scales. Towards an integer type it rounds and saturates."""
    (scale, sums), dtype = (body.read(stage, number, "float32") for number in (0, 1)), stage.writes[0].dtype
    text = f"({sums.text}) * ({scale.text})"
    if not is_float(dtype):
        text = f"tl.minimum(tl.maximum(tl.math.rint({text}), {np.iinfo(dtype).min}.0), {np.iinfo(dtype).max}.0)"
    return dataclasses.replace(sums, text=text, zeroed=False)


def _product(body: Body, stage: Stage, mmad: Mmad) -> Block:
    """Junk beyond the rows or columns stays there, but junk along K would reach every sum."""
    total, operands = stage.writes[0], []
    rows, cols = body.layout.block(stage, len(stage.reads))
    depth = max(body.layout.block(stage, 0)[1], body.layout.block(stage, 1)[0])
    for number, (shape, k_axis) in enumerate((((rows, depth), 1), ((depth, cols), 0))):
        block = body.read(stage, number).fitted(shape, stage.reads[number].dtype)
        text, mask = block.text, body.indices.mask(stage.reads[number].tile[k_axis], depth)
        if mask and not block.zeroed:
            text = f"tl.where({along(mask, k_axis, 2)}, {text}, {dtypes.literal(0, block.dtype)})"
        operands.append(f"({text}).to(CUBE_BFLOAT16)" if block.dtype == "bfloat16" else text)
    if len(stage.reads) > 2:
        operands.append(body.read(stage, 2).fitted((rows, cols), total.dtype).text)
    if mmad.mode == "hf32":
        operands.append("input_precision=CUBE_HF32")
    return Block(f"tl.dot({', '.join(operands)})", total.dtype, (rows, cols), total.tile)


def _banded(body: Body, stage: Stage, band: Band) -> Block:
    tile, bounds = body.read(stage, 0, widened(stage.reads[0].dtype)), body.nest.bounds

    def places(first: Term, axis: int) -> str:
        vector, rest = body.indices.offsets(first, tile.shape[axis])
        return f"({along(vector, axis, 2)}{f' + {body.indices.text(rest)}' * (rest != 0)})"

    row, last_row, seen = places(band.first_row, 0), band.first_row + tile.sizes[0] - 1, []
    if not bounds.at_most(last_row + 1, band.period):
        row = f"{row} % ({body.indices.text(band.period)})"
    if not bounds.at_most(tile.sizes[1] - 1, band.highest):
        seen.append(f"({places(0 - band.highest, 1)} <= {row})")
    if not bounds.at_most(band.lowest, 0 - last_row):
        seen.append(f"({places(0 - band.lowest, 1)} >= {row})")
    if not seen:
        return tile
    visible = body.named(Block(" & ".join(seen), "bool"), "visible")
    return dataclasses.replace(tile, text=f'tl.where({visible.text}, {tile.text}, float("-inf"))', zeroed=False)


def _unfolded(body: Body, stage: Stage, img2col: Img2col) -> Block:
    """Each element of the matrix is loaded from its own place in the patch."""
    patch, target, shape = stage.reads[0], stage.writes[0], body.layout.block(stage, 1)
    k_axis, text = int(target.memory == "L0A"), body.indices.text

    def let(name: str, expression: str) -> str:
        return body.named(Block(expression, "int32"), name).text

    place, depth = (along(f"tl.arange(0, {shape[axis]})", axis, 2) for axis in (1 - k_axis, k_axis))
    tap = let("tap", f"{depth} % ({text(img2col.taps)})" + f" + ({text(img2col.first_tap)})" * (img2col.first_tap != 0))
    chosen = {patch.axes[-3]: f"{depth} // ({text(img2col.taps)})"}
    for name, side, sign in (("across", -1, "%"), ("down", -2, "//")):
        window, stride, gap = img2col.window[side], img2col.stride[side], img2col.dilation[side]
        count = text(body.nest.bounds.simplified((patch.tile[side] - (window - 1) * gap - 1) // stride + 1))
        corner = f"{place} % ({count})" + f" * {stride}" * (stride > 1)
        within = f" + {tap} {sign} {img2col.window[1]}" + f" * {gap}" * (gap > 1)
        chosen[patch.axes[side]], place = let(name, corner + within * (window > 1)), f"{place} // ({count})"
    for axis in (axis for axis in patch.axes[-4::-1] if axis != NEW_AXIS):
        count = text(patch.size[axis])
        chosen[axis], place = let("image", f"{place} % ({count})"), f"{place} // ({count})"
    found, tails = body.access(patch, shape, chosen), map(body.indices.mask, target.tile, shape)
    if masks := [along(mask, axis, 2) for axis, mask in enumerate(tails) if mask] + found.masks:
        found = Access(found.offsets, [let("inside", " & ".join(masks))]).guarded()
    return body.gathered(patch, found, shape, target.tile, patch.dtype)
