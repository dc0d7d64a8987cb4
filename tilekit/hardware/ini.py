"""The reader of CANN platform files."""

from __future__ import annotations

import configparser
from typing import Any

from tilekit.errors import TilekitError
from tilekit.files import PathLike, read_text

# Rates are left out: the files give no unit, and their L1-to-L0 rates are twice the measured ones.
_REQUIRED = {
    "clock_mhz": ("AICoreSpec", "cube_freq"),
    "UB": ("AICoreSpec", "ub_size"),
    "L1": ("AICoreSpec", "l1_size"),
    "L0A": ("AICoreSpec", "l0_a_size"),
    "L0B": ("AICoreSpec", "l0_b_size"),
    "L0C": ("AICoreSpec", "l0_c_size"),
    "L2": ("SoCInfo", "l2_size"),
}
_OPTIONAL = {"BT": ("AICoreSpec", "bt_size"), "GM": ("SoCInfo", "memory_size")}


def read_ini(path: PathLike) -> tuple[str, int | None, dict[str, Any]]:
    """The chip's name, its architecture if the file gives one, and its sizes and counts."""
    lines = [line.strip() for line in read_text(path, "platform file", limit=2**22).splitlines()]
    first = next((number for number, line in enumerate(lines) if line.startswith("[")), len(lines))
    parser = configparser.ConfigParser(
        strict=False, interpolation=None, allow_no_value=True, inline_comment_prefixes=("#", ";")
    )
    try:
        parser.read_string("\n".join([""] * first + lines[first:]), str(path))
    except configparser.Error as error:
        raise TilekitError(f"{path} is not a platform file: {error!s:.300}") from error
    sections = {name.strip().lower(): parser[name] for name in parser.sections()}

    def text(section: str, key: str, required: bool = True) -> str:
        found = sections[section.lower()].get(key) if section.lower() in sections else None
        if required and not found:
            raise TilekitError(f"{path} has no {key} in [{section}]. Give a whole CANN platform file.")
        return (found or "").strip("\"'")

    def number(section: str, key: str, required: bool = True) -> int:
        found = text(section, key, required) or "0"
        if not (found.isdecimal() and len(found) < 20):
            raise TilekitError(f"{path}: {key} in [{section}] is {found!r:.40}. Write a whole number, digits only.")
        return int(found)

    name = text("version", "SoC_version")
    figures = {figure: number(*place) for figure, place in _REQUIRED.items()}
    figures |= {figure: size for figure, place in _OPTIONAL.items() if (size := number(*place, required=False))}
    split = "cubecore" in text("SoCInfo", "core_type_list", required=False).lower()
    figures["cube_cores"] = number("SoCInfo", "cube_core_cnt" if split else "ai_core_cnt")
    figures["vector_cores"] = number("SoCInfo", "vector_core_cnt", required=split)
    return name, number("version", "NpuArch", required=False) or None, figures
