"""The simulated world, and the schedulers that run in it. Allot's is the same core that a live site runs."""
