"""The command line."""

from __future__ import annotations

import argparse
import inspect
import io
import math
import re
import sys
from collections.abc import Sequence
from typing import Any

from tilekit import api, ops
from tilekit._version import __version__
from tilekit.ascendc.commissioning import command as commissioning
from tilekit.errors import TilekitError, unknown
from tilekit.export import command as exporting
from tilekit.lowering.op import Op
from tilekit.model.mlir import command as raising
from tilekit.study.row_ops import BINARY, literal, op_called
from tilekit.viz import command as dashboards
from tilekit.viz import model_command

_WORDS = {"true": True, "false": False, "none": None, "inf": math.inf, "-inf": -math.inf}
_NUMBERS = re.compile(r"-?\d{1,18}([x×,]-?\d{1,18})*,?")
_NOT_SIZES = ("dtype", "formula", "inputs")


def _literal(text: str) -> Any:
    """The number, shape, list, truth value or None that `text` spells, or else the text."""
    if _NUMBERS.fullmatch(text):
        numbers = tuple(map(int, re.findall(r"-?\d+", text)))
        return numbers if re.search("[x×,]", text) else numbers[0]
    return _WORDS[text.lower()] if text.lower() in _WORDS else literal(text)


def _size(text: str) -> int | tuple[int, ...]:
    if not _NUMBERS.fullmatch(text):
        raise argparse.ArgumentTypeError(f"expected a number, or several as in 64x128, not {text!r}")
    return _literal(text)


def _pair(text: str) -> tuple[str, Any]:
    name, equals, given = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name, _literal(given)


def _op(args: argparse.Namespace) -> Op:
    if args.op not in ops.__all__:
        raise unknown("op", args.op, ops.__all__)
    parameters = inspect.signature(getattr(ops, args.op)).parameters
    options, sizes = dict(args.option), args.sizes
    names = [name for name, each in parameters.items() if each.default is each.empty and name not in _NOT_SIZES]
    names = [name for name in names or ["shapes"] if name not in options]
    shapes = [size if isinstance(size, tuple) else (size,) for size in sizes]
    if names and names[0].endswith(("shape", "shapes")) and all(isinstance(size, int) for size in sizes):
        sizes = shapes = [tuple(sizes)]  # plain numbers are one shape
    if names == ["shapes"] or (args.op in BINARY and len(shapes) == 2):
        sizes = [shapes]
    if len(sizes) > len(names):
        raise TilekitError(f"{args.op} takes {', '.join(names)} in that order, and the rest with --option.")
    return op_called(args.op, {"dtype": args.dtype} | dict(zip(names, sizes)) | options)


def _solve(args: argparse.Namespace) -> None:
    settings = {"fix": dict(args.fix), "budget": dict(args.budget), "l2_state": args.l2_state}
    plan = api.solve(_op(args), args.chip, objective=args.objective, **settings)
    print(repr(plan))
    if args.save:
        plan.save(args.save)
    if args.html:
        from tilekit.viz.report import write_report

        write_report(plan, args.html)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tilekit", description="Operator tiling for Huawei Ascend AI Cores.")
    parser.add_argument("--version", action="version", version=f"tilekit {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    solve = commands.add_parser("solve", help="print the best tiling of an op")
    solve.add_argument("op", help=", ".join(ops.__all__))
    about = (
        "the op's arguments in order: M N K for matmul, 8x64x56x56 64x64x3x3 for conv2d; plain numbers make one shape"
    )
    solve.add_argument("sizes", nargs="+", type=_size, help=about)
    solve.add_argument("--chip", default="Ascend910B1", help="a name, a platform .ini or a saved chip")
    solve.add_argument("--dtype", default="float16")
    for flag, about in (
        ("--option", "an argument of the op, such as trans_b=true, stride=2x1 or epilogue=relu(c)"),
        ("--fix", "a tiling key to pin, such as base_m=128"),
        ("--budget", "a memory's budget, such as UB=64KiB"),
    ):
        solve.add_argument(flag, nargs="+", action="extend", type=_pair, default=[], metavar="NAME=VALUE", help=about)
    solve.add_argument("--l2-state", default="cold", choices=("cold", "warm"))
    solve.add_argument("--objective", default="time", choices=("time", "traffic", "memory"))
    solve.add_argument("--save", metavar="FILE", help="also save the plan as JSON")
    solve.add_argument("--html", metavar="FILE", help="also write a self-contained HTML report")
    solve.set_defaults(run=_solve)
    for module in (model_command, dashboards, raising, commissioning, exporting):
        module.add_commands(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code: 2 for a refusal."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # GBK, for one, has no µ
    args = _parser().parse_args(argv)
    try:
        return args.run(args) or 0
    except TilekitError as error:
        print(f"tilekit: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
