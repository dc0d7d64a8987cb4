"""Text for the comments of generated source."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence

from tilekit.errors import TilekitError
from tilekit.sim.plan import Plan

# A line break ends a comment. In C++ a backslash, or the trigraph ??/, at a line's end swallows the next line.
_UNSAFE = re.compile(r"[\\?\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def comment(text: str, start: str = "// ") -> str:
    """`text` as comment lines, whatever names of the user's it holds."""
    return textwrap.fill(_UNSAFE.sub(" ", text), 120, initial_indent=start, subsequent_indent=start)


def prediction(plan: Plan) -> str:
    state = plan.l2_state if isinstance(plan.l2_state, str) else "partly warm"
    return f"{plan.time_us:,.2f} us predicted (evidence: {plan.evidence}; L2 {state})"


def check_one_problem(plans: Sequence[Plan]) -> None:
    """Refuse a short list that one header cannot speak for."""
    for plan in plans:
        if (plan.op.name, plan.chip) != (plans[0].op.name, plans[0].chip):
            raise TilekitError(
                f"A short list has tilings of one op on one chip, and {plan.op.name} on {plan.chip} is not "
                f"{plans[0].op.name} on {plans[0].chip}. Export them apart."
            )
