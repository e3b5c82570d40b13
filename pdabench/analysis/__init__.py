"""Private. Reports and the figures of the paper, made from run folders alone."""
