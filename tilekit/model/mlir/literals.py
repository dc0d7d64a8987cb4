"""Constants, which are cut out of the text before it is parsed.

xDSL reads hex floats inside ``dense<...>`` as integers, writes out every element of a splat, and keeps resource blobs
in a table that is global to the process. Locations and comments are blanked too. No offset changes.
"""

from __future__ import annotations

import math
import re
from typing import NamedTuple

import numpy as np

from tilekit.errors import TilekitError
from tilekit.hardware.dtypes import numpy_dtype
from tilekit.kernel.formula import convert
from tilekit.model.mlir.ir import TYPE_NAMES

MAX_NESTING = 64
_STRING = r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"'
_PIECES = re.compile(
    rf"{_STRING}|(?P<remark>//[^\n]*+|\{{-\#.*?\#-\}})|(?P<location>(?:\#[\w.$-]++\s*+=\s*+)?\bloc\()"
    r"|\b(?P<kind>dense|dense_resource)<(?P<payload>[^<>]*+)>\s*+:\s*+(?P<type>(?:tensor|vector)<[^<>]*+>|![\w.$]++)"
    r"|\b(?P<bits>0x[0-9A-Fa-f]++)\s*+:\s*+(?P<float>b?f\d\d)\b|(?P<open>[({\[])|(?P<close>[)}\]])",
    re.DOTALL,
)
_PARENTHESES = re.compile(rf"{_STRING}|[()]")


class Literal(NamedTuple):
    """A constant as it is written. `payload` is None for a resource that the file does not hold."""

    payload: str | None
    type_text: str

    def array(self) -> np.ndarray:
        *sizes, element = re.sub(r"^\w+<|>$|\s", "", self.type_text).replace("index", "i64").split("x")
        if self.payload is None or element not in TYPE_NAMES:
            raise TilekitError(f"tilekit cannot read constants of {self.type_text}. Make it an argument, or cast it.")
        shape, dtype, payload = tuple(map(int, sizes)), numpy_dtype(TYPE_NAMES[element]), self.payload.strip()
        if payload.startswith('"'):
            raw = bytes.fromhex(payload.strip('"')[2:])
            flat = np.frombuffer(raw, dtype)
            if dtype.kind == "b" and len(raw) != math.prod(shape):  # packed, eight to a byte
                flat = np.unpackbits(flat.view(np.uint8), bitorder="little")[: math.prod(shape)].astype(bool)
                flat = flat[:1] if raw in (b"\x00", b"\xff") else flat
        else:
            words = re.findall(r"[^\s,\[\]]+", payload)
            flat = convert([_number(word, dtype) for word in words], dtype.name)
        if flat.size not in (1, math.prod(shape)):
            raise TilekitError(f"The constant has {flat.size:,} elements, and its type is {self.type_text}.")
        return np.broadcast_to(flat[0], shape) if flat.size == 1 else flat.reshape(shape)


def _number(word: str, dtype: np.dtype) -> float:
    if word in ("true", "false"):
        return word == "true"
    if dtype.kind in "iub":
        bits = int(word, 16 if "x" in word else 10) % 256**dtype.itemsize  # 255 and -1 are the same i8
        return np.frombuffer(bits.to_bytes(dtype.itemsize, "little"), dtype)[0]
    if word.startswith("0x"):
        return float(np.frombuffer(int(word, 16).to_bytes(dtype.itemsize, "little"), dtype)[0])
    return float(word)


class Masked(NamedTuple):
    """The text with ``"#n"`` for literal ``n``, and where each location ends, by its start."""

    text: str
    literals: dict[str, Literal]
    locations: dict[int, int]


def masked(text: str, origin: str, lines_before: int) -> Masked:
    resources = text[text.rfind("{-#") :] if "{-#" in text else ""
    # A blob's first four bytes are its alignment.
    blobs = dict(re.findall(r'(?<![\w.$-])([\w.$-]++)"?:\s*+"0x[0-9A-Fa-f]{8}([0-9A-Fa-f]*+)"', resources))
    literals: dict[str, Literal] = {}
    parts, locations, done, position, depth = [], {}, 0, 0, 0
    while found := _PIECES.search(text, position):
        position, stand_in = found.end(), ""
        depth += bool(found["open"]) - bool(found["close"])
        if depth > MAX_NESTING:
            line = lines_before + text.count("\n", 0, position) + 1
            raise TilekitError(f"Line {line} of {origin} nests deeper than the limit of {MAX_NESTING}. Flatten it.")
        if found["location"]:
            position = locations[found.start()] = _closing(text, position)
        elif found["kind"] or found["bits"]:
            payload = found["bits"] or found["payload"]
            if found["kind"] == "dense_resource":
                blob = blobs.get(payload.strip('" '))
                payload = None if blob is None else f'"0x{blob}"'
            stand_in = f'"#{len(literals)}"'
            literals[stand_in.strip('"')] = Literal(payload, found["float"] or found["type"])
        elif not found["remark"]:
            continue
        parts += [text[done : found.start()], stand_in.rjust(position - found.start())]
        done = position
    return Masked("".join(parts) + text[done:], literals, locations)


def _closing(text: str, position: int) -> int:
    depth = 1
    for found in _PARENTHESES.finditer(text, position):
        depth += {"(": 1, ")": -1}.get(found[0], 0)
        if not depth:
            return found.end()
    return len(text)
