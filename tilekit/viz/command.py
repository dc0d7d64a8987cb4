"""``tilekit dashboard``."""

from __future__ import annotations

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

from tilekit.errors import need
from tilekit.hardware import catalog


def _serve(args: argparse.Namespace) -> None:
    voila = need("voila.app", "notebook")
    catalog.chip(args.chip)
    chip = str(Path(args.chip).resolve()) if Path(args.chip).is_file() else args.chip
    source = f"import tilekit as tk\ntk.dashboard(chip={chip!r}, view={args.view!r})"
    cell: dict[str, Any] = {
        "cell_type": "code",
        "id": "0",
        "metadata": {},
        "source": source,
        "outputs": [],
        "execution_count": None,
    }
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    with tempfile.TemporaryDirectory() as folder:
        notebook = Path(folder, "tilekit.ipynb")
        notebook.write_text(json.dumps({"cells": [cell], "metadata": kernel, "nbformat": 4, "nbformat_minor": 5}))
        options = ["--Voila.ip=127.0.0.1", f"--port={args.port}", *["--no-browser"] * args.no_browser]
        voila.Voila.launch_instance([str(notebook), *options])


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("dashboard", help="serve a dashboard on this machine")
    parser.add_argument("--chip", default="Ascend910B1")
    parser.add_argument("--view", default="tiling", choices=("tiling", "memory"))
    parser.add_argument("--port", type=int, default=8866)
    parser.add_argument("--no-browser", action="store_true")
    parser.set_defaults(run=_serve)
