"""Private. The report, the paper's figures and the automaton's diagram."""
