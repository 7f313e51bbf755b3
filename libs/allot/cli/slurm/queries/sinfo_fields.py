"""Every field that sinfo can show for a set of like nodes, and which fields keep nodes on separate lines."""

from collections.abc import Callable
from datetime import timedelta
from typing import NamedTuple

from allot.cli.slurm.programs import VERSION
from allot.cli.slurm.reports import nodes as text
from allot.cli.slurm.reports.aligned import Field, Fields, by_name
from allot.cli.slurm.reports.cells import NULL, moment, unix_user
from allot.cli.slurm.values.host_lists import fold_hosts, natural_order
from allot.cli.slurm.values.times import format_short_duration
from allot_protocol.views.slurm import Partition, SlurmNames
from allot_protocol.views.slurm_reports import SlurmNode

SUMS = frozenset("ACDFN")
"""The letters of the fields that add up the nodes of a line. Nodes that differ in any other get separate lines."""
RANGES = frozenset("cmYz")
"""The letters of the fields that show the least value of a line with a plus, unless `--exact` is given."""
_STATE_ORDER = ("DOWN", "IDLE", "ALLOCATED", "MIXED")


class Line(NamedTuple):
    """The nodes that share one line of the report, and the first partition that they were found in."""

    partition: Partition
    nodes: list[SlurmNode]


def _of_node(letter: str, names: str, header: str, value: Callable[[SlurmNode], object]) -> Field[Line]:
    return Field(letter, names, header, lambda line: str(value(line.nodes[0])) if line.nodes else "n/a")


def _state(letter: str, names: str, header: str, value: Callable[[SlurmNode], str]) -> Field[Line]:
    def order(line: Line) -> list[tuple[list[str], int]]:
        return [(node.flags, ("UNKNOWN", *_STATE_ORDER).index(node.state)) for node in line.nodes[:1]]

    return _of_node(letter, names, header, value)._replace(order=order)


def _range(letter: str, names: str, header: str, value: Callable[[SlurmNode], int], form: str = "{}") -> Field[Line]:
    def written(line: Line) -> str:
        values = set(map(value, line.nodes))
        return form.format(f"{min(values, default=0)}{'+' * (len(values) > 1)}")

    return Field(letter, names, header, written, lambda line: min(map(value, line.nodes), default=0))


def _limit(length: timedelta | None, otherwise: str) -> str:
    return format_short_duration(int(length.total_seconds())) if length else otherwise


def _is_in_service(node: SlurmNode) -> bool:
    return not node.flags and node.state not in ("DOWN", "UNKNOWN")


def _node_counts(line: Line) -> list[int]:
    busy = sum(map(text.is_busy, line.nodes))
    idle = sum(_is_in_service(node) and not text.is_busy(node) for node in line.nodes)
    return [busy, idle, len(line.nodes) - busy - idle, len(line.nodes)]


def _cpu_counts(line: Line) -> str:
    used, total = sum(node.used_cpus for node in line.nodes), sum(node.cpus for node in line.nodes)
    idle = sum(node.cpus - node.used_cpus for node in line.nodes if _is_in_service(node))
    return f"{used}/{idle}/{total - used - idle}/{total}"


def _drainer(node: SlurmNode) -> str:
    return f"{node.reason_by}({unix_user(node.reason_by).uid})" if node.reason_by else "Unknown"


def _first_node(line: Line) -> list[list[tuple[str, int]]]:
    return [natural_order(node.name) for node in line.nodes[:1]]


def node_fields(site: Callable[[], SlurmNames]) -> Fields[Line]:
    """`site` is called once the nodes have been fetched."""
    fields: list[Field[Line]] = [
        Field("a", "Available", "AVAIL", "up"),
        Field("A", "NodeAI", "NODES(A/I)", lambda line: "{}/{}".format(*_node_counts(line))),
        _of_node("b", "features_act", "ACTIVE_FEATURES", lambda node: text.features(node, site())),
        Field("B", "MaxCPUsPerNode", "MAX_CPUS_PER_NODE", "UNLIMITED"),
        _range("c", "CPUs", "CPUS", lambda node: node.cpus),
        Field("C", "CPUsState", "CPUS(A/I/O/T)", _cpu_counts),
        Field("d", "Disk", "TMP_DISK", "0"),
        Field("D", "Nodes", "NODES", lambda line: len(line.nodes)),
        Field("e", "FreeMem", "FREE_MEM", "N/A"),
        _of_node("E", "Reason", "REASON", lambda node: node.reason or "none"),
        _of_node("f", "Features", "AVAIL_FEATURES", lambda node: text.features(node, site())),
        Field("F", "NodeAIOT", "NODES(A/I/O/T)", lambda line: "/".join(map(str, _node_counts(line)))),
        Field("g", "Groups", "GROUPS", "all"),
        _of_node("G", "Gres", "GRES", text.gres),
        Field("h", "OverSubscribe Share", "OVERSUBSCRIBE", "NO"),
        _of_node("H", "TimeStamp", "TIMESTAMP", lambda node: moment(node.reason_at, "Unknown")),
        Field("i", "Reservation", "RESERVATION", ""),
        Field("I", "PriorityJobFactor", "PRIO_JOB_FACTOR", "1"),
        Field("l", "Time", "TIMELIMIT", lambda line: _limit(line.partition.max_time, "infinite")),
        Field("L", "DefaultTime", "DEFAULTTIME", lambda line: _limit(line.partition.default_time, "n/a")),
        _range("m", "Memory", "MEMORY", lambda node: node.memory),
        Field("M", "PreemptMode", "PREEMPT_MODE", "REQUEUE"),
        _of_node("n", "NodeHost", "HOSTNAMES", lambda node: node.name)._replace(order=_first_node),
        Field("N", "NodeList", "NODELIST", lambda line: fold_hosts(node.name for node in line.nodes), _first_node),
        _of_node("o", "NodeAddr", "NODE_ADDR", lambda node: node.address or node.name),
        Field("O", "CPUsLoad", "CPU_LOAD", "N/A"),
        Field("p", "PriorityTier Priority", "PRIO_TIER", "1"),
        Field("P", "Partition", "PARTITION", lambda line: line.partition.name + "*" * line.partition.is_default),
        Field("r", "Root", "ROOT", "no"),
        Field("R", "PartitionName", "PARTITION", lambda line: line.partition.name),
        Field("s", "Size", "JOB_SIZE", "1-infinite"),
        Field("S", "AllocNodes", "ALLOCNODES", "all"),
        _state("t", "StateCompact", "STATE", lambda node: text.state(node, short=True)),
        _state("T", "StateLong", "STATE", text.state),
        _of_node("u", "User", "USER", lambda node: node.reason_by or "Unknown"),
        _of_node("U", "UserLong", "USER", _drainer),
        Field("v", "Version", "VERSION", VERSION),
        Field("V", "Cluster", "CLUSTER", "N/A"),
        Field("w", "Weight", "WEIGHT", "1"),
        Field("X", "Sockets", "SOCKETS", "1"),
        _range("Y", "Cores", "CORES", lambda node: node.cpus),
        _range("z", "SocketCoreThread", "S:C:T", lambda node: node.cpus, "1:{}:1"),
        Field("Z", "Threads", "THREADS", "1"),
        _of_node("", "AllocMem", "ALLOCMEM", lambda node: node.used_memory),
        _of_node("", "GresUsed", "GRES_USED", text.used_gres),
        _state("", "StateComplete", "STATECOMPLETE", lambda node: text.whole_state(node).lower()),
        *by_name({"Comment": "COMMENT", "Extra": "EXTRA"}, NULL),
        *by_name({"Port": "PORT"}, "0"),
    ]
    return Fields("node", fields, all_letters="abcdefghlmnoprstuvwzABCDEFGHILMNOPRSTUVXYZ")
