"""Decides in which clusters a job may queue, and from when.

Dependencies, group limits, residency rules, deadlines and preferences all have a say in that.
"""
