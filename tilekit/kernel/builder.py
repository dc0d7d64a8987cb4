"""The builder that every op is written with."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from tilekit.errors import TilekitError, unknown, whole
from tilekit.hardware.chip import ON_CHIP, Chip, memory_name
from tilekit.hardware.dtypes import BLOCK_BYTES, dtype_name, itemsize, widened
from tilekit.kernel.buffer import shape_of
from tilekit.kernel.draft import MAX_VALUE, Draft, MissingPath, ladder, option
from tilekit.kernel.expr import Expr, Term, ceildiv, minimum, where
from tilekit.kernel.formula import REDUCTIONS, Arithmetic, Formula, constant, symbol, walk
from tilekit.kernel.ir import LANE, Key, Phase, Tensor
from tilekit.kernel.primitives import Clear, Copy, Mmad, Vector
from tilekit.kernel.primitives.vector import shapes_of
from tilekit.kernel.tile import ONE, Span, Tile


class Builder:
    """Describes one variant of an op on one chip. `tilekit.Op` passes one to your function.

    Your function runs once, on symbols: ``with k.loop(...)`` records a loop, and does not repeat its body.

    Attributes
    ----------
    chip : Chip
    variant : str

    Examples
    --------
    >>> import numpy as np, tilekit as tk
    >>> def centre(k):
    ...     x, y = k.input("x", (100, 64), "float32"), k.output("y", (100, 64), "float32")
    ...     with k.deal((100, k.param("tile_rows", 100))) as (rows,):
    ...         tile = k.copy(x[rows], "UB")
    ...         k.copy(k.vector(tile - tile.sum() / 64), y[rows])
    >>> plan = tk.solve(tk.Op("centre", centre), "910B1")
    >>> float(tk.execute(plan, np.ones((100, 64))).y.max())
    0.0
    """

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self.chip: Chip = draft.chip
        self.variant: str = draft.variant

    def input(self, name: str, shape: Any, dtype: Any, *, part: Any = None, layout: str = "ND") -> Tile:
        """An input in GM. With `part`, only that leading part is used. `layout` is "ND" or "NZ"."""
        return self._tensor(name, "input", shape, dtype, part, layout)

    def output(self, name: str, shape: Any, dtype: Any, *, part: Any = None, layout: str = "ND") -> Tile:
        """An output in GM. With `part`, only that leading part is computed and returned."""
        return self._tensor(name, "output", shape, dtype, part, layout)

    def workspace(self, name: str, shape: Any, dtype: Any, *, part: Any = None) -> Tile:
        """A tensor in GM that carries data from one `deal` to a later one. With `part`, that much is used at a time."""
        return self._tensor(name, "workspace", shape, dtype, part, "ND")

    def param(self, name: str, sizes: int | Sequence[int], *, multiple: int = 1) -> Expr:
        """A tile parameter, for the solver to choose.

        `sizes` lists the values to search. A number stands for a ladder of multiples of `multiple` up to it.
        """
        multiple = whole("multiple", multiple)
        if hasattr(sizes, "__len__") and len(sizes):  # type: ignore[arg-type]
            options = tuple(sorted({whole(f"Each value of {name}", size, 0) for size in sizes}))  # type: ignore[union-attr]
            key = Key(name, options, option(name), MAX_VALUE, options[0], options[-1], multiple)
        else:
            rungs = ladder(ceildiv(whole(f"The largest {name}", sizes), multiple))
            key = Key(name, rungs, option(name) * multiple, MAX_VALUE, multiple, MAX_VALUE, multiple)
        return self._draft.add_key(key)

    def require(self, holds: Term, message: str) -> None:
        """Allow only tilings for which a comparison of parameters holds."""
        self._draft.add_rule(holds, message)

    @contextlib.contextmanager
    def deal(
        self, *axes: tuple[Term, Term], band: tuple[int, Term] = (0, 1), repeat: Term = 1
    ) -> Iterator[tuple[Span, ...]]:
        """Cut each (extent, tile size) into tiles, and deal the jobs to the cores. Gives one span per axis.

        All cores meet at a barrier when it ends. Jobs go in row-major order, or with ``band=(axis, n)`` take `n`
        tiles of that axis together, which changes what L2 holds. `repeat` runs it that many times, possibly 0.
        """
        draft = self._draft
        if draft.in_phase or not axes or not all(isinstance(axis, tuple) and len(axis) == 2 for axis in axes):
            raise TilekitError("deal() takes pairs such as (rows, tile_rows), and cannot go inside another deal().")
        loops, spans = zip(*(draft.new_loop(*axis) for axis in axes))
        draft.phases.append(
            Phase(loops, 1, "vector", 1, repeat, whole("The banded axis", band[0], 0, len(axes) - 1), band[1])
        )
        draft.in_phase = True
        yield spans
        draft.in_phase = False

    @contextlib.contextmanager
    def loop(self, extent: Span | Term, step: Term) -> Iterator[Span]:
        """Walk a span, or a whole axis of that length, `step` elements at a time on one core."""
        loop, span = self._draft.new_loop(extent, step)
        self._draft.loops.append(loop)
        yield span
        self._draft.loops.pop()

    def share(self, span: Span) -> Span:
        """The part of a span that each of a cube core's vector cores takes."""
        lanes = max(1, self.chip.vector_cores // self.chip.cube_cores) if self.chip.split else 1
        if lanes == 1:
            return span
        size = where(LANE, (span.size + (lanes - 1 - LANE)) // lanes, ceildiv(span.size, lanes))
        before = LANE * (span.size // lanes) + minimum(LANE, span.size % lanes)
        return Span(span.start + before, size, ceildiv(span.most, lanes))

    def buffer(
        self,
        name: str,
        memory: str,
        shape: Sequence[Span | Term],
        dtype: Any,
        *,
        copies: Term = 1,
        fractal: tuple[int, int] | None = None,
    ) -> Tile:
        """An empty buffer, for stages to write into. In "GM" it is a core's own ring, to pass tiles through."""
        sizes = shape if isinstance(shape, Sequence) else (shape,)
        return self._draft.add_buffer(name, memory, [Span.of(size) for size in sizes], dtype, copies, fractal)

    def copy(
        self,
        source: Tile,
        target: Tile | str,
        *,
        copies: Term = 1,
        transpose: bool = False,
        accumulate: bool = False,
        bypass_l2: Term = 0,
        unit_flag: Term = 0,
    ) -> Tile:
        """Copy a tile into another, or into a new buffer in the memory that `target` names.

        A copy is skipped while its buffer still holds the same slice. Only copies into L0A and L0B `transpose`,
        only those to GM `accumulate`, and only those from L0C or into BT change the dtype.
        """
        if not isinstance(source, Tile):
            raise TilekitError(f"copy() takes a tile, not {source!r:.60}. Compute a formula with vector() first.")
        spans = source.spans[::-1] if transpose else source.spans
        if isinstance(target, str):
            memory, stem = memory_name(target, (*ON_CHIP, "GM")), source.view.name
            stem = stem.removesuffix(f"_{source.view.memory.lower()}")
            dtype = widened(source.dtype) if memory == "BT" else source.dtype
            target = self._draft.add_buffer(f"{stem}_{memory.lower()}", memory, spans, dtype, copies)
        start, end = source.view, target.view
        path = f"{start.memory}>{end.memory}"
        name = f"{'store' if end.memory == 'GM' else 'load'}_{end.name}"
        about = f"Stage {name!r} copies {start.name!r} to {end.name!r}"
        if path not in self.chip.paths:
            raise MissingPath(f"{about}, but {self.chip} has no path {path}. It has {', '.join(self.chip.paths)}.")
        if start.dtype != end.dtype and start.memory != "L0C" and end.memory != "BT":
            raise TilekitError(f"{about}, but {path} cannot turn {start.dtype} into {end.dtype}. Use vector().")
        if (transpose and end.memory not in ("L0A", "L0B")) or (accumulate and end.memory != "GM"):
            raise TilekitError(f"{about}, but only copies into L0A or L0B transpose, and only those to GM accumulate.")
        self._match(about, spans, target.spans)
        pipe = self.chip.paths[path]
        primitive = Copy(transpose, accumulate, True, bypass_l2, unit_flag if pipe == "FIXPIPE" else 0)
        self._draft.add_stage(name, primitive, pipe, [source], [target])
        return target

    def accumulator(
        self,
        rows: Span | Term,
        cols: Span | Term,
        dtype: Any = "float32",
        *,
        bias: Tile | None = None,
        copies: Term = 1,
    ) -> Tile:
        """A buffer in L0C for `mmad` to add to, starting at zero or at a `bias` row in BT."""
        total = self._draft.add_buffer("acc", "L0C", [Span.of(rows), Span.of(cols)], dtype, copies)
        self._draft.add_stage(f"clear_{total.view.name}", Clear(), "CUBE", [] if bias is None else [bias], [total])
        return total

    def mmad(self, total: Tile, a: Tile, b: Tile, *, accumulate: bool = True) -> None:
        """``total += a @ b`` on the cube, or ``total = a @ b``, with `a` in L0A and `b` in L0B."""
        about = f"Stage 'mmad' multiplies {a.view.name!r} by {b.view.name!r} into {total.view.name!r}"
        if [(tile.view.memory, len(tile.spans)) for tile in (a, b, total)] != [("L0A", 2), ("L0B", 2), ("L0C", 2)]:
            raise TilekitError(f"{about}, which must be matrices in L0A, L0B and L0C. Copy them there through L1.")
        if a.dtype != b.dtype or a.dtype not in self.chip.macs or total.dtype != accumulator_dtype(a.dtype):
            raise TilekitError(
                f"{about}, of {a.dtype}, {b.dtype} and {total.dtype}. The cube takes two operands of one of "
                f"{', '.join(self.chip.macs)}, and adds floats in float32 and int8 in int32."
            )
        self._match(about, (a.spans[0], b.spans[1], a.spans[1]), (*total.spans, b.spans[0]))
        self._draft.add_stage("mmad", Mmad(), "CUBE", [a, b, total][: 2 + accumulate], [total])

    def vector(
        self,
        formula: Any,
        out: Tile | Any = None,
        *,
        name: str = "vector",
        copies: Term = 1,
        passes: bool = False,
        scalar: bool = False,
    ) -> Tile:
        """Compute a formula of tiles in UB, written with operators, NumPy's functions, ``.max()`` and ``.sum()``.

        `out` is a tile to write into, or the dtype of a new one; by default that of the first operand.
        With `passes`, the temporary space is the tile parameter ``tmp_bytes``, and rows take turns in it.
        With `scalar`, it is an element-by-element loop on the scalar unit.
        """
        draft = self._draft
        body, tiles = _numbered(formula if isinstance(formula, Arithmetic) else constant(formula))
        if not tiles and not isinstance(out, Tile):
            raise TilekitError(f"Stage {name!r} has no operand to take its shape from. Give a buffer as out.")
        shapes = shapes_of(body, [[_broadcasting(span) for span in tile.spans] for tile in tiles], ONE)
        for step in body.steps:
            if step.op in REDUCTIONS:
                rank = len(shapes[id(step.args[0])])
                whole(f"The axis that stage {name!r} reduces", step.detail, -rank, rank - 1)
        if not isinstance(out, Tile):
            out = draft.add_buffer(name, "UB", shapes[id(body)], tiles[0].dtype if out is None else out, copies)
        for tile in (*tiles, out):
            view = tile.view
            if view.memory != "UB":
                raise TilekitError(f"Stage {name!r} uses {view.name!r}, which is in {view.memory}. Copy it to UB.")
            draft.add_rule(
                view.start[-1] % (BLOCK_BYTES // itemsize(view.dtype)) <= 0 if isinstance(view.start[-1], int) else 1,
                f"Stage {name!r} starts {view.start[-1]} elements into the rows of {view.name!r}. "
                f"Vector operands start on a {BLOCK_BYTES}-byte boundary.",
            )
        self._match(f"Stage {name!r} writes to {out.view.name!r}", shapes[id(body)], out.spans, broadcast=True)
        primitive, views = Vector(body.rows()), [tile.view for tile in tiles]
        if passes:
            row, least, most = primitive.pass_bytes(views, out.view, self.chip.arch)
            draft.tmp_needs.append((row, least, most, len(draft.phases) - 1))
            draft.add_stage(name, Vector(body.rows(), row), "VECTOR", tiles, [out], "tmp")
        else:
            room = primitive.scratch_bytes(views, out.view, self.chip.arch)
            draft.add_stage(name, primitive, "SCALAR" if scalar else "VECTOR", tiles, [out], 0 if scalar else room)
        return out

    def _tensor(self, name: str, role: str, shape: Any, dtype: Any, part: Any, layout: str) -> Tile:
        sizes = shape_of(name, shape)
        used = sizes if part is None else shape_of(name, part)
        if str(layout).upper() not in ("ND", "NZ"):
            raise unknown("layout", layout, ("ND", "NZ"))
        if part is not None and (len(used) != len(sizes) or any((a > b) == 1 for a, b in zip(used, sizes))):
            raise TilekitError(f"The part {used} of {name} does not lie within its stored shape {sizes}.")
        return self._draft.add_tensor(Tensor(str(name), role, sizes, dtype_name(dtype), used, layout.upper()))

    def _match(self, about: str, given: Sequence[Span], room: Sequence[Span], broadcast: bool = False) -> None:
        shapes = [tuple(span.most for span in spans) for spans in (given, room)]
        clash = any(
            isinstance(a.size, int) and isinstance(b.size, int) and a.size != b.size and not (broadcast and a.size == 1)
            for a, b in zip(given[::-1], room[::-1])
        )
        if clash or len(given) > len(room) or (len(given) < len(room) and not broadcast):
            raise TilekitError(f"{about}, but their shapes differ: {shapes[0]} and {shapes[1]}. Slice them alike.")
        for a, b in zip(given[::-1], room[::-1]):
            if a.size != b.size and a.most not in (b.most, 1):
                past = f"{about}, and goes past the end: {a.most} elements of an axis of {b.most}."
                self.require(a.most <= b.most, past)


def accumulator_dtype(dtype: str) -> str:
    """What the cube adds products of `dtype` in."""
    return "int32" if dtype == "int8" else "float32"


def _broadcasting(span: Span) -> Span:
    return ONE if span.most == 1 else span


def _numbered(formula: Any) -> tuple[Formula, list[Tile]]:
    """The formula with input ``i`` in place of each tile, and those tiles."""
    tiles: list[Tile] = []
    done: dict[int, Formula] = {}
    for part in walk([formula]):
        if isinstance(part, Tile):
            done[id(part)] = symbol(len(tiles))
            tiles.append(part)
        elif part.op == "input":
            raise TilekitError(f"The formula's input {part.detail!r} is not a tile. Substitute one for it.")
        else:
            done[id(part)] = Formula(part.op, tuple(done[id(arg)] for arg in part.args), part.detail)
    return done[id(formula)], tiles
