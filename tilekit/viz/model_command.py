"""``tilekit model``."""

from __future__ import annotations

import argparse
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilekit import api
from tilekit.errors import TilekitError

if TYPE_CHECKING:
    from tilekit.model.model import Model

_STEP = ("batch", "tokens", "context", "dtype", "quant", "tp", "ep")
_PICKLES = (".pt", ".pt2", ".pth", ".bin", ".pkl", ".ckpt")
_CONTEXT = 1024


def _size(text: str) -> tuple[str, list[int]]:
    name, _, sizes = text.rpartition("=")
    return name, [int(size) for size in sizes.lower().replace(",", "x").split("x")]


def _decoder(args: argparse.Namespace) -> Model:
    from tilekit.model.importers.llm import llm

    if args.bind:
        raise TilekitError(
            "--bind is for ONNX and MLIR files. Size a decoder's step with --batch, --tokens and --context."
        )
    step: dict[str, Any] = {"batch": 1, "tokens": 1} | ({"context": _CONTEXT} if args.tokens is None else {})
    step |= {name: getattr(args, name) for name in _STEP if getattr(args, name) is not None}
    return llm(args.path, **step)


def _graph(args: argparse.Namespace, suffix: str) -> Model:
    from tilekit.model import mlir
    from tilekit.model.importers import onnx

    if given := [name for name in _STEP if name != "dtype" and getattr(args, name) is not None]:
        raise TilekitError(f"--{given[0]} is for a config.json. Fix a graph's dynamic sizes with --bind NAME=SIZE.")
    model = (onnx if suffix == ".onnx" else mlir).load(Path(args.path))
    model, sizes = model.astype(args.dtype) if args.dtype else model, dict(args.bind)
    if sizes and sizes.keys() <= set(model.inputs):
        shapes = {name: sizes.get(name, model.shape_of(name)) for name in model.inputs}
        if not any(None in shape for shape in shapes.values()):
            return model.bind(*shapes.values())
    elif sizes:
        return model.bind(**{name: shape[0] if len(shape) == 1 else shape for name, shape in sizes.items()})  # type: ignore[arg-type]
    if dynamic := [name for name in model.inputs if None in model.shape_of(name)]:
        wanted = [f"{name}=N" for name in model._size_names()] if all(model._size_names() or [""]) else []
        wanted = wanted or [f"{name}={'x'.join(str(size or 'N') for size in model.shape_of(name))}" for name in dynamic]
        raise TilekitError(f"The model's sizes are dynamic. Give them, with --bind {' '.join(wanted)}.")
    return model


def _run(args: argparse.Namespace) -> None:
    suffix = Path(args.path).suffix.lower()
    if suffix in _PICKLES:
        raise TilekitError(
            f"{args.path} is a PyTorch file, and opening one can run code. Load it yourself and pass it to tk.trace, "
            "or give a config.json, an .onnx or an .mlir file."
        )
    model = _graph(args, suffix) if suffix in (".onnx", ".mlir") else _decoder(args)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The model's weights")  # the summary says it
        plan = api.solve(model, args.chip)
    print(repr(plan))
    if args.save:
        plan.save(args.save)
    if args.html:
        from tilekit.viz.report import write_report

        write_report(plan, args.html)


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("model", help="predict the time of a whole model")
    parser.add_argument("path", help="a config.json or its folder, a name such as qwen3-8b, an .onnx or an .mlir file")
    parser.add_argument("--chip", default="Ascend910B1", help="a name, a platform .ini or a saved chip")
    parser.add_argument("--dtype", help="of activations and unquantised weights; by default the model's own")
    step = parser.add_argument_group("a decoder's step", f"by default, one sequence decodes at a context of {_CONTEXT}")
    step.add_argument("--batch", type=int, help="sequences")
    step.add_argument("--tokens", type=int, help="new tokens of each sequence; alone, it asks for a prefill")
    step.add_argument("--context", type=int, help="keys that the last new token sees")
    step.add_argument("--quant", help="w8a8, w8a8_dynamic, w8a16, w4a16 or none")
    step.add_argument("--tp", type=int, help="chips for tensor parallelism")
    step.add_argument("--ep", type=int, help="chips for expert parallelism")
    about = "a dynamic size, such as batch=8, or an input's shape, such as x=8x512"
    parser.add_argument("--bind", nargs="+", action="extend", type=_size, default=[], metavar="NAME=SIZE", help=about)
    parser.add_argument("--save", metavar="FILE", help="also save the plan as JSON")
    parser.add_argument("--html", metavar="FILE", help="also write a self-contained HTML report")
    parser.set_defaults(run=_run)
