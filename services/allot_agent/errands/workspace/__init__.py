"""Lays out the files that a job runs among: its snapshot, ignored data and earlier outputs.

The job sees them as it would in its owner's shell.
"""
