"""GPUs that are guaranteed to one budget, and the services that run on them.

They are held apart from ordinary placement.
"""
