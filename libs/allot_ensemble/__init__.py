"""Many small tasks inside one job.

`tree` decides, with no I/O and no clock. `processes` runs it on real nodes, and `simulation` on simulated time.
Times and durations are seconds.
"""
