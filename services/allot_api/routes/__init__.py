"""One module for each group of routes under /v1."""
