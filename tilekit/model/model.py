"""A model: a graph of ops on tensors, which NumPy can evaluate."""

from __future__ import annotations

import collections
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tilekit._display import Shown
from tilekit.errors import TilekitError, unknown
from tilekit.frozen import FrozenDict
from tilekit.hardware.dtypes import dtype_name
from tilekit.kernel.formula import convert
from tilekit.model.builder import Builder
from tilekit.model.meaning import ancestry, evaluate
from tilekit.model.node import Node, Shape, Tensor, is_float

if TYPE_CHECKING:
    import networkx as nx


_INPUTS_SHOWN = 12
_STAND_IN = 2**31 - 1  # a prime that no real size is a multiple of


@dataclass(frozen=True)
class Unbound:
    """How a model with dynamic sizes gets real ones. Until then its nodes hold multiples of `stand_ins`."""

    stand_ins: tuple[int, ...]
    rebuild: Callable[[Sequence[Shape]], Model]
    declared: tuple[tuple[int | str, ...], ...] = ()  # each input's sizes, with names where the source has them

    def is_dynamic(self, size: int) -> bool:
        return any(size % stand_in == 0 for stand_in in self.stand_ins)


@dataclass(frozen=True, eq=False, repr=False)
class Model(Shown):
    """A graph of ops on tensors, from `tk.llm`, `tk.trace`, `tk.onnx.load` or `tk.mlir.load`.

    Attributes
    ----------
    name : str
        What plans and figures call it; empty for a NumPy function or MLIR.
    inputs, outputs : tuple of str
        The names of the nodes that take and give the model's arrays, in order.
    graph : networkx.DiGraph
        Ops as nodes, with ``op``, ``shape`` and ``dtype``; tensors as edges, with ``shape``, ``dtype`` and ``bytes``.
        A dynamic size is None.

    Examples
    --------
    >>> from tilekit.model.importers.trace import trace
    >>> model = trace(lambda x: np.exp(x) + 1, Tensor((2,), "float32"))
    >>> list(model.graph)
    ['x', 'exp_0', 'add_0']
    >>> model.evaluate([0, 0])
    [array([2., 2.], dtype=float32)]
    """

    _nodes: FrozenDict[Node]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    weights: FrozenDict[np.ndarray]
    _unbound: Unbound | None = None
    name: str = ""

    def shape_of(self, name: str) -> tuple[int | None, ...]:
        """The shape of a node's tensor, with None for each dynamic size."""
        shape = self._nodes[name].shape
        return tuple(None if self._unbound and self._unbound.is_dynamic(size) else size for size in shape)

    @property
    def graph(self) -> nx.DiGraph:
        """The model as a new networkx graph. Scalars are in the ``scalars`` attribute of the ops that use them."""
        import networkx as nx

        graph = nx.DiGraph(inputs=self.inputs, outputs=self.outputs)
        for name, node in self._nodes.items():
            if node.op == "scalar" and name not in self.outputs:
                continue
            args = [self._nodes[arg] for arg in node.args]
            scalars = tuple(arg.detail for arg in args if arg.op == "scalar")
            graph.add_node(name, op=node.op, shape=self.shape_of(name), dtype=node.dtype, scalars=scalars)
            if node.op in ("softmax", "log_softmax"):
                graph.nodes[name].update(axis=node.detail[0], stable=node.detail[1])
            elif node.op == "reduce":
                graph.nodes[name].update(function=node.detail[0], axes=node.detail[1])
            for arg in args:
                if arg.name in graph:
                    shape = self.shape_of(arg.name)
                    graph.add_edge(
                        arg.name, name, shape=shape, dtype=arg.dtype, bytes=None if None in shape else arg.bytes
                    )
        return graph

    def bind(self, /, *inputs: Any, **sizes: int) -> Model:
        """The model with its dynamic sizes fixed by `inputs`: an array, a `Tensor` or a shape for each.

        Where the source names its dynamic sizes, as ONNX does, `sizes` may give them instead: ``bind(batch=8)``.

        Examples
        --------
        >>> from tilekit.model.mlir import load
        >>> model = load("func.func @f(%x: tensor<?x8xf32>) -> tensor<?x8xf32> { return %x : tensor<?x8xf32> }")
        >>> model.shape_of("x"), model.bind((4, 8)).shape_of("x")
        ((None, 8), (4, 8))
        """
        if sizes and inputs:
            raise TilekitError("Give bind either the inputs' shapes or sizes by name, not both.")
        inputs = self._named_shapes(sizes) if sizes else inputs
        self._check_count(len(inputs))
        shapes = [Tensor(getattr(each, "shape", each), "bool").shape for each in inputs]
        for name, shape in zip(self.inputs, shapes):
            wanted = self.shape_of(name)
            if len(shape) != len(wanted) or any(size not in (None, given) for size, given in zip(wanted, shape)):
                raise TilekitError(f"The input {name} must have the shape {wanted}, not {shape}.".replace("None", "?"))
        seen: dict[str, int] = {}
        for declared, shape in zip(self._unbound.declared if self._unbound else (), shapes):
            for label, size in zip(declared, shape):
                if isinstance(label, str) and label.isidentifier() and seen.setdefault(label, size) != size:
                    raise TilekitError(f"The inputs give {label} two sizes, {seen[label]} and {size}. Make them agree.")
        return replace(self._unbound.rebuild(shapes), name=self.name) if self._unbound else self

    def _size_names(self) -> list[str]:
        declared = self._unbound.declared if self._unbound else ()
        return list(dict.fromkeys(size for shape in declared for size in shape if isinstance(size, str)))

    def _named_shapes(self, sizes: Mapping[str, int]) -> tuple[Any, ...]:
        names = self._size_names()
        for name in sizes:
            if name not in names:
                raise unknown("dynamic size", name, filter(None, names))
        if missing := [name or "an unnamed size" for name in names if name not in sizes]:
            raise TilekitError(f"bind also needs {', '.join(missing)}. Give them too, or a shape for each input.")
        assert self._unbound is not None
        return tuple(
            [sizes[size] if isinstance(size, str) else size for size in shape] for shape in self._unbound.declared
        )

    def _check_count(self, count: int) -> None:
        if count != len(self.inputs):
            raise TilekitError(f"The model takes {len(self.inputs)} inputs ({', '.join(self.inputs)}), not {count}.")

    def _arrays(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The inputs and weights by name, each in its node's dtype. `named` may give weights too."""
        weights = [name for name, node in self._nodes.items() if node.op == "weight"]
        given = {name: _as_array(self._nodes[name], named[name]) for name in weights if name in named}
        named = {name: array for name, array in named.items() if name not in given}
        for name, array in given.items():
            if array.shape != self._nodes[name].shape:
                raise TilekitError(
                    f"The weight {name} must have the shape {self._nodes[name].shape}, not {array.shape}."
                )
        if missing := [name for name in weights if name not in given and name not in self.weights]:
            raise TilekitError(
                f"The model has shapes but no values for {len(missing)} weights, such as {missing[0]}. It can be timed "
                "as it is. To run it, pass them by name, as in tk.execute(plan, x, **weights)."
            )
        for name in named:
            if name not in self.inputs:
                raise unknown("input", name, self.inputs)
            if name in self.inputs[: len(inputs)]:
                raise TilekitError(f"The input {name} is given twice, by position and by name. Give it once.")
        self._check_count(len(inputs) + len(named))
        arrays = {**dict(zip(self.inputs, inputs)), **named}
        return given | {name: _as_array(self._nodes[name], arrays[name]) for name in self.inputs}

    def evaluate(self, /, *inputs: Any, **named_inputs: Any) -> list[np.ndarray]:
        """Run the model with NumPy. The inputs bind any dynamic sizes.

        Returns
        -------
        list of numpy.ndarray
            One for each output.
        """
        arrays = self._arrays(inputs, named_inputs)
        model = self.bind(*(arrays[name] for name in self.inputs))
        arrays = arrays if model is self else model._arrays(inputs, named_inputs)
        return [np.array(each) for each in evaluate(model._nodes, {**model.weights, **arrays}, model.outputs)]

    def raised(self) -> Model:
        """The model with each spelled-out softmax and log-softmax as one node.

        Examples
        --------
        >>> from tilekit.model.importers.trace import trace
        >>> model = trace(lambda x: np.exp(x) / np.exp(x).sum(0), Tensor((8, 2), "float32")).raised()
        >>> model.graph.nodes["softmax_0"]["axis"], model.graph.nodes["softmax_0"]["stable"]
        (0, False)
        """
        from tilekit.model.softmax import raise_model

        if self._unbound is None:
            return raise_model(self)
        static = raise_model(self)
        unbound = replace(self._unbound, rebuild=self._bind_and_raise)
        return replace(static, _unbound=unbound)

    def _bind_and_raise(self, shapes: Sequence[Shape]) -> Model:
        return self.bind(*shapes).raised()

    def astype(self, dtype: Any) -> Model:
        """The model with its floating-point inputs, weights and activations in `dtype`, as a deployment converts it.

        Examples
        --------
        >>> from tilekit.model.importers.trace import trace
        >>> trace(lambda x: x @ x, Tensor((8, 8), "float32")).astype("float16")
        Model(x: float16[8, 8]) -> float16[8, 8]
          1 matmul
        """
        from tilekit.model.precision import converted

        if self._unbound is None:
            return converted(self, dtype)
        unbound = replace(self._unbound, rebuild=partial(self._bind_and_convert, dtype))
        return replace(converted(self, dtype), _unbound=unbound)

    def _bind_and_convert(self, dtype: Any, shapes: Sequence[Shape]) -> Model:
        return self.bind(*shapes).astype(dtype)

    @cached_property
    def _derived(self) -> dict[Any, Any]:
        """What was worked out from it and holds on any chip, which a sweep then does once."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: each for name, each in vars(self).items() if name != "_derived"}

    @cached_property
    def _identity(self) -> str:
        # As JSON, so that NaN equals NaN.
        return json.dumps([list(self._nodes.values()), self.inputs, self.outputs])

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Model)
            and self._identity == other._identity
            and self.weights.keys() == other.weights.keys()
            and all(array.tobytes() == other.weights[name].tobytes() for name, array in self.weights.items())
        )

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        def typed(name: str) -> str:
            sizes = ", ".join(str(size or "?") for size in self.shape_of(name))
            return f"{self._nodes[name].dtype}[{sizes}]"

        ops = collections.Counter(node.op for node in self._nodes.values() if node.args)
        inputs = ", ".join(f"{name}: {typed(name)}" for name in self.inputs[:_INPUTS_SHOWN])
        inputs += f" and {len(self.inputs) - _INPUTS_SHOWN} more" * (len(self.inputs) > _INPUTS_SHOWN)
        counts = ", ".join(f"{count} {op}" for op, count in ops.most_common())
        if names := self._size_names():
            counts = (
                f"its ops are read once it is bound; its dynamic sizes are {', '.join(name or '?' for name in names)}"
            )
        return f"Model({inputs}) -> {', '.join(map(typed, self.outputs))}\n  {counts or 'no ops'}"


def _as_array(node: Node, given: Any) -> np.ndarray:
    if hasattr(given, "detach"):  # a torch tensor, whose bfloat16 NumPy does not take
        given = given.detach().cpu()
        given = (given.float() if "bfloat16" in str(given.dtype) else given).numpy()
    try:
        array = np.asarray(given)
        kind = dtype_name(array.dtype)
    except ValueError as error:
        raise TilekitError(f"The input {node.name} must be an array of real numbers, not {given!r:.60}.") from error
    result = convert(array, node.dtype)
    if kind != node.dtype and not is_float(node.dtype) and not np.array_equal(result, array):
        raise TilekitError(f"The input {node.name} is {node.dtype}, which cannot hold the {kind} values given.")
    return result


def finish(builder: Builder, inputs: Iterable[str], outputs: Iterable[str], unbound: Unbound | None = None) -> Model:
    """The model that computes `outputs`, without the nodes that they do not need."""
    inputs, outputs = tuple(inputs), tuple(outputs)
    live = {node.name for node in ancestry(builder.nodes, [*inputs, *outputs])}
    nodes = FrozenDict({name: node for name, node in builder.nodes.items() if name in live})
    weights = FrozenDict({name: array for name, array in builder.weights.items() if name in live})
    return Model(nodes, inputs, outputs, weights, unbound)


Declared = tuple[Sequence[int | str], str]


def awaiting_sizes(
    inputs: Mapping[str, Declared], outputs: Sequence[Declared], build: Callable[[Sequence[Shape]], Model]
) -> Model:
    """A model that has only its inputs and outputs until it is bound. Each is (sizes or their names, dtype)."""

    def shape(sizes: Sequence[int | str]) -> Shape:
        return tuple(size if isinstance(size, int) else _STAND_IN for size in sizes)

    b = Builder(taken=inputs)
    for name, (sizes, dtype) in inputs.items():
        b.input(name, shape(sizes), dtype)
    results = [b.add("empty", (), shape(sizes), dtype).name for sizes, dtype in outputs]
    return finish(b, inputs, results, Unbound((_STAND_IN,), build, tuple(tuple(sizes) for sizes, _ in inputs.values())))


def tupled(value: Any) -> Any:
    """JSON data with its lists as tuples."""
    return tuple(map(tupled, value)) if isinstance(value, list) else value
