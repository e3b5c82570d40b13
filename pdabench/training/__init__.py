"""Private. `fit`, `test` and `predict`: a Trainer for each phase, its callbacks, ranks and W&B."""
