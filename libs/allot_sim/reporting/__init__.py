"""Computes metrics, plots and reports from a simulated history. The same history always gives the same bytes."""
