"""Private. `task: algorithmic`: the problems on which the slides judge memory networks."""
