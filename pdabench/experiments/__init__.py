"""Plans and runs experiments: suite comparisons, sweeps, and the paper's experiments."""
