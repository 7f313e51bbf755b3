"""Every field that sacct can show, for a job's row and for a step's."""

from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

from allot.cli.slurm.reports import job_details as details
from allot.cli.slurm.reports.cells import moment, size, tres, unix_user
from allot.cli.slurm.reports.job_rows import BATCH, JobRow, StepRow
from allot.cli.slurm.reports.ruled import Column
from allot.cli.slurm.values.host_lists import fold_hosts
from allot.cli.slurm.values.times import format_duration

USUAL = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
BRIEF = "JobID,State,ExitCode"
LONG = (
    "JobID,JobIDRaw,JobName,Partition,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,MaxRSSNode,MaxRSSTask,"
    "AveRSS,MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,MinCPUTask,AveCPU,NTasks,AllocCPUS,Elapsed,"
    "State,ExitCode,AveCPUFreq,ReqCPUFreqMin,ReqCPUFreqMax,ReqCPUFreqGov,ReqMem,ConsumedEnergy,MaxDiskRead,"
    "MaxDiskReadNode,MaxDiskReadTask,AveDiskRead,MaxDiskWrite,MaxDiskWriteNode,MaxDiskWriteTask,AveDiskWrite,ReqTRES,"
    "AllocTRES,TRESUsageInAve,TRESUsageInMax,TRESUsageInMaxNode,TRESUsageInMaxTask,TRESUsageInMin,TRESUsageInMinNode,"
    "TRESUsageInMinTask,TRESUsageInTot,TRESUsageOutMax,TRESUsageOutMaxNode,TRESUsageOutMaxTask,TRESUsageOutAve,"
    "TRESUsageOutTot"
)
DETAILS = frozenset(("Comment", "Container", "SubmitLine", "WCKey", "WorkDir", "Licenses", "StdIn", "StdOut", "StdErr"))
"""The fields for which the site must be asked for each job's details."""
_BLANK = {
    "AdminComment": 15,
    "AssocID": 7,
    "AveCPU": 10,
    "AveCPUFreq": 10,
    "AveDiskRead": 14,
    "AveDiskWrite": 14,
    "AvePages": 10,
    "AveRSS": 10,
    "AveVMSize": 10,
    "BlockID": 16,
    "ConsumedEnergy": 14,
    "ConsumedEnergyRaw": 17,
    "Flags": 19,
    "Layout": 9,
    "MaxDiskRead": 12,
    "MaxDiskReadNode": 15,
    "MaxDiskReadTask": 15,
    "MaxDiskWrite": 12,
    "MaxDiskWriteNode": 16,
    "MaxDiskWriteTask": 16,
    "MaxPages": 8,
    "MaxPagesNode": 12,
    "MaxPagesTask": 14,
    "MaxVMSize": 10,
    "MaxVMSizeNode": 14,
    "MaxVMSizeTask": 14,
    "McsLabel": 12,
    "MinCPU": 10,
    "MinCPUNode": 10,
    "MinCPUTask": 10,
    "QOSRAW": 6,
    "ReservationId": 8,
    "SystemComment": 15,
    "WCKeyID": 10,
    **{f"TRESUsageIn{figure}": 14 for figure in ("Ave", "Max", "Min", "Tot")},
    **{f"TRESUsageOut{figure}": 15 for figure in ("Ave", "Max", "Min", "Tot")},
    **{f"TRESUsageIn{figure}": 18 for figure in ("MaxNode", "MaxTask", "MinNode", "MinTask")},
    **{f"TRESUsageOut{figure}": 19 for figure in ("MaxNode", "MaxTask", "MinNode", "MinTask")},
}
"""The fields that Allot does not measure, with their widths."""
_LATER_BLANK = {"Extra": 14, "FailedNode": 10, "SegmentSize": 11, "SLUID": 14, "OriginalSLUID": 14}
_ENDED_BY_ITSELF = ("COMPLETED", "FAILED", "OUT_OF_MEMORY")

Row = JobRow | StepRow


class Style(NamedTuple):
    """What the fields need to know beside their row."""

    cluster_name: str = ""
    unit: str | None = None
    """The unit in which all sizes are shown."""
    keeps_units: bool = False
    cut_to: tuple[int, int] | None = None
    """With `--truncate`, the period to which starts and ends are confined."""
    highest_step: Callable[[JobRow], str] = lambda _: "0:0"
    """Gives the highest exit code among a job's steps."""


def state_of(row: JobRow) -> str:
    return row.run.state if row.run else row.job.state


def _column(
    header: str,
    width: int,
    of_job: Callable[[JobRow], object] | str,
    of_step: Callable[[StepRow], object] | str = "",
) -> Column[Row]:
    def value(row: Row) -> object:
        if isinstance(row, StepRow):
            return of_step if isinstance(of_step, str) else of_step(row)
        return of_job if isinstance(of_job, str) else of_job(row)

    return Column(header, width, value)


def _state(row: JobRow) -> str:
    state, by = state_of(row), row.job.cancelled_by
    return f"{state} by {unix_user(by).uid}" if by and state == "CANCELLED" else state


def _exit_code(row: JobRow) -> str:
    """A job that was stopped has 0:0, and its batch step tells how the script ended."""
    return f"{row.run.exit_code}:{row.run.signal}" if row.run and row.run.state in _ENDED_BY_ITSELF else "0:0"


def _waited(row: JobRow) -> int:
    return max(0, (row.started_at or row.ended_at or row.now) - row.eligible_at) if row.eligible_at else 0


def _reason(row: JobRow) -> str:
    """Slurm keeps only a reason that is neither of the two ordinary ones."""
    return "None" if row.run or row.job.reason in ("Priority", "Resources") else row.job.reason


def _limit(row: JobRow, written: Callable[[int], object]) -> object:
    return written(row.request.time_limit) if row.request.time_limit else "UNLIMITED"


def _peak(step: StepRow) -> int | None:
    return step.of.run.peak_memory if step.number == BATCH and step.of.run else None


def _time_fields(style: Style) -> list[Column[Row]]:
    def within(time: int | None) -> int | None:
        return (time and style.cut_to and min(max(time, style.cut_to[0]), style.cut_to[1])) or time

    def end(row: Row) -> int | None:
        return within(row.ended_at or (style.cut_to[1] if style.cut_to and row.started_at else None))

    def elapsed(row: Row) -> int:
        return (
            max(0, (end(row) or 0) - (within(row.started_at) or 0)) if style.cut_to and row.started_at else row.elapsed
        )

    def step_start(step: StepRow) -> str:
        return moment(step.started_at)

    return [
        Column("CPUTime", 10, lambda row: format_duration(elapsed(row) * row.cpus)),
        Column("CPUTimeRAW", 10, lambda row: elapsed(row) * row.cpus),
        Column("Elapsed", 10, lambda row: format_duration(elapsed(row))),
        Column("ElapsedRaw", 10, elapsed),
        _column("Eligible", 19, lambda row: moment(row.eligible_at, "Unknown"), step_start),
        Column("End", 19, lambda row: moment(end(row), "Unknown")),
        _column("Reserved", 10, lambda row: format_duration(_waited(row))),
        _column("ResvCPU", 10, lambda row: format_duration(_waited(row) * row.request.cpus)),
        _column("ResvCPURAW", 10, lambda row: _waited(row) * row.request.cpus),
        Column("Start", 19, lambda row: moment(within(row.started_at), "None" if row.ended_at else "Unknown")),
        _column("Submit", 19, lambda row: moment(row.submitted_at), step_start),
        _column("Timelimit", 10, lambda row: _limit(row, format_duration)),
        _column("TimelimitRaw", 10, lambda row: _limit(row, lambda seconds: -(-seconds // 60))),
        *(Column[Row](name, 10, "00:00:00") for name in ("Suspended", "SystemCPU", "TotalCPU", "UserCPU")),
    ]


def _size_fields(style: Style) -> list[Column[Row]]:
    unit = style.unit or ("M" if style.keeps_units else None)

    def listed(cpus: int, memory: int, nodes: int, gpus: int, *, billing: bool = True) -> str:
        return ",".join(sorted(tres(cpus, memory, nodes, gpus, billing=billing, unit=unit)))

    def peak(step: StepRow) -> str:
        held = _peak(step)
        return size(held // 1024, "K", style.unit or ("K" if style.keeps_units else None)) if held else ""

    def step_nodes(step: StepRow) -> int:
        return len(step.nodes)

    def asked(row: JobRow) -> str:
        return listed(row.request.cpus, row.request.memory, row.request.nodes, row.request.gpus)

    return [
        *(Column[Row](name, 10, attrgetter("cpus")) for name in ("AllocCPUS", "NCPUS")),
        _column("AllocNodes", 10, lambda row: len(row.nodes), step_nodes),
        _column(
            "AllocTRES",
            10,
            lambda row: listed(*row.size) if row.run else "",
            lambda step: listed(step.cpus, step.memory, len(step.nodes), step.gpus, billing=False),
        ),
        _column("MaxRSS", 10, "", peak),
        _column("MaxRSSNode", 10, "", lambda step: step.nodes[0] if _peak(step) else ""),
        _column("MaxRSSTask", 10, "", lambda step: "0" if _peak(step) else ""),
        _column("NNodes", 8, attrgetter("node_count"), step_nodes),
        _column("NodeList", 15, lambda row: row.node_list or "None assigned", lambda step: fold_hosts(step.nodes)),
        _column("NTasks", 8, "", attrgetter("tasks")),
        Column("ReqCPUFreq", 10, "Unknown"),
        *(Column[Row](f"ReqCPUFreq{which}", 13, "Unknown") for which in ("Gov", "Max", "Min")),
        _column("ReqCPUS", 8, attrgetter("request.cpus"), attrgetter("cpus")),
        _column("ReqMem", 10, lambda row: size(row.request.memory, "M", unit)),
        _column("ReqNodes", 8, attrgetter("request.nodes"), step_nodes),
        _column("ReqTRES", 10, asked),
    ]


def usual_fields(style: Style) -> list[Column[Row]]:
    """Return the fields that `all` stands for, in the order in which abbreviations are tried."""
    fields: list[Column[Row]] = [
        _column("Account", 10, lambda row: row.slurm.account or "", lambda step: step.of.slurm.account or ""),
        Column("Cluster", 10, style.cluster_name),
        _column("Comment", 14, lambda row: row.slurm.comment or ""),
        _column("Constraints", 19, lambda row: row.slurm.constraint or ""),
        _column("Container", 19, lambda row: row.request.image or ""),
        _column("DBIndex", -10, attrgetter("job.id"), attrgetter("of.job.id")),
        _column("DerivedExitCode", 15, style.highest_step),
        _column("ExitCode", 8, _exit_code, lambda step: f"{step.exit_code}:{step.signal}"),
        _column("GID", 6, lambda row: unix_user(row.request.user).gid),
        _column("Group", 9, lambda row: unix_user(row.request.user).group),
        Column("JobID", -12, attrgetter("id")),
        _column("JobIDRaw", -12, attrgetter("raw_id"), lambda step: f"{step.of.job.id}.{step.number}"),
        _column("JobName", 10, attrgetter("job.name"), attrgetter("name")),
        _column("Partition", 10, attrgetter("partition")),
        _column("Priority", 10, attrgetter("priority")),
        _column("QOS", 10, lambda row: row.slurm.qos or ""),
        _column("Reason", 22, _reason),
        _column("Reservation", 20, lambda row: row.slurm.reservation or ""),
        _column("State", 10, _state, attrgetter("state")),
        _column("SubmitLine", 20, lambda row: row.slurm.submit_line or ""),
        _column("UID", 6, lambda row: unix_user(row.request.user).uid),
        _column("User", 9, attrgetter("request.user")),
        _column("WCKey", 10, lambda row: row.slurm.options.get("wckey", "")),
        _column("WorkDir", 20, lambda row: row.request.workdir or ""),
        *_time_fields(style),
        *_size_fields(style),
        *(Column[Row](name, width) for name, width in _BLANK.items()),
    ]
    return sorted(fields, key=lambda field: field.header.lower())


def every_field(style: Style) -> list[Column[Row]]:
    """Return the usual fields, and then those that later releases of Slurm have added or renamed."""
    usual = {field.header: field for field in usual_fields(style)}
    renamed = {"Planned": "Reserved", "PlannedCPU": "ResvCPU", "PlannedCPURAW": "ResvCPURAW", "QOSREQ": "QOS"}

    def file(name: str, position: int) -> Column[Row]:
        return _column(name, 20, lambda row: (details.files(row) or [""] * 3)[position])

    return [
        *usual.values(),
        *(usual[old]._replace(header=new) for new, old in (renamed | {"ReqReservation": "Reservation"}).items()),
        _column("Licenses", 10, lambda row: row.slurm.options.get("licenses", "")),
        _column("Restarts", 8, attrgetter("restarts")),
        *(file(name, position) for position, name in enumerate(("StdIn", "StdOut", "StdErr"))),
        *(Column[Row](name, width) for name, width in _LATER_BLANK.items()),
    ]
