"""Tracks which version of pdabench's own code produced a result. It does not import torch."""
