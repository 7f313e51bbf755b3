"""Searches the policy's settings on the earlier part of a scenario, and checks the winner on the rest."""
