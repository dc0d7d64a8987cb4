"""Loading libraries of tiling functions, and finding a function by its op type."""

from __future__ import annotations

import functools
import os
import sys
import types
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from tilekit.ascendc.context import TilingContext
from tilekit.ascendc.deadline import Overdue, within
from tilekit.ascendc.logs import warn
from tilekit.ascendc.platform import running
from tilekit.ascendc.structs import TilingStruct
from tilekit.errors import TilekitError, unknown
from tilekit.files import PathLike, read_text

LOAD_SECONDS = 60

TilingFunc = Callable[[TilingContext], int]


def tiling_func(op_type: str, struct: type[TilingStruct] | None = None) -> Callable[[TilingFunc], TilingFunc]:
    """Mark a function as the tiling function of an op type. Marking registers nothing.

    While the function runs, size functions that are given no ``chip=`` use its context's chip.

    Parameters
    ----------
    op_type : str
    struct : TilingStruct subclass, optional
        The struct that the function saves, so that its fields can be read back by name. It becomes the
        function's ``struct`` attribute.

    Examples
    --------
    >>> from tilekit.ascendc import GRAPH_SUCCESS, tiling_func
    >>> @tiling_func("AddCustom")
    ... def tile_add(context):
    ...     context.SetBlockDim(8)
    ...     return GRAPH_SUCCESS
    >>> tile_add.op_types
    ('AddCustom',)
    """
    if not isinstance(op_type, str) or not op_type:
        raise TilekitError(f'tiling_func takes the op type, as in @tiling_func("AddCustom"), not {op_type!r:.60}.')

    def mark(function: TilingFunc) -> TilingFunc:
        @functools.wraps(function)
        def run(context: TilingContext) -> int:
            with running(context):
                return function(context)

        marks = {"op_types": (op_type, *getattr(function, "op_types", ()))}
        vars(run).update(marks, struct=struct or getattr(function, "struct", None))
        return run

    return mark


class OpTilingRegistry:
    """The tiling functions of the libraries loaded so far. Each registry has its own.

    Examples
    --------
    >>> from tilekit.ascendc import EXAMPLES, OpTilingRegistry
    >>> registry = OpTilingRegistry()
    >>> registry.LoadTilingLibrary(EXAMPLES / "add_custom.py")
    True
    >>> registry.GetTilingFunc("AddCustom").op_types
    ('AddCustom',)
    """

    def __init__(self) -> None:
        self._functions: dict[str, TilingFunc] = {}

    def LoadTilingLibrary(
        self, path: PathLike, include_dirs: Iterable[PathLike] = (), sources: Iterable[PathLike] = ()
    ) -> bool:
        """Load a library, which runs its code. A later function for an op type replaces the earlier one.

        Parameters
        ----------
        path : path
            A Python file of functions marked with `tiling_func`; or C++: an ``op_host`` source or folder, or a
            ``.so`` built against tilekit's headers.
        include_dirs : paths, optional
            Further header folders, for C++. A source that is named like one of their headers, and lies beside it or
            in a ``src`` folder beside ``include``, is compiled too if the operator needs it.
        sources : paths, optional
            Any other C++ sources that it needs, or folders of them.

        Returns
        -------
        bool
            False, with a warning that gives the cause, if the library cannot be loaded.
        """
        try:
            if not isinstance(path, str | os.PathLike) or not os.path.exists(os.path.expanduser(path)):
                raise TilekitError("There is no such file. Check the path.")
            file = Path(path).expanduser()
            if file.suffix.lower() == ".py":
                self._functions |= _load_python(file)
            else:
                from tilekit.ascendc.native import load_library

                self._functions |= load_library(file, include_dirs, sources)
        except TilekitError as error:
            warn(f"The tiling library {path!s:.200} was not loaded. {error}")
            return False
        return True

    def GetTilingFunc(self, opType: str) -> TilingFunc | None:
        """The tiling function of an op type, or None with a warning."""
        if opType not in self._functions:
            warn(str(unknown("op type", opType, self._functions)))
        return self._functions.get(opType)

    def __repr__(self) -> str:
        return f"<OpTilingRegistry: {', '.join(self._functions) or 'empty'}>"


def _load_python(path: Path) -> dict[str, TilingFunc]:
    # Compiled from the text each time: the import system's cache would miss an edit made within the same second.
    source = read_text(path, "tiling library")
    module = types.ModuleType(f"tiling_library_{uuid.uuid4().hex}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look their module up while they are defined
    try:
        within(LOAD_SECONDS, lambda: exec(compile(source, str(path), "exec", dont_inherit=True), vars(module)))
    except Overdue as overdue:
        raise TilekitError(f"Running it {overdue}.") from None
    except (Exception, SystemExit) as error:
        raise TilekitError(f"Running it raised {type(error).__name__}: {error}") from error
    finally:
        del sys.modules[module.__name__]
    found: dict[str, Any] = {}
    for function in vars(module).values():
        for op_type in getattr(function, "op_types", ()) if isinstance(function, types.FunctionType) else ():
            if found.setdefault(op_type, function) is not function:
                raise TilekitError(f"It has two tiling functions for {op_type}. Keep one.")
    if not found:
        raise TilekitError('It has no tiling function. Mark one with @tiling_func("OpType").')
    return found
