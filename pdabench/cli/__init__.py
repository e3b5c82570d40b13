"""Private. The commands. Each imports torch only once it needs it."""
