"""Private. What `pdabench.__all__` names is defined here; import it from `pdabench`."""
