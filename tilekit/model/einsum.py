"""``np.einsum`` as matmuls, products and sums, taking the operands from left to right."""

from __future__ import annotations

from collections.abc import Sequence

from tilekit.model.builder import Builder, common_shape
from tilekit.model.node import Node


def _labels(term: str, rank: int) -> list[str]:
    """The axes of a term. Those behind an ellipsis are numbered from the right, as they broadcast."""
    before, dots, after = term.partition("...")
    hidden = rank - len(before) - len(after)
    if hidden < 0 or (hidden and not dots):
        raise ValueError(f"the term {term!r} does not fit an array with {rank} axes")
    labels = [*before, *(f".{number}" for number in range(hidden, 0, -1)), *after]
    if len(set(labels)) < len(labels):
        raise ValueError(f"the term {term!r} takes a diagonal; use np.diagonal")
    return labels


def einsum(builder: Builder, subscripts: str, operands: Sequence[Node]) -> Node:
    """The node for ``np.einsum(subscripts, *operands)``. Bad subscripts raise a ValueError."""
    sources, arrow, target = subscripts.replace(" ", "").partition("->")
    terms = [_labels(term, len(x.shape)) for term, x in zip(sources.split(","), operands, strict=True)]
    used = [label for term in terms for label in term]
    if not arrow:
        target = "..." + "".join(sorted(label for label in used if label.isalpha() and used.count(label) == 1))
    wanted = _labels(target, len(target.replace("...", "")) + len({each for each in used if each.startswith(".")}))
    if not set(wanted) <= set(used):
        raise ValueError(f"the result {target!r} has an axis that no operand has")
    loops = list(dict.fromkeys([*wanted, *used]))
    result, *rest = (builder.arrange(x, term, loops) for x, term in zip(operands, terms))
    for number, other in enumerate(rest):
        common_shape([result.shape, other.shape])
        later = {label for term in terms[number + 2 :] for label in term}
        finished = [axis for axis in range(len(wanted), len(loops)) if loops[axis] not in later]
        shared = [axis for axis in finished if result.shape[axis] > 1 and other.shape[axis] > 1]
        if shared:
            result = builder.contract(result, other, shared, result.dtype)
        else:
            result = builder.map("multiply", [result, other])
    left = [axis for axis in range(len(wanted), len(loops)) if result.shape[axis] > 1]
    return builder.reshape(builder.reduce("add", result, left), result.shape[: len(wanted)])
