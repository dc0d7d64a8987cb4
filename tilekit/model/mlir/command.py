"""``tilekit raise``."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import Any

from tilekit.files import write_atomic
from tilekit.model import mlir


def _raise(args: argparse.Namespace) -> None:
    raised = mlir.raise_softmax(Path(args.file))
    print(repr(raised), file=sys.stderr)
    if args.output:
        write_atomic(args.output, raised.text)
    else:
        sys.stdout.write(raised.text)


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("raise", help="rewrite the softmaxes of an MLIR file as linalg.softmax")
    parser.add_argument("file")
    parser.add_argument("-o", "--output", metavar="FILE", help="by default the MLIR goes to standard output")
    parser.set_defaults(run=_raise)
