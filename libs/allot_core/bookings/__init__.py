"""Bookings guarantee GPUs to one budget, like reservations in Slurm.

This folder claims their nodes, charges for them, and places jobs on them, apart from ordinary placement.
"""
