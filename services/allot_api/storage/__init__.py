"""Stores jobs' logs, checkpoints and outputs. Each attempt writes to the blob store of its region."""
