"""The eight tasks of the slides "Beyond RNN". Nothing in the core imports them."""
