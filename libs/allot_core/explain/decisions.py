"""Sentences that say why a job was started, stopped or promised GPUs, with the figures behind the decision."""

import math
from collections.abc import Collection, Sequence

from allot_core.admission.request_text import describe_total
from allot_core.base.formatting import count, duration, moment, stands
from allot_core.base.policy import HOUR
from allot_core.base.resources import MILLI
from allot_core.model.jobs import Attempt, Job
from allot_core.model.nodes import Node
from allot_core.model.topology import is_in_one_domain
from allot_core.preemption.victims import PreemptionPlan, freed_on
from allot_core.state.cluster import Cluster
from allot_core.state.preemption_reasons import PreemptionReason, PreemptionRule
from allot_core.state.site import Site


def why_started(site: Site, job: Job, nodes: Sequence[Node]) -> str:
    """Says why a job starts on these nodes, and which of its preferences could not be met."""
    cluster, home, topology = site.clusters[nodes[0].cluster], job.open_clusters[0], job.shape.topology
    if job.budget is None:
        said = ["It is a free job, and no charged job could use these idle GPUs."]
    else:
        took = "It took the GPUs held for it" if job.promise else "The GPUs were idle"
        said = [f"{took}; {describe_standing(site, cluster, job.budget)}."]
    if cluster.name != home:
        is_up = home in site.clusters and site.clusters[home].could_hold_in_service(job.shape)
        said.append(f"It would rather have run on {home}, which {'had no room' if is_up else 'lacked the nodes'}.")
    if job.replica_range and len(nodes) < job.replica_range[1]:
        said.append(f"It has {len(nodes)} of its {job.replica_range[1]} replicas, since more would have meant waiting.")
    if topology and not is_in_one_domain(topology, nodes):
        said.append(f"No one {topology.label} had room for it.")
    return " ".join(said)


def why_stopped(site: Site, victim: Attempt, job: Job, reason: PreemptionReason) -> str:
    """Says why an attempt must give way to a job, with the figures that were compared."""
    ours, theirs = reason.ours, reason.theirs
    us, them = reason.sides
    match reason.rule:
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
            why = f"this job's protection had ended, and these GPUs are promised for {moment(int(ours))}"
            why += _both_standings(site, victim, job)
        case _:
            why = "a free job gives way to any charged job"
    return f"Gave way to job {job.id}: {why}."


def why_reserved(cluster: Cluster, job: Job, plan: PreemptionPlan, now: int) -> str:
    """Says what a job that is promised a later start needs, and until when that is protected."""
    sentence = f"It needs {describe_total(job.shape)} on {cluster.name}"
    if protected := [victim for victim in plan.victims if victim.is_protected(now)]:
        gpus = sum(freed_on(node, protected).gpus for node in set(plan.nodes))
        ends = {victim.protected_until for victim in protected}
        others = "the instances" if job.shape.named else "the CPUs or memory"
        what = f"{min(gpus, job.size)} of them" if gpus and job.size else f"{others} that it needs"
        sentence += f", and {what} are protected{', the last' * (len(ends) > 1)} until {moment(max(ends))}"
    return f"{sentence}."


def why_firm(job: Job, victims: Collection[Attempt]) -> str:
    """Says where the GPUs of a job come from once everyone in its way is stopping."""
    source = f"{count(len(victims), 'attempt')} being stopped for it" if victims else "attempts that are stopping"
    return f"It needs {describe_total(job.shape)}, which are coming free from {source}."


def _both_standings(site: Site, victim: Attempt, job: Job) -> str:
    if job.budget is None or victim.job.budget in (None, job.budget):
        return ""
    standing = site.clusters[victim.cluster].fair_share.standing
    sides = site.tree.sides(job.budget, victim.job.budget or "")
    return f" ({' and '.join(stands(site.tree.path(side), standing(side)) for side in sides)})"


def describe_standing(site: Site, cluster: Cluster, leaf: str) -> str:
    """States a leaf's standing, and its share at this hour if calendars have changed that."""
    said = stands(site.tree.path(leaf), cluster.fair_share.standing(leaf))
    if site.tree.has_calendars:
        mean = float(site.tree.fractions(cluster.name, site.geography)[leaf]) * cluster.milligpus / MILLI
        if not math.isclose(now := cluster.share_in_gpus.get(leaf, mean), mean, rel_tol=0.01):
            said += f", and calendars make its share {count(now, 'GPU')} at this hour ({round(mean, 2):g} on average)"
    return said
