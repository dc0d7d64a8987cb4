"""Kernels to time on a device, chosen for what their times would teach the model. See ``docs/device.md``."""
