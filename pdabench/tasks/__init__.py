"""Private. What is predicted, with its losses, metrics and baselines."""
