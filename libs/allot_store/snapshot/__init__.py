"""Loads the core's state from the database, and stores what a plan has changed.

The scheduler and dry runs both start here.
"""
