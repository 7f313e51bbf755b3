"""Which running jobs may be stopped for a waiting one, and which are.

The GPUs that this frees are held by a promise.
"""
