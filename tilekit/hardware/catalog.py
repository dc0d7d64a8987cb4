"""The chips that ship with tilekit, and the lookup from a name or a file to a chip."""

from __future__ import annotations

import csv
import dataclasses
import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tilekit.errors import TilekitError, unknown
from tilekit.files import PathLike, read_document
from tilekit.frozen import FrozenDict
from tilekit.hardware.chip import FORMAT_VERSION, MEMORIES, Chip, digest, from_record
from tilekit.hardware.ini import read_ini
from tilekit.hardware.isa import DATA, data_file, family

ChipLike = Chip | PathLike
_EDITED = "[edited]"
_ALIASES = {"950pr": "950pr9599"}  # as in the vendor's tables


def chip(name_or_path: ChipLike) -> Chip:
    """A chip, by name or from a file.

    Parameters
    ----------
    name_or_path : str or path
        A name such as "Ascend910B1" or "910b1", a CANN platform ``.ini`` file, or a file from `Chip.save`.

    Examples
    --------
    >>> import tilekit as tk
    >>> tk.chip("910b1").name
    'Ascend910B1'
    """
    if isinstance(name_or_path, Chip):
        return name_or_path
    if not isinstance(name_or_path, str | os.PathLike):
        raise TilekitError(f"A chip is a name such as '910B1', a path or a Chip, not {name_or_path!r:.60}.")
    text = os.fspath(name_or_path)
    if _key(text) in _rows():
        return _shipped(_key(text))
    if text.lower().endswith(".ini"):
        return _from_platform_file(text)
    if text.lower().endswith(".json") or os.path.isfile(text):
        return restore(read_document(text, {"chip": FORMAT_VERSION})[1], text)
    raise unknown("chip", text, chip_names())


def named(name: str) -> Chip:
    """A shipped chip. A name that comes from a data file is never taken for a path."""
    if _key(name) not in _rows():
        raise unknown("chip", name, chip_names())
    return _shipped(_key(name))


def chip_names() -> tuple[str, ...]:
    """The names of the chips that ship with tilekit."""
    return tuple(row["name"] for row in _rows().values())


def restore(record: Mapping[str, Any], origin: PathLike) -> Chip:
    """A saved chip. Parameters that were added since it was saved take their family's values."""
    try:
        saved = from_record(record)
        hash(saved)  # which fails if a parameter is a list
    except (TypeError, KeyError, AttributeError) as error:
        raise TilekitError(f"The chip in {origin} is damaged ({error!r:.200}). Save it again.") from error
    timing, sources = _timing(saved.arch, saved.name)
    added = {name: sources[name] for name in timing if name not in saved.timing}
    whole = dataclasses.replace(
        saved,
        timing=FrozenDict(timing | saved.timing),
        macs=FrozenDict(family(saved.arch)["macs"] | saved.macs),
        sources=FrozenDict(saved.sources | added),
    )
    # A file of version 1 has no digest of its own, so it can be held only against the chip that was shipped.
    expected = record.get("digest") or data_file("version_1_digests")["chips"].get(saved.name, digest(record))
    if expected != digest(record):
        return _edited(whole)
    return whole if "digest" in record else dataclasses.replace(whole, measured=(), family_measured=())


def has_shipped_timing(record: Mapping[str, Any]) -> bool:
    """Whether a chip's record holds the timing parameters of the release that wrote it, and none of a user's."""
    if "digest" in record:
        return record["timing"] == _timing(record["arch"], record["name"])[0]
    return digest(record["timing"]) == data_file("version_1_digests")["timing"].get(str(record["arch"]))


def refitted(saved: Chip) -> Chip:
    """The chip with the installed timing parameters in place of an earlier release's, unless its file was edited."""
    timing, sources = _timing(saved.arch, saved.name)
    if saved.name.endswith(_EDITED) or saved.timing == timing:
        return saved
    today = dataclasses.replace(saved, timing=FrozenDict(timing), sources=FrozenDict(saved.sources | sources))
    if _key(saved.name) not in _rows():
        return today
    shipped = _shipped(_key(saved.name))
    return dataclasses.replace(today, measured=shipped.measured, family_measured=shipped.family_measured)


def _edited(chip: Chip) -> Chip:
    """A chip whose file was changed by hand is a what-if, and is named as one."""
    return dataclasses.replace(chip, name=chip.name.removesuffix(_EDITED) + _EDITED, measured=(), family_measured=())


def _key(name: str) -> str:
    key = "".join(letter for letter in name.lower() if letter not in " _-").removeprefix("ascend")
    return _ALIASES.get(key, key)


@functools.cache
def _rows() -> dict[str, dict[str, str]]:
    with (DATA / "chips.csv").open(encoding="utf-8") as file:
        return {_key(row["name"]): row for row in csv.DictReader(file)}


@functools.cache
def _shipped(key: str) -> Chip:
    row = _rows()[key]
    figures = {name: int(row[name]) for name in ("cube_cores", "vector_cores", "clock_mhz", *MEMORIES) if row[name]}
    sources = dict.fromkeys(figures, f"hicann/runtime 681ef761, platform file {row['name']}.ini")
    for name in ("hbm_gb_s", "l2_gb_s"):
        if row[name]:
            figures[name], sources[name] = int(row[name]), row["bandwidth_source"]
    return _assemble(row["name"], int(row["arch"]), figures, sources)


def _from_platform_file(path: str) -> Chip:
    name, arch, figures = read_ini(path)
    known = _shipped(_key(name)) if _key(name) in _rows() else None
    arch = arch or (known.arch if known else None)
    if arch is None:
        raise TilekitError(f"{path} has no NpuArch in [version], and {name} is not a known chip. Add NpuArch=2201.")
    figures["UB"] += family(arch)["ub_beyond_platform_file"]
    sources = dict.fromkeys(figures, f"platform file {Path(path).name}")
    if known is None:
        return _assemble(name, arch, figures, sources)
    for rate in ("hbm_gb_s", "l2_gb_s"):
        figures[rate], sources[rate] = getattr(known, rate), known.sources[rate]
    read = _assemble(name, arch, figures, sources)
    return read if dataclasses.replace(read, sources=known.sources) == known else _edited(read)


def _timing(arch: int, chip_name: str) -> tuple[dict[str, float], dict[str, str]]:
    """The family's timing parameters and their sources. Some, such as the links, differ by the start of the name."""
    donor = family(arch)["timing_of"]
    entry = data_file("fitted")[donor]
    fitted = entry["timing"] | entry["chips"].get(chip_name.partition("[")[0], {})
    values, sources = {}, {}
    for name, figure in data_file("timing").items():
        value, source = figure["start"].get(donor, (figure["start"]["2201"][0], "assumed: as on the 910B"))
        if name in entry["borrowed"]:
            value, source = entry["borrowed"][name], "assumed: as fitted for the 910B"
        values[name] = fitted.get(name, value)
        sources[name] = "fitted to published kernel timings" if name in fitted else source
        if donor != str(arch):
            sources[name] = f"assumed: as on architecture {donor}"
        for prefix, own in figure.get("chips", {}).items():
            if chip_name.startswith(prefix):
                values[name], sources[name] = own
    return values, sources


def _assemble(name: str, arch: int, figures: Mapping[str, Any], sources: Mapping[str, str]) -> Chip:
    shared = family(arch)
    fallback = {"BT": 0} | shared["assumed"] | shared.get("assumed_for", {}).get(name, {})
    missing = {key: "assumed: no source was found" for key in fallback if key not in figures and key != "BT"}
    figures = fallback | dict(figures)
    timing, timing_sources = _timing(arch, name)
    checked = data_file("fitted").get(str(arch), {}).get("measured", {})
    return Chip(
        name=name,
        arch=arch,
        split=shared["split"],
        cube_cores=figures["cube_cores"],
        vector_cores=figures["vector_cores"],
        clock_mhz=figures["clock_mhz"],
        hbm_gb_s=figures["hbm_gb_s"],
        l2_gb_s=figures["l2_gb_s"],
        memory=FrozenDict({memory: figures[memory] for memory in MEMORIES}),
        ub_reserves=tuple(shared["ub_reserves"]),
        paths=FrozenDict(shared["paths"] | ({"L1>BT": "MTE1"} if figures["BT"] else {})),
        macs=FrozenDict(shared["macs"]),
        timing=FrozenDict(timing),
        sources=FrozenDict(dict(sources) | missing | shared["sources"] | timing_sources),
        measured=tuple(checked.get(name, ())),
        family_measured=tuple(sorted({op for ops in checked.values() for op in ops})),
    )
