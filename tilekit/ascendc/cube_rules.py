"""The rules that a `TCubeTiling` must meet. They take numbers to judge a tiling, or expressions to steer a search."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

from tilekit.ascendc.cube_problem import CubeProblem
from tilekit.hardware.chip import BLOCK_BYTES, FRACTAL
from tilekit.hardware.dtypes import itemsize
from tilekit.kernel.expr import Term, ceildiv, equal, maximum, minimum, up
from tilekit.kernel.primitives.cube import MX_BLOCK

BIAS_IN_L1_ARCH = 2201  # the only one on which the vendor counts the bias in shareL1Size
ACCUMULATOR_BYTES = 4
MAX_BLOCKS = 65_535
_SCALE_BYTES = 8  # FixPipe reads a 64-bit word for each column
_SCALES_WITH_EACH_LOAD = 0x01010101  # mxTypePara: a factor of 1 along Ka, Kb, M and N
KEY_OF_FIELD = {
    **{"singleCoreM": "single_m", "singleCoreN": "single_n", "singleCoreK": "single_k"},
    **{"baseM": "base_m", "baseN": "base_n", "baseK": "base_k"},
    **{"stepM": "step_m", "stepN": "step_n", "stepKa": "step_ka", "stepKb": "step_kb"},
    **{"depthA1": "depth_a1", "depthB1": "depth_b1", "dbL0A": "db_l0a", "dbL0B": "db_l0b", "dbL0C": "db_l0c"},
}


class CubeRule(NamedTuple):
    """That `left` is at most `right`, or that it equals `right` if `exact`."""

    name: str
    text: str
    left: Term
    right: Term
    exact: bool = False

    @property
    def holds(self) -> Term:
        return equal(self.left, self.right) if self.exact else self.left <= self.right

    def __str__(self) -> str:
        figures = "" if self.exact else f", but {self.left:,} > {self.right:,}"
        return f"{self.name}: {self.text}{figures}."


def layout_fields(operand: str) -> list[str]:
    """The five fields that give the batch layout of "A", "B" or "C"."""
    axes = "B S1 N G S2" if operand == "C" else "B S N G D"
    return [f"{operand}LayoutInfo{axis}" for axis in axes.split()]


def blocks(problem: CubeProblem, fields: Mapping[str, Term]) -> Term:
    """How many per-core blocks the problem is cut into."""
    m, n, k = (ceildiv(extent, fields[f"singleCore{axis}"]) for extent, axis in zip(problem.shape, "MNK"))
    return m * n * k


def derived_fields(problem: CubeProblem, fields: Mapping[str, Term]) -> dict[str, Term]:
    """The fields that follow from the chosen ones: the space used in L1, L0C and UB."""
    t = SimpleNamespace(**fields)
    bias = problem.bias_size * t.baseN if problem.chip.arch == BIAS_IN_L1_ARCH else 0
    derived = {
        "shareL1Size": _tiles_in_l1(problem, t) + bias,
        "shareL0CSize": ACCUMULATOR_BYTES * t.baseM * t.baseN,
    }
    if problem.mode == "mx":
        derived["mxTypePara"] = _SCALES_WITH_EACH_LOAD
    if "L0C>GM" in problem.chip.paths:
        return derived | {"shareUbSize": 0, "transLength": 0}
    # With no FixPipe, results leave through UB, and ND operands may be converted there on their way to L1.
    out_size = itemsize(problem.c.dtype)
    tile = out_size * t.baseM * t.baseN
    edges = BLOCK_BYTES * t.baseM if problem.shape[1] * out_size % BLOCK_BYTES else 0
    loads = (problem.a, t.baseM * t.stepM * t.stepKa), (problem.b, t.baseN * t.stepN * t.stepKb)
    staged = [problem.bytes_of(t.baseK * rows) for operand, rows in loads if operand.layout == "ND"]
    return derived | {"shareUbSize": tile + edges, "transLength": maximum(tile, *staged)}


def out_of_range(fields: Mapping[str, int]) -> list[str]:
    """R1. The other rules have no meaning unless it holds."""
    ranges = dict.fromkeys(("usedCoreNum", *KEY_OF_FIELD), (1, 2**31))
    ranges |= dict.fromkeys(("dbL0A", "dbL0B", "dbL0C"), (1, 2)) | dict.fromkeys(("iterateOrder", "isBias"), (0, 1))
    return [
        f"R1: {name} must be {f'{low} or {high}' if high == low + 1 else f'at least {low}'}, but it is {fields[name]}."
        for name, (low, high) in ranges.items()
        if not low <= fields[name] <= high
    ]


def legality_rules(problem: CubeProblem, fields: Mapping[str, Term]) -> Iterator[CubeRule]:
    """R2 to R12, which every recorded answer of the vendor's library meets."""
    t, (m, n, k), room = SimpleNamespace(**fields), problem.shape, problem.room
    yield CubeRule("R2", "the number of blocks must not exceed usedCoreNum", blocks(problem, fields), t.usedCoreNum)
    yield CubeRule("R2", "usedCoreNum must not exceed SetDim", t.usedCoreNum, problem.cores)
    yield CubeRule("R3", "singleCoreM must not exceed m, rounded up to 16", t.singleCoreM, up(m, FRACTAL))
    yield CubeRule("R3", "singleCoreN must not exceed n, rounded up to 16", t.singleCoreN, up(n, FRACTAL))
    if problem.split_k:
        yield CubeRule("R3", "singleCoreK must not exceed k, rounded up to a block", t.singleCoreK, up(k, problem.c0))
    else:
        yield CubeRule("R3", f"singleCoreK must be k ({k}) without EnableMultiCoreSplitK", t.singleCoreK, k, True)
    for name, unit in (("baseM", FRACTAL), ("baseN", FRACTAL), ("baseK", problem.k_unit)):
        yield _divides("R4", unit, name, fields)
    yield CubeRule("R5", "A's tiles must fit L0A", problem.bytes_of(t.baseM * t.baseK * t.dbL0A), room["L0A"])
    yield CubeRule("R6", "B's tiles must fit L0B", problem.bytes_of(t.baseN * t.baseK * t.dbL0B), room["L0B"])
    used = derived_fields(problem, fields)
    yield CubeRule("R7", "the accumulators must fit L0C", used["shareL0CSize"] * t.dbL0C, room["L0C"])
    yield CubeRule("R8", "the tiles of A and B must fit L1", used["shareL1Size"], room["L1"])
    for depth, step, step_k in _LOADS:
        load = fields[step] * fields[step_k]
        yield CubeRule("R9", f"{step} * {step_k} must not exceed {depth}", load, fields[depth])
        yield CubeRule("R9", f"{depth} must not exceed 2 * {step} * {step_k}", fields[depth], 2 * load)
        covered = fields[step_k] * t.baseK
        text = f"with {step} above 1, singleCoreK must not exceed {step_k} * baseK"
        yield CubeRule("R10", text, (fields[step] > 1) * t.singleCoreK, covered)
    yield _one_divides("R11", "stepKa and stepKb", t.stepKa, t.stepKb)
    yield CubeRule("R12", "shareUbSize must fit UB", t.shareUbSize, room["UB"])


def stricter_rules(problem: CubeProblem, fields: Mapping[str, Term]) -> Iterator[CubeRule]:
    """The rules that the vendor documents or implies, and that its own answers sometimes break."""
    t, a, b, room = SimpleNamespace(**fields), problem.a, problem.b, problem.room
    yield CubeRule("single_le_shape", "singleCoreM must not exceed M", t.singleCoreM, problem.stored[0])
    yield CubeRule("single_le_shape", "singleCoreN must not exceed N", t.singleCoreN, problem.stored[1])
    count = blocks(problem, fields)
    yield CubeRule("cores_exact", "usedCoreNum must be the number of blocks", t.usedCoreNum, count, True)
    if a.transposed or not b.transposed:
        yield _divides("base_k_16", FRACTAL, "baseK", fields)
    for operand, name in ((a, "singleCoreM"), (b, "singleCoreN")):
        if operand.layout == "NZ":
            yield _divides("nz_align", FRACTAL, name, fields)
    if "NZ" in (a.layout, b.layout):
        yield _divides("nz_align", problem.c0, "singleCoreK", fields)
    loads = (ceildiv(t.singleCoreK, t.baseK * step) for step in (t.stepKa, t.stepKb))
    yield _one_divides("k_iter", "the numbers of A's and of B's loads along K", *loads)
    bias = problem.bias_size * t.baseN
    tiles = _tiles_in_l1(problem, t)
    yield CubeRule("l1_bias", "the tiles and the bias must fit L1", tiles + bias, room["L1"])
    if problem.dequant == "TENSOR":
        scales = _SCALE_BYTES * t.baseN
        yield CubeRule("l1_scales", "the tiles, the bias and the scales must fit L1", tiles + bias + scales, room["L1"])
    if problem.chip.memory["BT"]:
        yield CubeRule("bias_table", "the bias must fit the bias table", bias, room["BT"])
    for depth, step, step_k in _LOADS:
        text = f"{depth} must be once or twice {step} * {step_k}"
        yield CubeRule("depth_exact", text, fields[depth] % (fields[step] * fields[step_k]), 0, True)
    tile_a, tile_b = (
        _padded(problem, t.baseM, t.baseK, a.transposed),
        _padded(problem, t.baseN, t.baseK, not b.transposed),
    )
    in_l1 = tile_a * t.depthA1 + tile_b * t.depthB1 + (bias if problem.chip.arch == BIAS_IN_L1_ARCH else 0)
    for memory, needed in (("L0A", tile_a * t.dbL0A), ("L0B", tile_b * t.dbL0B), ("L1", in_l1)):
        yield CubeRule("padded", f"tiles padded to whole fractals must fit {memory}", needed, room[memory])
    yield CubeRule("ub_trans", "transLength must fit UB", t.transLength, room["UB"])


def broken(problem: CubeProblem, fields: Mapping[str, Any], strict: bool) -> list[str]:
    """A sentence for each rule that a whole tiling breaks, starting with the rule's name."""
    if faults := out_of_range(fields):
        return faults
    rules = [*legality_rules(problem, fields), *(stricter_rules(problem, fields) if strict else ())]
    return [str(rule) for rule in rules if not rule.holds]


_LOADS = ("depthA1", "stepM", "stepKa"), ("depthB1", "stepN", "stepKb")


def _tiles_in_l1(problem: CubeProblem, t: SimpleNamespace) -> Term:
    """Bytes of A's and B's tiles, with their MX scales."""
    elements = t.baseK * (t.baseM * t.depthA1 + t.baseN * t.depthB1)
    return problem.bytes_of(elements) + (elements // MX_BLOCK if problem.mode == "mx" else 0)


def _divides(rule: str, unit: int, name: str, fields: Mapping[str, Term]) -> CubeRule:
    return CubeRule(rule, f"{name} must be a multiple of {unit}", fields[name] % unit, 0, True)


def _one_divides(rule: str, what: str, first: Term, second: Term) -> CubeRule:
    remainder = maximum(first, second) % minimum(first, second)
    return CubeRule(rule, f"one of {what} must divide the other", remainder, 0, True)


def _padded(problem: CubeProblem, outer: Term, inner: Term, k_major: bool) -> Term:
    """Bytes of one base tile. An operand stored K-major is transposed on its way to L0, in square fractals."""
    side = max(FRACTAL, problem.c0) if k_major else 1
    return problem.bytes_of(up(outer, side) * up(inner, side))
