"""The time of a collective between chips, from the published costs of the vendor's algorithms (HCCL)."""

from __future__ import annotations

import math

from tilekit.hardware.chip import Chip
from tilekit.model.node import Node


def collective_us(node: Node, sent: Node, chip: Chip) -> float:
    """A reduce-scatter, an all-gather or an all-to-all passes each chip's part once, and an all-reduce does so twice.

    In a full mesh, the parts go to all peers at once, each on its own link. Behind a switch they share one link, in
    log2(chips) steps. Between servers they share the network.
    """
    figures, chips = chip.timing, node.detail
    whole = max(node.bytes, sent.bytes)
    local = min(chips, int(figures["server_chips"]) or 1)
    servers = math.ceil(chips / local)
    link, network = (figures[name] * figures["link_efficiency"] * 1000 for name in ("link_gb_s", "network_gb_s"))
    if node.op == "all_to_all":
        to_peer, to_servers = whole / chips, whole * (chips - local) / chips
    else:  # in two levels, so only one chip's part of the tensor leaves the server
        to_peer, to_servers = whole / local, whole / local * (servers - 1) / servers
    links_in_turn, steps = (min(1, local - 1), 1) if figures["link_mesh"] else (local - 1, math.ceil(math.log2(local)))
    one_pass = steps * figures["link_latency_us"] + links_in_turn * to_peer / max(link, 1e-9)
    if servers > 1:
        one_pass += math.ceil(math.log2(servers)) * figures["network_latency_us"] + to_servers / max(network, 1e-9)
    return figures["collective_us"] + one_pass * (2 if node.op == "all_reduce" else 1)
