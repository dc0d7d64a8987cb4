"""A hash of a function and all that it refers to, which is the same in every process.

A plain pickle will not do: it names a module's function without its code, and holds a notebook cell's file name.
"""

from __future__ import annotations

import dataclasses
import hashlib
import io
import pickle
import sys
import sysconfig
import types
from collections.abc import Iterator
from typing import Any

from tilekit.errors import TilekitError

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def _is_users(module_name: str | None) -> bool:
    if (module_name or "").split(".")[0] in ("tilekit", *sys.stdlib_module_names):
        return False
    return not str(getattr(sys.modules.get(module_name or ""), "__file__", "")).startswith(_INSTALLED)


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


class _Canonical(pickle.Pickler):
    def __init__(self, known: dict[int, tuple[Any, str]]) -> None:
        self.file, self.known = io.BytesIO(), known
        super().__init__(self.file, protocol=4)
        self.fast = True  # with no memo, equal strings pickle alike whether or not they are one object

    def persistent_id(self, item: Any) -> str | None:
        if id(item) not in self.known:
            if (parts := self._parts(item)) is None:
                return None
            self.known[id(item)] = item, "itself"
            self.known[id(item)] = item, _digest(parts, self.known)
        return self.known[id(item)][1]

    def _parts(self, item: Any) -> Any:
        if isinstance(item, types.FunctionType):
            cells = [cell.cell_contents for cell in item.__closure__ or ()]
            if not _is_users(item.__module__):
                return [item.__module__, item.__qualname__, cells * ("<locals>" in item.__qualname__)]
            names = sorted(set(_names(item.__code__)))
            used = [(name, item.__globals__[name]) for name in names if name in item.__globals__]
            modules = [each for _, each in used if isinstance(each, types.ModuleType) and _is_users(each.__name__)]
            used += [(name, vars(module)[name]) for module in modules for name in names if name in vars(module)]
            return [item.__code__, item.__defaults__, item.__kwdefaults__, cells, used]
        if isinstance(item, types.CodeType):
            return [item.co_code, item.co_consts, item.co_names, item.co_varnames]
        if isinstance(item, types.ModuleType):
            return [item.__name__]
        if isinstance(item, set | frozenset):
            return sorted(_digest(each, self.known) for each in item)
        if isinstance(item, type):
            members = [
                (name, each) for name, each in vars(item).items() if name[0] != "_" or name in ("__call__", "__init__")
            ]
            return [item.__qualname__, members] if _is_users(item.__module__) else None
        if isinstance(item, property | staticmethod | classmethod):
            return [getattr(item, "fget", None) or item.__func__]  # type: ignore[union-attr]
        if dataclasses.is_dataclass(item) and "__reduce__" not in vars(type(item)):  # without what it has cached
            return [type(item), [getattr(item, field.name) for field in dataclasses.fields(item)]]
        return None


def _digest(item: Any, known: dict[int, tuple[Any, str]]) -> str:
    pickler = _Canonical(known)
    pickler.dump(item)
    return hashlib.sha256(pickler.file.getvalue()).hexdigest()


def fingerprint(item: Any) -> str:
    try:
        return _digest(item, {})
    except (pickle.PicklingError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise TilekitError(
            f"cache= needs a function and axes that can be pickled ({error}). Make such objects inside the function."
        ) from error
