"""Replays a workload through Allot's scheduler, or through the baselines that it is compared with.

Other packages import only the modules of `allot_sim.api`.
"""
