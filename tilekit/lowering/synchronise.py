"""Synchronisation: the flags that order two queues wherever they use one buffer, within the chip's event ids.

A writer sets "ready", for which the first reader on each other queue waits. The last reader on each queue sets
"free", for which the next write into that slot waits. The schedule and `execute` know of no other order between queues.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterator

from tilekit.hardware.isa import InstructionSet
from tilekit.kernel.expr import Expr, Term, where
from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import Flag, Queue, Rule, Stage
from tilekit.kernel.primitives import Marker

Link = tuple[Flag, Stage, Stage]  # a flag, a stage that sets it and one that waits for it
MAX_SIGNALS_AHEAD = 15  # a flag between cores counts no higher


def synchronise(kernel: Kernel) -> Kernel:
    """The kernel with each stage's waits and sets."""
    links = [link for number in range(len(kernel.phases)) for link in _links(kernel, kernel.stages_of(number))]
    numbered = _event_ids(kernel, links)[0]
    waits: dict[Stage, dict[Flag, None]] = defaultdict(dict)
    sets: dict[Stage, dict[Flag, None]] = defaultdict(dict)
    for flag, setter, waiter in links:
        sets[setter][numbered[setter.phase, flag]] = waits[waiter][numbered[setter.phase, flag]] = None
    return kernel.replace([dataclasses.replace(s, waits=tuple(waits[s]), sets=tuple(sets[s])) for s in kernel.stages])


def event_rules(kernel: Kernel, isa: InstructionSet) -> tuple[Rule, ...]:
    """That the flags fit the chip's event ids."""
    links = [link for number in range(len(kernel.phases)) for link in _links(kernel, kernel.stages_of(number))]
    rules = []
    for (_, source, target), used in _event_ids(kernel, links)[1].items():
        limit = isa.event_ids if source else isa.cross_core_ids
        between = (
            f"from {source.pipe} to {target.pipe}" if source and target else "between a cube core and its vector cores"
        )
        text = f"The buffers' copies take {{0}} event ids {between}, and the chip has {limit}. Use fewer copies."
        rules.append(Rule(used <= limit, text, (used,)))
    for name in dict.fromkeys(flag.buffer for flag, *_ in links if flag.source.core != flag.target.core):
        text = f"{name!r} may have {MAX_SIGNALS_AHEAD} copies at most, since a flag between cores counts no higher."
        rules.append(Rule(kernel.buffers[name].copies <= MAX_SIGNALS_AHEAD, text))
    return tuple(rule for rule in dict.fromkeys(rules) if isinstance(rule.holds, Expr) or not rule.holds)


def _links(kernel: Kernel, stages: tuple[Stage, ...]) -> Iterator[Link]:
    for name in kernel.buffers:
        users = [stage for stage in stages if any(view.name == name for view in stage.views)]
        awaited: dict[Flag, tuple[Stage, list[Stage]]] = {}
        for stage in users:
            for flag, setters in _needs(name, users, stage).items():
                earlier, its_setters = awaited.get(flag, (stage, []))
                covered = its_setters == setters and earlier.certain(stage) and earlier.late == stage.late
                between = users[users.index(earlier) : users.index(stage) + 1]
                again = any(
                    loop in setter.loops for setter in setters for loop in stage.loops if loop not in earlier.loops
                )
                if not covered or again or any(each in setters or _starts(each, name) for each in between[1:]):
                    yield from ((flag, setter, stage) for setter in setters)
                    awaited[flag] = stage, setters
    for stage in stages:
        if isinstance(stage.primitive, Marker) and (pipe := stage.primitive.after):
            source = Queue(stage.core, pipe)
            inside = [each for each in stages if each.queue == source and each.loops[: len(stage.loops)] == stage.loops]
            yield from ((Flag("", "order", source, stage.queue), setter, stage) for setter in inside[-1:])


def _writes(stage: Stage, name: str) -> bool:
    return any(view.name == name for view in stage.writes)


def _starts(stage: Stage, name: str) -> bool:
    """Whether the stage starts a new fill of the buffer."""
    return stage.fresh and _writes(stage, name)


def _needs(name: str, users: list[Stage], stage: Stage) -> dict[Flag, list[Stage]]:
    """The flags that a stage must wait for before it uses a buffer, and the stages that set each."""
    if _starts(stage, name):
        kinds = [("free", other) for other in _last_users(name, users)]
    else:
        kinds = [
            ("ready" if _writes(other, name) else "free", other)
            for other in _just_before(name, users, stage)
            if _writes(other, name) or _writes(stage, name)
        ]
    reads = any(view.name == name for view in stage.reads)
    needs: dict[Flag, list[Stage]] = defaultdict(list)
    for kind, other in kinds:
        # One queue keeps its own order, but a copy may still be in flight when the next starts, which takes a barrier.
        if other.queue != stage.queue or (kind == "ready" and reads and other.primitive.transfers):
            needs[Flag(name, kind, other.queue, stage.queue)].append(other)
    return needs


def _last_users(name: str, users: list[Stage]) -> list[Stage]:
    """The stages that may be the last to use a fill: its last write, or else those that read after it."""
    found: list[Stage] = []
    overwritten = read = False
    for stage in users[::-1]:
        writes = _writes(stage, name)
        if not overwritten and not (writes and read):
            found.append(stage)
        read = read or (not writes and stage.certain(next((s for s in users if _starts(s, name)), None)))
        overwritten = overwritten or (writes and stage.certain())
        if _starts(stage, name):
            overwritten = read = False
    return found[::-1]


def _just_before(name: str, users: list[Stage], stage: Stage) -> list[Stage]:
    """The stages that may have used the current fill since its last write, that write included.

    They lie before the stage in its own trip, or after it in the last trip of any loop around it.
    """
    position, found = users.index(stage), []

    def scan(candidates: list[Stage]) -> Stage | None:
        for other in candidates[::-1]:
            found.append(other)
            if _writes(other, name) and other.certain(stage):
                return other
        return None

    writer = scan(users[:position])
    for loop in stage.loops:
        if writer is None or loop not in writer.loops:
            scan([other for other in users[position:] if loop in other.loops])
    return sorted(set(found), key=users.index)


def _event_ids(kernel: Kernel, links: list[Link]) -> tuple[dict[tuple[int, Flag], Flag], dict[tuple, Term]]:
    """Each flag with its first id, and the ids in use for each phase and pair of pipes.

    Buffers with as many copies and the same readers share ids: one wait for the last of their writes covers them all.
    """
    readers: dict[tuple[int, Flag], set[Stage]] = defaultdict(set)
    for flag, setter, waiter in links:
        readers[setter.phase, flag].add(setter if flag.kind == "free" else waiter)
    used: dict[tuple, Term] = {}
    first_ids: dict[tuple, Term] = {}
    numbered = {}
    for (phase, flag), stages in readers.items():
        within = flag.source.core == flag.target.core
        pool = (phase, flag.source, flag.target) if within else (phase, None, None)
        slots = kernel.buffers[flag.buffer].copies if flag.buffer else where(next(iter(stages)).when, 1, 0)
        group = (phase, flag.source, flag.target, flag.kind, frozenset(stages), slots)
        if group not in first_ids and flag.source != flag.target:
            first_ids[group] = used.get(pool, 0)
            used[pool] = first_ids[group] + (slots if within else 1)
        numbered[phase, flag] = dataclasses.replace(flag, event=first_ids.get(group, 0))
    return numbered, used
