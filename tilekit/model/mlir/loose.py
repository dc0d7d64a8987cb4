"""Getting past an op whose syntax is not known: where it ends, what it mentions, and its regions.

Every dialect may have a syntax of its own, but all balance their brackets, and name values and types alike.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

_NAME = r"[\w$.-]++"
_RESULTS = rf"%{_NAME}(?::\d+)?(?:\s*,\s*%{_NAME}(?::\d+)?)*+\s*="
_WITH_RESULTS = rf'{_RESULTS}\s*(?:[a-z_]\w*\.\w|"|call\b)'
_WITHOUT_RESULTS = r'(?:[a-z_]\w*+\.[\w.]++|return\b|call\b|module\b)(?!\s*[=,])|"[\w.]++"\s*\('
BOUNDARY = re.compile(rf"\s*+(?:{_WITH_RESULTS}|{_WITHOUT_RESULTS}|[\^}}]|[#!]{_NAME}\s*=|\Z)")
HEAD = re.compile(rf'(?P<results>{_RESULTS})?\s*"?(?P<name>[\w.$]+)"?')
_REGION = re.compile(rf"\{{\s*+(?!{_NAME}\s*\}})(?:{_WITH_RESULTS}|{_WITHOUT_RESULTS}|\^)|\{{\s*return\s*\}}")
_PIECE = re.compile(rf'"(?:[^"\\\n]|\\.)*+"|[(\[{{}}\])]|\s(?={_WITH_RESULTS}|return\b)|\n')
VALUE = re.compile(rf"%({_NAME})(?:#(\d+))?")
TYPE = re.compile(r"(?<![\w.:<!#%@])(?:(?:tensor|memref|vector)(?=<)|![\w.]+|(?:[su]?i|b?f)\d+\b|index\b)")
_SETTING = re.compile(r"(\w+)\s*=\s*\[([-\w%$.#, ]*)\]|(\w+)\((\w+)\)")


class Extent(NamedTuple):
    """Where an op ends, and its text with its regions blanked."""

    end: int
    header: str


def scan(text: str, start: int, read_region: Callable[[int, str], int | None]) -> Extent:
    """The rest of an op. `read_region` takes a region's offset and the header so far, and gives the region's end."""
    header, done, position, depth = "", start, start, 0
    while found := _PIECE.search(text, position):
        piece, position = found[0], found.end()
        if piece == "{" and _REGION.match(text, found.start()):
            before = header + text[done : found.start()]
            if end := read_region(found.start(), before):
                header, done, position = before.ljust(end - start), end, end
                continue
        depth += (piece in "([{") - (piece in ")]}")
        if depth < 0 or (depth == 0 and piece.isspace() and BOUNDARY.match(text, position)):
            return Extent(found.start(), header + text[done : found.start()])
    return Extent(len(text), header + text[done:])


def settings(header: str) -> dict[str, Any]:
    """What is written as ``name = [1, %open]`` or ``name(word)``, and the first symbol and constant."""
    found: dict[str, Any] = {}
    for name, items, called, word in _SETTING.findall(header):
        numbers = tuple(int(each) if each.lstrip("-").isdecimal() else None for each in re.findall(r"[^,\s]+", items))
        found[name or called] = numbers if name else int(word) if word.isdecimal() else {"false": 0}.get(word, word)
    if symbol := re.search(rf'@(?:"([^"]*)"|({_NAME}))|sym_name = "([^"]*)"', header):
        found["symbol"] = symbol[symbol.lastindex or 0]
    if re.match(r"\s*private\b", header):
        found["sym_visibility"] = "private"
    if constant := re.search(r'"(#\d+)"', header):
        found["value"] = constant[1]
    elif constant := re.search(r"(?:^|=)\s*(-?\d+(?:\.\d*(?:[eE][-+]?\d+)?)?)\s*:", header):
        found["value"] = float(constant[1]) if "." in constant[1] else int(constant[1])
    if axis := re.search(r">\[(\d+)\]", header):
        found["index"] = int(axis[1])
    return found
