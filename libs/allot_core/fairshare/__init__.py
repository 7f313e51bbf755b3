"""How much each budget is entitled to, and how its use compares with that.

The result is its standing, which orders the queue.
"""
