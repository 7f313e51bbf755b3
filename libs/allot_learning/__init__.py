"""Forecasts from a site's own history. Only `models` and what builds on it import the learning library."""
