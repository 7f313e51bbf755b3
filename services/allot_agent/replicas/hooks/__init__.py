"""These files are copied into a job's folder, and are run by the job's own Python.

They use the standard library alone, in syntax that Python 3.6 understands.
"""
