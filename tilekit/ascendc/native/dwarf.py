"""The members of plain C++ structs, from the debug information that ``readelf`` prints."""

from __future__ import annotations

import functools
import math
import os
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tilekit.ascendc.native.layout import Layout

_LINE = re.compile(
    r"^ <(\d+)><([0-9a-f]+)>: Abbrev Number: \d+ \(DW_TAG_(\w+)\)"
    r"|^ +<[0-9a-f]+> +DW_AT_(name|type|byte_size|encoding|data_member_location|upper_bound|count|bit_size) *: (.*)",
    re.MULTILINE,
)
_FORM = re.compile(r"^(?:\([^()]*\):? )+")
_STRUCTS = ("structure_type", "class_type")
_ALIASES = ("typedef", "const_type", "volatile_type", "enumeration_type")
_KIND_OF_ENCODING = {2: "b", 4: "f", 5: "i", 6: "i", 7: "u", 8: "u"}
_MARKER = "NotePlainStruct<"


@dataclass
class _Entry:
    tag: str
    attrs: dict[str, str] = field(default_factory=dict)
    children: list[_Entry] = field(default_factory=list)

    @property
    def name(self) -> str:
        return _FORM.sub("", self.attrs.get("name", ""))

    def number(self, key: str) -> int | None:
        found = re.match(r"<?(0x[0-9a-f]+|\d+)", _FORM.sub("", self.attrs.get(key, "")))
        return int(found[1], 0) if found else None


class PlainStructs:
    """The structs of one library. With no debug information or no ``readelf``, there are none."""

    def __init__(self, library: Path) -> None:
        self._library = library
        self._named: dict[str, Layout | None] = {}
        self._sized: dict[int, Layout | None] = {}

    def named(self, signature: str) -> Layout | None:
        """The struct that ``NotePlainStruct`` reported, given that function's signature."""
        if signature not in self._named:
            wanted = _spelling(signature.partition("T = ")[2].removesuffix("]"))
            parameters = (
                child
                for entry in self._entries.values()
                if entry.tag == "subprogram" and _spelling(entry.name) == f"{_MARKER}{wanted}>"
                for child in entry.children
                if child.tag == "template_type_param"
            )
            found = next(map(self._type_of, parameters), None)
            self._named[signature] = self._layout(found, 0) if found else None
        return self._named[signature]

    def sized(self, size: int) -> Layout | None:
        """For bytes that were copied in: the one struct of that size with "tiling" in its name."""
        if size not in self._sized:
            structs = (entry for entry in self._entries.values() if entry.tag in _STRUCTS)
            layouts = [
                self._layout(entry, 0)
                for entry in structs
                if entry.number("byte_size") == size and "tiling" in entry.name.lower() and self._is_plain(entry)
            ]
            self._sized[size] = layouts[0] if layouts and layouts.count(layouts[0]) == len(layouts) else None
        return self._sized[size]

    @functools.cached_property
    def _entries(self) -> dict[int, _Entry]:
        command = ["readelf", "--debug-dump=info", str(self._library)]
        try:
            dump = subprocess.run(command, capture_output=True, env=os.environ | {"LC_ALL": "C"}, timeout=120).stdout
        except (OSError, subprocess.TimeoutExpired):
            return {}
        entries: dict[int, _Entry] = {}
        ancestors: list[_Entry] = []
        for depth, offset, tag, key, value in _LINE.findall(dump.decode(errors="replace")):
            if not tag:
                ancestors[-1].attrs[key] = value
                continue
            del ancestors[int(depth) :]
            entry = entries[int(offset, 16)] = _Entry(tag)
            if ancestors:
                ancestors[-1].children.append(entry)
            ancestors.append(entry)
        return entries

    def _type_of(self, entry: _Entry) -> _Entry | None:
        found = self._entries.get(entry.number("type") or -1)
        return self._type_of(found) if found and found.tag in _ALIASES else found

    def _parts(self, entry: _Entry) -> list[tuple[_Entry, _Entry, int]]:
        """Each stored member or base, with its type and offset."""
        return [
            (child, kind, offset)
            for child in entry.children
            if (offset := child.number("data_member_location")) is not None and "bit_size" not in child.attrs
            if (kind := self._type_of(child))
        ]

    def _is_plain(self, entry: _Entry) -> bool:
        if entry.tag == "array_type":
            return bool((element := self._type_of(entry)) and self._is_plain(element))
        parts = self._parts(entry)
        return entry.tag == "base_type" or bool(parts and all(self._is_plain(kind) for _, kind, _ in parts))

    def _layout(self, entry: _Entry, offset: int) -> Layout:
        members = []
        for child, kind, at in self._parts(entry):
            if child.tag == "inheritance" or not child.name:
                members += [_moved(member, at) for member in self._layout(kind, 0)[3]]
            else:
                members += self._members(child.name, kind, at)
        return [offset, entry.name, entry.number("byte_size") or 0, members]

    def _members(self, name: str, kind: _Entry, offset: int) -> list[list[Any]]:
        count, element = -1, kind
        while element.tag == "array_type" and (inner := self._type_of(element)):
            bounds = [(each.number("count"), each.number("upper_bound")) for each in element.children]
            count = abs(count) * math.prod(length or (0 if last is None else last + 1) for length, last in bounds)
            element = inner
        width = element.number("byte_size") or 0
        if element.tag == "base_type":
            return [[name, offset, _KIND_OF_ENCODING.get(element.number("encoding") or 0), width, count]]
        if count < 0:
            return [[name, self._layout(element, offset)]]
        return [[f"{name}.{index}", self._layout(element, offset + index * width)] for index in range(count)]


def _moved(member: list[Any], by: int) -> list[Any]:
    name, first, *rest = member
    return [name, first + by, *rest] if rest else [name, [first[0] + by, *first[1:]]]


def _spelling(name: str) -> str:
    return name.replace("(anonymous namespace)", "{anonymous}").replace(" ", "")
