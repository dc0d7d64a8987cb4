"""Running one case, and judging the result."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import math
import numbers
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tilekit import api
from tilekit.ascendc.commissioning.case import Case, context_of, mismatch
from tilekit.ascendc.commissioning.checks import Check
from tilekit.ascendc.commissioning.cubes import broken_without_tiler
from tilekit.ascendc.commissioning.outcome import NoSuchField, Outcome
from tilekit.ascendc.context import RuntimeAttrs, TilingContext
from tilekit.ascendc.cube_rules import MAX_BLOCKS
from tilekit.ascendc.deadline import Overdue, within
from tilekit.ascendc.logs import watched
from tilekit.ascendc.native.library import NativeFunction, Trace, last_lines
from tilekit.ascendc.native.worker import PRINTED_BYTES
from tilekit.ascendc.platform import running
from tilekit.ascendc.registry import TilingFunc
from tilekit.ascendc.structs import TilingStruct
from tilekit.ascendc.tilings import TCubeTiling
from tilekit.errors import TilekitError, whole
from tilekit.frozen import FrozenDict
from tilekit.hardware import catalog
from tilekit.hardware.catalog import ChipLike
from tilekit.kernel.buffer import Buffer
from tilekit.kernel.expr import value
from tilekit.sim.plan import Plan
from tilekit.sim.report import Report, advice

CAPACITY = 4096
CHECK_SECONDS = 60  # a check may simulate the kernel, so it gets longer than the tiling function
MAX_EXECUTED = 2**22  # elements; a larger plan is only built


def seconds_in(name: str, given: Any) -> float:
    if not (isinstance(given, numbers.Real) and 0 < float(given) < math.inf):
        raise TilekitError(f"{name} must be a number of seconds above 0, not {given!r:.40}.")
    return float(given)


class Bench:
    """A tiling function with its chip and its checks."""

    def __init__(
        self, func: TilingFunc, chip: ChipLike, check: Check | Sequence[Check], capacity: int, timeout: float
    ) -> None:
        self.checks = list(check) if isinstance(check, Sequence) else [check] * (check is not None)
        if not all(map(callable, (func, *self.checks))):
            raise TilekitError(
                f"Expected a tiling function and checks that can be called, not {func!r:.60} and {check!r:.60}. "
                "If GetTilingFunc gave None, its warning says why."
            )
        self.func, self.chip = func, catalog.chip(chip)
        self.capacity, self.timeout = whole("capacity", capacity, 0, 2**24), seconds_in("timeout", timeout)
        self.definition = getattr(func, "definition", None)
        self.op_type = getattr(func, "op_types", [getattr(func, "__name__", "Op")])[0]

    def run(self, case: Case) -> Outcome:
        context = context_of(case, self.chip, self.op_type, self.definition, self.capacity)
        if self.definition and (refusal := mismatch(case, self.definition)):
            return Outcome(case, self.chip, context, FrozenDict(), (refusal,))
        with warnings.catch_warnings(record=True, action="always") as logged:
            if isinstance(self.func, NativeFunction):
                trace = self.func.run(context, self.timeout)
                context.outputs, context.attrs = tuple(trace.outputs), RuntimeAttrs(tuple(trace.attrs))
            else:
                trace = _run_python(self.func, context, self.timeout)
        printed = trace.printed + "".join(f"{each.message}\n" for each in logged)
        matmuls = tuple(_matmuls(trace, "GetTiling found no tiling" in printed))
        problems = tuple(self._faults(context, trace, printed, matmuls))
        outcome = Outcome(
            case,
            self.chip,
            context,
            FrozenDict(trace.saved.fields),
            (*trace.findings, *problems),
            printed,
            False,
            matmuls,
        )
        for check in () if problems else self.checks:
            outcome = _checked(outcome, check, max(self.timeout, CHECK_SECONDS))
        return outcome

    def _faults(self, context: TilingContext, trace: Trace, printed: str, matmuls: Sequence[Any]) -> Iterator[str]:
        size_set = context.tiling_data.GetDataSize() if context.tiling_data else 0
        if (size := max(trace.wanted, size_set)) > self.capacity:
            yield f"The tiling data takes {size:,} B, beyond the capacity of {self.capacity:,} B."
        if trace.fault:
            yield f"{trace.fault} {last_lines(printed)}".strip()
        elif not isinstance(trace.status, numbers.Integral) or trace.status != 0:
            status = f"{int(trace.status):#x}" if isinstance(trace.status, numbers.Integral) else repr(trace.status)
            yield f"It returned the status {status:.40}, not GRAPH_SUCCESS. {last_lines(printed)}".strip()
        else:
            if not 1 <= (blocks := context.GetBlockDim()) <= MAX_BLOCKS:
                yield f"The block count is {blocks:,}, and must be from 1 to {MAX_BLOCKS:,}." + (
                    " Launch one block for each core, and loop." if blocks else ""
                )
            if trace.wanted <= self.capacity and not size_set and (trace.wanted or trace.saved.fields):
                yield "The tiling data's size is 0, so the kernel receives none of it. Call SetDataSize after saving."
            for tiler, tiling in matmuls:
                broken = tiler.broken_rules(tiling) if tiler else broken_without_tiler(context, tiling)
                yield from (f"The TCubeTiling is illegal. {rule}" for rule in broken)


class _Tail(io.StringIO):
    """Keeps the end of what is printed, which a loop may add to without end."""

    def write(self, text: str) -> int:
        if self.tell() > 2 * PRINTED_BYTES:
            kept = self.getvalue()[-PRINTED_BYTES:]
            self.truncate(self.seek(0))
            super().write(kept)
        return super().write(text)


def _run_python(func: TilingFunc, context: TilingContext, timeout: float) -> Trace:
    events: list[Any] = []
    trace, token, output = Trace(), watched.set(events), _Tail()
    try:
        with running(context), contextlib.redirect_stdout(output):
            trace.status = within(timeout, lambda: func(context))
    except Overdue as overdue:
        trace.fault = f"The tiling function {overdue}."
    except (Exception, SystemExit) as error:
        trace.fault = f"The tiling function raised {type(error).__name__}: {error}".rstrip(".") + "."
    finally:
        watched.reset(token)
    structs: list[Any] = [type(each) for each in events if isinstance(each, TilingStruct)]
    saved_any = bool(structs)
    structs = structs or [getattr(func, "struct", None)]
    data, kinds = bytes(context.tiling_data or b""), [kind for kind in dict.fromkeys(structs) if kind]
    trace.printed = output.getvalue()
    trace.wanted = max((kind.GetDataSize() for kind in kinds), default=0) if saved_any or data else 0
    trace.solved = [(each, None) for each in events if not isinstance(each, TilingStruct)]
    if sum(kind.GetDataSize() for kind in kinds) > len(data):  # they were saved over one another, not end to end
        kinds = [kind for kind in kinds[-1:] if kind.GetDataSize() <= len(data)]
    for kind in kinds:
        _flatten(kind.from_bytes(data), "", trace)
        data = data[kind.GetDataSize() :]
    return trace


def _flatten(struct: TilingStruct, prefix: str, trace: Trace) -> None:
    trace.saved.cubes += [prefix] * isinstance(struct, TCubeTiling)
    for name, saved in struct.to_dict().items():
        if isinstance(saved, Mapping):
            _flatten(getattr(struct, name), f"{prefix}{name}.", trace)
        else:
            trace.saved.fields[prefix + name] = saved


def _matmuls(trace: Trace, refused: bool) -> Iterator[tuple[Any, TCubeTiling]]:
    """Each saved tiling as the kernel would read it, with the tiler that it came from, if any."""
    fields = trace.saved.fields
    saved = [{name: fields.get(prefix + name, 0) for name in TCubeTiling._fields} for prefix in trace.saved.cubes]
    # A blank one belongs to another path of the kernel, unless a tiler was asked to fill one.
    filled = [each for each in saved if any(each.values())] or saved[: bool(trace.solved or refused)]
    for tiling in (TCubeTiling(**each) for each in filled):
        shape = tiling.M, tiling.N, tiling.Ka, tiling.Kb
        tiler = next((each for each, _ in trace.solved[::-1] if each._problem().stored == shape), None)
        yield tiler, tiling


def _checked(outcome: Outcome, check: Check, timeout: float) -> Outcome:
    executed, problems = outcome.executed, []
    try:
        verdict = within(timeout, lambda: check(outcome))
        if isinstance(verdict, Plan):
            problems = list(_wrong_sizes(verdict, outcome))
            if not problems and outcome.size <= MAX_EXECUTED:
                executed, problems = True, list(_wrong_outputs(verdict))
        else:
            problems = _read(verdict, outcome)
    except NoSuchField:
        raise
    except Overdue as overdue:
        problems = [f"The check {overdue}."]
    except (Exception, SystemExit) as error:
        problems = [
            str(error) if isinstance(error, TilekitError) else f"The check raised {type(error).__name__}: {error}"
        ]
    return dataclasses.replace(outcome, problems=(*outcome.problems, *problems), executed=executed)


def _read(verdict: Any, outcome: Outcome) -> list[str]:
    if isinstance(verdict, list | tuple) and all(isinstance(each, Buffer) for each in verdict):
        verdict = api.fit(verdict, outcome.chip)
    if isinstance(verdict, Report):
        return [*verdict.problems, *filter(None, [advice(verdict)] * (not verdict.ok))]
    if isinstance(verdict, str):
        return [verdict] * bool(verdict)
    if verdict is None or isinstance(verdict, bool | np.bool_):
        return ["The check failed."] * (verdict is not None and not verdict)
    return [f"A check returns None, a truth value, a text, buffers or a plan, not {verdict!r:.60}."]


def _input_shapes(plan: Plan) -> dict[str, list[int]]:
    inputs = (tensor for tensor in plan._kernel.tensors.values() if tensor.role == "input")
    return {tensor.name: [value(size, plan._numbers) for size in tensor.shape] for tensor in inputs}


def _wrong_sizes(plan: Plan, outcome: Outcome) -> Iterator[str]:
    for name, shape in list(_input_shapes(plan).items())[:1]:
        if (count := math.prod(shape)) != outcome.size:
            yield f"The plan works on {count:,} elements of {name}, and the case has {outcome.size:,}."


def _wrong_outputs(plan: Plan) -> Iterator[str]:
    """Against the same op under another tiling, on small whole numbers, which every dtype holds."""
    rng = np.random.default_rng(0)
    arrays = [rng.integers(1, 4, shape) for shape in _input_shapes(plan).values()]
    expected = api.execute(api.solve(plan.op, plan.chip, method="greedy"), *arrays)
    for name, output in api.execute(plan, *arrays).items():
        got, wanted = (each.values.astype(float) for each in (output, expected[name]))
        if wrong := np.count_nonzero(~np.isclose(got, wanted, rtol=0.02, atol=0.02)):
            yield f"Executing the plan leaves {wrong:,} of the {got.size:,} elements of {name} wrong or unwritten."
