"""Reading linalg-on-tensors MLIR, and raising the softmaxes in it."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from tilekit.errors import TilekitError, need
from tilekit.files import PathLike, read_text

if TYPE_CHECKING:
    from tilekit.model.mlir.raising import Raised
    from tilekit.model.model import Model

__all__ = ["load", "raise_softmax"]
MAX_BYTES = 512 * 2**20


def _source(path_or_text: PathLike) -> tuple[str, str]:
    """The text, and what to call it in errors."""
    need("xdsl", "mlir")
    if isinstance(path_or_text, str) and (
        "\n" in path_or_text or ".func " in path_or_text or "func.func" in path_or_text or not path_or_text
    ):
        if len(path_or_text) > MAX_BYTES:
            raise TilekitError(f"The MLIR is over the limit of {MAX_BYTES:,} bytes. Elide its weights.")
        return path_or_text, "the MLIR"
    return read_text(path_or_text, "MLIR file", MAX_BYTES), os.fspath(path_or_text)


def load(path_or_text: PathLike, function: str | None = None) -> Model:
    """One function as a model.

    Parameters
    ----------
    path_or_text : path or str
        Linalg on tensors, in custom or generic form. Dynamic sizes are bound by `Model.bind` or by the inputs.
    function : str, optional
        Its name; by default ``main``, or else the first public one.

    Examples
    --------
    >>> import tilekit as tk
    >>> model = tk.mlir.load('''
    ... func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
    ...   %y = linalg.mul ins(%x, %x : tensor<?xf32>, tensor<?xf32>) outs(%x : tensor<?xf32>) -> tensor<?xf32>
    ...   return %y : tensor<?xf32>
    ... }''')
    >>> model.evaluate([2, 3])
    [array([4., 9.], dtype=float32)]
    """
    text, origin = _source(path_or_text)
    from tilekit.model.mlir.reader import model_of
    from tilekit.model.mlir.syntax import parse

    return model_of(parse(text, origin), None if function is None else str(function).removeprefix("@"))


def raise_softmax(text: PathLike) -> Raised:
    """Rewrite each spelled-out softmax as ``linalg.softmax``, and leave every other line as it is.

    Log-softmax is found but stays decomposed, since linalg has no op for it.

    Parameters
    ----------
    text : str or path

    Returns
    -------
    Raised
        ``text``; ``matches`` in program order, each with ``kind``, ``axis``, ``stable`` and ``line``; and
        ``near_misses``, each with its ``line``, the ``check`` that failed and the ``reason``.

    Examples
    --------
    >>> import tilekit as tk
    >>> raised = tk.mlir.raise_softmax('''
    ... func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
    ...   %zero = arith.constant dense<0.0> : tensor<f32>
    ...   %e = math.exp %x : tensor<8xf32>
    ...   %s = linalg.reduce { arith.addf } ins(%e : tensor<8xf32>) outs(%zero : tensor<f32>) dimensions = [0]
    ...   %b = linalg.broadcast ins(%s : tensor<f32>) outs(%x : tensor<8xf32>) dimensions = [0]
    ...   %y = arith.divf %e, %b : tensor<8xf32>
    ...   return %y : tensor<8xf32>
    ... }''')
    >>> raised.matches, "linalg.softmax" in raised.text
    ((Match(kind='softmax', axis=0, stable=False, line=7),), True)
    """
    source, origin = _source(text)
    from tilekit.model.mlir.raising import raised
    from tilekit.model.mlir.syntax import parse

    return raised(parse(source, origin))
