"""Finds, imports and identifies the files of a user's own classes. It needs no torch."""
