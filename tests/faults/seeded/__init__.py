"""The real scheduler, database and agent state machines on simulated time, under faults that a seed chooses."""
