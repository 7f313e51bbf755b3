"""Turns Slurm's accounting into a scenario."""
