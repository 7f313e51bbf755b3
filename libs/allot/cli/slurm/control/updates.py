"""`scontrol update`, which changes jobs, and drains and resumes nodes."""

import math
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from allot.cli.common.tables import printable
from allot.cli.slurm.common.command_line import Given
from allot.cli.slurm.common.session import SlurmError
from allot.cli.slurm.control.job_actions import set_held
from allot.cli.slurm.control.targets import NotDoneError, Target, act_on
from allot.cli.slurm.reports.job_rows import JobRow
from allot.cli.slurm.reports.keywords import keyword
from allot.cli.slurm.values.dependencies import native_entries, parse_dependency
from allot.cli.slurm.values.host_lists import expand_hosts
from allot.cli.slurm.values.numbers import integer, whole
from allot.cli.slurm.values.times import parse_time, parse_time_limit
from allot.errors import RefusedError

if TYPE_CHECKING:
    from allot.client import Client

_Changes = dict[str, Any]


def _into(field: str, read: Callable[[str], Any] = lambda text: text or None) -> Callable[[str], _Changes]:
    return lambda text: {field: read(text)}


def _time_limit(text: str) -> _Changes:
    if text[:1] in "+-" and text not in ("", "-1"):
        return {"more_seconds": (parse_time_limit(text[1:]) or 0) * (-1 if text[0] == "-" else 1)}
    return {"time_seconds": parse_time_limit(text) or 0}


def _hold(text: str) -> _Changes:
    if whole(text):
        raise ValueError("only 0, which holds the job, has a meaning here: use Nice=N to order an account's jobs")
    return {"held": True}


_JOB_KEYS: dict[str, Callable[[str], _Changes]] = {
    "Account": _into("account"),
    "ArrayTaskThrottle": _into("throttle", whole),
    "Comment": _into("comment"),
    "Deadline": _into("deadline", parse_time),
    "Dependency": _into("dependency", str),
    "EndTime": _into("end", lambda text: parse_time(text).timestamp()),
    "EligibleTime": _into("not_before", parse_time),
    "Features": _into("constraint"),
    "JobName": _into("name", str),
    "Name": _into("name", str),
    "Nice": _into("priority", lambda text: -integer(text)),
    "Partition": _into("partition"),
    "Priority": _hold,
    "QOS": _into("qos"),
    "StartTime": _into("not_before", parse_time),
    "StdErr": _into("error"),
    "StdIn": _into("input"),
    "StdOut": _into("output"),
    "TimeLimit": _time_limit,
    "TimeMin": _into("time_min_seconds", parse_time_limit),
}
"""How each key that can be changed is read. Most become a field of the job's `slurm` record."""
_FIXED_KEYS = (
    *("AdminComment", "BurstBuffer", "Clusters", "ClusterFeatures", "Contiguous", "CoreSpec", "DelayBoot", "Extra"),
    *("ExcNodeList", "Licenses", "MinTmpDiskNode", "NodeList", "NumCPUs", "OverSubscribe", "Prefer", "Reboot"),
    *("ReqCores", "ReqNodeList", "ReqProcs", "ReqSockets", "ReqThreads", "Requeue", "ReservationName", "Shared"),
    *("ResetAccrueTime", "SiteFactor", "Switches", "ThreadSpec", "UserID", "WCKey", "WorkDir"),
    *("CPUsPerTask", "Gres", "MailType", "MailUser", "MinCPUsNode", "MinMemoryCPU", "MinMemoryNode", "NumNodes"),
    *("NumTasks", "ReqNodes", "TasksPerNode"),
)
_KEYS = {key.lower(): key for key in (*_JOB_KEYS, *_FIXED_KEYS)}
_JOB_FIELDS = ("name", "priority", "not_before", "deadline")
_WHILE_RUNNING = {"name", "comment", "time_seconds", "more_seconds", "end"}
_OTHER_ENTITIES = {
    "partitionname": "Use `allot site`, and `scontrol update NodeName=NODES State=DRAIN`.",
    "reservationname": "Use `allot bookings` and `allot maintenance`.",
    "stepid": "A step's time limit is fixed when it starts.",
    **dict.fromkeys(("frontendname", "slurmctlddebug"), "Use `allot site`."),
}


def update(client: "Client", _: Given, words: list[str]) -> int:
    if len(words) > 1 and words[0].lower() in ("job", "jobid", "node", "nodename"):
        words = [f"{words[0]}={words[1]}", *words[2:]]
    pairs = list(map(_pair, words))
    for position, (key, value) in enumerate(pairs):
        entity = keyword(key, ("jobid", "nodename", *_OTHER_ENTITIES)) if len(key) >= len("job") else None
        if entity in ("jobid", "nodename"):
            others = pairs[:position] + pairs[position + 1 :]
            return (_update_jobs if entity == "jobid" else _update_nodes)(client, value, others)
    for key, _value in pairs:
        if entity := keyword(key, _OTHER_ENTITIES):
            raise SlurmError(f"Allot does not support `scontrol update {printable(key)}`. {_OTHER_ENTITIES[entity]}")
    raise SlurmError('No valid entity in update command\nInput line must include "NodeName" or "JobId"', bare=True)


def _pair(word: str) -> tuple[str, str]:
    """Split `KEY=VALUE`. The sign of `KEY+=VALUE` goes to the value, and `Nice` alone is 100."""
    key, equals, value = ("Nice=100" if word.lower() == "nice" else word).partition("=")
    if not equals:
        raise SlurmError(f"Invalid input: {printable(word)}\nRequest aborted", bare=True)
    return (key[:-1], key[-1] + value) if key.endswith(("+", "-")) else (key, value)


def _update_jobs(client: "Client", ids: str, pairs: list[tuple[str, str]]) -> int:
    changes: _Changes = {}
    for written, value in pairs:
        if not (key := _KEYS.get(keyword(written, _KEYS) or "")):
            unknown = printable(f"{written}={value}")
            raise SlurmError(f"Update of this parameter is not supported: {unknown}\nRequest aborted", bare=True)
        if key in _FIXED_KEYS:
            raise SlurmError(f"Allot does not change a job's {key}. Cancel the job, and submit it again.")
        try:
            changes |= _JOB_KEYS[key](value)
        except ValueError as error:
            raise SlurmError(f"Invalid {key} value\n{key}={printable(value)}: {error}") from None
    if not changes:
        raise SlurmError("No changes specified", bare=True)
    return act_on(client, [ids], lambda target: _update(client, target, dict(changes)))


def _update(client: "Client", target: Target, changes: _Changes) -> None:
    throttle, held, group = changes.pop("throttle", None), changes.pop("held", False), target.rows[0].request.group
    if throttle is not None and not group:
        raise NotDoneError("Requested operation not supported on this system", "It is no array.")
    target = target.narrowed_inside_a_job() if changes or held else target
    rows = target.rows if changes else []
    # This comes first, so that nothing has changed if it is refused.
    if able := [row for row in rows if not row.run or changes.keys() <= _WHILE_RUNNING]:
        _change(client, able, changes)
    if held:
        set_held(client, target, held=True)
    if throttle is not None and group:
        client.set_group_limit(group, throttle or None)
    if started := len(rows) - len(able):
        rest = f"The {len(able):,} waiting members were changed, and {started:,} have started." if able else ""
        raise NotDoneError("Job is no longer pending execution", rest)


def _change(client: "Client", rows: list[JobRow], changes: _Changes) -> None:
    """Change one job, or some members of one array, in one request."""
    fields = {name: changes.pop(name) for name in _JOB_FIELDS if name in changes}
    more, end = changes.pop("more_seconds", None), changes.pop("end", None)
    limits = {str(row.job.id): None if more is None and end is None else _new_limit(row, more, end) for row in rows}
    job_id = str(rows[0].job.id)
    if rows[0].request.is_native:
        changes |= {"time_seconds": limits[job_id]} if limits[job_id] else {}
        client.change(job_id, **fields | _native_fields(client, changes))
        return
    try:
        awaited = native_entries(parse_dependency(changes["dependency"])) if "dependency" in changes else None
    except ValueError as error:
        raise NotDoneError("Job dependency problem", f"Dependency: {error}") from None
    client.change_slurm(job_id, changes, awaited=awaited, fields=fields, members=limits)


def _new_limit(row: JobRow, more_seconds: int | None, end: float | None) -> int:
    start, limit = (None, row.request.time_limit) if end is None else (row.started_at, 0)
    if limit is None or (end is not None and start is None):
        raise NotDoneError("Requested time limit is invalid (missing or exceeds some limit)", "Give TimeLimit=TIME.")
    if (seconds := limit + (more_seconds or 0) + math.ceil((end or 0) - (start or 0))) <= 0:
        raise NotDoneError("Requested time limit is invalid (missing or exceeds some limit)", "No time would be left.")
    return seconds


def _native_fields(client: "Client", changes: _Changes) -> _Changes:
    """Return the fields of a job that did not come by Slurm's commands, for changes in Slurm's terms."""
    fields: _Changes = {}
    if changes.keys() - {"time_seconds", "partition", "account"}:
        raise NotDoneError("Requested operation not supported on this system", "Use `allot change` for this job.")
    if "time_seconds" in changes:
        fields["time_limit"] = f"{changes['time_seconds']}s" if changes["time_seconds"] else ""
    site = client.slurm_names() if changes.keys() - {"time_seconds"} else None
    if site and "partition" in changes:
        clusters = {each.name: each.clusters for each in site.partitions}
        named = (clusters.get(name, [name]) for name in (changes["partition"] or "").split(","))
        fields["clusters"] = list(dict.fromkeys(cluster for each in named for cluster in each))
    if site and "account" in changes:
        fields["budget"] = {each.name: each.budget for each in site.accounts}.get(
            changes["account"], changes["account"]
        )
    return fields


def _update_nodes(client: "Client", hosts: str, pairs: list[tuple[str, str]]) -> int:
    asked = {keyword(key, ("state", "reason")) or key: value for key, value in pairs}
    state = keyword(asked.get("state", ""), ("drain", "down", "fail", "resume", "idle", "undrain"))
    if not state or asked.keys() - {"state", "reason"}:
        remedy = "Its features and GPUs come from its agent and from `allot site`."
        raise SlurmError(f"Allot changes only a node's State, to DRAIN, DOWN or RESUME, with a Reason. {remedy}")
    if (is_draining := state in ("drain", "down", "fail")) and not asked.get("reason"):
        raise SlurmError("You must specify a reason when DOWNING or DRAINING a node. Request denied", bare=True)
    try:
        names = [node.name for node in client.slurm_nodes()] if hosts.upper() == "ALL" else expand_hosts(hosts)
        for name in names or [hosts]:
            if is_draining:
                client.nodes.drain(name, reason=asked["reason"].strip('"'), force=state == "down")
            elif (resumed := client.nodes.resume(name)).stays_out_for:
                print(f"scontrol: {printable(resumed.message)}", file=sys.stderr)
    except (RefusedError, ValueError) as error:
        is_denied = isinstance(error, RefusedError) and error.status == 403
        words = "Invalid user id" if is_denied else "Invalid node name specified"
        raise SlurmError(f"slurm_update error: {words}\nscontrol: {printable(str(error))}", bare=True) from None
    return 0
