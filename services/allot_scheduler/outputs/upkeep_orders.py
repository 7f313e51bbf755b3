"""Builds the part of a node's orders that is about the node itself: its health checks, and its next repair step."""

from allot_core.api.model import Action, Harm, Node, describe_faults
from allot_protocol.base.units import millis
from allot_protocol.models.health import HealthSettings, RepairSettings
from allot_protocol.wire.messages import CheckOrder, CheckPlan, TaskOrder


def check_plan(settings: HealthSettings, slate: int) -> CheckPlan:
    checks = [
        CheckOrder(
            name=check.name,
            command=check.command,
            timeout_ms=millis(check.timeout),
            between_attempts=check.between_attempts,
            cure=check.needs,
            harm=Harm.POSSIBLE if check.harms_jobs else Harm.NONE,
        )
        for check in settings.checks
    ]
    return CheckPlan(
        slate=slate,
        interval_ms=millis(settings.interval),
        timeout_ms=millis(settings.timeout),
        min_free_disk=settings.min_free_disk,
        checks=checks,
        xids=dict(settings.xids),
        tolerated_processes=settings.tolerated_processes,
    )


def task_order(node: Node, settings: RepairSettings) -> TaskOrder | None:
    if not (repair := node.health.repair) or not (task := repair.task) or task.step.action is Action.POWER:
        return None
    env = {
        "ALLOT_CLUSTER": node.cluster,
        "ALLOT_REASON": describe_faults(node.health.faults) or repair.reason,
        "ALLOT_FAILING": ",".join(node.health.failing),
        "ALLOT_TRIED": "; ".join(map(str, repair.tasks)),
    }
    step = task.step
    return TaskOrder(
        id=task.id,
        action=step.action,
        command=list(step.command),
        timeout_ms=step.timeout,
        burn_in_ms=min(step.timeout, millis(settings.burn_in.timeout)) if settings.burn_in else step.timeout,
        env=env,
        may_begin=task.is_accepted,
    )
