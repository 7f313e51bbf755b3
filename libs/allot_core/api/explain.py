"""Why a job waits, and what would start sooner."""

from allot_core.explain.alternatives import Alternative, find_alternatives, idle_clusters
from allot_core.explain.sentences import what_is_awaited, why_gated, why_promised, why_waiting
from allot_core.explain.waiting import WaitReason

__all__ = [
    "Alternative",
    "WaitReason",
    "find_alternatives",
    "idle_clusters",
    "what_is_awaited",
    "why_gated",
    "why_promised",
    "why_waiting",
]
