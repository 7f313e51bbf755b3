"""This is the demo: an invented institute with a simulated week behind it. Real processes then run on it."""
