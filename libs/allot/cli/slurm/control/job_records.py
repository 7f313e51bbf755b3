"""`scontrol show job`, `show step` and `completing`."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from allot.cli.slurm.common.command_line import Given
from allot.cli.slurm.common.session import SlurmError
from allot.cli.slurm.control.records import Lines, if_set, print_records, say
from allot.cli.slurm.reports import job_details as details
from allot.cli.slurm.reports.cells import NULL, moment, tres, unix_user
from allot.cli.slurm.reports.job_rows import BATCH, JobRow, StepRow, fold_arrays
from allot.cli.slurm.reports.nodes import gres_in_use, gres_name
from allot.cli.slurm.reports.selection import MIN_JOB_AGE, fetch, fetch_steps, parse_ids
from allot.cli.slurm.values.host_lists import fold_hosts
from allot.cli.slurm.values.times import format_duration
from allot_protocol.views.slurm_reports import Run

if TYPE_CHECKING:
    from allot.client import Client


def show_jobs(client: "Client", given: Given, words: list[str]) -> int:
    ids = parse_ids(words, "scontrol_print_job error: Invalid job id specified", bare=True)
    rows = fetch(client, ids, ended_within=MIN_JOB_AGE, details=True).rows
    if ids and not rows:
        raise SlurmError("slurm_load_jobs error: Invalid job id specified", bare=True)
    if not rows:
        say(given, "No jobs in the system")
    rows = fold_arrays(rows, by_index=any(each.indices for each in ids))
    steps = fetch_steps(client, rows) if "details" in given else [None] * len(rows)
    print_records(itertools.starmap(_job, zip(rows, steps, strict=True)), given)
    return 0


def _job(row: JobRow, steps: list[StepRow] | None) -> Lines:
    """`steps` is given only for a record with details."""
    job, request, record, run = row.job, row.request, row.slurm, row.run
    user, array = unix_user(request.user), ""
    if row.indices:
        throttle = f" ArrayTaskThrottle={request.array_limit}" if request.array_limit else ""
        array = f" ArrayJobId={row.array_id} ArrayTaskId={row.indices}{throttle}"
    code = f"{run.exit_code}:{run.signal}" if run else "0:0"
    yield f"JobId={row.raw_id}{array} JobName={job.name or NULL}"
    yield f"UserId={request.user}({user.uid}) GroupId={user.group}({user.gid}) MCS_label=N/A"
    yield f"Priority={row.priority} Nice={-request.priority} Account={record.account or NULL} QOS={record.qos or NULL}"
    yield f"JobState={job.state} Reason={job.reason.replace(' ', '_')} Dependency={job.dependency or NULL}"
    yield f"Requeue={request.resumable:d} Restarts={row.restarts} BatchFlag={row.is_batch:d} Reboot=0 ExitCode={code}"
    yield None if steps is None else f"DerivedExitCode={details.highest_exit_code(steps)}"
    yield from _times(row, with_details=steps is not None)
    yield f"Partition={row.partition} AllocNode:Sid={record.submit_host or NULL}:0"
    yield f"ReqNodeList={fold_hosts(request.nodelist) or NULL} ExcNodeList={fold_hosts(request.exclude) or NULL}"
    planned = fold_hosts(dict.fromkeys(job.planned_nodes or ()))
    yield f"NodeList={row.node_list}{f' SchedNodeList={planned}' if planned else ''}"
    yield f"BatchHost={row.nodes[0]}" if run else None
    yield from _resources(row, with_details=steps is not None)
    yield f"Command={details.command(row)}"
    yield f"WorkDir={request.workdir or NULL}"
    yield record.comment and f"Comment={record.comment} "
    if files := details.files(row):
        yield from (f"StdErr={files[2]}", f"StdIn={files[0]}", f"StdOut={files[1]}")
    yield "Power="
    yield if_set("CpusPerTres", details.gpus(record.cpus_per_gpu))
    yield if_set("MemPerTres", details.gpus(record.mem_per_gpu))
    yield if_set("TresPerJob", details.gpus(record.gpus))
    yield if_set("TresPerNode", details.gres_per_node(row))
    yield if_set("TresPerTask", details.gpus(record.gpus_per_task))
    if record.mail_type:
        yield f"MailUser={record.mail_user or request.user} MailType={','.join(record.mail_type)}"
    yield if_set("Container", request.image)
    yield ""


def _times(row: JobRow, *, with_details: bool) -> Iterator[str]:
    request, least = row.request, row.slurm.time_min_seconds
    limit = format_duration(request.time_limit) if request.time_limit else "UNLIMITED"
    eligible, start, end = (moment(each, "Unknown") for each in (row.eligible_at, row.expected_start, row.expected_end))
    shortest = format_duration(least) if least else "N/A"
    yield f"RunTime={format_duration(row.elapsed)} TimeLimit={limit} TimeMin={shortest}"
    yield f"SubmitTime={moment(row.submitted_at)} EligibleTime={eligible}"
    yield f"AccrueTime={eligible}"
    yield f"StartTime={start} EndTime={end} Deadline={moment(request.deadline)}"
    if with_details and row.run and row.run.protected_until:
        preempted = moment(details.preempted_at(row), "None")
        yield f"PreemptEligibleTime={moment(row.run.protected_until)} PreemptTime={preempted}"
    yield f"SuspendTime=None SecsPreSuspend=0 LastSchedEval={moment(row.started_at or row.submitted_at)} Scheduler=Main"


def _resources(row: JobRow, *, with_details: bool) -> Iterator[str]:
    request, record = row.request, row.slurm
    is_range = not row.run and (record.nodes or request.max_nodes > request.nodes)
    nodes = f"{request.nodes}-{request.max_nodes}" if is_range else row.node_count
    per_task = f"CPUs/Task={record.cpus_per_task or 1}"
    yield f"NumNodes={nodes} NumCPUs={row.cpus} NumTasks={request.tasks} {per_task} ReqB:S:C:T=0:0:*:*"
    yield f"TRES={','.join(tres(*row.size))}"
    yield f"Socks/Node=* NtasksPerN:B:S:C={record.ntasks_per_node or 0}:0:*:* CoreSpec=*"
    if with_details and row.run:
        yield from _parts(row.run)
    memory = f"MinMemory{'CPU' if record.mem_per_cpu else 'Node'}={details.least_memory(row)}"
    yield f"MinCPUsNode={details.least_cpus(row)} {memory} MinTmpDiskNode=0"
    yield f"Features={record.constraint or NULL} DelayBoot=00:00:00"
    if record.reservation:
        yield f"Reservation={record.reservation}"
    yield f"OverSubscribe={'NO' if request.exclusive else 'OK'} Contiguous=0 Licenses={NULL} Network={NULL}"


def _parts(run: Run) -> Iterator[str]:
    """Jobs are not bound to particular CPUs, so theirs are numbered from 0."""
    gpus = sum(len(part.gpus) for part in run.parts)
    yield f"JOB_GRES={f'{gres_name(run.gpu_type)}:{gpus}' if gpus else NULL}"
    for (cpus, memory, numbers), alike in itertools.groupby(run.parts, lambda part: part[1:]):
        held = f"Mem={memory} GRES={gres_in_use(run.gpu_type, numbers) if numbers else ''}"
        yield f"  Nodes={fold_hosts(part.node for part in alike)} CPU_IDs=0{f'-{cpus - 1}' * (cpus > 1)} {held}"


def show_steps(client: "Client", given: Given, words: list[str]) -> int:
    ids = parse_ids(words, "slurm_get_job_steps error: Invalid job id specified", bare=True)
    rows = fetch(client, ids, ended_within=MIN_JOB_AGE if ids else None).rows
    if ids and not rows:
        raise SlurmError("slurm_get_job_steps error: Invalid job id specified", bare=True)
    numbers = {each.step for each in ids} or {None}
    running = itertools.chain.from_iterable(fetch_steps(client, rows, running=True))
    if not (steps := [step for step in running if None in numbers or step.number in numbers]):
        say(
            given,
            f"Job step {ids[0].written}{'.' * (None in numbers)} not found" if ids else "No job steps in the system",
        )
        return int(bool(ids))
    print_records(map(_step, steps), given)
    return 0


def _step(step: StepRow) -> Lines:
    limit = format_duration(step.time_limit) if step.time_limit else "UNLIMITED"
    held = ",".join(sorted(tres(step.cpus, step.memory, len(step.nodes), step.gpus, billing=False)))
    uid = unix_user(step.of.request.user).uid
    yield f"StepId={step.id} UserId={uid} StartTime={moment(step.started_at)} TimeLimit={limit}"
    yield f"State={step.state} Partition={step.of.partition} NodeList={fold_hosts(step.nodes)}"
    yield f"Nodes={len(step.nodes)} CPUs={step.cpus} Tasks={step.tasks} Name={step.name} Network={NULL}"
    yield f"TRES={NULL if step.number == BATCH else held}"
    yield f"ResvPorts={NULL}"
    yield "CPUFreqReq=Default"
    yield f"SrunHost:Pid={NULL}:0"


def show_completing(client: "Client", given: Given, _: list[str]) -> int:
    for row in (row for row in fetch(client).rows if row.job.state == "COMPLETING" and row.run):
        since = (row.run and row.run.stopped_at) or row.now
        lasted = format_duration(max(0, row.now - since))
        print(f"JobId={row.job.id} EndTime={moment(since)} CompletingTime={lasted} Nodes(COMPLETING)={row.node_list} ")
    return 0
