"""Repairs one node.

It tries the configured steps in order and verifies the node after each, until the node returns to service or needs a
person.
"""

from allot_core.base.formatting import count, duration
from allot_core.health import dead_hosts, health_checks
from allot_core.model.faults import BURN_IN, STUCK, Cure, Fault, describe_faults
from allot_core.model.health_records import Action, Health, NodeEventKind, Repair, Result, Step, Task
from allot_core.model.nodes import REPAIR, Node
from allot_core.state.site import Site


def begin_repair(site: Site, node: Node, repair: Repair, now: int) -> None:
    node.health.repair, site.unhealthy[node], site.plan.changes.nodes[node.name] = repair, None, None
    site.drain(node, REPAIR, repair.reason, now)
    site.note(node, NodeEventKind.DRAINED, f"It is drained, since {repair.reason}.", now)


def end_repair(site: Site, node: Node, why: str, now: int, *, counts: bool = False) -> None:
    """Ends a repair and lifts its drain, but no other. If it `counts`, it brings the node nearer to `max_repairs`."""
    health, node.health.repair = node.health, None
    if counts:
        health.returns = [*health.returns, now][-site.policy.max_repairs :]
    site.resume(node, REPAIR)
    site.note(node, NodeEventKind.RETURNED, why, now)


def ask_for_repair(site: Site, node: Node, by: str, now: int) -> None:
    """Begins a repair that an admin has asked for, whatever the limits.

    The node is verified first, and steps are tried only if that fails.
    """
    repair = node.health.repair
    if not repair or repair.gave_up or not (repair.task or repair.asked_by):
        node.health.returns = []
        begin_repair(site, node, Repair(now, f"{by} asked for a repair", by), now)


def resume_by_admin(site: Site, node: Node, by: str, now: int) -> None:
    """Forgets a node's faults because an admin has resumed it. A repair that is still under way goes on."""
    health_checks.forget_launch_failures(site, node, now)
    if (repair := node.health.repair) and repair.gave_up:
        node.health.slate, node.health.returns = node.health.slate + 1, []
        health_checks.node_checked(site, node, (), node.health.foreign, now)
        end_repair(site, node, f"{by} resumed it.", now)


def forget_health(site: Site, node: Node) -> None:
    site.resume(node, REPAIR)
    with site.changing(node):
        node.health = Health(slate=node.health.slate + 1)


def task_reported(site: Site, node: Node, task_id: str, result: Result | None, detail: str) -> None:
    task = node.health.repair.task if node.health.repair else None
    if task and task.id == task_id and not task.result and (result or not task.is_accepted):
        task.is_accepted, task.result, task.detail = True, result, detail
        site.plan.changes.nodes[node.name] = None


def keeps_coming_back(site: Site, node: Node, now: int) -> bool:
    return sum(at > now - site.policy.repair_window for at in node.health.returns) >= site.policy.max_repairs


def advance(site: Site, node: Node, now: int) -> int | None:
    """Moves a node's repair forward. Returns when to look at it again if nothing else happens."""
    if (repair := node.health.repair) is None:
        return None
    if repair.gave_up:
        _verify_if_recovered(site, node, repair, now)
    elif repair.task and not repair.task.is_accepted and not repair.asked_by and node.is_held_by_operator:
        site.note(node, NodeEventKind.STEP_ENDED, f"The step {repair.task.step.name} is put off for an operator.", now)
        repair.task = None
    elif task := repair.task:
        # The agent keeps the timeout itself. This one is for a node that says nothing.
        if not task.result and now < (deadline := _deadline(site, task)):
            return deadline
        _finish(site, node, repair, task, now)
    elif not _is_held_up(node, repair):
        dead_hosts.note_if_dead(site, node, now)
        if dead_hosts.may_be_dead(site, node) and not repair.rollout and _must_wait_for_host(site, node, repair, now):
            return now + site.policy.silence
        # Other nodes get the time to fail the same check, and this one to recover.
        if not repair.asked_by and now < (due := repair.since + site.policy.repair_delay):
            return due
        if _has_its_turn(site, node, repair):
            _take_next_step(site, node, repair, now)
    return None


def _must_wait_for_host(site: Site, node: Node, repair: Repair, now: int) -> bool:
    """Says whether a repair must wait for a silent host, which can take no step.

    Its power is cycled only once it counts as lost, and only if it did not vanish with many others.
    """
    if node.is_held_by_operator and not dead_hosts.is_dead(node):
        return False
    is_dead = dead_hosts.is_dead(node) and dead_hosts.is_lost(site, node, now)
    return not is_dead or (not repair.asked_by and dead_hosts.vanished_with_many(site, node, now))


def repair_limit(site: Site, cluster: str) -> int:
    """Returns how many of a cluster's nodes may be repaired at once without an admin asking for it."""
    part = site.policy.repair_limit
    return max(1, int(part * site.clusters[cluster].size)) if part else 0


def _has_its_turn(site: Site, node: Node, repair: Repair) -> bool:
    """Says whether the limit on repairs lets a node take a step.

    More nodes than the limit may be drained, such as those that cannot launch jobs, but their steps still keep to it.
    """
    if repair.asked_by or not (limit := repair_limit(site, node.cluster)):
        return True
    busy = 0
    for other in site.unhealthy:
        if (
            other is not node
            and other.cluster == node.cluster
            and (theirs := other.health.repair)
            and not theirs.rollout
        ):
            # One that is between two steps goes before one that has not begun.
            goes_first = bool(theirs.tasks and not repair.tasks) and not (theirs.gave_up or _is_held_up(other, theirs))
            busy += bool(theirs.task) or goes_first
    return busy < limit


def _deadline(site: Site, task: Task) -> int:
    return max(task.given_at, site.listening_since) + task.step.timeout + site.policy.launch_timeout


def _is_held_up(node: Node, repair: Repair) -> bool:
    """Says whether a repair must wait.

    Nothing is reset while jobs run or an operator works on the node, nor for a fault that is part of an outbreak.
    """
    is_in_use = bool(node.attempts) or (node.is_handing_over and node.reachable)
    has_only_outbreaks = bool(node.health.outbreaks) and not node.health.own_faults
    return is_in_use or (not repair.asked_by and (node.is_held_by_operator or has_only_outbreaks))


def _verify_if_recovered(site: Site, node: Node, repair: Repair, now: int) -> None:
    """Verifies a node that needed a person, once a fault for which there was no step, such as a full disk, has gone."""
    is_due = not (repair.tasks or node.health.faults or keeps_coming_back(site, node, now))
    if is_due and node.reachable and not _is_held_up(node, repair) and _has_its_turn(site, node, repair):
        repair.gave_up = ""
        _give(site, node, repair, site.ladder.verification, now)


def _give(site: Site, node: Node, repair: Repair, step: Step, now: int) -> None:
    repair.task = Task(f"{repair.since}-{len(repair.tasks)}", step, now)
    site.note(node, NodeEventKind.STEP, f"The step {step.name} begins.", now)


def _finish(site: Site, node: Node, repair: Repair, task: Task, now: int) -> None:
    is_verification = task.step.action is Action.VERIFY
    if is_verification and task.result is Result.SUCCEEDED and (stuck := node.health.suspected.get(STUCK)):
        task.result, task.detail = Result.FAILED, stuck.detail
    repair.tasks, repair.task = [*repair.tasks, task], None
    site.note(node, NodeEventKind.STEP_ENDED, f"The step {task}.", now)
    if task.result is None and (repair.rollout or not dead_hosts.may_be_dead(site, node)):
        _give_up(site, node, repair, f"its agent did not answer within {duration(task.step.timeout)}", now)
    elif repair.rollout and task.result is not Result.SUCCEEDED:
        _give_up(site, node, repair, f"rollout {repair.rollout} failed there", now)
    elif is_verification and task.result is Result.SUCCEEDED:
        health_checks.forget_launch_failures(site, node, now)
        if rollout := site.rollouts.get(repair.rollout or ""):
            rollout.done.append(node.name)
            site.plan.changes.rollouts[rollout] = None
        took = duration((now - repair.since) // 1000 * 1000)
        end_repair(site, node, f"It has passed its verification, after {took}.", now, counts=not repair.asked_by)


def _take_next_step(site: Site, node: Node, repair: Repair, now: int) -> None:
    if not repair.asked_by and keeps_coming_back(site, node, now):
        times = f"{count(site.policy.max_repairs, 'fault')} within {duration(site.policy.repair_window)}"
        _give_up(site, node, repair, f"it has already come back from {times}", now)
    elif step := _next_step(site, node, repair):
        _give(site, node, repair, step, now)
    else:
        is_hopeless = any(fault.cure is Cure.PERSON for fault in node.health.faults)
        why = "no step can mend that" if is_hopeless else "the ladder has no step left for that"
        _give_up(site, node, repair, why, now)


def _next_step(site: Site, node: Node, repair: Repair) -> Step | None:
    last = repair.tasks[-1] if repair.tasks else None
    if last is None and repair.rollout:
        return site.rollouts[repair.rollout].step
    is_unverified = (
        (last.step.action is not Action.VERIFY and last.result is not Result.FAILED) if last else repair.asked_by
    )
    if is_unverified and not dead_hosts.is_dead(node):
        return site.ladder.verification
    tried = {task.step.name for task in repair.tasks}
    faults = (node.health.faults if repair.asked_by else node.health.own_faults) or (Fault(BURN_IN, "", Cure.RESET),)
    steps = (step for step in site.ladder.steps if (step.action is Action.POWER) == dead_hosts.is_dead(node))
    return next((step for step in steps if step.name not in tried and _may_help(step, faults)), None)


def _may_help(step: Step, faults: tuple[Fault, ...]) -> bool:
    if step.only_for:
        return any(fault.check in step.only_for for fault in faults)
    cures = {fault.cure for fault in faults}
    return Cure.PERSON not in cures and (step.action is not Action.RESET_GPU or cures == {Cure.RESET})


def _give_up(site: Site, node: Node, repair: Repair, why: str, now: int) -> None:
    repair.gave_up, faults = why, node.health.faults
    still = f" Now {describe_faults(faults)}." if faults and describe_faults(faults) != repair.reason else ""
    text = (
        f"Node {node.name} needs a person. It was drained since {repair.reason}, and {why}.{still} "
        f"Tried: {'; '.join(map(str, repair.tasks)) or 'nothing'}. "
        f"When it is mended, `allot nodes repair {node.name}` verifies it and returns it."
    )
    site.note(node, NodeEventKind.NEEDS_HUMAN, text, now, calls_a_person=True)
