"""Private. The drawings of `pdabench reproduce`. Their sweep files are in sweeps/paper."""
