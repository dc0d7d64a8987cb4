"""Graphs of ops: tracing, MLIR, raising softmax, fusion and plans for whole models."""
