"""`task: grid`: Graves et al.'s multi-dimensional RNN and LSTM, beside a small CNN."""
