"""Builds the page and the table of `pdabench compare`."""
