"""What becomes of a node that fails a check, and planned work on nodes.

It covers triage, repairs, rollouts and maintenance windows.
"""
