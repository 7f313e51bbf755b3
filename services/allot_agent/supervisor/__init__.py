"""One small process for each replica, which outlives the agent.

There is one for every replica and it is forked twice, so it imports only small parts of the standard library.
"""
