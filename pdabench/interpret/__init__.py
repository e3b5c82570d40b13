"""Interpretability of a trained model: probes, interventions and counterexample search."""
