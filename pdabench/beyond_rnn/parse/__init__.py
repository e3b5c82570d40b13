"""`task: parse`: Dyer et al.'s recurrent neural network grammars."""
