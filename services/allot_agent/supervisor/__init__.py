"""One small process for each replica, which outlives the agent.

It starts on every job's critical path, so it imports only quick parts of the standard library.
"""
