"""Defines what a running job is given: its variables, its parameters and the manifest of its snapshot.

Clients and agents agree on these.
"""
