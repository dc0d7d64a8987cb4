"""The host functions of the vector library: how much temporary space each kernel helper takes, and its tiling."""
