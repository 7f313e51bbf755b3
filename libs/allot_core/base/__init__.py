"""Values that know nothing of jobs or nodes: resources, usage intervals, calendars, settings and formatting.

Everything else is built from them.
"""
