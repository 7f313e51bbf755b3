"""Which nodes a job may use at all, however full they are.

`registry.FILTERS` lists the rules, which placement, preemption, promises, bookings and explanations all obey.
"""
