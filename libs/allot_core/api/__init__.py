"""The front of the core, which is all that other packages import.

It is several modules, so that each program loads only the part that it needs.
"""
