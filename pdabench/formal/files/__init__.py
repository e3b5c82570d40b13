"""Private. Automata and grammars from users: our YAML, JFLAP, BNF and automata-lib."""
