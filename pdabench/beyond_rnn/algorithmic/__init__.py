"""`task: algorithmic`: copying, recall, sorting, arithmetic and text."""
