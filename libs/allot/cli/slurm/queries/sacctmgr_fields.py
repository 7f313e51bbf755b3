"""Every field that sacctmgr can show. A field that does not belong to a line's kind of entity is empty."""

from collections.abc import Callable
from typing import NamedTuple

from allot.cli.slurm.queries.accounts import ROOT, Entry
from allot.cli.slurm.reports.ruled import Column
from allot_protocol.views.slurm import SlurmNames
from allot_protocol.views.slurm_reports import Associations, SlurmUser

_LIMITS = {
    "GrpJobs": 7,
    "GrpJobsAccrue": 13,
    "GrpCPUs": 8,
    "GrpCPUMins": 11,
    "GrpCPURunMins": 13,
    "GrpMem": 7,
    "GrpNodes": 8,
    "GrpSubmit GrpSubmitJobs": 9,
    "GrpTRESMins": 13,
    "GrpTRESRunMins": 13,
    "GrpWall": 11,
    "MaxJobs": 7,
    "MaxJobsAccrue": 13,
    "MaxCPUs MaxCPUsPerJob": 8,
    "MaxCPUMins MaxCPUMinsPerJob": 11,
    "MaxNodes MaxNodesPerJob": 8,
    "MaxSubmit MaxSubmitJobs": 9,
    "MaxTRES MaxTRESPerJob": 13,
    "MaxTRESPerNode": 14,
    "MaxTRESMins MaxTRESMinsPerJob": 13,
    "MaxWall MaxWallDurationPerJob": 11,
    "MinTRES MinTRESPerJob": 13,
    **{f"MaxTRESP{short} MaxTRESPer{whom}": 13 for short, whom in (("U", "User"), ("A", "Account"))},
    **{f"MaxJobsP{short} MaxJobsPer{whom}": 9 for short, whom in (("U", "User"), ("A", "Account"))},
    **{f"MaxJobsAccrueP{short} MaxJobsAccruePer{whom}": 15 for short, whom in (("U", "User"), ("A", "Account"))},
    **{f"MaxTRESRunMinsP{short} MaxTRESRunMinsPer{whom}": 17 for short, whom in (("U", "User"), ("A", "Account"))},
    "MaxSubmitPU MaxSubmitJobsPU MaxSubmitJobsPerUser": 11,
    "MaxSubmitPA MaxSubmitJobsPA MaxSubmitJobsPerAccount": 11,
    "MaxCPUsPU MaxCPUsPerUser": 9,
    "MaxNodesPU MaxNodesPerUser": 10,
    "MinCPUs MinCPUsPerJob": 8,
    "MinPrioThres MinPrioThreshold": 12,
    "LimitFactor": 11,
    "UsageThres UsageThreshold": 10,
}
_OTHERS = {
    "Partition": 10,
    "Preempt": 10,
    "PreemptExemptTime": 19,
    "Flags": 40,
    "LFT": 6,
    "RGT": 6,
    "Lineage": 20,
    "QOS_RAW QosRaw QOSLevelRaw WithRawQOSLevel": 10,
    "Class Classification": 9,
    "Comment": 20,
    "Features": 20,
    "ControlHost": 15,
    "ControlPort": 12,
    "RPC": 5,
    "Federation": 10,
    "FedState": 12,
    "FedStateRaw": 11,
    "NodeCount": 9,
    "NodeNames": 20,
    "PluginIDSelect": 14,
    "TRES": 20,
    "WCKey": 10,
}
"""With `_LIMITS`, the fields that Allot has no value for. Each has its header, any other names, and its width."""


class Line(NamedTuple):
    """One line of a report, with the entities that it is about."""

    account: Entry | None = None
    association: Entry | None = None
    user: SlurmUser | None = None
    qos: str | None = None
    tres: tuple[str, str, int] | None = None
    """A resource's type, name and id."""


def _of_association(value: Callable[[Entry], object]) -> Callable[[Line], object]:
    return lambda line: value(line.association) if line.association else ""


def _of_account(value: Callable[[Entry], str]) -> Callable[[Line], str]:
    return lambda line: value(entry) if (entry := line.account or line.association) else ""


def _of_qos(value: str) -> Callable[[Line], str]:
    return lambda line: value if line.qos else ""


def fields(site: SlurmNames, people: Associations, *, as_tree: bool) -> list[Column[Line]]:
    """Return the fields in the order in which abbreviations are tried."""
    every_qos = ",".join(sorted(each.name for each in site.qos))

    def account(entry: Entry) -> str:
        return " " * (len(entry.lineage) * as_tree) + entry.account.account

    def coordinated(line: Line) -> str:
        if line.user:
            return ",".join(each.account for each in people.accounts if line.user.user in each.coordinators)
        return ",".join(line.account.account.coordinators) if line.account else ""

    def description(line: Line) -> str:
        return line.qos or _of_account(lambda entry: entry.account.budget or "default root account")(line)

    def cap(entry: Entry) -> str:
        return "" if entry.user or entry.account.cap is None else f"gres/gpu={entry.account.cap}"

    def parent(entry: Entry) -> str:
        return entry.parent.account.account if entry.parent and not entry.user else ""

    return [
        Column("Account", -20 if as_tree else 10, _of_account(account), "Account Acct"),
        Column(
            "Admin", 9, lambda line: ("None", "Administrator")[line.user.is_admin] if line.user else "", "AdminLevel"
        ),
        Column("Cluster", 10, _of_association(lambda _: site.cluster_name), "Clusters"),
        Column("Coord Accounts", 20, coordinated, "Coordinators"),
        Column("Def Acct", 10, lambda line: (line.user and line.user.default_account) or "", "DefaultAccount"),
        Column("Def QOS", 9, names="DefaultQOS DefQOS"),
        Column("Def WCKey", 10, names="DefaultWCKey"),
        Column("Descr", 20, description, "Description"),
        Column("GraceTime", 10, _of_qos("00:00:00")),
        Column("GrpTRES", 13, _of_association(cap)),
        Column("ID", 6, lambda line: line.tres[2] if line.tres else _of_association(lambda entry: entry.id)(line)),
        Column("Name", 10, lambda line: line.tres[1] if line.tres else line.qos or ""),
        Column("Org", 20, _of_account(lambda entry: entry.account.budget.partition("/")[0] or ROOT), "Organization"),
        Column("ParentID", 8, _of_association(lambda entry: entry.parent.id if entry.parent else 0)),
        Column("ParentName", 10, _of_association(parent)),
        Column("PreemptMode", 11, _of_qos("cluster")),
        Column("Priority", 10, _of_qos("0")),
        Column("QOS", 20, _of_association(lambda _: every_qos), "QOS QosLevel"),
        Column("Share", 9, _of_association(lambda entry: entry.share), "Shares Fairshare"),
        Column("Type", 8, lambda line: line.tres[0] if line.tres else ""),
        Column(
            "User", 10, lambda line: line.user.user if line.user else _of_association(lambda e: e.user)(line), "Users"
        ),
        Column("UsageFactor", 11, _of_qos("1.000000")),
        *(Column[Line](names.split()[0], width, names=names) for names, width in (_OTHERS | _LIMITS).items()),
    ]
