"""Private. What the slides' tasks share: examples as Python objects, and metrics as ratios."""
