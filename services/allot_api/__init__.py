"""Serves the REST API and the console: identity, jobs, nodes and logs.

It passes budgets and usage on to the budget service.
"""
