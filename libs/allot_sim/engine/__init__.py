"""Holds the discrete-event simulation and the schedulers that run in it. Allot's is the core that a live site runs."""
