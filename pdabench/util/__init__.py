"""Small helpers that know nothing of automata or models."""
