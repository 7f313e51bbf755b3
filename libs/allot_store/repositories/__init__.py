"""Queries and changes that several services share, a module for each kind of record.

Each works within the transaction of its caller.
"""
