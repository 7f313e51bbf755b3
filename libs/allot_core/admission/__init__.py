"""Decides whether a job or a booking is accepted at all.

One that merely has to wait is accepted.
"""
