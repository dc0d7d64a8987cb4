"""A small picture of a tiling, as SVG: the output by core, above each memory's largest tiles."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence

from tilekit.errors import TilekitError
from tilekit.hardware.chip import ON_CHIP
from tilekit.lowering.allocate import Placement
from tilekit.sim.plan import Plan
from tilekit.viz.memory import stored_tiles
from tilekit.viz.reprs import bold, paragraph, text
from tilekit.viz.theme import MEMORY_COLOURS

WIDTH, _OUTPUT_HEIGHT, _TILE_WIDTH, _TILE_HEIGHT, _LINE = 280, 100, 90, 60, 15
_MAX_TILES = 1024
_LEAST_PIXELS = 4  # of a tile's side; below this the cores' colours run together into grey
_MAX_BUFFERS = 2  # of one memory


def picture(buffers: Sequence[Placement], plan: Plan | None) -> str:
    """A tiling that does not fit has buffers, but no plan."""
    parts = []
    with contextlib.suppress(TilekitError):  # an op that stores nothing has no output to draw
        parts += [_output(plan)] if plan else []
    tiles = [each for each in buffers if (len(each.shape), each.dtype) != (1, "uint8")]  # raw space has no shape
    for title, in_ub in (("Tiles for the cube", False), ("Tiles in UB", True)):  # a long row would dwarf a block
        own = [each for each in tiles if (each.memory == "UB") == in_ub]
        parts += [_on_chip(title, own)] if own else []
    return "".join(parts)


def _svg(height: float, shapes: Sequence[str]) -> str:
    size = f'width="{WIDTH}" height="{height:.0f}"'
    return f'<svg {size} font-size="11" fill="currentColor" style="display:block">{"".join(shapes)}</svg>'


def _rectangle(left: float, top: float, width: float, height: float, colour: str) -> str:
    edge = 'stroke="white" stroke-width="0.5"' * (min(width, height) > 3)
    return f'<rect x="{left:.2f}" y="{top:.2f}" width="{width:.2f}" height="{height:.2f}" fill="{colour}" {edge}/>'


def _core_colour(core: int) -> str:
    """Hues a golden angle apart, so that no two cores share one and neighbours differ most."""
    return f"hsl({(200 + 137.5 * core) % 360:.0f},55%,{(42, 56, 68)[core % 3]}%)"


def _output(plan: Plan) -> str:
    """The whole output or, if its tiles would be too small to see, its first rows and columns."""
    tiles, (matrices, each_has, columns), cut = stored_tiles(plan, _MAX_TILES)
    rows = matrices * each_has
    tall, wide = (max((tile[side] for tile in tiles), default=1) for side in (3, 4))
    high, broad = min(rows, tall * (_OUTPUT_HEIGHT // _LEAST_PIXELS)), min(columns, wide * (WIDTH // _LEAST_PIXELS))
    across, down = WIDTH / broad, _OUTPUT_HEIGHT / high
    seen = [tile for tile in tiles if tile[1] < high and tile[2] < broad]
    shapes = [_rectangle(0, 0, WIDTH, _OUTPUT_HEIGHT, "#8883")] + [
        _rectangle(left * across, top * down, width * across, height * down, _core_colour(core))
        for core, top, left, height, width in seen
    ]
    about = f": {rows:,} × {columns:,}, coloured by core"
    about += f"; its first {high:,} × {broad:,}" * ((high, broad) != (rows, columns))
    about += "; later tiles are grey" * (cut and sum(tile[3] * tile[4] for tile in seen) < high * broad)
    return paragraph(bold("Output"), about) + _svg(_OUTPUT_HEIGHT, shapes)


def _on_chip(title: str, tiles: Sequence[Placement]) -> str:
    shown = [
        (each, math.prod(each.shape[:-1]), math.prod(each.shape[-1:]))
        for memory in ON_CHIP
        for each in sorted((b for b in tiles if b.memory == memory), key=lambda b: -b.bytes)[:_MAX_BUFFERS]
    ]
    scale = min(
        (min(_TILE_HEIGHT / max(rows, 1), _TILE_WIDTH / max(columns, 1)) for _, rows, columns in shown), default=1
    )
    shapes: list[str] = []
    top = 0.0
    for each, rows, columns in shown:
        height = max(rows * scale, 1.5)
        shapes += _labelled(each, top, max(columns * scale, 1.5), height)
        top += max(height, _LINE - 4) + 4
    return paragraph(bold(title), ", to one scale") + _svg(top, shapes)


def _labelled(buffer: Placement, top: float, width: float, height: float) -> Iterator[str]:
    yield _rectangle(0, top + max(0, (_LINE - 4 - height) / 2), width, height, MEMORY_COLOURS[buffer.memory])
    copies = f", {buffer.copies} copies" if buffer.copies > 1 else ""
    label = f"{buffer.memory} {buffer.name}: {'×'.join(map(str, buffer.shape))}{copies}"
    yield f'<text x="{width + 5:.0f}" y="{top + max(height, _LINE - 4) / 2 + 4:.0f}">{text(label)}</text>'
