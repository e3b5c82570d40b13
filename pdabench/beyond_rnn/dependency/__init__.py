"""`task: dependency`: Dyer et al.'s Stack LSTM parser, on CoNLL-U."""
