"""Parses and writes values in Slurm's notations. A parser raises `ValueError` with the cause and the remedy."""
