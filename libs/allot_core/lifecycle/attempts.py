"""Follows an attempt from its start to its end, and then requeues or ends its job."""

from allot_core.base.formatting import duration, moment
from allot_core.bookings import booked_charges
from allot_core.controllers.registry import controller_of
from allot_core.health import health_checks
from allot_core.model.endings import Cause, Ending, EndingKind, Outcome, Stop
from allot_core.model.faults import CANNOT_LAUNCH, Fault
from allot_core.model.job_states import JobState
from allot_core.model.jobs import Attempt, Replica
from allot_core.model.nodes import Node, is_released
from allot_core.routing.gates import end_job, review_gate
from allot_core.routing.itineraries import plan_itinerary
from allot_core.state.demand import backdating_demand
from allot_core.state.site import Site

_OUTCOMES = {
    Cause.PREEMPTED: Outcome.PREEMPTED,
    Cause.DRAINED: Outcome.DRAINED,
    Cause.CANCELLED: Outcome.CANCELLED,
    Cause.REQUEUED: Outcome.REQUEUED,
    Cause.TIMED_OUT: Outcome.TIMED_OUT,
    Cause.TIME_LIMIT: Outcome.TIMED_OUT,
    Cause.REPLICA_FAILED: Outcome.FAILED,
    Cause.REPLICA_LOST: Outcome.LOST,
    Cause.SLOW_LAUNCH: Outcome.FAILED,
    Cause.FILLED_DISK: Outcome.FAILED,
    Cause.PARKED: Outcome.PARKED,
}
_NO_SUCH_PROGRAM = 127
"""A missing program is nearly always a typo, so this exit code does not count against the node."""
_LEADER_FINISHED = "Its leader, replica 0, exited with code 0."
_NOT_THE_JOBS_FAULT = (EndingKind.LOST, EndingKind.NODE_FAULT, EndingKind.HURT)
_NOT_ITS_CHOICE = (Cause.PREEMPTED, Cause.DRAINED, Cause.REPLICA_LOST)
_FINAL_STATES = {
    Outcome.FINISHED: JobState.SUCCEEDED,
    Outcome.CANCELLED: JobState.CANCELLED,
    Outcome.PREEMPTED: JobState.PREEMPTED,
    Outcome.DRAINED: JobState.PREEMPTED,
}


def replica_acknowledged(site: Site, attempt: Attempt, replica: Replica) -> None:
    if not replica.acknowledged:
        replica.acknowledged = True
        site.touch_attempt(attempt)


def set_replica_missing(site: Site, attempt: Attempt, replica: Replica, last_sign: int | None) -> None:
    """Records whether a replica's node has no record of it.

    `last_sign` is given only if so, and the replica is then charged for no time after that.
    """
    if (last_sign is None) != (replica.last_sign is None):
        replica.last_sign = last_sign
        site.touch_attempt(attempt)


def replica_started(site: Site, attempt: Attempt, replica: Replica, at: int, now: int) -> None:
    """Records that a replica runs. The attempt's protection begins when its last replica does."""
    if replica.started_at is not None or replica.ending:
        return
    replica.acknowledged, replica.started_at = True, max(at, attempt.started_at)
    site.touch_attempt(attempt)
    health_checks.launch_worked(site, site.nodes[replica.node], now)
    times = [other.started_at for other in attempt.replicas if other.started_at is not None]
    if len(times) < len(attempt.replicas):
        return
    attempt.running_at = max(times)
    attempt.protected_until = attempt.running_at + attempt.job.min_runtime
    for name in attempt.takes:
        site.nodes[name].revision += 1
    charge = attempt.charge
    site.clusters[attempt.cluster].fair_share.regrant(charge, max(attempt.protected_until, charge.since))
    site.plan.changes.charges[charge] = None
    if attempt.stop is None:
        attempt.job.state = JobState.RUNNING
    review_attempt(site, attempt, now)


def replica_ended(site: Site, attempt: Attempt, replica: Replica, ending: Ending, now: int) -> None:
    """Records how a replica ended, and stops the others if they cannot go on. The last one ends the attempt."""
    if replica.ending:
        return
    node = site.nodes[replica.node]
    if ending.is_failure and (faults := health_checks.faults_to_blame(node, replica)):
        ending = ending._replace(kind=EndingKind.HURT, detail=health_checks.excuse(faults))
    replica.ending = ending._replace(at=max(ending.at, replica.started_at or attempt.started_at))
    site.touch_attempt(attempt)
    _learn_about(site, node, attempt, replica, ending, now)

    if ending.kind in _NOT_THE_JOBS_FAULT:
        site.stop(attempt, Stop(Cause.REPLICA_LOST, now, _describe(attempt, replica)))
    elif ending.kind is EndingKind.STOPPED:
        site.stop(attempt, Stop(Cause.DRAINED, now, f"Node {replica.node} was shut down."))
    elif ending.is_failure and not all(other.ending for other in attempt.replicas):
        site.stop(attempt, Stop(Cause.REPLICA_FAILED, now, _describe(attempt, replica)))
    elif _leader_exit(attempt) and not all(other.ending for other in attempt.replicas):
        site.stop(attempt, Stop(Cause.LEADER_FINISHED, now, _LEADER_FINISHED))
    if all(other.ending for other in attempt.replicas):
        ended_at = max(other.ending.at for other in attempt.replicas if other.ending)
        payers = [(charge.until or now, charge.budget) for charge in attempt.earlier_charges]
        with backdating_demand(site, attempt.job, ended_at, now, payers):
            _conclude(site, attempt, ended_at, now)


def _learn_about(site: Site, node: Node, attempt: Attempt, replica: Replica, ending: Ending, now: int) -> None:
    if ending.stuck or ending.kind is EndingKind.LOST:
        with site.changing(node):
            node.withheld |= frozenset(replica.gpus)
    if ending.stuck:
        site.withdraw_promises_on(node, "has a process that survived SIGKILL")
    if ending.kind is EndingKind.NODE_FAULT:
        # Whatever the limit on repairs: it serves nobody, and would only swallow jobs.
        site.drain(node, CANNOT_LAUNCH, reason := f"it cannot launch jobs: {ending.detail}", now)
        health_checks.suspect(site, node, Fault(CANNOT_LAUNCH, reason), now)
    elif ending.kind is EndingKind.NOT_LAUNCHED and ending.exit_code != _NO_SUCH_PROGRAM:
        health_checks.launch_failed(site, node, attempt.job, now)


def review_attempt(site: Site, attempt: Attempt, now: int) -> None:
    """Act on the deadlines of an attempt that have passed, and set its timer for the next."""
    _stop_if_released(site, attempt, now)
    job, policy = attempt.job, site.policy
    deadlines = [attempt.started_at + policy.free_turn] if job.free else []
    if attempt.running_at is None:
        launch_by = max(attempt.started_at, site.listening_since) + policy.launch_timeout
        if now > launch_by:
            _give_up_launch(site, attempt, now)
        deadlines.append(launch_by + 1)
    else:
        deadlines.append(attempt.protected_until)
        if job.timeout is not None:
            deadlines.append(attempt.running_at + job.timeout - job.ran_for)
            if now >= deadlines[-1]:
                reason = f"It ran for its whole timeout of {duration(job.timeout)}."
                site.stop(attempt, Stop(Cause.TIMED_OUT, now, reason))
        if job.time_limit is not None:
            deadlines.append(attempt.running_at + job.time_limit)
            if now >= deadlines[-1]:
                reason = f"It reached its time limit of {duration(job.time_limit)}."
                site.stop(attempt, Stop(Cause.TIME_LIMIT, now, reason))
    if job.attempt is not attempt:
        return
    if attempt.stop is None and not attempt.is_protected(now):
        if not job.free or now >= attempt.started_at + policy.free_turn:
            site.clusters[attempt.cluster].mark_preemptible(attempt)
        if job.itinerary and attempt.cluster not in job.itinerary.openings:
            reason = f"It may no longer run on {attempt.cluster}. {job.itinerary.reason}"
            site.stop(attempt, Stop(Cause.PREEMPTED, now, reason))
        deadlines += _stop_if_draining(site, attempt, now)
    site.timers.set(attempt, min((time for time in deadlines if time > now), default=None))


def replica_idled(site: Site, attempt: Attempt, idle_for: int, now: int) -> None:
    """Passes on a node's report of idle GPUs to the job's controller, which may park it."""
    controller_of(attempt.job).on_idle(site, attempt, idle_for, now)


def _stop_if_released(site: Site, attempt: Attempt, now: int) -> None:
    """Stops an attempt as lost if its node no longer has its devices.

    Any that remain are withheld until the node says that they are free.
    """
    for replica in attempt.replicas:
        if is_released(replica) and not replica.ending:
            with site.changing(node := site.nodes[replica.node]):
                node.withheld |= frozenset(replica.gpus)
            site.stop(attempt, Stop(Cause.REPLICA_LOST, now, f"Node {node.name} no longer has its GPUs."))


def _stop_if_draining(site: Site, attempt: Attempt, now: int) -> list[int]:
    """Stops an unprotected attempt on a draining node. Returns the times at which it must stop for maintenance."""
    deadlines = []
    for name in attempt.takes:
        node = site.nodes[name]
        if node.drains and (reasons := node.eviction_reasons):
            reason = f"Node {name} is draining: {'; '.join(reasons)}."
            site.stop(attempt, Stop(Cause.DRAINED, now, reason))
        elif closing := node.closing:
            deadlines.append(closing.empty_by - attempt.job.grace)
            if now >= deadlines[-1]:
                reason = f"Node {name} has maintenance from {moment(closing.opens_at)}"
                site.stop(attempt, Stop(Cause.DRAINED, now, f"{': '.join(filter(None, [reason, closing.reason]))}."))
    return deadlines


def _give_up_launch(site: Site, attempt: Attempt, now: int) -> None:
    late = [replica for replica in attempt.replicas if replica.started_at is None and not replica.ending]
    silent = [replica for replica in late if not replica.acknowledged]
    nodes = ", ".join(sorted({replica.node for replica in silent or late}))
    reason = f"It did not launch on {nodes} within {duration(site.policy.launch_timeout)}."
    site.stop(attempt, Stop(Cause.SLOW_LAUNCH, now, reason))
    # A gang's other replicas wait for the slow one, and nothing tells which that is.
    for replica in late if len(late) == 1 and not silent else ():
        health_checks.launch_failed(site, site.nodes[replica.node], attempt.job, now)
    for replica in silent:
        last_sign = site.nodes[replica.node].last_sign(now)
        replica_ended(
            site, attempt, replica, Ending(EndingKind.LOST, last_sign, detail="its agent did not answer"), now
        )


def _describe(attempt: Attempt, replica: Replica) -> str:
    ending = replica.ending
    assert ending
    who = "It" if len(attempt.replicas) == 1 else f"Replica {attempt.replicas.index(replica)}"
    what = {
        EndingKind.NOT_LAUNCHED: "could not start",
        EndingKind.NODE_FAULT: "could not start",
        EndingKind.LOST: "was lost",
        EndingKind.HURT: "was hit",
    }.get(ending.kind, f"exited with code {ending.exit_code}")
    return f"{who} {what} on {replica.node}{': ' if ending.detail else ''}{ending.detail}."


def _leader_exit(attempt: Attempt) -> Ending | None:
    """Returns how the leader of a gang ended, if the gang has one and it exited by itself."""
    ending = attempt.replicas[0].ending
    is_led = attempt.job.has_leader and len(attempt.replicas) > 1
    return ending if is_led and ending and ending.kind is EndingKind.EXITED else None


def _has_leader_finished(attempt: Attempt) -> bool:
    """Says whether a gang's leader has succeeded.

    Workers often fail as their leader leaves, and may be heard of first, so their failures change nothing.
    """
    if (leader := _leader_exit(attempt)) is None or leader.is_failure:
        return False
    stop = attempt.stop
    # After any other stop, it may have left only because its workers were taken away.
    return stop is None or stop.cause in (Cause.LEADER_FINISHED, Cause.REPLICA_FAILED) or leader.at < stop.at


def _judge(attempt: Attempt) -> tuple[Outcome, int | None, str]:
    """Returns the outcome, the exit code and the reason of an attempt whose replicas have all ended."""
    if _has_leader_finished(attempt):
        return Outcome.FINISHED, 0, _LEADER_FINISHED
    ended = [(replica.ending, replica) for replica in attempt.replicas if replica.ending]
    lost = next((replica for ending, replica in ended if ending.kind in _NOT_THE_JOBS_FAULT), None)
    if attempt.was_stopped_for(Cause.FILLED_DISK) and any(ending.exit_code != 0 for ending, _ in ended):
        assert attempt.stop
        return (
            Outcome.FAILED,
            next((ending.exit_code for ending, _ in ended if ending.exit_code), None),
            attempt.stop.reason,
        )
    # A stop that reached no replica in time changes nothing: the job had simply ended.
    stop = attempt.stop if lost or any(ending.kind is EndingKind.STOPPED for ending, _ in ended) else None
    if lost and stop and stop.cause in (Cause.REPLICA_FAILED, Cause.PREEMPTED, Cause.DRAINED):
        return Outcome.LOST, None, _describe(attempt, lost)
    if stop and stop.cause is not Cause.REPLICA_FAILED:
        return _OUTCOMES[stop.cause], ended[0][0].exit_code, stop.reason
    if failures := [(ending, replica) for ending, replica in ended if ending.is_failure]:
        ending, replica = min(failures, key=lambda failure: failure[0].at)
        reason, leader = _describe(attempt, replica), _leader_exit(attempt)
        if leader and leader.is_failure and leader is not ending:
            return Outcome.FAILED, leader.exit_code, f"{reason} {_describe(attempt, attempt.replicas[0])}"
        return Outcome.FAILED, ending.exit_code, reason
    return Outcome.FINISHED, 0, "It exited with code 0."


def _conclude(site: Site, attempt: Attempt, ended_at: int, now: int) -> None:
    job = attempt.job
    attempt.ended_at = ended_at
    attempt.outcome, attempt.exit_code, attempt.end_reason = _judge(attempt)
    if _must_requeue(attempt) and attempt.outcome in (Outcome.FINISHED, Outcome.FAILED):
        attempt.outcome, attempt.end_reason = Outcome.REQUEUED, f"Requeued by {attempt.requeued_by}."
    site.remove_attempt(attempt)
    for charge in (*attempt.earlier_charges, attempt.charge):
        site.close_charge(charge, ended_at)
    booked_charges.attempt_ended(site, attempt, ended_at, now)
    site.timers.set(attempt, None)
    site.plan.ended.append(attempt)
    if attempt.running_at is not None:
        job.ran_for += max(0, ended_at - attempt.running_at)

    if not _runs_again(site, attempt):
        state = _FINAL_STATES.get(attempt.outcome, JobState.FAILED)
        if attempt.outcome in (Outcome.FINISHED, Outcome.FAILED):
            job.exit_code = attempt.exit_code
        elif job.cancelled:
            state = JobState.CANCELLED
        end_job(site, job, state, attempt.end_reason, ended_at)
    elif job.cancelled:
        end_job(site, job, JobState.CANCELLED, "Cancelled before it could run again.", ended_at)
    elif job.timeout is not None and job.ran_for >= job.timeout:
        end_job(site, job, JobState.FAILED, f"It ran for its whole timeout of {duration(job.timeout)}.", ended_at)
    else:
        _requeue(site, attempt, now)


def _must_requeue(attempt: Attempt) -> bool:
    """Says whether a request to requeue holds. A job that has filled a disk would fill the next one too."""
    return attempt.requeued_by is not None and not attempt.was_stopped_for(Cause.FILLED_DISK)


def _runs_again(site: Site, attempt: Attempt) -> bool:
    is_out_of_time = attempt.outcome is Outcome.TIMED_OUT and attempt.was_stopped_for(Cause.TIMED_OUT)
    if attempt.outcome is Outcome.CANCELLED or is_out_of_time:
        return False
    return _must_requeue(attempt) or controller_of(attempt.job).runs_again(site, attempt)


def _requeue(site: Site, attempt: Attempt, now: int) -> None:
    job = attempt.job
    if attempt.requeued_by is not None and attempt.stop and attempt.stop.cause not in _NOT_ITS_CHOICE:
        # With its age it would pass the jobs that have waited meanwhile, and be protected from them again and again.
        job.requeued_at = now
        job.derive()
        if group := site.groups.get(job.group):
            group.leave(job)
    job.state, job.note = JobState.QUEUED, attempt.end_reason
    job.queued_at = job.waiting_since = now
    if attempt.stop and (displacer := attempt.stop.displacer):
        job.truce_until = now + min(site.policy.truce, displacer.min_runtime)
        site.timers.set(job, job.truce_until)
    if job.next_terms:
        job.terms, job.next_terms = job.next_terms, None
    job.resize()
    site.enqueue(job)
    plan_itinerary(site, job, now, attempt.cluster if attempt.running_at is not None else None)
    review_gate(site, job, now)
