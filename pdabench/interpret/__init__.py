"""Looks into a trained model: probes and swaps, and the search for counterexamples."""
