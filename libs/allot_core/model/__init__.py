"""The records that the scheduler works on: jobs, nodes, budgets, groups and health.

They hold data, and decide nothing.
"""
