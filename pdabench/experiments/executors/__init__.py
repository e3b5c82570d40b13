"""Runs trials on local workers or on Slurm, and shows their progress."""
