"""Sentences that say why a job waits, with the figures behind that and the way out."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from allot_core.admission.request_text import describe_request
from allot_core.base.formatting import count, duration, moment
from allot_core.base.resources import MILLI, Resources, Shape, total
from allot_core.controllers.registry import controller_of
from allot_core.explain.decisions import describe_standing
from allot_core.explain.waiting import Wait, WaitReason, diagnose
from allot_core.filters.registry import filters_of
from allot_core.model.dependencies import Dependency, When
from allot_core.model.groups import Barrier
from allot_core.model.job_states import Gate
from allot_core.model.jobs import Job, Promise
from allot_core.state import caps
from allot_core.state.cluster import Cluster
from allot_core.state.queue import Line
from allot_core.state.site import Site

_VERBS = {
    When.SUCCESS: "succeed",
    When.FAILURE: "fail",
    When.NO_SUCCESS: "fail or be cancelled",
    When.END: "end",
    When.START: "start",
}
_MOST_NAMED = 3
_HELD = "The rest are protected, or held by work that it does not outrank."


def _part_of(cluster: Cluster, shape: Shape) -> str:
    """Returns the words that follow a number of GPUs, as in "8 GPUs that it may use on main"."""
    return f"that it may use on {cluster.name}" if filters_of(shape) else f"on {cluster.name}"


def why_promised(promise: Promise) -> tuple[str, str]:
    """Returns the reason code and the message for a job that waits with a promise."""
    held = f"They are held for it: it starts by {moment(promise.start_by)}."
    return "coming_free" if promise.firm else WaitReason.PROTECTED, f"{promise.reason} {held}"


def what_is_awaited(waiter: Job | Barrier) -> str:
    """Names the first few jobs or groups that a job or a barrier waits for."""
    named, rest = waiter.awaited[:_MOST_NAMED], waiter.awaited[_MOST_NAMED:]
    joints = (" or " if later.clause and later.clause == each.clause else " and " for each, later in pairwise(named))
    words = "".join(joint + _event(each) for joint, each in zip(["", *joints], named, strict=False))
    return f"It waits for {words}{f', and for {len(rest)} more' if rest else ''}."


def _event(dependency: Dependency) -> str:
    subject = dependency.subject
    if dependency.when is When.SINGLETON:
        return f"{subject}, which has the same name, to end"
    if dependency.due is not None:
        return f"{moment(dependency.due)} ({duration(dependency.delay)} after the start of {subject})"
    delay = f" and then {duration(dependency.delay)} to pass" if dependency.delay else ""
    return f"{subject} to {_VERBS[dependency.when]}{delay}"


def why_gated(site: Site, job: Job) -> str:
    """Says what keeps a job out of the queue, such as a dependency or the pause before a retry."""
    if said := controller_of(job).why_gated(job):
        return said
    match job.gate:
        case Gate.DEPENDENCY:
            return what_is_awaited(site.barriers.get(job.awaited[0].id, job))
        case Gate.RETRY:
            return f"It failed, and retry {job.retries_used} of {job.retries} is due at {moment(job.retry_at)}."
        case Gate.NOT_BEFORE | Gate.FLEXIBLE | Gate.RESIDENCY if job.itinerary:
            return job.itinerary.reason
    return f"Group {job.group} lets {count(site.groups[job.group].limit or 0, 'job')} go at once, in their order."


def why_waiting(site: Site, lines: Iterable[Line], now: int) -> Iterator[tuple[str, str]]:
    """Yields a reason code and a message for each line, which is a set of queued jobs that differ only in age.

    The code is that of the cluster in which the line is nearest to starting. The message covers all its clusters.
    """
    for line in lines:
        job = line.jobs[0]
        clusters = [site.clusters[name] for name in job.open_clusters if name in site.clusters]
        waits = {cluster: diagnose(site, cluster, job, now) for cluster in clusters}
        reason = max((wait.reason for wait in waits.values()), key=list(WaitReason).index, default=WaitReason.TOO_LARGE)
        message = " ".join(dict.fromkeys(_wait(site, job, cluster, wait) for cluster, wait in waits.items()))
        yield reason, message or f"None of its clusters ({', '.join(job.clusters)}) exists any more."


def _wait(site: Site, job: Job, cluster: Cluster, wait: Wait) -> str:
    needs = f"It needs {describe_request(job.shape)}"
    match wait.reason:
        case WaitReason.TOO_LARGE:
            return f"{needs}, and the nodes that have joined {cluster.name} cannot hold that. It waits for more."
        case WaitReason.NODES_DOWN:
            in_service = count(cluster.gpus_in_service_for(job.shape), "GPU")
            nodes = f"nodes of {cluster.name}{' that it may use' if filters_of(job.shape) else ''}"
            return f"{needs}, and too few {nodes} are in service ({in_service}). See `allot nodes`."
        case WaitReason.MAINTENANCE:
            assert wait.closing
            too_late = f"{needs}, and could not be gone from them before maintenance at {moment(wait.closing.opens_at)}"
            return f"{too_late}.{'' if job.free else ' A shorter min_runtime may fit.'}"
        case WaitReason.CAP:
            capped = f"{needs}, and {site.tree.path(wait.capped)} is capped at {count(wait.cap, 'GPU')}"
            size, cap, claimed = caps.milligpus_of(site, job), wait.cap * MILLI, site.claimed[wait.capped]
            if size > cap:
                return f"{capped}. Ask its manager to raise the cap, or submit a smaller job."
            saved = "; the rest is kept for an older job" if claimed + size <= cap else ""
            held = "held, booked" if site.booked[wait.capped] else "held"
            return f"{capped}, of which {round(claimed / MILLI, 2):g} are {held} or promised{saved}."
        case _ if job.shape.exclusive or not (job.size or job.shape.named):
            return f"{needs}. {_nodes_with_room(cluster, job)}{_behind(site, wait.promises)}"
        case _ if job.shape.named:
            return f"{needs}. {_instances(cluster, job.shape)}{_behind(site, wait.promises)}"
        case WaitReason.NO_IDLE_GPUS:
            idle_gpus, there = cluster.idle_gpus_for(job.shape), cluster.gpus_in_service_for(job.shape)
            but = ", but promised or scattered" if idle_gpus >= job.size else ""
            idle = f"{idle_gpus} of the {there} {_part_of(cluster, job.shape)} are idle{but}"
            booked_apart, behind = _booked_apart(site, cluster), _behind(site, wait.promises)
            return f"{needs}. A free job runs only on GPUs that nobody else wants, and {idle}.{booked_apart}{behind}"
    assert job.budget is not None
    standing = describe_standing(site, cluster, job.budget)
    if wait.truce_until:
        truce = f"it may start on idle GPUs, but stops no job of equal rank until {moment(wait.truce_until)}"
        return f"{needs}. It has just made way, so {truce}; {standing}."
    booked = sum(
        slot.shape.gpus for each in site.bookings.values() if each.cluster == cluster.name for slot in each.slots
    )
    bookings = f" Bookings hold or claim {count(booked, 'GPU')} there." if booked else ""
    return f"{needs}. {_holders(site, cluster, wait, job)}{_behind(site, wait.promises)}{bookings} {standing}."


def _behind(site: Site, promises: Sequence[Promise]) -> str:
    """Describes the promises that a job waits behind: who holds the first, and when the first and last are due."""
    if not promises:
        return ""
    first, last = promises[0], promises[-1]
    job, due = first.job, moment(first.start_by)
    budget = site.tree.path(job.budget) if job.budget else "free"
    if job.id:
        said = f" It waits behind job {job.id} of {job.owner} ({budget}), which is promised a start by {due}"
    else:
        said = f" It waits behind a booking of {budget}, which takes its GPUs at {due}"
    more = f", and behind others until {moment(last.start_by)}" if last.start_by > first.start_by else ""
    return f"{said}{more}."


def _booked_gpus(site: Site, cluster: Cluster) -> int:
    """Counts the booked GPUs on nodes in service, which `Cluster.gpus_in_service` leaves out."""
    slots = (slot for each in site.bookings.values() if each.cluster == cluster.name for slot in each.slots)
    return sum(len(slot.gpus) for slot in slots if site.nodes[slot.node].in_service)


def _booked_apart(site: Site, cluster: Cluster) -> str:
    booked = _booked_gpus(site, cluster)
    return f" Bookings hold {count(booked, 'more GPU')} there." if booked else ""


def _nodes_with_room(cluster: Cluster, job: Job) -> str:
    """Says how many nodes have room for a replica of a job that waits for CPUs, memory or whole nodes."""
    nodes = cluster.nodes_for(shape := job.shape)
    with_room = sum(node.idle.covers(shape.need(node.hardware)) for node in nodes)
    verbs = ("is empty", "are empty") if shape.exclusive else ("has room for it", "have room for it")
    found = f"Of the {count(len(nodes), 'node')} {_part_of(cluster, shape)}, {with_room}"
    but = ", but too few or promised" if with_room else ""
    rest = "A free job takes only what nobody else wants." if job.free else _HELD
    return f"{found} {verbs[with_room != 1]}{but}. {rest}"


def _instances(cluster: Cluster, shape: Shape) -> str:
    """Says how many units of the shape's named dimensions there are, and how many are idle."""

    def among(parts: list[Resources]) -> int:
        return sum(total(parts).units_of(name) for name, _ in shape.named)

    nodes = cluster.nodes_for(shape)
    there, idle = among([node.capacity for node in nodes]), among([node.idle for node in nodes])
    but = ", but promised or short of CPUs or memory" if idle else ""
    return f"Of the {there} {_part_of(cluster, shape)}, {idle} are idle{but}. {_HELD}"


def _holders(site: Site, cluster: Cluster, wait: Wait, job: Job) -> str:
    """Says who holds the GPUs that the job may use."""
    idle, in_service = cluster.idle_gpus_for(job.shape), cluster.gpus_in_service_for(job.shape)
    rest = max(0, in_service - idle - wait.stoppable - wait.protected)
    parts = [
        f"{idle} are idle",
        *([f"{wait.stoppable} are held by attempts that it may stop"] if wait.stoppable else []),
        *([f"{wait.protected} are protected"] if wait.protected else []),
        *([f"{rest} are held by work that it does not outrank, protected or not"] if rest else []),
    ]
    gpus = count(in_service, "unbooked GPU" if _booked_gpus(site, cluster) else "GPU")
    sentence = f"Of the {gpus} {_part_of(cluster, job.shape)}, {', '.join(parts)}."
    if wait.reason is WaitReason.RESERVED:
        return f"{sentence} The idle ones are needed before this job would give them back."
    if idle + wait.stoppable >= job.size:
        return f"{sentence} What it could take is scattered, promised, or short of CPUs or memory."
    return sentence
