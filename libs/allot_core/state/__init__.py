"""The whole site in memory, with the indexes that keep a scheduling pass quick.

Its methods keep those in step, and decide nothing.
"""
