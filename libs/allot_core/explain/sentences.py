"""Decisions in words, with the figures that they were taken on."""

import math
from collections.abc import Iterable, Iterator, Sequence

from allot_core.base.formatting import count, duration, moment, stands
from allot_core.base.policy import HOUR
from allot_core.base.resources import MILLI, Resources, Shape, total
from allot_core.controllers.registry import controller_of
from allot_core.explain.waiting import Wait, WaitReason, diagnose
from allot_core.model.groups import Barrier
from allot_core.model.jobs import Attempt, Gate, Job, Promise, When
from allot_core.model.nodes import Node
from allot_core.model.topology import is_in_one_domain
from allot_core.state import caps
from allot_core.state.cluster import Cluster
from allot_core.state.preemption_reasons import PreemptionReason, PreemptionRule
from allot_core.state.queue import Line
from allot_core.state.site import Site


def request(shape: Shape) -> str:
    each = f"1 instance of {shape.mig}" if shape.mig else count(shape.gpus, "GPU")
    return f"{each if shape.replicas == 1 else f'{shape.replicas} x {each}'}{_where(shape)}"


def devices(shape: Shape) -> str:
    """In all."""
    if shape.mig:
        return f"{count(shape.replicas, 'instance')} of {shape.mig}{_where(shape)}"
    return f"{count(shape.gpus * shape.replicas, 'GPU')}{_where(shape)}"


def _where(shape: Shape) -> str:
    domain = f" in one {shape.topology.label}" if shape.topology and shape.topology.is_required else ""
    return f"{domain} ({'; '.join(map(str, shape.filters))})" if shape.filters else domain


def _part_of(cluster: Cluster, shape: Shape) -> str:
    """Follows a number of GPUs."""
    return f"that it may use on {cluster.name}" if shape.filters else f"on {cluster.name}"


def why_started(site: Site, job: Job, nodes: Sequence[Node]) -> str:
    cluster, home, topology = site.clusters[nodes[0].cluster], job.open_clusters[0], job.shape.topology
    if job.budget is None:
        said = ["It is a free job, and no charged job could use these idle GPUs."]
    else:
        took = "It took the GPUs held for it" if job.promise else "The GPUs were idle"
        said = [f"{took}; {_standing(site, cluster, job.budget)}."]
    if cluster.name != home:
        is_up = home in site.clusters and site.clusters[home].could_hold_in_service(job.shape)
        said.append(f"It would rather have run on {home}, which {'had no free' if is_up else 'lacked the nodes'}.")
    if job.replica_range and len(nodes) < job.replica_range[1]:
        said.append(f"It has {len(nodes)} of its {job.replica_range[1]} replicas, since more would have meant waiting.")
    if topology and not is_in_one_domain(topology, nodes):
        said.append(f"No one {topology.label} had room for it.")
    return " ".join(said)


def why_stopped(site: Site, victim: Attempt, job: Job, reason: PreemptionReason) -> str:
    ours, theirs = reason.ours, reason.theirs
    us, them = reason.sides
    match reason.rule:
        case PreemptionRule.BOOKING:
            return f"Its GPUs are booked for {site.tree.path(job.budget or '')} from {moment(int(ours))}."
        case PreemptionRule.STANDING:
            why = f"{stands(site.tree.path(us), ours)} and {stands(site.tree.path(them), theirs)}"
        case PreemptionRule.SHARE:
            why = (
                f"{site.tree.path(us)} stays within its share of {count(ours, 'GPU')}, "
                f"and {site.tree.path(them)} keeps its {count(theirs, 'GPU')}"
            )
        case PreemptionRule.PRIORITY:
            risen = f", {job.urgency} of it for its deadline" if job.urgency else ""
            why = f"its priority is {ours:g}{risen}, against {theirs:g} in the same budget"
        case PreemptionRule.TEAMMATE_USE:
            our_use, their_use = (count(amount / (MILLI * HOUR), "GPU-hour") for amount in (ours, theirs))
            why = f"in the same budget, {us} has used {our_use} and {them} {their_use}"
        case PreemptionRule.TEAMMATE_SHARE:
            why = f"in the same budget, {us} holds {count(ours, 'GPU')} and {them} {count(theirs, 'GPU')}"
        case PreemptionRule.FREE_TURN:
            why = (
                f"its turn of {duration(site.policy.free_turn)} is over, and {victim.job.owner} holds "
                f"{count(theirs, 'free GPU')} to {job.owner}'s {ours:g}"
            )
        case PreemptionRule.DEBUG:
            why = f"a debug job may stop unprotected attempts of up to {count(site.policy.debug_victim_gpus, 'GPU')}"
        case PreemptionRule.PROMISE if not victim.job.free:
            why = f"its protection has ended, and these GPUs are promised for {moment(int(ours))}"
            why += _both_standings(site, victim, job)
        case _:
            why = "a free job gives way to any charged job"
    return f"Gave way to job {job.id}: {why}."


def why_promised(promise: Promise) -> tuple[str, str]:
    """The reason and message of a job that waits with a promise."""
    held = f"They are held for it: it starts by {moment(promise.start_by)}."
    return "coming_free" if promise.firm else WaitReason.PROTECTED, f"{promise.reason} {held}"


def what_is_awaited(waiter: Job | Barrier) -> str:
    verbs, awaited = {When.SUCCESS: "succeed", When.FAILURE: "fail", When.END: "end"}, waiter.awaited
    named = " and ".join(f"{each.subject} to {verbs[each.when]}" for each in awaited[:3])
    return f"It waits for {named}{f', and for {len(awaited) - 3} more' if awaited[3:] else ''}."


def why_gated(site: Site, job: Job) -> str:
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
    """The reason and message of each line: the most hopeful reason, and a word on each of its clusters."""
    for line in lines:
        job = line.jobs[0]
        clusters = [site.clusters[name] for name in job.open_clusters if name in site.clusters]
        waits = {cluster: diagnose(site, cluster, job, now) for cluster in clusters}
        reason = max((wait.reason for wait in waits.values()), key=list(WaitReason).index, default=WaitReason.TOO_LARGE)
        message = " ".join(dict.fromkeys(_wait(site, job, cluster, wait) for cluster, wait in waits.items()))
        yield reason, message or f"None of its clusters ({', '.join(job.clusters)}) exists any more."


def _both_standings(site: Site, victim: Attempt, job: Job) -> str:
    if job.budget is None or victim.job.budget in (None, job.budget):
        return ""
    standing = site.clusters[victim.cluster].fair_share.standing
    sides = site.tree.sides(job.budget, victim.job.budget or "")
    return f" ({' and '.join(stands(site.tree.path(side), standing(side)) for side in sides)})"


def _wait(site: Site, job: Job, cluster: Cluster, wait: Wait) -> str:
    needs = f"It needs {request(job.shape)}"
    match wait.reason:
        case WaitReason.TOO_LARGE:
            return f"{needs}, and the nodes that have joined {cluster.name} cannot hold that. It waits for more."
        case WaitReason.NODES_DOWN:
            in_service = count(cluster.gpus_in_service_for(job.shape), "GPU")
            nodes = f"nodes of {cluster.name}{' that it may use' if job.shape.filters else ''}"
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
        case _ if job.shape.mig:
            return f"{needs}. {_instances(cluster, job.shape)}{_behind(site, wait.promises)}"
        case WaitReason.NO_IDLE_GPUS:
            idle_gpus, there = cluster.idle_gpus_for(job.shape), cluster.gpus_in_service_for(job.shape)
            but = ", but promised or scattered" if idle_gpus >= job.size else ""
            idle = f"{idle_gpus} of the {there} {_part_of(cluster, job.shape)} are idle{but}"
            booked_apart, behind = _booked_apart(site, cluster), _behind(site, wait.promises)
            return f"{needs}. A free job runs only on GPUs that nobody else wants, and {idle}.{booked_apart}{behind}"
    assert job.budget is not None
    standing = _standing(site, cluster, job.budget)
    if wait.truce_until:
        return f"{needs}. It has just made way, and stops no equal until {moment(wait.truce_until)}; {standing}."
    booked = sum(
        slot.shape.gpus for each in site.bookings.values() if each.cluster == cluster.name for slot in each.slots
    )
    bookings = f" Bookings hold or claim {count(booked, 'GPU')} there." if booked else ""
    return f"{needs}. {_holders(site, cluster, wait, job)}{_behind(site, wait.promises)}{bookings} {standing}."


def _behind(site: Site, promises: Sequence[Promise]) -> str:
    """Whose the first promise is, and when the first and the last fall due."""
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
    """Those that `gpus_in_service` leaves out."""
    slots = (slot for each in site.bookings.values() if each.cluster == cluster.name for slot in each.slots)
    return sum(len(slot.gpus) for slot in slots if site.nodes[slot.node].in_service)


def _booked_apart(site: Site, cluster: Cluster) -> str:
    booked = _booked_gpus(site, cluster)
    return f" Bookings hold {count(booked, 'more GPU')} there." if booked else ""


def _standing(site: Site, cluster: Cluster, leaf: str) -> str:
    said = stands(site.tree.path(leaf), cluster.fair_share.standing(leaf))
    if site.tree.has_calendars:
        mean = float(site.tree.fractions(cluster.name, site.geography)[leaf]) * cluster.milligpus / MILLI
        if not math.isclose(now := cluster.share_in_gpus.get(leaf, mean), mean, rel_tol=0.01):
            said += f", and calendars make its share {count(now, 'GPU')} at this hour ({round(mean, 2):g} on average)"
    return said


def _instances(cluster: Cluster, shape: Shape) -> str:
    def among(parts: Iterable[Resources]) -> int:
        return sum(number for each, number in total(parts).named if each.name == shape.mig)

    nodes = cluster.nodes_for(shape)
    there, idle = among(node.capacity for node in nodes), among(node.idle for node in nodes)
    but = ", but promised or short of CPUs or memory" if idle else ""
    rest = "The rest are protected, or held by work that it does not outrank."
    return f"Of the {there} {_part_of(cluster, shape)}, {idle} are idle{but}. {rest}"


def _holders(site: Site, cluster: Cluster, wait: Wait, job: Job) -> str:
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
