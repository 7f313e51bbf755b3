"""Submits an allocation or asks when it would start, and words the answer as Slurm does."""

import contextlib
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Unpack

from allot.cli.slurm.allocation.exports import passed_unsealed
from allot.cli.slurm.allocation.request import notify
from allot.cli.slurm.common.command_line import Given, is_text
from allot.cli.slurm.common.session import SlurmError, tell
from allot.cli.slurm.values.dependencies import native_entries, parse_dependency
from allot.cli.slurm.values.host_lists import fold_hosts
from allot.cli.slurm.values.times import format_time
from allot.errors import RefusedError, UnreachableError

if TYPE_CHECKING:
    from allot.client import Client
    from allot.methods.slurm import SlurmParts
    from allot_protocol.views.jobs import Job

_FAILURES = {
    "sbatch": "Batch job submission failed",
    "srun": "Unable to allocate resources",
    "salloc": "Job submit/allocate failed",
}
_OPTIONS_BY_FIELD = {
    "name": "job-name",
    "workdir": "chdir",
    "not_before": "begin",
    "time_seconds": "time",
    "time_min_seconds": "time-min",
    "awaited": "dependency",
    "depends_on": "dependency",
    "budget": "account",
}


def submit(client: "Client", spec: dict[str, Any], given: Given, **parts: "Unpack[SlurmParts]") -> "Job":
    """Submit a job or an array, and print what the site has to say about it on standard error."""
    with _in_slurms_words(given):
        parts["awaited"] = _awaited(given)
        job = client.submit_slurm(_ready(client, spec, given), **parts)
    for notice in job.slurm.notices if job.slurm else ():
        notify(given, notice)
    return job


def test_only(client: "Client", spec: dict[str, Any], given: Given, **parts: "Unpack[SlurmParts]") -> None:
    """Print on standard error when and where a job would start. It has no id, so the line says 0."""
    with _in_slurms_words(given):
        parts["awaited"] = _awaited(given)
        plan = client.dry_run_slurm(_ready(client, spec, given), **parts)
    for notice in plan.slurm.notices:
        notify(given, notice)
    start = plan.waiting.start_by if plan.waiting else datetime.now(UTC)
    nodes = f" on nodes {fold_hosts(sorted({each.node for each in plan.placement}))}" if plan.placement else ""
    when = format_time(start) if start else "Unknown"
    tell(f"Job 0 to start at {when} using {plan.cpus} processors{nodes} in partition {plan.slurm.partition}")
    if plan.waiting:
        notify(given, plan.waiting.message)


def failure(given: Given, slurms_words: str, detail: str) -> SlurmError:
    """Return the error for a job that cannot be submitted. Tools look for Slurm's words, and people need the detail."""
    name = given.command.name
    first = "allocation failure" if given["test-only"] else f"{name}: error: {_FAILURES[name]}"
    details = [f"{name}: error: {line}" for line in detail.splitlines()]
    return SlurmError("\n".join([f"{first}: {slurms_words}", *details]), bare=True)


def _ready(client: "Client", spec: dict[str, Any], given: Given) -> dict[str, Any]:
    for raw in (word for word in (*spec["command"], spec["workdir"], spec["name"]) if not is_text(word)):
        raise SlurmError(f"{raw[:80]!a} is not UTF-8, as a job's folder and arguments must be. Rename it.")
    if given["verbose"]:
        _show_options(given)
    if given["clusters"] and not {"all", site := client.slurm_names().cluster_name} & set(given["clusters"].split(",")):
        raise given.error("clusters", f"this site is {site!r}, and Allot reaches no other: choose with --partition")
    ready = client.prepare_spec(spec)
    if "inherited_env" not in ready and spec.get("inherited_env"):
        ready["env"] = passed_unsealed(given["export"], spec["inherited_env"]) | ready["env"]
    return ready


def _show_options(given: Given) -> None:
    rule = f"{'-' * 20} {'-' * 20}"
    values = {setting.option.name: setting.text or "set" for setting in given.settings}
    for line in ("defined options", rule, *(f"{name:<20}: {text}" for name, text in sorted(values.items())), rule):
        tell(line)
    tell("end of defined options")


def _awaited(given: Given) -> list[str]:
    try:
        dependency = parse_dependency(given["dependency"] or "")
    except ValueError as error:
        raise failure(given, "Job dependency problem", str(given.error("dependency", str(error)))) from None
    return native_entries(dependency)


@contextlib.contextmanager
def _in_slurms_words(given: Given) -> Iterator[None]:
    try:
        yield
    except UnreachableError as error:
        raise failure(given, "Unable to contact slurm controller (connect failure)", str(error)) from None
    except RefusedError as refusal:
        words, _, detail = str(refusal).partition(". ")
        place = _place_of(refusal.field or "", given)
        raise failure(given, words.removesuffix("."), ": ".join(filter(None, (place, detail)))) from None


def _place_of(field: str, given: Given) -> str:
    """Return the line of the script or the variable that a refused field came from, if it came from either."""
    names = (_OPTIONS_BY_FIELD.get(part, part.replace("_", "-")) for part in field.partition("[")[0].split("."))
    return next((given.place(name) for name in names if name in given), "")
