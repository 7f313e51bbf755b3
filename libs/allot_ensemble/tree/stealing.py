"""Moves queued tasks from busy branches to idle ones."""

import math

from allot_ensemble.tree.branch import Branch
from allot_ensemble.tree.children import Children
from allot_ensemble.tree.messages import Recall


def share_out_reserved(children: Children) -> None:
    """Moves reserved tasks to idle branches. They have not left their parent yet, so that takes no message."""
    if not (rich := [branch for branch in children.all if branch.reserved]):
        return
    for thief in [branch for branch in children.all if branch.claimed_cpus < branch.cpus]:
        victim = max(rich, key=lambda branch: len(branch.reserved))
        while victim.reserved and victim is not thief:
            task = victim.reserved[-1]
            if len(thief.nodes) < task.nodes or not thief.has_room(task, victim.load > 2 * thief.load, task.nodes):
                break
            children.give(thief, victim.unreserve(last=True))
            children.with_room[victim] = None


def even_out(children: Children, height: int) -> None:
    """While any branch has idle cores or GPUs, recalls what others have queued beyond the mean."""
    branches = children.all
    cpus = _fair_load([(each.given_cpus, each.cpus) for each in branches])
    gpus = _fair_load([(each.given_gpus, each.gpus) for each in branches if each.gpus])
    for branch in branches:
        _recall(children, branch, branch.given_cpus - cpus * branch.cpus, _gpus_over(branch, gpus), height)


def pass_on(children: Children, recall: Recall) -> None:
    """Splits a recall from above among the branches, by how much each has queued."""
    queued = [(each, max(0, each.given_cpus - each.cpus), max(0, _gpus_over(each, 1))) for each in children.all]
    all_cpus, all_gpus = sum(cpus for _, cpus, _ in queued), sum(gpus for _, _, gpus in queued)
    of_cpus, of_gpus = min(1, recall.cpus / max(1, all_cpus)), min(1, recall.gpus / max(1, all_gpus))
    for branch, cpus, gpus in queued:
        _recall(children, branch, cpus * of_cpus, gpus * of_gpus, recall.height)


def _fair_load(holdings: list[tuple[int, int]]) -> float:
    """Returns the load above which a branch must give tasks back. It is infinite while nobody is idle."""
    if all(held >= capacity for held, capacity in holdings):
        return math.inf
    return max(1, sum(held for held, _ in holdings) / sum(capacity for _, capacity in holdings))


def _gpus_over(branch: Branch, load: float) -> float:
    return branch.given_gpus - load * branch.gpus if branch.gpus else 0


def _recall(children: Children, branch: Branch, cpus: float, gpus: float, height: int) -> None:
    if cpus > 0 or gpus > 0:
        batch = children.batch_for(branch)
        if batch.recall is None or batch.recall.height < height:
            batch.recall = Recall(math.ceil(max(0, cpus)), math.ceil(max(0, gpus)), height)
