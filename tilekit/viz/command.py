"""``tilekit dashboard``."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from tilekit.errors import need, whole
from tilekit.hardware import catalog


def _serve(args: argparse.Namespace) -> None:
    need("voila.app", "notebook")
    from tilekit.viz.server import serve

    catalog.chip(args.chip)
    chip = str(Path(args.chip).resolve()) if Path(args.chip).is_file() else args.chip
    source = f"import tilekit as tk\ntk.dashboard(chip={chip!r}, view={args.view!r})"
    serve(source, whole("The port", args.port, 1, 65535), not args.no_browser)


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("dashboard", help="serve a dashboard on this machine, behind a token")
    parser.add_argument("--chip", default="Ascend910B1")
    parser.add_argument("--view", default="tiling", choices=("tiling", "memory", "model"))
    parser.add_argument("--port", type=int, default=8866)
    parser.add_argument("--no-browser", action="store_true")
    parser.set_defaults(run=_serve)
