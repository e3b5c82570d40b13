"""The functions that build the built-in languages. `config/languages.py` registers each."""
