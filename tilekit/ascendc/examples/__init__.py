"""Example tiling libraries. Each file loads with `OpTilingRegistry`, and its ``to_plan`` reads back a result."""
