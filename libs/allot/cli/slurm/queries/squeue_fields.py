"""Every field that squeue can show for a job or for a step."""

import math
from collections.abc import Callable
from operator import attrgetter

from allot.cli.slurm.reports import job_details as details
from allot.cli.slurm.reports.aligned import Field, Fields, by_name
from allot.cli.slurm.reports.cells import NULL, moment, tres, unix_user
from allot.cli.slurm.reports.job_rows import JobRow, StepRow
from allot.cli.slurm.reports.selection import STATES
from allot.cli.slurm.values.host_lists import fold_hosts, natural_order
from allot.cli.slurm.values.times import format_short_duration

DETAILS = frozenset(
    {"COMMAND", "COMMENT", "CONTAINER", "DEPENDENCY", "EXC_NODES", "REQ_NODES", "WCKEY", "WORK_DIR", "ALLOC_NODES"}
    | {"STDIN", "STDOUT", "STDERR", "PREFER", "NETWORK", "TRES_BIND", "LICENSES"}
)
"""The headers of the fields for which the site must be asked for each job's details."""
_SHOWN_BY_REASON = ("PENDING", "FAILED", "TIMEOUT", "OUT_OF_MEMORY")
_HIGHEST_PRIORITY = 2**32 - 1


def _time(letter: str, names: str, header: str, of: Callable[[JobRow], int | None]) -> Field[JobRow]:
    return Field(letter, names, header, lambda row: moment(of(row)), lambda row: of(row) or math.inf)


def _length(letter: str, names: str, header: str, of: Callable[[JobRow], int | None]) -> Field[JobRow]:
    return Field(letter, names, header, lambda row: _duration(of(row)), lambda row: _endless(of(row)))


def _duration(seconds: int | None) -> str:
    return "UNLIMITED" if seconds is None else format_short_duration(seconds) if seconds else "0:00"


def _endless(seconds: int | None) -> float:
    return math.inf if seconds is None else seconds


def _option(letter: str, names: str, header: str, option: str) -> Field[JobRow]:
    return Field(letter, names, header, lambda row: row.slurm.options.get(option) or NULL)


def _file(name: str, position: int) -> Field[JobRow]:
    return Field("", name, name.upper(), lambda row: (details.files(row) or [NULL] * 3)[position])


def _id_order(row: JobRow) -> tuple[int, int]:
    return row.array_id, row.job.array_index or 0


def _priority_order(row: JobRow) -> tuple[bool, int]:
    return bool(row.priority), row.request.priority


def _nodes_or_reason(row: JobRow) -> str:
    return f"({row.job.reason})" if row.job.state in _SHOWN_BY_REASON else row.node_list


def _time_left(row: JobRow) -> int | None:
    return row.request.time_limit and max(0, row.request.time_limit - row.elapsed)


def _wait_status(row: JobRow) -> int:
    return row.run.exit_code << 8 | row.run.signal if row.run else 0


def job_fields(cluster_name: Callable[[], str], unit: str | None) -> Fields[JobRow]:
    """`cluster_name` is called once the jobs have been fetched. `unit` is the one that sizes are shown in, if any."""
    fields: list[Field[JobRow]] = [
        Field("a", "Account", "ACCOUNT", lambda row: row.slurm.account or NULL),
        Field("A", "JobID", "JOBID", attrgetter("raw_id")),
        Field("b", "tres-per-node gres", "TRES_PER_NODE", lambda row: details.gres_per_node(row) or "N/A"),
        Field("B", "BatchHost", "EXEC_HOST", lambda row: row.nodes[0] if row.run else "n/a"),
        Field("c", "MinCpus", "MIN_CPUS", details.least_cpus),
        Field("C", "NumCPUs", "CPUS", attrgetter("cpus")),
        Field("d", "MinTmpDisk", "MIN_TMP_DISK", "0"),
        Field("D", "NumNodes", "NODES", attrgetter("node_count")),
        _time("e", "EndTime", "END_TIME", attrgetter("expected_end")),
        Field("E", "Dependency", "DEPENDENCY", lambda row: row.job.dependency or NULL),
        Field("f", "Feature", "FEATURES", lambda row: row.slurm.constraint or NULL),
        Field("F", "ArrayJobID", "ARRAY_JOB_ID", attrgetter("array_id")),
        Field("g", "GroupName", "GROUP", lambda row: unix_user(row.request.user).group),
        Field("G", "GroupID", "GROUP", lambda row: unix_user(row.request.user).gid),
        Field("h", "OverSubscribe Shared", "OVER_SUBSCRIBE", lambda row: "NO" if row.request.exclusive else "OK"),
        Field("H", "Sockets", "SOCKETS_PER_NODE", "*"),
        Field("i", "JobArrayID", "JOBID", attrgetter("id"), _id_order),
        Field("I", "Cores", "CORES_PER_SOCKET", "*"),
        Field("j", "Name", "NAME", lambda row: row.job.name or NULL),
        Field("J", "Threads", "THREADS_PER_CORE", "*"),
        Field("k", "Comment", "COMMENT", lambda row: row.slurm.comment or NULL),
        Field("K", "ArrayTaskID", "ARRAY_TASK_ID", lambda row: row.indices or "N/A", _id_order),
        _length("l", "TimeLimit", "TIME_LIMIT", attrgetter("request.time_limit")),
        _length("L", "TimeLeft", "TIME_LEFT", _time_left),
        Field("m", "MinMemory", "MIN_MEMORY", lambda row: details.least_memory(row, unit), lambda row: row.size[1]),
        _length("M", "TimeUsed", "TIME", attrgetter("elapsed")),
        Field("n", "ReqNodes", "REQ_NODES", lambda row: fold_hosts(row.request.nodelist)),
        Field("N", "NodeList", "NODELIST", attrgetter("node_list"), lambda row: list(map(natural_order, row.nodes))),
        Field("o", "Command", "COMMAND", details.command),
        Field("O", "Contiguous", "CONTIGUOUS", "0"),
        Field("p", "Priority", "PRIORITY", lambda row: f"{row.priority / _HIGHEST_PRIORITY:.14f}", _priority_order),
        Field("P", "Partition", "PARTITION", attrgetter("partition")),
        Field("q", "QOS", "QOS", lambda row: row.slurm.qos or NULL),
        Field("Q", "PriorityLong", "PRIORITY", attrgetter("priority"), _priority_order),
        Field("r", "Reason", "REASON", attrgetter("job.reason")),
        Field("R", "ReasonList", "NODELIST(REASON)", _nodes_or_reason),
        Field("s", "SelectJobInfo", "", ""),
        _time("S", "StartTime", "START_TIME", attrgetter("expected_start")),
        Field("t", "StateCompact", "ST", lambda row: STATES[row.job.state]),
        Field("T", "State", "STATE", attrgetter("job.state")),
        Field("u", "UserName", "USER", attrgetter("request.user")),
        Field("U", "UserID", "UID", lambda row: unix_user(row.request.user).uid),
        Field("v", "Reservation", "RESERVATION", lambda row: row.slurm.reservation or NULL),
        _time("V", "SubmitTime", "SUBMIT_TIME", attrgetter("submitted_at")),
        _option("w", "WCKey", "WCKEY", "wckey"),
        _option("W", "Licenses", "LICENSES", "licenses"),
        Field("x", "ExcNodes", "EXC_NODES", lambda row: fold_hosts(row.request.exclude)),
        Field("X", "CoreSpec", "CORE_SPEC", "N/A"),
        Field("y", "Nice", "NICE", lambda row: -row.request.priority),
        Field(
            "Y", "SchedNodes", "SCHEDNODES", lambda row: fold_hosts(dict.fromkeys(row.job.planned_nodes or ())) or NULL
        ),
        Field("z", "SCT", "S:C:T", "*:*:*"),
        Field("Z", "WorkDir", "WORK_DIR", lambda row: row.request.workdir or NULL),
        _time("", "AccrueTime", "ACCRUE_TIME", attrgetter("eligible_at")),
        Field("", "AllocNodes", "ALLOC_NODES", lambda row: row.slurm.submit_host or NULL),
        Field("", "BatchFlag", "BATCH_FLAG", lambda row: int(row.is_batch)),
        Field("", "Cluster", "CLUSTER", lambda _: cluster_name()),
        Field("", "Container", "CONTAINER", lambda row: row.request.image or NULL),
        Field("", "cpus-per-task", "CPUS_PER_TASK", lambda row: row.slurm.cpus_per_task or 1),
        Field("", "cpus-per-tres", "CPUS_PER_TRES", lambda row: details.gpus(row.slurm.cpus_per_gpu) or "N/A"),
        _time("", "Deadline", "DEADLINE", attrgetter("request.deadline")),
        _time("", "EligibleTime", "ELIGIBLE_TIME", attrgetter("eligible_at")),
        Field("", "exit_code", "EXIT_CODE", _wait_status),
        _time("", "LastSchedEval", "LAST_SCHED_EVAL", lambda row: row.started_at or row.submitted_at),
        Field("", "MaxCPUs", "MAX_CPUS", attrgetter("cpus")),
        Field("", "MaxNodes", "MAX_NODES", attrgetter("request.max_nodes")),
        Field("", "mem-per-tres", "MEM_PER_TRES", lambda row: details.gpus(row.slurm.mem_per_gpu) or "N/A"),
        _length("", "MinTime", "TIME_MIN", lambda row: row.slurm.time_min_seconds or 0),
        _option("", "Network", "NETWORK", "network"),
        Field("", "NTPerNode", "NTASKS_PER_NODE", lambda row: row.slurm.ntasks_per_node or 0),
        Field("", "NumTasks", "TASKS", attrgetter("request.tasks")),
        Field(
            "",
            "PendingTime",
            "PENDING_TIME",
            lambda row: (row.started_at or row.ended_at or row.now) - row.submitted_at,
        ),
        _time("", "PreemptTime", "PREEMPT_TIME", details.preempted_at),
        _option("", "Prefer", "PREFER", "prefer"),
        Field("", "Requeue", "REQUEUE", lambda row: int(row.request.resumable)),
        Field("", "RestartCnt", "RESTART_COUNT", attrgetter("restarts")),
        *(_file(name, position) for position, name in enumerate(("StdIn", "StdOut", "StdErr"))),
        Field("", "tres-alloc tres", "TRES_ALLOC", lambda row: ",".join(tres(*row.size, unit=unit))),
        Field("", "tres-bind", "TRES_BIND", lambda row: row.slurm.options.get("gpu-bind") or "N/A"),
        Field("", "tres-per-job", "TRES_PER_JOB", lambda row: details.gpus(row.slurm.gpus) or "N/A"),
        Field("", "tres-per-task", "TRES_PER_TASK", lambda row: details.gpus(row.slurm.gpus_per_task) or "N/A"),
        *by_name({"admin_comment": "ADMIN_COMMENT", "system_comment": "SYSTEM_COMMENT", "MCSLabel": "MCSLABEL"}, NULL),
        *by_name({"BurstBuffer": "BURST_BUFFER", "BurstBufferState": "BURST_BUFFER_STATE"}, NULL),
        *by_name({"ClusterFeature": "CLUSTER_FEATURES", "ContainerID": "CONTAINER_ID", "Extra": "EXTRA"}, NULL),
        *by_name({"LicensesAlloc": "LICENSES_ALLOC", "ResvPorts": "RESV_PORTS"}, NULL),
        *by_name({"AllocSID": "ALLOC_SID", "AssocID": "ASSOC_ID", "DerivedEC": "DERIVED_EC", "Reboot": "REBOOT"}, "0"),
        *by_name({"BoardsPerNode": "BOARDS_PER_NODE", "NTPerBoard": "NTASKS_PER_BOARD"}, "0"),
        *by_name({"ReqSwitch": "REQ_SWITCH", "SPerBoard": "SOCKETS_PER_BOARD"}, "0"),
        *by_name({"DelayBoot": "DELAY_BOOT", "Wait4Switch": "WAIT4SWITCH"}, "0:00"),
        *by_name({"HetJobID": "HET_JOB_ID", "HetJobIDSet": "HET_JOB_ID_SET", "HetJobOffset": "HET_JOB_OFFSET"}, "N/A"),
        *by_name({"NTPerCore": "NTASKS_PER_CORE", "NTPerSocket": "NTASKS_PER_SOCKET", "SLUID": "SLUID"}, "N/A"),
        *by_name({"ResizeTime": "RESIZE_TIME", "tres-freq": "TRES_FREQ", "tres-per-socket": "TRES_PER_SOCKET"}, "N/A"),
        *by_name({"SegmentSize": "SEGMENT_SIZE"}, "N/A"),
        *by_name({"Origin": "ORIGIN", "OriginRaw": "ORIGIN_RAW"}, "NA"),
        *by_name({"SiblingsActive": "ACTIVE_SIBLINGS", "SiblingsActiveRaw": "ACTIVE_SIBLINGS_RAW"}, "NA"),
        *by_name({"SiblingsViable": "VIABLE_SIBLINGS", "SiblingsViableRaw": "VIABLE_SIBLINGS_RAW"}, "NA"),
        *by_name({"Profile": "PROFILE"}, "NotSet"),
        *by_name({"CronJob": "CRON_JOB"}, "No"),
    ]
    return Fields("job", fields, all_letters="abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ")


def _step_order(step: StepRow) -> tuple[int, int, float]:
    return *_id_order(step.of), int(step.number) if step.number.isdecimal() else math.inf


def _gres_on_each_node(step: StepRow) -> str:
    return details.gpus(step.gpus // max(1, len(step.nodes))) or NULL


def step_fields(cluster_name: Callable[[], str]) -> Fields[StepRow]:
    """`cluster_name` is called once the jobs have been fetched."""
    fields: list[Field[StepRow]] = [
        Field("A", "NumTasks", "TASKS", attrgetter("tasks")),
        Field("b", "tres-per-node gres", "TRES_PER_JOB", _gres_on_each_node),
        Field("i", "StepID", "STEPID", attrgetter("id"), _step_order),
        Field("j", "StepName Name", "NAME", attrgetter("name")),
        Field(
            "l",
            "TimeLimit",
            "TIME_LIMIT",
            lambda step: _duration(step.time_limit),
            lambda step: _endless(step.time_limit),
        ),
        Field("M", "TimeUsed", "TIME", lambda step: _duration(step.elapsed), attrgetter("elapsed")),
        Field("N", "Nodes NodeList", "NODELIST", lambda step: fold_hosts(step.nodes)),
        Field("P", "Partition", "PARTITION", attrgetter("of.partition")),
        Field("S", "StartTime", "START_TIME", lambda step: moment(step.started_at), attrgetter("started_at")),
        Field("u", "UserName", "USER", attrgetter("of.request.user")),
        Field("U", "UserID", "UID", lambda step: unix_user(step.of.request.user).uid),
        Field("", "ArrayJobID", "ARRAY_JOB_ID", lambda step: step.of.slurm.array_job_id or "0"),
        Field("", "ArrayTaskID", "ARRAY_TASK_ID", lambda step: step.of.indices or "N/A"),
        Field("", "Cluster", "CLUSTER", lambda _: cluster_name()),
        Field("", "JobID", "JOBID", attrgetter("of.job.id")),
        Field("", "NumCPUs", "NUM_CPUS", attrgetter("cpus")),
        Field("", "StepState", "STATE", attrgetter("state")),
        Field("", "tres-per-step", "TRES_PER_STEP", lambda step: details.gpus(step.gpus) or NULL),
        *by_name({"CPUFreq": "CPU_FREQ"}, "Unknown-Unknown:Unknown"),
        *by_name({"Container": "CONTAINER", "ContainerID": "CONTAINER_ID", "Network": "NETWORK"}, NULL),
        *by_name({"ResvPort ResvPorts": "RESERVED_PORTS", "cpus-per-tres": "CPUS_PER_TRES"}, NULL),
        *by_name({"mem-per-tres": "MEM_PER_TRES", "tres-bind": "TRES_BIND", "tres-freq": "TRES_FREQ"}, NULL),
        *by_name({"tres-per-socket": "TRES_PER_SOCKET", "tres-per-task": "TRES_PER_TASK"}, NULL),
    ]
    return Fields("job step", fields, all_letters="bijluAMNPSU")
