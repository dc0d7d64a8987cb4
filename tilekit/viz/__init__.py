"""Figures, notebook reprs, dashboards and export."""
