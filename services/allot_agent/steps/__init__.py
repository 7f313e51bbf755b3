"""Runs the steps of a Slurm job, as its owner and inside it, with no need of the agent or the site.

`handle` starts a node's `server`. The first node's server leads: it places the steps, and passes messages between each
`srun` and its step's `daemon` on every node. `allot_protocol.wire.steps` defines the messages.
"""
