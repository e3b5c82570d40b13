"""The command-line interface (private). Commands import torch only when they need it."""
