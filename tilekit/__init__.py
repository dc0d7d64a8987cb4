"""Search, time and execute operator tilings for Huawei Ascend AI Cores."""

import importlib
from typing import TYPE_CHECKING, Any

from tilekit import ops
from tilekit._version import __version__
from tilekit.api import check, execute, explain, explore, fit, load, pareto, simulate, solve, timeline, verify
from tilekit.errors import TilekitError, unknown
from tilekit.export import export  # not lazy, or the package would take the name of the function
from tilekit.hardware.catalog import chip
from tilekit.hardware.chip import Chip
from tilekit.kernel.buffer import Buffer, Param
from tilekit.kernel.builder import Builder
from tilekit.kernel.primitives import Primitive
from tilekit.kernel.tile import Span
from tilekit.lowering.op import Op
from tilekit.sim.plan import Plan
from tilekit.sim.report import Report
from tilekit.solvers.search import SearchSpace

if TYPE_CHECKING:
    from tilekit import ascendc
    from tilekit.model import mlir
    from tilekit.model.importers import onnx
    from tilekit.model.importers.llm import llm
    from tilekit.model.importers.trace import trace
    from tilekit.model.model import Model
    from tilekit.model.node import Tensor
    from tilekit.study import datasets
    from tilekit.study.calibrate import calibrate
    from tilekit.study.compare import compare
    from tilekit.study.methods import methods
    from tilekit.study.ranking import rank_profile
    from tilekit.study.sweep import save_csv, sweep
    from tilekit.study.validate import validate
    from tilekit.viz import plot
    from tilekit.viz.dashboard import dashboard

# These wait until they are first used, which keeps the import quick.
_LAZY_MODULES = {
    "ascendc": "ascendc",
    "datasets": "study.datasets",
    "mlir": "model.mlir",
    "onnx": "model.importers.onnx",
    "plot": "viz.plot",
}
_LAZY_NAMES = {
    "Model": "model.model",
    "Tensor": "model.node",
    "calibrate": "study.calibrate",
    "compare": "study.compare",
    "dashboard": "viz.dashboard",
    "llm": "model.importers.llm",
    "methods": "study.methods",
    "rank_profile": "study.ranking",
    "save_csv": "study.sweep",
    "sweep": "study.sweep",
    "trace": "model.importers.trace",
    "validate": "study.validate",
}

__all__ = [
    "Buffer",
    "Builder",
    "Chip",
    "Model",
    "Op",
    "Param",
    "Plan",
    "Primitive",
    "Report",
    "SearchSpace",
    "Span",
    "Tensor",
    "TilekitError",
    "__version__",
    "ascendc",
    "calibrate",
    "check",
    "compare",
    "chip",
    "dashboard",
    "datasets",
    "execute",
    "explain",
    "explore",
    "export",
    "fit",
    "llm",
    "load",
    "methods",
    "mlir",
    "onnx",
    "ops",
    "pareto",
    "plot",
    "rank_profile",
    "save_csv",
    "simulate",
    "solve",
    "sweep",
    "timeline",
    "trace",
    "validate",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return importlib.import_module(f"tilekit.{_LAZY_MODULES[name]}")
    if name in _LAZY_NAMES:
        return getattr(importlib.import_module(f"tilekit.{_LAZY_NAMES[name]}"), name)
    raise AttributeError(str(unknown("name in tilekit:", name, __all__)))


def __dir__() -> list[str]:
    return __all__
