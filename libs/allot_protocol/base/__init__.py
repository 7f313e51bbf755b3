"""Units, times, kinds of field, refusals and other small things that every package shares.

None of it knows of jobs or budgets.
"""
