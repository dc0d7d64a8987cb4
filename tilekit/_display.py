"""The one place where lower layers reach up to `viz`, and only once a notebook asks."""

from __future__ import annotations


class Shown:
    """Gives a value its HTML form in notebooks."""

    def _repr_html_(self) -> str:
        from tilekit.viz.reprs import to_html

        return to_html(self)
