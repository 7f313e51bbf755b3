"""Figures, plots and reports of a simulated history. The same history gives the same bytes."""
