"""`scontrol hold`, `release`, `requeue`, `requeuehold`, `wait_job` and `write batch_script`."""

import os
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

from allot.cli.common.tables import printable
from allot.cli.slurm.common.command_line import Given
from allot.cli.slurm.common.session import SlurmError, tell
from allot.cli.slurm.control.records import say
from allot.cli.slurm.control.targets import DENIED, INVALID_ID, NotDoneError, Target, act_on
from allot.cli.slurm.reports.keywords import keyword
from allot.cli.slurm.reports.selection import JobId, fetch, parse_ids
from allot.errors import RefusedError

if TYPE_CHECKING:
    from allot.client import Client

_SUMMARY = "slurm_suspend error"
_SECONDS_BETWEEN_LOOKS = 0.5


def hold(client: "Client", _: Given, words: list[str]) -> int:
    return act_on(client, _ids(client, words), lambda target: set_held(client, target, held=True), summary=_SUMMARY)


def hold_for_owner(client: "Client", _: Given, words: list[str]) -> int:
    def act(target: Target) -> None:
        if not target.rows[0].request.is_mine:
            raise NotDoneError(DENIED, "Only an admin can lift an admin's hold. Use `scontrol hold`.")
        set_held(client, target, held=True)

    return act_on(client, _ids(client, words), act, summary=_SUMMARY)


def release(client: "Client", _: Given, words: list[str]) -> int:
    return act_on(client, _ids(client, words), lambda target: set_held(client, target, held=False), summary=_SUMMARY)


def set_held(client: "Client", target: Target, *, held: bool) -> None:
    if (target := target.narrowed_inside_a_job()).group:
        (client.hold_group if held else client.release_group)(target.group)
    for row in () if target.group else target.rows:
        (client.hold if held else client.release)(str(row.job.id))


def _ids(client: "Client", words: list[str]) -> list[str]:
    """Return the ids among the words, and for each `Name=NAME` those of the caller's jobs of that name."""
    ids: list[str] = []
    for word in words:
        key, equals, value = word.partition("=")
        if equals and key.lower() in ("name", "jobname"):
            ids += _ids_named(client, value)
        else:
            ids.append(value if equals and keyword(key, ["jobid"]) else word)
    return ids


def _ids_named(client: "Client", name: str) -> list[str]:
    """Return the ids of the caller's jobs of this name. An array is named whole only if all its members have it."""
    if not (rows := fetch(client, name=[name], me=True).rows if name else []):
        raise SlurmError(
            f"{INVALID_ID}\nscontrol: You have no job named '{printable(name)}' that waits or runs.", bare=True
        )
    arrays = {row.array_id for row in rows if row.job.array_index is not None}
    members = fetch(client, [JobId(str(each), each, None, None) for each in arrays]).rows if arrays else []
    whole = arrays - {row.array_id for row in members if row.job.name != name}
    return list(dict.fromkeys(f"{row.array_id}_*" if row.array_id in whole else row.id for row in rows))


def requeue(client: "Client", _: Given, words: list[str], *, held: bool = False) -> int:
    def act(target: Target) -> None:
        if not (running := [row for row in target.narrowed_inside_a_job().rows if row.run]):
            raise NotDoneError("Job is pending execution")
        for row in running:
            if not (row.is_batch or row.request.resumable):
                raise NotDoneError("Only batch jobs are accepted or processed")
            # An attempt that has been replaced, and runs on where it is cut off, must not stop its successor.
            is_own, own = os.environ.get("ALLOT_JOB_ID") == str(row.job.id), os.environ.get("ALLOT_ATTEMPT", "")
            attempt = int(own) if is_own and own.isdecimal() else row.job.runs[-1].number
            client.requeue(str(row.job.id), held=held, attempt=attempt)

    # Only jobs that have not ended are ever requeued, and SpecialExit is a kind of hold.
    ids = [word for word in words if word.lower() not in ("incomplete", *["state=specialexit", "state=se"] * held)]
    return act_on(client, _ids(client, ids), act)


def requeue_and_hold(client: "Client", given: Given, words: list[str]) -> int:
    return requeue(client, given, words, held=True)


def wait_for_start(client: "Client", _: Given, words: list[str]) -> int:
    """Wait until the nodes that a job was given have launched it."""
    try:
        while (state := client.job(words[0]).state) == "starting":
            time.sleep(_SECONDS_BETWEEN_LOOKS)
    except RefusedError:
        state = ""
    if state != "running":
        tell(f"Problem running job {printable(words[0])}")
    return int(state != "running")


def write_script(client: "Client", given: Given, words: list[str]) -> int:
    if keyword(words[0], ("batch_script", "config")) != "batch_script":
        raise SlurmError("Allot writes only a job's `batch_script`. `allot site` prints the site's settings.")
    if not 2 <= len(words) <= 3:
        raise SlurmError(f"too {'few' if len(words) < 2 else 'many'} arguments for keyword:write", bare=True)
    parse_ids(words[1:2], f"job script retrieval failed: {INVALID_ID}", bare=True)
    try:
        script = client.slurm_script(words[1])
    except RefusedError as refusal:
        why = DENIED if refusal.status == 403 else INVALID_ID
        raise SlurmError(f"job script retrieval failed: {why}", bare=True) from None
    if (name := words[2] if words[2:] else f"slurm-{words[1]}.sh") == "-":
        sys.stdout.flush()
        sys.stdout.buffer.write(script)
    else:
        Path(name).write_bytes(script)
        say(given, f"batch script for job {words[1]} written to {name}")
    return 0
