"""``tilekit export`` and ``tilekit device-kit``."""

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
        source = export(plans, args.target, parameters=dict(args.parameter) or None)
    for each in logged:
        print(f"tilekit: {each.message}", file=sys.stderr)
    if args.output:
        write_atomic(args.output, source)
    else:
        print(source, end="")


def _device_kit(args: argparse.Namespace) -> None:
    from tilekit.export.kit.folder import write_kit
    from tilekit.export.kit.problems import problem_from

    problems = [problem_from(name, arguments) for name, arguments in args.op]
    count = write_kit(args.folder, args.chip, problems, args.count)
    print(f"Wrote {count} kernels. Copy {args.folder} to the machine with the NPU, and run: python measure.py")


def _pair(text: str) -> tuple[str, str]:
    name, equals, key = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=KEY, such as BLOCK_M=base_m, not {text!r}")
    return name, key


def _path(text: str) -> Path:
    return Path(text).expanduser()


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("export", help="write saved plans as source code for another tool")
    about = "; ".join(f"{name}: {target.about}" for name, target in TARGETS.items())
    parser.add_argument("target", choices=TARGETS, help=about)
    parser.add_argument("plans", nargs="+", type=_path, metavar="PLAN", help="a file from tilekit solve --save")
    parser.add_argument("-o", "--output", type=_path, metavar="FILE", help="by default the source is printed")
    about = "for triton_configs, which key a parameter of your kernel is, such as BLOCK_K=base_k*step_ka"
    parser.add_argument(
        "--parameter", nargs="+", action="extend", type=_pair, default=[], metavar="NAME=KEY", help=about
    )
    parser.set_defaults(run=_export)

    kit = commands.add_parser("device-kit", help="write kernels, and a script that times them on an NPU")
    kit.add_argument("folder", type=_path, metavar="FOLDER", help="a new or empty folder")
    kit.add_argument("--chip", required=True, help="the device's name, as torch.npu.get_device_name() gives it")
    kit.add_argument("--count", type=int, default=32, help="how many kernels to choose (default: 32)")
    about = """an op to time in place of the usual ones, with its arguments, such as softmax '{"shape": [64, 1000]}'"""
    kit.add_argument("--op", nargs=2, action="append", default=[], metavar=("NAME", "JSON"), help=about)
    kit.set_defaults(run=_device_kit)
