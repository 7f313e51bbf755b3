"""Gives operators the doctor's findings and the metrics. It also sets up a new database."""
