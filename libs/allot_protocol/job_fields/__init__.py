"""Declares each field of a job once, for the CLI, the client, the console, the API and the nodes to follow.

It needs only the standard library, so that `allot run` starts quickly.
"""
