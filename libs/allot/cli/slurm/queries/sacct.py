"""`sacct`, which reports on jobs and their steps, past and present."""

import re
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from allot.cli.common.tables import printable
from allot.cli.slurm.common.command_line import Given
from allot.cli.slurm.common.options import Command, hint, honoured, refused
from allot.cli.slurm.common.session import SlurmError, connect, environment, tell
from allot.cli.slurm.queries import sacct_fields as fields
from allot.cli.slurm.queries.sacct_filters import Window, conditions, number_range, past_time
from allot.cli.slurm.reports import options
from allot.cli.slurm.reports.aligned import check_cluster
from allot.cli.slurm.reports.cells import UNITS, moment
from allot.cli.slurm.reports.job_details import highest_exit_code
from allot.cli.slurm.reports.job_rows import JobRow, StepRow, fold_arrays
from allot.cli.slurm.reports.ruled import STYLE_OPTIONS, choose, print_names, print_table
from allot.cli.slurm.reports.selection import Chosen, JobId, fetch, fetch_steps, parse_ids, user_names, words
from allot.cli.slurm.values.host_lists import expand_hosts
from allot.cli.slurm.values.times import parse_time_limit

if TYPE_CHECKING:
    from allot.client import Client


def _unit(text: str) -> str:
    if len(text) != 1 or text.upper() not in UNITS:
        raise ValueError(f"write one of {', '.join(UNITS)}")
    return text.upper()


COMMAND = Command(
    "sacct",
    "[OPTIONS]",
    "Reports on jobs and their steps, by default on your own since midnight.",
    (
        honoured("-A, --accounts=LIST", "Shows only the jobs of these accounts."),
        hint("-L, --allclusters", "There is one site."),
        honoured("-X, --allocations", "Leaves out the steps."),
        honoured("-a, --allusers", "Shows everybody's jobs."),
        honoured("--array", "Gives each waiting member of an array a line of its own.", since="23.02"),
        refused("-x, --associations=LIST", "Choose by -A and -u."),
        honoured("-B, --batch-script", "Prints the scripts of the jobs that -j names."),
        honoured("-b, --brief", "Shows only the id, the state and the exit code."),
        options.CLUSTERS,
        refused("-c, --completion", "Leave it out: there is one record of jobs."),
        honoured("-C, --constraints=LIST", "Shows only the jobs whose constraint named all of these features."),
        honoured("--delimiter=TEXT", "Takes the place of the bar of -p and -P."),
        honoured("-D, --duplicates", "Adds a row for each run after which a job was requeued."),
        honoured("-E, --endtime=TIME", "Ends the period.", read=past_time),
        refused("--env-vars", "A job's variables are stored as secrets are. Have the script print them."),
        hint("--expand-patterns", "The names of output files are always filled in.", since="24.05"),
        refused("-f, --file=FILE", "Leave it out: there is one record of jobs."),
        refused("-F, --flags=LIST", "`allot why JOB` says why a job was started."),
        honoured("-o, --format, --fields=FIELDS", "Chooses the columns, as in jobid,state%20."),
        honoured("-g, --gid, --group=LIST", "Shows only the jobs of users whose primary group is one of these."),
        honoured("-e, --helpformat, --help-fields", "Lists the fields."),
        refused("--helpreason", "`allot why JOB` explains a job's reason.", since="23.02"),
        refused("--helpstate", "The states are Slurm's, and `squeue -t x` lists them.", since="23.02"),
        honoured("-j, --jobs=IDS", "Shows only these jobs, arrays, members of arrays and steps."),
        honoured("-l, --long", "Shows many more fields."),
        honoured("--name=LIST", "Shows only the jobs with one of these names."),
        honoured("-I, --ncpus=N[-M]", "Shows only the jobs with this many CPUs.", read=number_range),
        honoured("-i, --nnodes=N[-M]", "Shows only the jobs with this many nodes.", read=number_range),
        honoured("--noconvert", "Writes each size in the unit in which it is counted."),
        honoured("-N, --nodelist=HOSTS", "Shows only the jobs that ran on any of these nodes.", read=expand_hosts),
        *STYLE_OPTIONS,
        honoured("-r, --partition=LIST", "Shows only the jobs in these partitions."),
        honoured("-q, --qos=LIST", "Shows only the jobs with one of these QOS."),
        honoured("-R, --reason=LIST", "Shows only the jobs that wait for one of these reasons."),
        honoured("-S, --starttime=TIME", "Begins the period.", read=past_time),
        honoured("-s, --state=LIST", "Shows only the jobs that were in one of these states in the period."),
        honoured("-K, --timelimit-max=TIME", "With -k, allows time limits up to this.", read=parse_time_limit),
        honoured("-k, --timelimit-min=TIME", "Shows only the jobs with this time limit.", read=parse_time_limit),
        honoured("-T, --truncate", "Confines starts and ends to the period."),
        honoured("-u, --uid, --user=LIST", "Shows the jobs of these users."),
        honoured("--units=UNIT", "Writes all sizes in K, M, G, T or P.", read=_unit),
        hint("--use-local-uid", "Uids are always those of this machine."),
        honoured("-v, --verbose", "Says what the period is."),
        honoured("-W, --wckeys=LIST", "Shows only those of your jobs that named one of these keys."),
        hint("--whole-hetjob[=yes|no]", "No job is heterogeneous."),
        *(*options.FEDERATION, options.AUTOCOMPLETE, *options.as_data("-P, or `allot jobs --json`")),
    ),
    variables={"SACCT_FEDERATION": "federation", "SACCT_LOCAL": "local"},
)


def main(given: Given) -> int:
    if given.arguments:
        raise SlurmError(f"Unknown arguments:\n {printable(' '.join(given.arguments))}")
    if "helpformat" in given:
        print_names([field.header for field in fields.every_field(fields.Style())], 19)
        return 0
    ids = parse_ids(given.every("jobs"), "sacct: fatal: Bad job/step specified: {}", bare=True)
    window, written = Window.asked_by(given), _format(given)
    tests = list(conditions(given, window))
    headers = {column.header for column in choose(fields.every_field(fields.Style()), written)}
    users, is_everyone = words(given, "uid", add_up=True), "allusers" in given
    if "verbose" in given:
        tell(f"Jobs in the time window from {moment(window.since, 'now')} to {moment(window.until, 'now')}")
    with connect() as client:
        found = fetch(
            client,
            ids,
            user=[] if is_everyone else user_names(users),
            me=not (is_everyone or users or ids),
            name=words(given, "name", add_up=True),
            partition=words(given, "partition", add_up=True),
            account=words(given, "accounts", add_up=True),
            qos=words(given, "qos", add_up=True),
            since=window.since,
            until=window.until,
            details="wckeys" in given or not fields.DETAILS.isdisjoint(headers),
        )
        check_cluster(given, found.cluster_name)
        if found.unknown_users:
            raise SlurmError(f"Invalid user id: {printable(found.unknown_users[0])}")
        jobs = [row for job in found.rows for row in (*job.earlier(), job) if all(test(row) for test in tests)]
        jobs = _arranged(given, jobs, ids)
        if "batch-script" in given:
            return _print_scripts(client, jobs, ids)
        needs_steps = "allocations" not in given or "DerivedExitCode" in headers
        steps = dict(zip(jobs, fetch_steps(client, jobs), strict=True)) if needs_steps else {}
    style = fields.Style(
        found.cluster_name,
        given["units"],
        "noconvert" in given,
        (window.since or 0, min(window.until or found.now, found.now)) if "truncate" in given else None,
        lambda row: highest_exit_code(steps[row]),
    )
    rows = jobs if "allocations" in given else list(_with_steps(steps, ids))
    print_table(choose(fields.every_field(style), written), rows, given)
    return 0


def _format(given: Given) -> str:
    kinds = [each for name, each in (("brief", fields.BRIEF), ("long", fields.LONG)) if name in given]
    written = ",".join([*kinds, *given.every("format")]) or environment().get("SACCT_FORMAT") or fields.USUAL
    if removed := re.search(r"(?i)\b(Alloc|Req)GRES\b", written):
        kind = removed[1].title()
        raise SlurmError(f"sacct: fatal: {kind}GRES has been removed, please use {kind}TRES", bare=True)
    everything = [field.header for field in fields.usual_fields(fields.Style())]
    return re.sub(
        r"(?i)(?<![^,\s])all?(%[-+]?[0-9]+)?(?![^,\s])",
        lambda found: ",".join(name + (found[1] or "") for name in everything),
        written,
    )


def _arranged(given: Given, rows: list[JobRow], ids: Sequence[JobId]) -> list[JobRow]:
    """Keep each job's latest row unless all are asked for, fold arrays, and sort by the time of submission."""
    if "duplicates" not in given:
        # By its place in its array, so that a member which `allot retry` has replaced counts as an earlier run.
        rows = list({(row.array_id, row.job.array_index): row for row in rows}.values())
    if "array" not in given:
        rows = fold_arrays(rows, by_index=any(each.indices for each in ids))
    return sorted(rows, key=lambda row: (row.submitted_at, row.array_id, bool(row.folded), row.job.array_index or 0))


def _with_steps(steps: dict[JobRow, list[StepRow]], ids: Sequence[JobId]) -> Iterator[fields.Row]:
    chosen = Chosen(ids) if any(each.step for each in ids) else None
    for row, its_steps in steps.items():
        named = {each.step for each in chosen.naming(row)} if chosen else {None}
        if None in named:
            yield row
        yield from (step for step in its_steps if None in named or step.number in named)


def _print_scripts(client: "Client", rows: list[JobRow], ids: Sequence[JobId]) -> int:
    if not ids:
        raise SlurmError("When requesting the batch script you must also request specific jobs with the '-j' option.")
    for row in {row.array_id: row for row in rows}.values():
        has_one = row.is_batch and not row.request.is_native
        script = client.slurm_script(str(row.job.id)) if has_one else b"NONE\n"
        print(f"Batch Script for {row.array_id}\n{'-' * 80}", flush=True)
        sys.stdout.buffer.write(script + b"\n")
    return 0
