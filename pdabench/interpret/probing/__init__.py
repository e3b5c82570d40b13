"""Private. `pdabench probe`: what a frozen model encodes of the stack, and whether it uses it."""
