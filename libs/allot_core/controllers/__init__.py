"""Each kind of job (batch, session, service) has a controller, which holds all that is particular to that kind.

The rest of the core treats every job alike, and asks `registry.controller_of(job)` where the kinds differ.
"""
