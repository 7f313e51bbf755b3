"""On each GPU host: finds the GPUs, runs replicas under supervisors, and reports."""
