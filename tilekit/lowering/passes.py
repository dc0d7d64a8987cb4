"""The passes, in order. Each takes a valid kernel and gives one, still symbolic in the keys."""

from __future__ import annotations

from collections.abc import Sequence

from tilekit.hardware.isa import InstructionSet
from tilekit.kernel.graph import Kernel
from tilekit.kernel.transforms import Interchange, Lookahead, Passes, Preload, Stagger, Transform
from tilekit.lowering.allocate import with_lifetimes
from tilekit.lowering.lookahead import look_ahead
from tilekit.lowering.order import interchange
from tilekit.lowering.preload import preload
from tilekit.lowering.select import select
from tilekit.lowering.slots import start_fills
from tilekit.lowering.stagger import stagger
from tilekit.lowering.synchronise import event_rules, synchronise


def lower(kernel: Kernel, transforms: Sequence[Transform], isa: InstructionSet) -> Kernel:
    """A description as the program that every reader reads."""
    preloads = [asked for asked in transforms if isinstance(asked, Preload)]
    for number, each in list(enumerate(preloads))[::-1]:  # from the last, so that positions stay as they were
        kernel = preload(kernel, each, f"await_block_{number + 1}" if number else "await_block")
    for asked in transforms:
        if isinstance(asked, Interchange):
            kernel = interchange(kernel, asked)
        elif isinstance(asked, Stagger):
            kernel = stagger(kernel, asked)
        elif isinstance(asked, Lookahead):
            kernel = look_ahead(kernel, asked)
    kernel = select(start_fills(kernel), isa, [asked for asked in transforms if isinstance(asked, Passes)])
    kernel = with_lifetimes(kernel)
    return synchronise(kernel.replace(rules=kernel.rules + event_rules(kernel, isa)))
