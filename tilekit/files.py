"""Reading users' files within a size limit, and writing files whole or not at all."""

from __future__ import annotations

import errno
import gzip
import json
import os
import re
import stat
import uuid
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tilekit.errors import TilekitError

_IN_CLONE = Path(__file__).parents[1] / "datasets"
DATASETS = _IN_CLONE if _IN_CLONE.with_name("pyproject.toml").is_file() else Path(__file__).parent / "study" / "data"

PathLike = str | os.PathLike[str]
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x19]")
_BINARY_KINDS = {
    "xlsx": "an Excel workbook, which tk.validate reads if its name ends in .xlsx",
    "xls": "an Excel 97 workbook. Save it as .xlsx or .csv",
    "sqlite": "an SQLite database. tk.rank_profile reads the profiler's, if its name ends in .db",
    "onnx": "an ONNX model, which tk.onnx.load reads",
    "mlirbc": "MLIR bytecode. Print it as text with mlir-opt",
}


def read_bytes(path: PathLike, what: str, limit: int) -> bytes:
    """The content of a file, unpacked if its name ends in ``.gz``. `what` names its kind in errors."""
    try:
        source = Path(path).expanduser()
        with gzip.open(source) if source.suffix == ".gz" else source.open("rb") as file:
            content = file.read(limit + 1)
    except (OSError, EOFError, zlib.error, TypeError, ValueError) as error:
        raise TilekitError(f"Cannot read the {what} {path!s:.200}: {error!s:.200}. Check the path.") from error
    if len(content) > limit:
        raise TilekitError(f"The {what} {path} is over the limit of {limit:,} bytes. Split it or trim it.")
    return content


def read_text(path: PathLike, what: str, limit: int = 64 * 2**20) -> str:
    """The text of a file of at most `limit` bytes, with plain line ends."""
    from bs4.dammit import UnicodeDammit

    content = read_bytes(path, what, limit)
    text = (UnicodeDammit(content, user_encodings=["utf-8", "gb18030"]).unicode_markup or "") if content else ""
    if len(_CONTROL_CHARACTER.findall(text[:1000])) > 2:  # an export may leave a stray one
        raise TilekitError(f"The {what} {path} is not text. It is {_described(content, Path(path))}.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _described(content: bytes, path: Path) -> str:
    import filetype

    kind = filetype.guess_extension(content)
    named = _BINARY_KINDS.get(path.suffix.lower()[1:]) or _BINARY_KINDS.get(kind)
    return named or (f"a {kind} file" if kind else "binary data, or UTF-16 without a byte order mark")


def write_atomic(path: PathLike, content: str | bytes) -> Path:
    """Replace the content of `path` in one step, so that a failure leaves the old file as it was.

    A symbolic link stays a link, and a file keeps its permissions.
    """
    named, data = Path(path).expanduser(), content.encode() if isinstance(content, str) else content
    try:
        if named.exists() and not named.is_file():  # a pipe or a device is written to, never replaced
            named.write_bytes(data)
        else:
            _replace(Path(os.path.realpath(named)), data)
    except OSError as error:
        raise TilekitError(f"Cannot write {named}: {error.strerror}. Choose a file in a writable folder.") from error
    return named


def _replace(target: Path, data: bytes) -> None:
    mode = stat.S_IMODE(target.stat().st_mode) if os.path.lexists(target) else None
    if mode is not None and not (mode & 0o222 and os.access(target, os.W_OK)):
        raise PermissionError(errno.EACCES, "The file is read-only")
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    file = draft.open("xb")
    try:
        with file:
            if mode is not None:
                draft.chmod(mode)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_document(path: PathLike, kind: str, version: int, body: Mapping[str, Any]) -> Path:
    """Save one of tilekit's versioned JSON formats."""
    return write_atomic(path, json.dumps({"format": f"tilekit.{kind}", "version": version, **body}) + "\n")


def read_document(path: PathLike, versions: Mapping[str, int]) -> tuple[str, dict[str, Any]]:
    """Open a JSON file of one of the formats in `versions`, which gives the newest version of each."""
    what = " or ".join(versions).replace("_", " ")
    text = read_text(path, f"saved {what}", limit=512 * 2**20)
    try:
        body = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise TilekitError(f"{path} is not complete JSON ({error}). Save the {what} again.") from error
    kind = str(body.pop("format", "")).removeprefix("tilekit.") if isinstance(body, dict) else ""
    if kind not in versions:
        raise TilekitError(f"{path} is not a saved {what}. Give a file that .save(path) wrote for one.")
    version = body.pop("version", None)
    if version not in range(1, versions[kind] + 1):
        advice = "Upgrade tilekit." if isinstance(version, int) else "A version is a whole number, without quotes."
        raise TilekitError(
            f"{path} has format version {version!r:.20}, and this tilekit reads up to {versions[kind]}. {advice}"
        )
    return kind, body
