"""Turns the scheduler's decisions and their figures into sentences, and says why a job waits.

It also finds what a waiting job could ask for to start at once.
"""
