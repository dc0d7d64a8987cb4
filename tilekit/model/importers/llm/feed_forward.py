"""A decoder layer's MLP, dense or a mixture of experts."""

from __future__ import annotations

import math

from tilekit.model import whole_ops
from tilekit.model.importers.functions import activation
from tilekit.model.importers.llm.config import Experts
from tilekit.model.importers.llm.shard import Shard
from tilekit.model.node import Node


def _gated(s: Shard, both: Node, scope: str) -> Node:
    s.enter(f"{scope}.act_fn")
    gate, up = s.split(both, [both.shape[-1] // 2] * 2, -1)
    if s.sizes.activation in ("silu", "swish"):
        return whole_ops.swiglu(s, gate, up)
    return s.map("multiply", [activation(s, s.sizes.activation, gate), up])


def dense(s: Shard, x: Node, scope: str, width: int) -> Node:
    """This chip's term of the sum."""
    has_bias = "mlp" in s.sizes.biased
    if s.sizes.family == "gpt2":
        up = s.linear(x, f"{scope}.c_fc", width, has_bias)
        s.enter(f"{scope}.act")
        return s.linear(activation(s, s.sizes.activation, up), f"{scope}.c_proj", s.sizes.hidden, has_bias)
    both = s.linear(x, f"{scope}.gate_up_proj", [("gate_proj", width), ("up_proj", width)], has_bias)
    return s.linear(_gated(s, both, scope), f"{scope}.down_proj", s.sizes.hidden, has_bias)


def _route(s: Shard, x: Node, scope: str, moe: Experts) -> tuple[Node, Node]:
    """Each token's experts, with their weights."""
    logits = s.cast(s.linear(x, scope, moe.count, plain=True), "float32")
    s.enter(scope)
    if moe.groups:
        scores = activation(s, "sigmoid", logits)
        biased = s.map("add", [scores, s.tensor(f"{scope}.e_score_correction_bias", moe.count, dtype="float32")])
        chosen = whole_ops.topk(s, _in_best_groups(s, biased, moe), moe.per_token)[1]
        weights = s.gather(scores, [s.iota(scores.shape[0], 0, 2), chosen])
    else:
        weights, chosen = whole_ops.topk(
            s, s.add("softmax", [logits], logits.shape, "float32", (1, True)), moe.per_token
        )
    s.enter(scope)
    if moe.normalises:
        weights = s.map("divide", [weights, s.reduce("add", weights, [1])])
    return chosen, weights if moe.scale == 1 else s.map("multiply", [weights, s.scalar(moe.scale, "float32")])


def _in_best_groups(s: Shard, scores: Node, moe: Experts) -> Node:
    """A group is worth its two best experts."""
    if moe.kept_groups == moe.groups:
        return scores
    tokens, size = scores.shape[0], moe.count // moe.groups
    grouped = s.reshape(scores, (tokens, moe.groups, size))
    worth = s.reduce("add", whole_ops.topk(s, grouped, min(2, size))[0], [2])
    best = whole_ops.topk(s, s.reshape(worth, (tokens, moe.groups)), moe.kept_groups)[0]
    is_kept = s.map("greater_equal", [worth, s.reshape(s.reduce("minimum", best, [1]), (tokens, 1, 1))], "bool")
    return s.reshape(s.map("where", [is_kept, grouped, s.scalar(-math.inf, "float32")]), scores.shape)


def _expert_product(s: Shard, rows: Node, ends: Node, scope: str, n: int, counts: tuple[int, ...]) -> Node:
    s.enter(scope)
    groups, k = len(counts), rows.shape[1]
    if not s.request.quant:
        return whole_ops.grouped_matmul(s, rows, s.swap_last(s.tensor(scope, groups, n, k)), ends, counts)
    scheme, weights, scales = s.quantised(scope, groups, k, n)
    # No one static scale suits the rows of different experts.
    return whole_ops.grouped_matmul(s, rows, weights, ends, counts, (scheme.replace("static", "dynamic"), scales))


def mixture(s: Shard, x: Node, scope: str, moe: Experts) -> Node:
    """Rows are sorted by expert, multiplied group by group, put back and summed.

    With `ep` up to `tp`, every chip has every token, and an all-reduce adds up what its experts gave. Above that,
    each chip routes its own share of the tokens, whose rows travel to their experts' chips and back.
    """
    request, (replica_tokens, hidden) = s.request, x.shape
    tp, ep, travels = request.tp, request.ep, request.ep > request.tp
    local, slices = s.part(moe.count, "experts", ep), max(1, tp // ep)
    if travels:
        x = s.slice(x, [(0, math.ceil(replica_tokens / tp), 1), (0, hidden, 1)])
    tokens, all_tokens = x.shape[0], request.batch * request.tokens
    sent, arriving = tokens * moe.per_token, math.ceil(all_tokens * moe.per_token / ep)
    reached = local * (1 - (1 - moe.per_token / moe.count) ** all_tokens)
    counts = whole_ops.routed_rows(arriving, local, reached)

    chosen, weights = _route(s, x, f"{scope}.gate", moe)
    s.enter(f"{scope}.dispatch")
    experts, order = whole_ops.topk(s, s.reshape(s.cast(chosen, "float32"), (sent,)), sent, largest=False)
    s.enter(f"{scope}.dispatch")
    is_within = s.map("less_equal", [experts, s.cast(s.iota(local, 0, 2), "float32")], "bool")
    ends = s.reshape(
        s.cast(s.reduce("add", s.cast(is_within, "float32"), [len(is_within.shape) - 1]), "int32"), (local,)
    )
    order = order if travels else s.slice(order, [(0, arriving, 1)])
    repeated = s.broadcast(s.reshape(x, (tokens, 1, hidden)), (tokens, moe.per_token, hidden))
    rows = whole_ops.embedding(s, s.reshape(repeated, (sent, hidden)), order)
    if travels:
        rows = s.collective("all_to_all", rows, f"{scope}.dispatch", ep, (arriving, hidden))

    width = math.ceil(moe.width / slices)
    both = _expert_product(s, rows, ends, f"{scope}.experts.gate_up_proj", 2 * width, counts)
    rows = _expert_product(s, _gated(s, both, f"{scope}.experts"), ends, f"{scope}.experts.down_proj", hidden, counts)

    if travels:
        rows = s.collective("all_to_all", rows, f"{scope}.combine", ep, (sent, hidden))
    s.enter(f"{scope}.combine")
    placed = whole_ops.scatter(s, s.add("empty", (), (sent, hidden), s.dtype), [order], rows)
    s.enter(f"{scope}.combine")
    terms = [s.cast(s.reshape(placed, repeated.shape), "float32"), s.reshape(weights, (tokens, moe.per_token, 1))]
    y = s.reshape(s.cast(s.reduce("add", s.map("multiply", terms), [1]), s.dtype), x.shape)
    if moe.shared:
        width = math.ceil(moe.shared * moe.width / (1 if travels else tp))
        shared = dense(s, x, f"{scope}.shared_experts", width)
        s.enter(scope)
        y = s.map("add", [y, shared])
    return s.collective("all_gather" if travels else "all_reduce", y, scope, tp, (replica_tokens, hidden))
