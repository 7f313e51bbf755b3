"""Defines what is simulated: a site, its jobs and its faults.

A scenario is generated, read from a folder, or made of a real history.
"""
