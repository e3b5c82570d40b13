"""Searches for the shortest string on which a trained model is wrong."""
