"""Runs trials on local workers or on Slurm, shows their progress and estimates their cost."""
