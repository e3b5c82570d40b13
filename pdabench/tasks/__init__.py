"""Private. A folder for each task: its config, its DataModule and its LightningModule."""
