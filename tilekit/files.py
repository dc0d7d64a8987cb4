"""Reading users' files within a size limit, and writing files whole or not at all."""

from __future__ import annotations

import json
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tilekit.errors import TilekitError

_IN_CLONE = Path(__file__).parents[1] / "datasets"
DATASETS = _IN_CLONE if _IN_CLONE.with_name("pyproject.toml").is_file() else Path(__file__).parent / "study" / "data"

PathLike = str | os.PathLike[str]


def read_text(path: PathLike, what: str, limit: int = 64 * 2**20) -> str:
    """The text of a UTF-8 file of at most `limit` bytes; `what` names its kind in errors."""
    try:
        with Path(path).expanduser().open(encoding="utf-8-sig") as file:
            text = file.read(limit + 1)
    except UnicodeDecodeError as error:
        raise TilekitError(f"The {what} {path} is not UTF-8 text. Save it as UTF-8.") from error
    except (OSError, TypeError, ValueError) as error:
        raise TilekitError(f"Cannot read the {what} {path!s:.200}: {error!s:.200}. Check the path.") from error
    if len(text) > limit:
        raise TilekitError(f"The {what} {path} is over the limit of {limit:,} bytes. Split it or trim it.")
    return text


def write_atomic(path: PathLike, content: str | bytes) -> Path:
    """Replace `path` in one step, so that a failure leaves the old file as it was."""
    target = Path(path).expanduser()
    draft = target.parent / f".{uuid.uuid4().hex}.tmp"
    try:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        draft.replace(target)
    except OSError as error:
        if draft.exists():
            draft.unlink()
        raise TilekitError(f"Cannot write {target}: {error.strerror}. Choose a file in a writable folder.") from error
    return target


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
