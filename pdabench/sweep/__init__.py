"""Private. Runs W&B sweep files without a W&B server."""
