"""Reports the scheduler's work in its log and its Prometheus metrics."""

import logging

from prometheus_client import Counter, Gauge, Histogram

from allot_core.api.model import Attempt
from allot_core.api.scheduling import Plan
from allot_core.api.units import SECOND
from allot_protocol.wire.heartbeats import REGISTRY

LEADING = Gauge("allot_scheduler_leading", "1 for the scheduler that leads.", registry=REGISTRY)
SET_ASIDE = Gauge("allot_scheduler_set_aside", "Records that it fails on, and works without.", registry=REGISTRY)
STEP_SECONDS = Histogram(
    "allot_scheduler_step_seconds",
    "To take in news, decide and commit.",
    buckets=(0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10),
    registry=REGISTRY,
)
_WAITS = Histogram(
    "allot_job_wait_seconds",
    "From queueing to the start of an attempt.",
    ["cluster"],
    buckets=(1, 10, 60, 600, 3600, 4 * 3600, 24 * 3600),
    registry=REGISTRY,
)
_ENDED = Counter("allot_attempts_ended", "Attempts that have ended.", ["cluster", "outcome"], registry=REGISTRY)
_EVENTS = Counter("allot_node_events", "Faults, steps of repairs, and their ends.", ["kind"], registry=REGISTRY)

_log = logging.getLogger(__name__)


def report_plan(plan: Plan, now: int) -> None:
    """Logs and counts the decisions of a plan that has been committed."""
    for event in plan.changes.events:
        _EVENTS.labels(event.kind).inc()
        _log.info("node %s: %s", event.node, event.text, extra={"node": event.node})
    for attempt in plan.ended:
        _ENDED.labels(attempt.cluster, attempt.outcome).inc()
        _say(attempt, f"attempt {attempt.number} {attempt.outcome}. {attempt.end_reason}")
    for attempt in plan.stops:
        _say(attempt, f"stops. {attempt.stop and attempt.stop.reason}")
    for promise, reason in plan.withdrawals:
        _log.info("job %s loses its promise: %s", promise.job.id, reason, extra={"job_id": promise.job.id})
    for attempt in plan.starts:
        _WAITS.labels(attempt.cluster).observe((now - attempt.job.queued_at) / SECOND)
        _say(attempt, f"starts on {', '.join(attempt.takes)}. {attempt.reason}")


def _say(attempt: Attempt, what: str) -> None:
    _log.info("job %s %s", attempt.job.id, what, extra={"job_id": attempt.job.id, "attempt": attempt.number})
