"""Holds the small things that every package shares, such as units, times, field types and error documents.

None of it knows of jobs or budgets.
"""
