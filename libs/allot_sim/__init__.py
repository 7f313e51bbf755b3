"""Replays a workload through allot_core, or through the schedulers that it is compared with."""
