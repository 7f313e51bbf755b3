"""The steps of a scheduling pass, one to a module, which carry out what placement and preemption have found.

`passes.ACTIONS` lists them in order.
"""
