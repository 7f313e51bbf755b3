"""Decisions in words, with the figures that they were taken on."""

from allot_core.jobs import Attempt, Job, Promise
from allot_core.policy import HOUR
from allot_core.queue import Line, LineKey, Wait, WaitReason
from allot_core.resources import MILLI, Shape
from allot_core.rivals import Ground, Right
from allot_core.site import Site
from allot_core.wording import count, duration, moment, stands


def request(shape: Shape) -> str:
    gpus = count(shape.gpus, "GPU")
    return gpus if shape.replicas == 1 else f"{shape.replicas} x {gpus}"


def why_started(site: Site, job: Job, cluster: str) -> str:
    if job.budget is None:
        return "It is a free job, and no charged job could use these idle GPUs."
    standing = stands(site.tree.path(job.budget), site.clusters[cluster].fair_share.standing(job.budget))
    return f"{'It took the GPUs held for it' if job.promise else 'The GPUs were idle'}; {standing}."


def why_stopped(site: Site, victim: Attempt, job: Job, ground: Ground) -> str:
    ours, theirs = ground.ours, ground.theirs
    us, them = ground.sides
    match ground.right:
        case Right.STANDING:
            why = f"{stands(site.tree.path(us), ours)} and {stands(site.tree.path(them), theirs)}"
        case Right.SHARE:
            why = (
                f"{site.tree.path(us)} stays within its share of {count(ours, 'GPU')}, "
                f"and {site.tree.path(them)} keeps its {count(theirs, 'GPU')}"
            )
        case Right.PRIORITY:
            why = f"its priority is {ours:g}, against {theirs:g} in the same budget"
        case Right.TEAMMATE_USE:
            our_use, their_use = (count(amount / (MILLI * HOUR), "GPU-hour") for amount in (ours, theirs))
            why = f"in the same budget, {us} has used {our_use} and {them} {their_use}"
        case Right.TEAMMATE_SHARE:
            why = f"in the same budget, {us} holds {count(ours, 'GPU')} and {them} {count(theirs, 'GPU')}"
        case Right.FREE_TURN:
            why = (
                f"its turn of {duration(site.policy.free_turn)} is over, and {victim.job.owner} holds "
                f"{count(theirs, 'free GPU')} to {job.owner}'s {ours:g}"
            )
        case Right.DEBUG:
            why = f"a debug job may stop unprotected attempts of up to {count(site.policy.debug_victim_gpus, 'GPU')}"
        case Right.PROMISE if not victim.job.free:
            why = f"its protection has ended, and these GPUs are promised for {moment(int(ours))}"
            why += _both_standings(site, victim, job)
        case _:
            why = "a free job gives way to any charged job"
    return f"Gave way to job {job.id}: {why}."


def why_promised(promise: Promise) -> tuple[str, str]:
    """The reason and message of a job that waits with a promise."""
    held = f"They are held for it: it starts by {moment(promise.start_by)}."
    return "coming_free" if promise.firm else WaitReason.PROTECTED, f"{promise.reason} {held}"


def why_waiting(site: Site, line: Line) -> tuple[str, str]:
    """The reason and message of a line: the most hopeful reason, and a word on each cluster."""
    waits = [(name, line.waits[name]) for name in line.key.clusters if name in line.waits]
    if not waits:
        return WaitReason.TOO_LARGE, f"None of its clusters ({', '.join(line.key.clusters)}) exists any more."
    reason = max((wait.reason for _, wait in waits), key=list(WaitReason).index)
    return reason, " ".join(dict.fromkeys(_wait(site, line.key, name, wait) for name, wait in waits))


def _both_standings(site: Site, victim: Attempt, job: Job) -> str:
    if job.budget is None or victim.job.budget in (None, job.budget):
        return ""
    standing = site.clusters[victim.cluster].fair_share.standing
    sides = site.tree.sides(job.budget, victim.job.budget or "")
    return f" ({' and '.join(stands(site.tree.path(side), standing(side)) for side in sides)})"


def _wait(site: Site, key: LineKey, cluster: str, wait: Wait) -> str:
    needs = f"It needs {request(key.shape)}"
    size = key.shape.gpus * key.shape.replicas
    match wait.reason:
        case WaitReason.TOO_LARGE:
            return f"{needs}, and the nodes that have joined {cluster} cannot hold that. It waits for more."
        case WaitReason.NODES_DOWN:
            return (
                f"{needs}, and too few of the nodes of {cluster} are in service "
                f"({count(wait.in_service, 'GPU')}). See `allot nodes`."
            )
        case WaitReason.CAP:
            capped = f"{needs}, and {site.tree.path(wait.capped)} is capped at {count(wait.cap, 'GPU')}"
            if size > wait.cap:
                return f"{capped}. Ask its manager to raise the cap, or submit a smaller job."
            saved = "; the rest is kept for an older job" if wait.claimed + size <= wait.cap else ""
            return f"{capped}, of which {wait.claimed} are held or promised{saved}."
        case WaitReason.NO_IDLE_GPUS:
            return (
                f"{needs}. A free job runs only on GPUs that nobody else wants, and {wait.idle} of the "
                f"{wait.in_service} on {cluster} are idle{', but promised or scattered' if wait.idle >= size else ''}."
            )
    assert key.budget is not None
    return f"{needs}. {_holders(cluster, wait, size)} {stands(site.tree.path(key.budget), wait.standing)}."


def _holders(cluster: str, wait: Wait, size: int) -> str:
    rest = max(0, wait.in_service - wait.idle - wait.stoppable - wait.protected)
    parts = [
        f"{wait.idle} are idle",
        *([f"{wait.stoppable} are held by attempts that it may stop"] if wait.stoppable else []),
        *([f"{wait.protected} are protected"] if wait.protected else []),
        *([f"{rest} are held by work that it does not outrank, protected or not"] if rest else []),
    ]
    sentence = f"Of the {count(wait.in_service, 'GPU')} on {cluster}, {', '.join(parts)}."
    if wait.reason is WaitReason.RESERVED:
        return f"{sentence} The idle ones are promised to a job that starts before this one would give them back."
    if wait.idle + wait.stoppable >= size:
        return f"{sentence} What it could take is scattered, promised, or short of CPUs or memory."
    return sentence
