"""Sweeps, workloads, validation, calibration and profiler files."""
