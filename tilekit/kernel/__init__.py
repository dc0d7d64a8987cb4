"""How an op is described: expressions, buffers, primitives and the builder."""
