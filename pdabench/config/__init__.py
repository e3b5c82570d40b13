"""Private. The config keys, how they are read and checked, and the identity of a run."""
