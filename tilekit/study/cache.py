"""A folder of solved plans, each under a hash of all that its solve depends on.

No hash of a Python function can cover the files, modules and objects that it reads. So a sweep always runs its
function, and only the solves inside it are kept: their inputs are plain data.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import json
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tilekit import api
from tilekit.errors import TilekitError
from tilekit.files import PathLike, write_atomic
from tilekit.frozen import FrozenDict
from tilekit.kernel.serialize import kernel_record
from tilekit.lowering.op import kernels
from tilekit.model.lowering import replayed
from tilekit.model.model import Model
from tilekit.sim.plan import setting_record
from tilekit.sim.setting import Setting


def cache_folder(path: PathLike) -> Path:
    """The folder, made if need be, by a name that holds wherever the function or a worker has its directory."""
    try:
        folder = Path(path).expanduser().resolve()
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, TypeError, ValueError) as error:
        raise TilekitError(f"Cannot use {path!s:.200} as a cache: {error}. Name a writable folder.") from error
    return folder


@contextlib.contextmanager
def solves_kept_in(folder: Path | None) -> Iterator[None]:
    """Within this, `tilekit.solve` reads and fills the folder. With None, an enclosing sweep's cache still serves."""
    token = api.solve_cache.set(functools.partial(_solved, folder) if folder else api.solve_cache.get())
    try:
        yield
    finally:
        api.solve_cache.reset(token)


@functools.cache
def _installed() -> str:
    """A hash of tilekit's code and data, which a clone changes without a new version number."""
    package, digest = Path(api.__file__).parent, hashlib.sha256()
    for file in sorted(package.rglob("*")):
        if file.suffix in (".py", ".json", ".csv"):
            digest.update(file.read_bytes())
    return digest.hexdigest()


def _key(subject: Any, setting: Setting, options: Mapping[str, Any]) -> str:
    if isinstance(subject, Model):
        content: Any = [getattr(subject, field.name) for field in dataclasses.fields(subject)]
    else:
        content = [kernel_record(kernel) for kernel in kernels(subject, setting.chip)]
    question = json.dumps([_installed(), content, setting_record(setting), options], default=_content)
    return hashlib.sha256(question.encode()).hexdigest()[:40]


def _content(item: Any) -> Any:
    """NumPy's values as JSON. Anything else, such as a search method of the user's, has no content to key on."""
    if isinstance(item, np.ndarray):
        stored = item[tuple(slice(None if stride else 1) for stride in item.strides)]  # once, if it is broadcast
        return [str(item.dtype), item.shape, stored.shape, hashlib.sha256(stored.tobytes()).hexdigest()]
    return item.item()


def _solved(folder: Path, solve: Callable[..., Any], subject: Any, setting: Setting, **options: Any) -> Any:
    try:
        file = folder / f"{_key(subject, setting, options)}.json"
    except (ValueError, TypeError, AttributeError):  # solve gives the refusal, if one is due
        return solve(subject, setting, **options)
    with contextlib.suppress(OSError, TilekitError):  # absent or damaged, so it is solved again
        if file.with_suffix(".sha256").read_bytes() == _checksum(file):
            return _as_if_solved(api.load(file), subject)
    plan = solve(subject, setting, **options)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        plan.save(file, **({"weights": False} if isinstance(subject, Model) else {}))
        write_atomic(file.with_suffix(".sha256"), _checksum(file))
    except (OSError, TilekitError) as error:  # a full disk must not make a point look infeasible
        warnings.warn(f"The sweep goes on, but cannot fill its cache in {folder}: {error}", stacklevel=2)
    return plan


def _checksum(file: Path) -> bytes:
    return hashlib.sha256(file.name.encode() + file.read_bytes()).hexdigest().encode()


def _as_if_solved(saved: Any, subject: Any) -> Any:
    """A loaded plan has no weights, and knows one variant of each op on one chip. A solved one has them all."""
    if not isinstance(subject, Model):
        return dataclasses.replace(saved, op=subject)
    pinned = replayed(subject, saved)
    if pinned.tiling != saved.tiling:
        raise TilekitError("The saved kernels are not this model's.")
    for name, kernel in saved.kernels.items():
        object.__setattr__(kernel, "op", pinned.kernels[name].op)  # nothing else has seen these plans yet
    # The saved kernels name the saved model's views, which the replay numbers otherwise.
    weights = {name: array for name, array in pinned.model.weights.items() if name in saved.model._nodes}
    model = dataclasses.replace(saved.model, weights=FrozenDict(weights | dict(saved.model.weights)))
    return dataclasses.replace(saved, model=model, saved_time_us=None)
