"""Decides what to run: suites with their searches, sweeps, and the paper's experiments."""
