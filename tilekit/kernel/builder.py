"""The builder that every op is written with."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from tilekit.errors import TilekitError, unknown, whole
from tilekit.hardware.chip import ON_CHIP, PIPES, memory_name
from tilekit.hardware.dtypes import widened
from tilekit.hardware.isa import Unsupported
from tilekit.kernel.declarations import Declarations
from tilekit.kernel.draft import sub_cores_of
from tilekit.kernel.expr import Term, ceildiv, minimum, where
from tilekit.kernel.formula import Arithmetic, Formula, constant, symbol, walk
from tilekit.kernel.ir import NEW_AXIS, SUB_CORE, SWIZZLES, Phase
from tilekit.kernel.primitives import Clear, Copy, Img2col, Mmad, Primitive, Vector
from tilekit.kernel.shapes import Index, shapes_of, without_means, without_slices
from tilekit.kernel.tile import ONE, Span, Tile
from tilekit.kernel.transforms import Interchange, Lookahead, Passes, Preload, SpaceRule, Stagger

Pair = tuple[int, ...]  # along rows and columns


class Builder(Declarations):
    """Describes one variant of an op on one chip. `tilekit.Op` passes one to your function.

    Your function runs once, on symbols: ``with k.loop(...)`` records a loop, and does not repeat its body.

    Attributes
    ----------
    chip : Chip
    variant : str
    cores, round : expression
        The key ``cores``, and which repeat of a `deal` is running.

    Examples
    --------
    >>> import numpy as np, tilekit as tk
    >>> def centre(k):
    ...     x, y = k.input("x", (100, 64), "float32"), k.output("y", (100, 64), "float32")
    ...     with k.deal((100, k.param("tile_rows", 100))) as (rows,):
    ...         tile = k.copy(x[rows], "UB")
    ...         k.copy(k.vector(tile - tile.mean()), y[rows])
    >>> plan = tk.solve(tk.Op("centre", centre), "910B1")
    >>> float(tk.execute(plan, np.ones((100, 64))).y.max())
    0.0
    """

    @contextlib.contextmanager
    def deal(
        self,
        *axes: tuple[Term | Sequence[int], Term],
        band: tuple[int, Term] = (0, 1),
        swizzle: str | Term = "banded",
        repeat: Term = 1,
        vector_cores: Term = 0,
    ) -> Iterator[tuple[Span, ...]]:
        """Cut each (extent, tile size) into tiles, and deal the jobs to the cores. Gives one span per axis.

        A list of lengths is a ragged extent: its groups lie end to end, no tile spans two, and a span's ``group``
        says which it is in. All cores meet at a barrier when the jobs end. `repeat` runs them that many times,
        possibly 0. Beside a phase on the cube, one without it has all the vector cores, or `vector_cores` of them.

        The order changes what L2 holds. With ``band=(axis, n)``, `swizzle` takes the tiles of that axis one at a time
        ("row"), all together ("column") or `n` together ("banded"); "diagonal" also shifts each tile of a band to
        another place along the last axis. It may be a key that numbers those four.
        """
        draft = self._draft
        if draft.in_phase or not axes or not all(isinstance(axis, tuple) and len(axis) == 2 for axis in axes):
            raise TilekitError("deal() takes pairs such as (rows, tile_rows), and cannot go inside another deal().")
        if isinstance(swizzle, str) and swizzle not in SWIZZLES:
            raise unknown("swizzle", swizzle, SWIZZLES)
        loops, spans = zip(*(draft.new_loop(*axis) for axis in axes))
        order = SWIZZLES.index(swizzle) if isinstance(swizzle, str) else swizzle
        banded = whole("The banded axis", band[0], 0, len(axes) - 1)
        draft.phases.append(Phase(loops, vector_cores, "vector", 1, repeat, banded, band[1], order))
        draft.in_phase = True
        yield spans
        draft.in_phase = False

    @contextlib.contextmanager
    def loop(self, extent: Span | Term, step: Term) -> Iterator[Span]:
        """Walk a span, or a whole axis of that length, `step` elements at a time on one core."""
        if isinstance(extent, Sequence):
            raise TilekitError("Only an axis of a deal() may be ragged.")
        loop, span = self._draft.new_loop(extent, step)
        self._draft.loops.append(loop)
        yield span
        self._draft.loops.pop()

    def share(self, span: Span) -> Span:
        """The part of a span that each of a cube core's vector cores takes."""
        count = sub_cores_of(self.chip)
        if count == 1:
            return span
        size = where(SUB_CORE, (span.size + (count - 1 - SUB_CORE)) // count, ceildiv(span.size, count))
        before = SUB_CORE * (span.size // count) + minimum(SUB_CORE, span.size % count)
        return Span(span.start + before, size, ceildiv(span.upper, count), group=span.group, reach=span.reach)

    def interchange(self, outer: Span, inner: Span, *, when: Term = 1) -> None:
        """Walk two nested loops the other way round, for tilings where `when` holds."""
        self._draft.transforms.append(Interchange(outer.loop, inner.loop, when))

    def stagger(self, span: Span, *, when: Term = 1) -> None:
        """Start each core at another trip of this span's loop, so that cores do not read one line at once."""
        self._draft.transforms.append(Stagger(span.loop, when))

    def preload(self, *, when: Term) -> None:
        """Let the cube's loads after this point start while it is still on the last block, only where `when` holds.

        Without this call they always may.
        """
        draft = self._draft
        draft.transforms.append(Preload(len(draft.stages), len(draft.phases) - 1, tuple(draft.loops), when))

    @contextlib.contextmanager
    def lookahead(self, trips: Term) -> Iterator[None]:
        """Run the stages inside, which end the enclosing loop, that many trips behind the rest of it.

        So the cube can start its next tile while the vector cores work on this one. Buffers that carry a tile from
        the rest of the loop to these stages get the copies that this takes.
        """
        draft = self._draft
        if not draft.loops:
            raise TilekitError("lookahead() goes inside a loop(), round its last stages.")
        first = len(draft.stages)
        yield
        draft.transforms.append(Lookahead(draft.loops[-1].name, tuple(s.name for s in draft.stages[first:]), trips))

    def buffer(
        self,
        name: str,
        memory: str,
        shape: Sequence[Span | Term] | Span | Term,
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
        accumulate: Term = False,
        bypass_l2: Term = 0,
        unit_flag: Term = 0,
        scale: Tile | None = None,
    ) -> Tile:
        """Copy a tile into another, or into a new buffer in the memory that `target` names.

        A copy is skipped while its buffer still holds the same slice. Only copies into L0A and L0B transpose on the
        way; elsewhere a transposed tile arrives as it was stored, and is still seen transposed. Only those to GM
        `accumulate`. Those from L0C change the dtype, and may multiply each column by a `scale` in L1.
        """
        if not isinstance(source, Tile):
            raise TilekitError(f"copy() takes a tile, not {source!r:.60}. Compute a formula with vector() first.")
        source = source.T if transpose else source
        if isinstance(target, str):
            source, target, seen = self._landing(source, memory_name(target, (*ON_CHIP, "GM")), copies)
        else:
            seen = target
        start, end = source.view, target.view
        name = f"{'store' if end.memory == 'GM' else 'load'}_{end.name}"
        about = f"Stage {name!r} copies {start.name!r} to {end.name!r}"
        pipe = self._pipe(about, source, target)
        in_cube_order = "NZ" in (start.layout, end.layout) or end.memory in ("L0A", "L0B")
        if (start.transposed != end.transposed and not in_cube_order) or (accumulate != 0 and end.memory != "GM"):
            raise TilekitError(f"{about}, but only copies into L0A or L0B transpose, and only those to GM accumulate.")
        if start.step[-1] > 1 or end.step[-1] > 1:
            raise TilekitError(f"{about} with a stride along the last axis. Copy whole rows, and stride them in UB.")
        if scale is not None and (start.memory, scale.view.memory) != ("L0C", "L1"):
            raise TilekitError(f"{about}, but only a copy from L0C takes a scale, which lies in L1.")
        self._match(about, source.spans, target.spans)
        flag = unit_flag if pipe == "FIXPIPE" else 0
        primitive = Copy(int(accumulate) if isinstance(accumulate, bool) else accumulate, True, bypass_l2, flag)
        first = [tile for tile in (source.chosen_by, target.chosen_by, scale) if tile is not None]
        self._draft.add_stage(name, primitive, pipe, [*first, source], [target])
        return seen

    def img2col(
        self,
        patch: Tile,
        target: Tile,
        window: Pair,
        taps: Span,
        *,
        stride: Pair = (1, 1),
        dilation: Pair = (1, 1),
    ) -> Tile:
        """Unfold the windows of a patch ``[..., channels, height, width]`` in L1 into a matrix.

        In L0A, `target` has a row for each place of the window, and a column for each channel and each of `taps`,
        which number the places within a window. In L0B it is the other way round.
        """
        name = f"load_{target.view.name}"
        about = f"Stage {name!r} unfolds {patch.view.name!r} into {target.view.name!r}"
        if patch.view.memory != "L1" or len(patch.spans) < 3 or target.view.memory not in ("L0A", "L0B"):
            raise TilekitError(f"{about}, which must be a patch with channels in L1, and a matrix in L0A or L0B.")
        primitive = Img2col(window, stride, dilation, taps.start, taps.size)
        self._draft.add_stage(name, primitive, self._pipe(about, patch, target), [patch], [target])
        return target

    def accumulator(
        self,
        rows: Span | Term,
        cols: Span | Term,
        dtype: Any = "float32",
        *,
        bias: Tile | None = None,
        copies: Term = 1,
        within: Tile | None = None,
    ) -> Tile:
        """A block in L0C for `mmad` to add to, starting at zero or at a `bias` row in BT.

        It is a new buffer, or takes its turn `within` one.
        """
        new = within is None
        total = self.buffer("acc", "L0C", (rows, cols), dtype, copies=copies) if new else within.refill(rows, cols)  # type: ignore[union-attr]
        self._draft.add_stage(f"clear_{total.view.name}", Clear(), "CUBE", [] if bias is None else [bias], [total])
        return total

    def mmad(
        self,
        total: Tile,
        a: Tile,
        b: Tile,
        *,
        accumulate: bool = True,
        hf32: bool = False,
        scales: tuple[Tile, Tile] | None = None,
    ) -> None:
        """``total += a @ b`` on the cube, or ``total = a @ b``, with `a` in L0A and `b` in L0B.

        `hf32` rounds float32 operands first. MX operands come with their `scales` in L1, one for each 32 of K.
        """
        about = f"Stage 'mmad' multiplies {a.view.name!r} by {b.view.name!r} into {total.view.name!r}"
        if [(tile.view.memory, len(tile.spans)) for tile in (a, b, total)] != [("L0A", 2), ("L0B", 2), ("L0C", 2)]:
            raise TilekitError(f"{about}, which must be matrices in L0A, L0B and L0C. Copy them there through L1.")
        if any(tile.view.transposed for tile in (a, b, total)):
            raise TilekitError(f"{about}, and the cube cannot transpose. Transpose a tile as you copy it from L1.")
        self._match(about, (a.spans[0], b.spans[1], a.spans[1]), (*total.spans, b.spans[0]))
        mode = "mx" if scales else "hf32" if hf32 else "plain"
        self._draft.add_stage("mmad", Mmad(mode), "CUBE", [a, b, *(scales or ()), *[total] * accumulate], [total])

    def vector(
        self,
        formula: Any,
        out: Tile | Any = None,
        *,
        name: str = "vector",
        copies: Term = 1,
        passes: bool | SpaceRule = False,
        scalar: bool = False,
    ) -> Tile:
        """Compute a formula of tiles in UB, written with operators and NumPy's functions.

        `out` is a tile to write into, or the dtype of a new one; by default that of the first operand.
        With `passes`, the temporary space is the tile parameter ``tmp_bytes``, and rows take turns in it. A function
        of (rows, elements in a row's temporaries, bytes of an element) then gives the bytes for one row, and the
        least and the most for the tile. With `scalar`, it is an element-by-element loop on the scalar unit.
        """
        given = formula if isinstance(formula, Arithmetic) else constant(formula)
        body, tiles = _numbered(without_slices(given, lambda tile: len(tile.spans), _cut))
        if not tiles and not isinstance(out, Tile):
            raise TilekitError(f"Stage {name!r} has no operand to take its shape from. Give a buffer as out.")
        shapes = shapes_of(body, [tuple(ONE if s.upper == 1 else s for s in tile.spans) for tile in tiles], ONE)
        if not isinstance(out, Tile):
            out = self.buffer(name, "UB", shapes[id(body)], tiles[0].dtype if out is None else out, copies=copies)
        for tile in (*tiles, out):
            if tile.view.memory != "UB":
                raise TilekitError(
                    f"Stage {name!r} uses {tile.view.name!r}, which is in {tile.view.memory}. Copy it to UB."
                )
        self._match(f"Stage {name!r} writes to {out.view.name!r}", shapes[id(body)], out.spans, broadcast=True)
        primitive = Vector(without_means(body, lambda mean: shapes[id(mean.args[0])][mean.detail].size).rows())
        name = self._draft.add_stage(name, primitive, "SCALAR" if scalar else "VECTOR", tiles, [out])
        if passes:
            self._draft.transforms.append(Passes(name, passes if callable(passes) else None))
        return out

    def stage(
        self,
        primitive: Primitive,
        reads: Sequence[Tile] = (),
        writes: Sequence[Tile] = (),
        *,
        name: str | None = None,
        scratch_bytes: Term = 0,
    ) -> None:
        """Run any `tilekit.Primitive` on these tiles, with that much temporary space in UB."""
        usable = isinstance(primitive, Primitive) and dataclasses.is_dataclass(primitive) and primitive.pipe in PIPES
        if not usable or not all(isinstance(tile, Tile) for tile in (*reads, *writes)):
            raise TilekitError("stage() takes a frozen dataclass that subclasses tk.Primitive, and two lists of tiles.")
        name = name or type(primitive).__name__.lower()
        pipe = (
            self._pipe(f"Stage {name!r} moves a tile", reads[-1], writes[0]) if primitive.transfers else primitive.pipe
        )
        scratch = None if scratch_bytes == 0 else self.buffer(f"{name}_tmp", "UB", scratch_bytes, "uint8").view.name
        self._draft.add_stage(name, primitive, pipe, reads, writes, scratch)

    def _pipe(self, about: str, source: Tile, target: Tile) -> str:
        path = f"{source.view.memory}>{target.view.memory}"
        if path not in self.chip.paths:
            raise Unsupported(f"{about}, but {self.chip} has no path {path}. It has {', '.join(self.chip.paths)}.")
        return self.chip.paths[path]

    def _landing(self, source: Tile, memory: str, copies: Term) -> tuple[Tile, Tile, Tile]:
        """The source as it is stored, a new buffer for it, and that buffer as the source was seen."""
        view, last = source.view, len(source.view.shape) - 1
        name = f"{view.name.removesuffix(f'_{view.memory.lower()}')}_{memory.lower()}"
        dtype = widened(source.dtype) if memory == "BT" else source.dtype
        if memory in ("L0A", "L0B") or (view.layout == "NZ" and memory == "UB"):
            return source, *[self.buffer(name, memory, source.spans, dtype, copies=copies)] * 2  # type: ignore[return-value]
        spans = {
            axis: span for axis, span in sorted(zip(view.axes, source.spans), key=lambda pair: pair[0]) if axis >= 0
        }
        if not spans or (last not in spans and view.shape[last] != 1 and memory == "UB"):
            spans[last] = ONE  # each element of a column lands on a block of its own
        if (stride := view.step[last]) > 1 and last in spans:  # all the row moves, and the stride is taken in UB
            dense = spans[last].window(1, stride)
            spans[last] = Span(0, dense.size, dense.upper)
            view = _with_last(view, size=dense.size, upper=dense.upper, step=1, reach=view.shape[last])
        stored = dataclasses.replace(
            source, view=dataclasses.replace(view, axes=tuple(spans)), spans=tuple(spans.values())
        )
        buffer = self.buffer(name, memory, stored.spans, dtype, copies=copies)
        seen = buffer.view
        if stride > 1 and last in spans:
            seen = _with_last(seen, size=source.view.size[last], upper=source.view.upper[last], step=stride)
        axes = tuple(NEW_AXIS if axis == NEW_AXIS else list(spans).index(axis) for axis in source.view.axes)
        return stored, buffer, Tile(dataclasses.replace(seen, axes=axes), source.spans, entire=stride == 1)

    def _match(self, about: str, given: Sequence[Span], room: Sequence[Span], broadcast: bool = False) -> None:
        shapes = [tuple(span.upper for span in spans) for spans in (given, room)]
        clash = any(
            isinstance(a.size, int) and isinstance(b.size, int) and a.size != b.size and not (broadcast and a.size == 1)
            for a, b in zip(given[::-1], room[::-1])
        )
        if clash or len(given) > len(room) or (len(given) < len(room) and not broadcast):
            raise TilekitError(f"{about}, but their shapes differ: {shapes[0]} and {shapes[1]}. Slice them alike.")
        for a, b in zip(given[::-1], room[::-1]):
            if a.size != b.size and a.upper not in (b.upper, 1):
                past = f"{about}, and goes past the end: {a.upper} elements of an axis of {b.upper}."
                self.require(a.upper <= b.upper, past)


def _with_last(view: Any, **entries: Term) -> Any:
    return dataclasses.replace(view, **{name: (*getattr(view, name)[:-1], entry) for name, entry in entries.items()})


def _cut(tile: Tile, index: Index) -> Tile:
    own = index[len(index) - len(tile.spans) :] if len(index) > len(tile.spans) else index
    return tile[(..., *(slice(None) if span.upper == 1 else item for item, span in zip(own, tile.spans[-len(own) :])))]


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
