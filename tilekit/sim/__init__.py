"""The readers of a stage graph: allocate, estimate, schedule and execute."""
