"""The scheduling policy: state and `now` in, a plan with reasons out. No I/O and no clock.

`Site` is the state. The functions in `requests`, `lifecycle` and `drain` tell it what happened, and
`schedule.schedule` decides what happens next. Times and durations are integer milliseconds.
"""
