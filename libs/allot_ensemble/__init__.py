"""An ensemble runs many small tasks inside one job, through a tree of a root, managers and one worker on each node.

`tree` decides, with no I/O and no clock. `processes` runs it on real nodes, and `simulation` on simulated time. Other
packages import only `api` and `errors`. Times and durations are seconds.
"""
