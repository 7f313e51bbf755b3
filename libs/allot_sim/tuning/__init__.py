"""Searches for better policy settings on the earlier part of a scenario. The winner is then validated on the rest."""
