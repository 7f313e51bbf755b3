"""A supervisor is a small process that runs one replica and outlives the agent, much as Slurm's slurmstepd does.

There is one for every replica and it is forked twice, so it imports only small parts of the standard library.
"""
