"""The version of the REST API that a client says it was written for."""

HEADER = "Allot-API-Version"
CURRENT = 1
"""Raise it with any change that would mislead an earlier client. A new field or route is no such change."""
OLDEST_SERVED = 1
"""A client that names a lower version is told to upgrade."""
