"""Says which version of pdabench's own code made a result. It needs no torch."""
