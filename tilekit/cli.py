"""The command line."""

from __future__ import annotations

import argparse
import inspect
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
from tilekit.viz import command as dashboards
from tilekit.viz import model_command

_OPS = [name for name in ops.__all__ if name != "fused"]  # a formula cannot be typed as an argument
_WORDS = {"true": True, "false": False, "none": None}


def _literal(text: str) -> Any:
    """The number, truth value or None that `text` spells, or else the text."""
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return _WORDS.get(text.lower(), text)


def _pair(text: str) -> tuple[str, Any]:
    name, equals, given = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name, _literal(given)


def _op(args: argparse.Namespace) -> Op:
    if args.op not in _OPS:
        raise unknown("op", args.op, _OPS)
    function = getattr(ops, args.op)
    signature = inspect.signature(function)
    sizes = [tuple(args.sizes)] if "shape" in signature.parameters else args.sizes
    try:
        call = signature.bind(*sizes, **{"dtype": args.dtype, **dict(args.option)})
    except TypeError as error:
        takes = ", ".join(signature.parameters)
        raise TilekitError(f"{args.op} takes {takes}: {error}. Give sizes in order, the rest with --option.") from error
    return function(*call.args, **call.kwargs)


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
    solve.add_argument("op", help=", ".join(_OPS))
    solve.add_argument("sizes", nargs="+", type=int, help="the shape; M N K for matmul")
    solve.add_argument("--chip", default="Ascend910B1", help="a name, a platform .ini or a saved chip")
    solve.add_argument("--dtype", default="float16")
    for flag, about in (
        ("--option", "an argument of the op, such as trans_b=true or k=8"),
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
    args = _parser().parse_args(argv)
    try:
        return args.run(args) or 0
    except TilekitError as error:
        print(f"tilekit: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
