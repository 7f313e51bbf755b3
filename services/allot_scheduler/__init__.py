"""The scheduler service, which wraps the pure policy of `allot_core` in a loop.

Each step reads outbox events and node reports, has the core decide, commits the plan, and sends orders to the nodes.
"""
