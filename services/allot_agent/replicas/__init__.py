"""These modules are the agent's side of the replicas on its node.

They work out what each replica is given, start its supervisor, and follow it to its end.
"""
