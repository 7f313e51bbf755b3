"""Turns the options of an allocation into the job to submit, with its `slurm` record."""

import os
import shlex
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from allot.cli.slurm.allocation.exports import without_values
from allot.cli.slurm.allocation.geometry import geometry
from allot.cli.slurm.allocation.nodes import hosts_of
from allot.cli.slurm.allocation.readers import HIGHEST_PRIORITY, MAIL_TYPES
from allot.cli.slurm.common.command_line import Given
from allot.cli.slurm.common.options import Support
from allot.cli.slurm.common.session import tell
from allot.submitting import current_umask

_AS_WRITTEN = ("account", "partition", "qos", "constraint", "reservation", "comment", "dependency", "mail-user")
_FOR_THE_STEPS = ("gpu-bind", "gpus-per-socket", "threads-per-core")
_LONGEST_LINE, _LONGEST_OPTION, _USUAL_NICE = 4096, 500, 100


def job_spec(given: Given, default_name: str) -> dict[str, Any]:
    """Return the job that the options describe, without its command, script, output files and environment."""
    if given["no-kill"] is True:
        notify(given, "warning: --no-kill has no effect, since a job that loses a node is stopped as a whole.")
    spec = {
        "name": given["job-name"] or default_name,
        "workdir": os.path.normpath(Path.cwd() / (given["chdir"] or "")),
        "held": given["hold"],
        "priority": _priority(given),
        "nodelist": hosts_of(given, given.last_of("nodelist", "nodefile") or "nodelist"),
        "exclude": hosts_of(given, "exclude"),
        "slurm": _record(given),
        **_times(given),
    }
    return {name: value for name, value in spec.items() if value or (name == "priority" and value == 0)}


def notify(given: Given, notice: str) -> None:
    """Tell the user something that is no error, unless they have asked for quiet."""
    if not given["quiet"]:
        tell(notice)


def _record(given: Given) -> dict[str, Any]:
    options = [given.command.name, *given.words[: len(given.words) - len(given.arguments)]]
    record = {
        "kind": "batch" if given.command.name == "sbatch" else given.command.name,
        "submit_dir": str(Path.cwd()),
        "submit_host": os.uname().nodename,
        "submit_line": shlex.join([*without_values(options), *without_values(given.arguments)])[:_LONGEST_LINE],
        "umask": umask(),
        "time_seconds": given["time"],
        "time_min_seconds": given["time-min"],
        "mail_type": _mail_types(given),
        "options": _other_options(given),
        **{name.replace("-", "_"): given[name] or None for name in _AS_WRITTEN},
        **geometry(given),
    }
    if warning := given["signal"]:
        record |= {"signal": warning.number, "signal_seconds": warning.seconds, "signal_batch": warning.is_for_script}
    return {name: value for name, value in record.items() if value is not None}


def umask() -> int:
    chosen = os.environ.get("SLURM_UMASK", "")
    return int(chosen, 8) & 0o777 if chosen and not chosen.strip("01234567") else current_umask()


def _mail_types(given: Given) -> list[str]:
    """Return the events of all uses of the option, since they add up."""
    events: list[str] = []
    for event in (event for listed in given.every("mail-type") for event in listed):
        if event not in MAIL_TYPES:
            notify(given, f"warning: --mail-type knows no event {event[:40]!r}, so no mail is sent for it.")
        elif event not in events:
            events = [] if event == "NONE" else [*events, event]
    return events


def _other_options(given: Given) -> dict[str, str]:
    """Return the hints, and the options that only the job's steps act on, for the node to show in variables."""
    kept = (
        each for each in given.settings if each.option.support is Support.HINT or each.option.name in _FOR_THE_STEPS
    )
    binding = {"gpu-bind": given["tres-bind"]} if "tres-bind" in given else {}
    return binding | {each.option.name: (each.text or "")[:_LONGEST_OPTION] for each in kept}


def _priority(given: Given) -> int | None:
    if not given.last_of("nice", "priority"):
        return None
    nice = _USUAL_NICE if given["nice"] is True else given["nice"] or 0
    return max(-HIGHEST_PRIORITY, min(HIGHEST_PRIORITY, int((given["priority"] or 0) - nice)))


def _times(given: Given) -> dict[str, str]:
    times = {}
    if given["begin"] and given["begin"] > datetime.now(UTC):
        times["not_before"] = given["begin"].isoformat()
    if given["deadline"]:
        times["deadline"] = given["deadline"].isoformat()
        if seconds := given["time-min"] or given["time"]:
            times["estimate"] = f"{seconds}s"
        notify(given, "Allot plans for the deadline, and does not remove a job that will miss it.")
    return times
