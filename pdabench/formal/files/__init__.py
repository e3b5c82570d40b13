"""Readers of users' automata and grammars. `loader` picks the reader for a file."""
