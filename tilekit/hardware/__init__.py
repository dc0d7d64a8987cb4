"""Chips, dtypes and sizes."""
