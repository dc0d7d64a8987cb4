"""A loaded C++ library, and its tiling functions as Python callables."""

from __future__ import annotations

import dataclasses
import sys
import threading
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tilekit.ascendc.context import Tensor, TilingContext
from tilekit.ascendc.enums import GRAPH_FAILED, DataType, Format
from tilekit.ascendc.logs import warn
from tilekit.ascendc.native import sanitizers, wire
from tilekit.ascendc.native.build import library_for
from tilekit.ascendc.native.callbacks import Callbacks
from tilekit.ascendc.native.definition import known_dtype, read_definition
from tilekit.ascendc.native.dwarf import PlainStructs
from tilekit.ascendc.native.layout import Layout, Saved, decode
from tilekit.ascendc.native.worker import Fault, Worker
from tilekit.ascendc.shapes import StorageShape
from tilekit.errors import TilekitError
from tilekit.files import PathLike

TIMEOUT_SECONDS = 5.0
_SETTERS = {"BlockDim": 32, "TilingKey": 64, "NeedAtomic": 8, "ScheduleMode": 32, "DynUBufSize": 32, "TilingCond": 0}


@dataclass
class Trace:
    """What one call of a tiling function did, beyond what it left in the context.

    Attributes
    ----------
    status : int or None
        None if the function did not return.
    fault : str
        Why it did not.
    findings : list of str
        What the sanitizers reported.
    wanted : int
        The bytes that it tried to store, if they were beyond the capacity.
    solved : list
        Each matmul tiler that gave a tiling, with that tiling.
    """

    status: Any = None
    fault: str = ""
    findings: list[str] = field(default_factory=list)
    printed: str = ""
    wanted: int = 0
    saved: Saved = field(default_factory=Saved)
    solved: list[tuple[Any, Any]] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    attrs: list[Any] = field(default_factory=list)


def load_library(
    path: PathLike, include_dirs: Iterable[PathLike] = (), sources: Iterable[PathLike] = ()
) -> dict[str, NativeFunction]:
    """The tiling functions of C++ sources or of a ``.so``, by op type. Loading runs the library's code.

    Parameters
    ----------
    path : path
        An ``op_host`` source or folder, or a library that was built against tilekit's headers.
    include_dirs : paths, optional
        Further folders of headers.
    sources : paths, optional
        Further sources, or folders of them.
    """
    if sys.platform == "win32":
        raise TilekitError("C++ tiling functions need Linux or macOS. On Windows, use WSL.")
    library = _Library(library_for(path, include_dirs, sources))
    catalogue = library.worker().catalogue
    functions = {row[0]: NativeFunction(library, row[0], row[2], row[3]) for row in catalogue if row[1]}
    if not functions:
        found = f" It defines {', '.join(row[0] for row in catalogue)} without one." if catalogue else ""
        raise TilekitError(
            f"{Path(path).name} registers no tiling function.{found} Use AICore().SetTiling(function) with OP_ADD, or "
            "IMPL_OP_OPTILING(OpType).Tiling(function). If another source does that, give their folder."
        )
    return functions


class _Library:
    """A built library, whose worker starts again whenever it is needed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lock = threading.RLock()
        self.structs = PlainStructs(path)
        self._worker: Worker | None = None
        self._platform: Any = None
        self._platform_number = 0

    def worker(self) -> Worker:
        if self._worker is None or not self._worker.usable:
            self._worker = self._started()
        return self._worker

    def _started(self) -> Worker:
        environment = sanitizers.environment(self.path)
        for _ in range(sanitizers.START_ATTEMPTS - 1 if environment else 0):
            try:
                return Worker(self.path, environment)
            except TilekitError as error:
                if "SIGSEGV" not in str(error):
                    raise
        return Worker(self.path, environment)

    def platform_number(self, platform: Any) -> int:
        """A number that changes with the chip, because the worker remembers each chip's figures."""
        if platform is not self._platform:
            self._platform, self._platform_number = platform, self._platform_number + 1
        return 0 if platform is None else self._platform_number

    def __reduce__(self) -> tuple[Any, ...]:
        return _Library, (self.path,)


class NativeFunction:
    """A C++ tiling function. Calling it with a context fills the context and gives the status.

    A crash or an endless loop gives ``GRAPH_FAILED`` and a warning with the cause.

    Attributes
    ----------
    op_types : tuple of str
    definition : Definition or None
        What its ``OpDef`` declares.
    """

    def __init__(self, library: _Library, op_type: str, infers_shape: bool, record: Any) -> None:
        self.op_types = (op_type,)
        self.definition = None if record is None else read_definition(op_type, record)
        self._arguments = library, op_type, infers_shape, record
        self._library, self._infers_shape = library, infers_shape
        self._fields: weakref.WeakKeyDictionary[TilingContext, dict[str, Any]] = weakref.WeakKeyDictionary()

    def __call__(self, context: TilingContext) -> int:
        if not isinstance(context, TilingContext):
            raise TilekitError(f"A tiling function takes holder.GetContext(), not {context!r:.60}.")
        trace = self.run(context, TIMEOUT_SECONDS)
        self._fields[context] = trace.saved.fields
        print(trace.printed, end="")
        if trace.fault or trace.findings:
            warn(" ".join([*trace.findings, trace.fault, last_lines(trace.printed)]).strip())
        return GRAPH_FAILED if trace.fault else trace.status

    def fields(self, context: TilingContext) -> dict[str, Any]:
        """What the last call with `context` saved, by name. A nested struct's fields are named ``outer.inner``."""
        if context not in self._fields:
            raise TilekitError("This function has not run on that context. Call it first.")
        return dict(self._fields[context])

    def run(self, context: TilingContext, timeout: float) -> Trace:
        """Call the function, with the ``OpDef``'s defaults and inferred outputs where the context has none."""
        callbacks = Callbacks(context.platform)
        trace, stage = Trace(solved=callbacks.solved), "The tiling function"
        with self._library.lock:
            worker = self._library.worker()
            try:
                if None in context.inputs:
                    raise TilekitError(f"Input {context.inputs.index(None)} is not described. Call AddInputTd for it.")
                given = context.attrs.values
                trace.attrs = self.definition.attr_values(given) if self.definition else list(given)
                callbacks.attr_kinds = wire.attribute_kinds(
                    trace.attrs, len(self.definition.attrs) if self.definition else 0
                )
                stage = "Shape inference, which runs only if the outputs are not given,"
                trace.outputs = self._outputs(context, trace.attrs, callbacks, timeout)
                stage = "The tiling function"
                raw, sizes = context.tiling_data, context.workspace
                capacities = (-1 if storage is None else storage.GetCapacity() for storage in (raw, sizes))
                request = wire.words(1) + self._node(context, trace.outputs, trace.attrs) + wire.words(*capacities)
                self._store(context, trace, *worker.call(request, callbacks, timeout))
            except Fault as fault:
                trace.fault = f"{stage} {fault}.{_missing(context, trace.outputs) if 'SEGV' in str(fault) else ''}"
            except TilekitError as error:
                trace.fault = str(error)
            trace.findings, trace.printed = sanitizers.findings(worker.take_printed())
            if trace.findings:
                worker.renew()  # a process reports each line only once
        return trace

    def _node(self, context: TilingContext, outputs: list[Tensor], attrs: list[Any]) -> bytes:
        return wire.node(self.op_types[0], context, self._library.platform_number(context.platform), outputs, attrs)

    def _outputs(self, context: TilingContext, attrs: list[Any], callbacks: Callbacks, timeout: float) -> list[Tensor]:
        declared = self.definition.outputs if self.definition else ()
        count = max(len(context.outputs), len(declared))
        given = [*context.outputs, *[None] * (count - len(context.outputs))]
        follows = any(output.shape_of for output in declared)
        if None not in given or not (self._infers_shape or follows):
            return [tensor for tensor in given[: [*given, None].index(None)] if tensor]
        inputs = first_instances(context)
        choices: list[list[int | None]] = [[] for _ in given]
        shapes = [StorageShape(())] * count
        if self.definition:
            named = dict(zip((each.name for each in self.definition.inputs), inputs))
            matching = self.definition.matching([tensor.dtype if tensor else None for tensor in inputs])
            for number, output in enumerate(declared):
                choices[number] = [combination[len(self.definition.inputs) + number] for combination in matching]
                if followed := named.get(output.shape_of):
                    shapes[number] = followed.shape
        usual = inputs[0].dtype if inputs and inputs[0] else DataType.DT_UNDEFINED
        dtypes = [known_dtype(each[0]) if each and each[0] is not None else usual for each in choices]
        drafts = [Tensor(dtype, Format.FORMAT_ND, Format.FORMAT_ND, shape) for dtype, shape in zip(dtypes, shapes)]
        request = wire.words(0) + self._node(context, drafts, attrs)
        status, inferred = self._library.worker().call(request, callbacks, timeout)
        if status:
            raise Fault(f"failed with status {status:#x}")
        for number, (dims, dtype) in enumerate(inferred):
            # Generated projects keep a stock InferDataType, so it only chooses among the declared dtypes.
            allowed = not choices[number] or dtype in choices[number] or None in choices[number]
            chosen = known_dtype(dtype) if allowed else dtypes[number]
            drafts[number] = dataclasses.replace(drafts[number], dtype=chosen, shape=StorageShape(dims))
        return [tensor or draft for tensor, draft in zip(given, drafts)]

    def _store(self, context: TilingContext, trace: Trace, *reply: Any) -> None:
        trace.status, results, workspaces, size, trace.wanted, digits, layouts = reply
        for name, value in results:
            if name in _SETTERS:
                getattr(context, f"Set{name}")(value % 2 ** _SETTERS[name] if _SETTERS[name] else value)
        if context.workspace is not None:
            context.workspace.SetSize(len(workspaces))
            context.workspace.GetData()[:] = workspaces
        data = bytes.fromhex(digits)
        if context.tiling_data is not None:
            context.tiling_data.GetData()[: len(data)] = data
            context.tiling_data.SetDataSize(size)
        trace.saved = decode(self._named(layouts, size), data)

    def _named(self, layouts: list[Layout], size: int) -> list[Layout]:
        """The layouts, with the members of plain structs looked up."""
        if not layouts:
            guess = self._library.structs.sized(size) if size else None
            return [guess] if guess else []
        named = []
        for offset, name, length, members in layouts:
            if members is not None:
                named.append([offset, name, length, members])
            elif plain := self._library.structs.named(name):
                named.append([offset, *plain[1:]])
        return named

    def __reduce__(self) -> tuple[Any, ...]:
        return NativeFunction, self._arguments

    def __repr__(self) -> str:
        return f"<C++ tiling function of {self.op_types[0]}>"


def first_instances(context: TilingContext) -> list[Tensor | None]:
    """One tensor for each declared input; None for an absent one."""
    tensors, start = [], 0
    for count in context.instances:
        tensors.append(context.inputs[start] if count else None)
        start += count
    return tensors


def last_lines(printed: str) -> str:
    """The end of a function's output, for a message about its failure."""
    lines = [line.strip()[:300] for line in printed.splitlines() if line.strip()][-3:]
    return f"Its last output: {' | '.join(lines)}" if lines else ""


def _missing(context: TilingContext, outputs: list[Tensor]) -> str:
    parts = {"outputs": outputs or None, "tiling data": context.tiling_data, "workspace vector": context.workspace}
    absent = [name for name, part in parts.items() if part is None]
    return f" Its context has no {' and no '.join(absent)}, for which getters give null." if absent else ""
