"""Draws the tables and figures of `pdabench reproduce`."""
