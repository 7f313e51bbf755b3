"""Rolls a command or a reboot out over many nodes. On each node it is carried out as a repair with one step."""

from allot_core.base.formatting import listed
from allot_core.health.repairs import begin_repair, end_repair
from allot_core.model.health_records import Repair, Rollout, RolloutState
from allot_core.model.nodes import ADMIN, MAINTENANCE, Node
from allot_core.state.site import Site


def add_rollout(site: Site, rollout: Rollout) -> None:
    site.rollouts[rollout.id], site.plan.changes.rollouts[rollout] = rollout, None


def stop_rollout(site: Site, rollout: Rollout, state: RolloutState, message: str) -> None:
    """Stops a rollout from taking more nodes. A node on which the command has begun still finishes it."""
    if rollout.state is RolloutState.RUNNING:
        rollout.state, rollout.message, site.plan.changes.rollouts[rollout] = state, message, None


def advance_rollout(site: Site, rollout: Rollout, now: int) -> None:
    ours = {node: r for node in site.unhealthy if (r := node.health.repair) and r.rollout == rollout.id}
    for node in sorted(ours, key=lambda node: node.name):
        if ours[node].gave_up:
            stop_rollout(site, rollout, RolloutState.HALTED, f"On {node.name}, {ours[node].tasks[-1]}.")
        elif not (ours[node].task or ours[node].tasks) and not _is_fit(rollout, node):
            end_repair(site, node, f"Its turn in rollout {rollout.id} is put off.", now)
            del ours[node]
    if rollout.state is RolloutState.RUNNING:
        _take_more_nodes(site, rollout, len(ours), now)
    if rollout.state is RolloutState.RUNNING:
        return
    for node, repair in ours.items():
        if not (repair.task or repair.tasks):
            end_repair(site, node, f"Rollout {rollout.id} was {rollout.state} before its turn.", now)
    if not any(repair.task or (repair.tasks and not repair.gave_up) for repair in ours.values()):
        del site.rollouts[rollout.id]


def _take_more_nodes(site: Site, rollout: Rollout, busy: int, now: int) -> None:
    if busy >= rollout.at_once:
        return
    done = set(rollout.done)
    left = [site.nodes[name] for name in rollout.nodes if name not in done]
    if not left:
        stop_rollout(site, rollout, RolloutState.SUCCEEDED, "")
    elif ready := [node for node in left if node.reachable and not node.health.repair and _is_fit(rollout, node)]:
        # Those that are empty soonest go first.
        ready.sort(key=lambda node: max((attempt.release_at(now) for attempt in node.attempts), default=0))
        for node in ready[: rollout.at_once - busy]:
            reason = f"it is its turn in {rollout.author}'s rollout {rollout.id}"
            begin_repair(site, node, Repair(now, reason, rollout.author, rollout.id), now)
    elif not any(map(_will_be_fit, left)) and now >= site.listening_since + site.policy.silence:
        why = f"It could not take {listed([node.name for node in left])}: drained by an admin, faulty, or out of reach."
        stop_rollout(site, rollout, RolloutState.HALTED, why)


def _is_fit(rollout: Rollout, node: Node) -> bool:
    return not node.health.own_faults and (rollout.takes_drained or not node.is_held_by_operator)


def _will_be_fit(node: Node) -> bool:
    """Says whether a node will become ready for the rollout without anyone's help."""
    health = node.health
    if ADMIN in node.drains or health.is_over_limit:
        return False
    return not health.repair.gave_up if health.repair else bool(health.own_faults) or MAINTENANCE in node.drains
