"""Private. `task: oracle`, the paper's."""
