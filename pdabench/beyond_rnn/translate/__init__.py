"""`task: translate`: an encoder-decoder with attention, and a 3D Grid LSTM."""
