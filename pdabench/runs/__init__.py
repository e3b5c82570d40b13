"""Private. Run folders: their files, their identity, whose code they may run, and their results."""
