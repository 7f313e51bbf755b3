"""Defines the routes under /v1, with one module for each group. Their docstrings are the API's reference."""
