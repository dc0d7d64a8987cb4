"""``tilekit export``."""

from __future__ import annotations

import argparse
import sys
import warnings
from pathlib import Path
from typing import Any

from tilekit import api
from tilekit.errors import TilekitError
from tilekit.export import TARGETS, export
from tilekit.files import write_atomic


def _export(args: argparse.Namespace) -> None:
    plans = [api.load(path) for path in args.plans]
    if args.output and args.output.exists() and any(map(args.output.samefile, args.plans)):
        raise TilekitError(f"{args.output} is one of the plans. Write the source to another file.")
    with warnings.catch_warnings(record=True, action="always") as logged:
        source = export(plans, args.target)
    for each in logged:
        print(f"tilekit: {each.message}", file=sys.stderr)
    if args.output:
        write_atomic(args.output, source)
    else:
        print(source, end="")


def _path(text: str) -> Path:
    return Path(text).expanduser()


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("export", help="write saved plans as source code for another tool")
    about = "; ".join(f"{name}: {target.about}" for name, target in TARGETS.items())
    parser.add_argument("target", choices=TARGETS, help=about)
    parser.add_argument("plans", nargs="+", type=_path, metavar="PLAN", help="a file from tilekit solve --save")
    parser.add_argument("-o", "--output", type=_path, metavar="FILE", help="by default the source is printed")
    parser.set_defaults(run=_export)
