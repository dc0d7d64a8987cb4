"""Searches over the tile parameters of a stage graph."""
