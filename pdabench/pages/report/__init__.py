"""Builds the page of `pdabench report`."""
