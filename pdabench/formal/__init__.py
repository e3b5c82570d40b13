"""Private. Automata, languages and sampling, in NumPy and without torch."""
