"""The scheduling policy, with no I/O and no clock: it takes the state and the time, and returns a plan with reasons.

`Site` is the state. The functions in `lifecycle` tell it what has happened, and `schedule` decides what happens next.
Times and durations are integer milliseconds. Other packages import only from `allot_core.api`.
"""
