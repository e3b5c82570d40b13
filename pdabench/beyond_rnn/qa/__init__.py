"""`task: qa`: Memory Networks and an LSTM reader, on bAbI's stories."""
