"""Applies events to the state: requests from people, reports from nodes, and deadlines that pass.

Each function takes one event. The next call of `schedule` decides what follows from it.
"""
