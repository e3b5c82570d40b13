"""Private. Backbones and heads. They know nothing of languages or training."""
