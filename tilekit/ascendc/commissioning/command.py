"""``tilekit commission``, ``tilekit cxx-flags`` and ``tilekit include-dir``."""

from __future__ import annotations

import argparse
import faulthandler
import functools
import json
import re
import warnings
from typing import Any

from tilekit import ascendc
from tilekit.ascendc.commissioning.case import free_names
from tilekit.ascendc.deadline import SOLVING_SECONDS
from tilekit.ascendc.native.build import INCLUDE_DIR
from tilekit.ascendc.native.library import TIMEOUT_SECONDS, NativeFunction
from tilekit.ascendc.native.program import cxx_flags
from tilekit.ascendc.registry import TilingFunc
from tilekit.errors import TilekitError, unknown

_STANDARD_ERROR = 2


def _tensors(text: str) -> list[Any]:
    """From text such as ``8x2048:fp16;rows,cols;-``."""
    tensors: list[Any] = []
    for part in filter(None, text.split(";")):
        shape, _, dtype = part.partition(":")
        extents = [each for each in re.split(r",|(?<=\d)x(?=\d)", shape) if each.strip()]
        tensors.append(None if part.strip() == "-" else (tuple(extents), dtype or None))
    return tensors


def _attribute(text: str) -> tuple[str, Any]:
    name, _, given = text.partition("=")
    try:
        return name, json.loads(given)
    except ValueError:
        return name, given


def _function(args: argparse.Namespace) -> Any:
    registry = ascendc.OpTilingRegistry()
    with warnings.catch_warnings(record=True, action="always") as logged:
        if not registry.LoadTilingLibrary(args.library, args.include, args.source):
            raise TilekitError(str(logged[-1].message))
    found = registry._functions
    if args.op is None and len(found) > 1:
        raise TilekitError(f"The library has {', '.join(found)}. Choose one with --op.")
    if args.op not in (None, *found):
        raise unknown("op type", args.op, found)
    return found[args.op or next(iter(found))]


def _ending_the_process_if_stuck(func: TilingFunc, timeout: float) -> TilingFunc:
    """A loop inside one built-in call, such as ``sum(range(2**60))``, lets no other Python code run to stop it."""

    @functools.wraps(func)
    def guarded(context: ascendc.TilingContext) -> int:
        faulthandler.dump_traceback_later(timeout + SOLVING_SECONDS + 1, exit=True, file=_STANDARD_ERROR)
        try:
            return func(context)
        finally:
            faulthandler.cancel_dump_traceback_later()

    return func if isinstance(func, NativeFunction) else guarded


def _commission(args: argparse.Namespace) -> int:
    func, attrs = _ending_the_process_if_stuck(_function(args), args.timeout), dict(args.attr)
    checks = [ascendc.tiles_add_up(args.covers, pad_bytes=args.pad_bytes)] if args.covers else []
    cases = [
        ascendc.Case(_tensors(ins), _tensors(outs), attrs) for ins, _, outs in (t.partition("->") for t in args.case)
    ]
    failures = 0
    if fixed := [case for case in cases if not free_names(case)]:
        table = ascendc.commission(func, args.chip, fixed, checks, timeout=args.timeout)
        for label, ok, problem in zip(table.label.values, table.ok.values, table.problem.values):
            print(f"{label}: {'ok' if ok else problem}", flush=True)
            failures += not ok
    templates: list[Any] = [case for case in cases if free_names(case)] if cases else [None]
    for template in templates:
        failure = ascendc.find_failure(
            func, args.chip, template, checks, max_elements=args.max_elements, timeout=args.timeout
        )
        print(
            f"The smallest failure is {failure!r}"
            if failure
            else f"{template or 'Shapes (n,)'}: no boundary shape fails."
        )
        failures += failure is not None
    return int(failures > 0)


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("commission", help="try a tiling function on many shapes; exits with 1 if any fails")
    parser.add_argument("library", help="an op_host .cpp or folder, a .so or a .py; loading it runs its code")
    parser.add_argument("--op", help="the op type, if the library has several")
    parser.add_argument("--chip", default="Ascend910B1")
    parser.add_argument("-I", "--include", action="append", default=[], metavar="FOLDER")
    parser.add_argument("--source", action="append", default=[], metavar="PATH", help="C++ from outside op_host")
    about = "tensors as '8x2048:fp16;8x2048:fp16->8x2048:fp16'; an extent that is a name, as in 'rows,64', is searched"
    parser.add_argument("--case", action="append", default=[], metavar="INPUTS[->OUTPUTS]", help=about)
    parser.add_argument(
        "--attr", action="append", default=[], type=_attribute, metavar="NAME=VALUE", help="for each --case"
    )
    parser.add_argument("--covers", metavar="FORMULA", help="the elements that the kernel visits, in the tiling fields")
    parser.add_argument("--pad-bytes", type=int, default=1, help="how far past the end the tiles may reach")
    parser.add_argument("--max-elements", type=int, default=2**33, help="the largest tensor to search")
    parser.add_argument("--timeout", type=float, default=TIMEOUT_SECONDS, help="seconds allowed for one call")
    parser.set_defaults(run=_commission)
    flags = commands.add_parser(
        "cxx-flags", help="print the flags, for the end of a g++ line, that build C++ with no CANN"
    )
    flags.set_defaults(run=lambda args: print(*cxx_flags()))
    headers = commands.add_parser("include-dir", help="print the folder of the C++ headers")
    headers.set_defaults(run=lambda args: print(INCLUDE_DIR))
