"""`sinfo`, which lists the partitions and the states of their nodes."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from allot.cli.common.tables import printable
from allot.cli.slurm.common.command_line import Given
from allot.cli.slurm.common.options import Command, hint, honoured, refused
from allot.cli.slurm.common.session import SlurmError, connect
from allot.cli.slurm.queries.sinfo_fields import RANGES, SUMS, Line, node_fields
from allot.cli.slurm.reports import options
from allot.cli.slurm.reports.aligned import Column, name_the_cluster, print_rows, repeat
from allot.cli.slurm.reports.nodes import is_busy, nodes_of
from allot.cli.slurm.reports.selection import words
from allot.cli.slurm.values.host_lists import expand_hosts, natural_order
from allot_protocol.views.slurm import SlurmNames
from allot_protocol.views.slurm_reports import SlurmNode

if TYPE_CHECKING:
    from allot.client import Client

COMMAND = Command(
    "sinfo",
    "[OPTIONS]",
    "Lists the partitions, and the states of their nodes.",
    (
        options.CLUSTERS,
        honoured("-d, --dead", "Counts only the nodes that do not answer."),
        honoured("-e, --exact", "Puts nodes on one line only if their CPUs and memory agree too."),
        honoured("-o, --format=FORMAT", 'Chooses the columns by letters, as in "%P %G %t".'),
        honoured("-O, --Format=FIELDS", "Chooses the columns by names, as in partition,gresused:40."),
        hint("-F, --future", "Nodes that have not joined are always shown, as unknown.", since="23.02"),
        options.ITERATE,
        honoured("-R, --list-reasons", "Lists the nodes that take no work, with the reasons."),
        honoured("-l, --long", "Shows more columns."),
        hint("--noconvert", "Memory is always counted in MiB."),
        honoured("-N, --Node", "Prints a line for each node in each partition."),
        honoured("-n, --nodes=HOSTS", "Counts only these nodes.", read=expand_hosts),
        honoured("-h, --noheader", "Prints no header."),
        honoured("-p, --partition=LIST", "Lists only these partitions."),
        refused("-T, --reservation", "Use `allot bookings` and `allot maintenance`."),
        honoured("-r, --responding", "Counts only the nodes that answer."),
        honoured("-S, --sort=LETTERS", "Sorts by these fields. A minus before one reverses it."),
        honoured("-t, --states=LIST", "Counts only the nodes in any of these states, or in all if & joins them."),
        honoured("-s, --summarize", "Prints one line for each partition."),
        honoured("-v, --verbose", "Prints the time before the list."),
        refused("--helpformat", "The letters are Slurm's, and `-o %all` shows them all.", since="23.02"),
        refused("--helpFormat", "The names are Slurm's, and `-O all` shows the main ones.", since="23.02"),
        refused("--helpstate", "The states are Slurm's, and a wrong one has them listed.", since="23.02"),
        *(*options.PARTITIONS_SHOWN, *options.FEDERATION, options.AUTOCOMPLETE),
        *options.as_data("`allot nodes --json`"),
    ),
    variables={
        "SINFO_ALL": "all",
        "SINFO_FEDERATION": "federation",
        "SINFO_FORMAT": "format",
        "SINFO_LOCAL": "local",
        "SINFO_PARTITION": "partition",
        "SINFO_SORT": "sort",
        "SLURM_CLUSTERS": "clusters",
    },
)
_FORMATS = {
    "summarize": ("%9P %.5a %.10l %.16F %N",) * 2,
    "Node": ("%8N  %.6D %.9P %6t", "%8N  %.6D %.9P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E"),
    "list-reasons": ("%20E %9u %19H %N", "%20E %12U %19H %6t %N"),
    None: ("%9P %.5a %.10l %.6D %.6t %N", "%9P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N"),
}
"""The usual and the long format of each kind of report. The columns of names are widened to fit."""
_STATES: dict[str, Callable[[SlurmNode], bool]] = {
    "alloc allocated": is_busy,
    "mix mixed": lambda node: node.state == "MIXED",
    "idle": lambda node: node.state == "IDLE",
    "down": lambda node: node.state == "DOWN",
    "unk unknown": lambda node: node.state == "UNKNOWN",
    "drain": lambda node: "DRAIN" in node.flags,
    "drained": lambda node: "DRAIN" in node.flags and not is_busy(node),
    "drng draining": lambda node: "DRAIN" in node.flags and is_busy(node),
    "maint": lambda node: "MAINTENANCE" in node.flags,
    "no_respond": lambda node: "NOT_RESPONDING" in node.flags,
    "all": lambda _: True,
    "blocked cloud comp completing fail failing futr future npc perfctrs planned power_down powered_down powering_down "
    "powering_up reboot reboot^ reboot_issued reboot_requested resv reserved": lambda _: False,
}


def main(given: Given) -> int:
    if given.arguments:
        raise SlurmError(f"Unrecognized option: {printable(given.arguments[0])}")
    report = _Report(given)
    with connect() as client:
        repeat(given, lambda: report.print(client))
    return 0


class _Report:
    """What one command line asks for."""

    _site: SlurmNames

    def __init__(self, given: Given) -> None:
        kind = next((name for name in _FORMATS if name and name in given), None)
        if (kind or "long" in given) and given.is_from_variable("format"):
            given = given.without("format")
        self._given, self._fields = given, node_fields(lambda: self._site)
        self._columns = self._fields.columns(given, _FORMATS[kind]["long" in given])
        self._nodes = set(given["nodes"]) if "nodes" in given else None
        self._states = [list(map(_test_for, each.split("&"))) for each in words(given, "states")]

    def print(self, client: "Client") -> None:
        given, self._site = self._given, client.slurm_names()
        lines = self._lines(list(filter(self._is_wanted, client.slurm_nodes())))
        for key in reversed((given["sort"] or ("N" if "Node" in given else "#P,-t")).split(",")):
            if "#" in key:
                order = [each.name for each in self._site.partitions]
                lines.sort(key=lambda line: order.index(line.partition.name), reverse="-" in key)
            else:
                self._fields.sort(lines, key)
        is_usual = "format" not in given and "Format" not in given
        name_the_cluster(given, self._site.cluster_name)
        columns = [_widened(each, lines) if is_usual else each for each in self._columns]
        print_rows(columns, lines, header="noheader" not in given)

    def _is_wanted(self, node: SlurmNode) -> bool:
        given, is_silent = self._given, "NOT_RESPONDING" in node.flags
        return (
            (self._nodes is None or node.name in self._nodes)
            and (not self._states or any(all(test(node) for test in tests) for tests in self._states))
            and ("responding" if is_silent else "dead") not in given
            and ("list-reasons" not in given or node.reason is not None)
        )

    def _lines(self, nodes: list[SlurmNode]) -> list[Line]:
        """Put the nodes that agree in all that is shown of them on one line. An empty partition has a line too."""
        given, fields = self._given, [column.field for column in self._columns]
        merged = SUMS if "exact" in given else SUMS | RANGES
        telling = [field for field in fields if field.letter not in merged and not isinstance(field.value, str)]
        lists_partitions = any(field.header == "PARTITION" for field in fields)
        wanted, lines = words(given, "partition"), dict[tuple[Any, ...], Line]()
        for partition in (each for each in self._site.partitions if each.name in wanted or not wanted):
            members = nodes_of(partition, nodes)
            if not members and lists_partitions and "Node" not in given and "list-reasons" not in given:
                lines[partition.name,] = Line(partition, [])
            for node in members:
                alone = Line(partition, [node])
                key = ("Node" in given and (node.name, partition.name), *(field.of(alone) for field in telling))
                lines.setdefault(key, Line(partition, [])).nodes.append(node)
        return [line._replace(nodes=_each_once(line.nodes)) for line in lines.values()]


def _each_once(nodes: list[SlurmNode]) -> list[SlurmNode]:
    return sorted({node.name: node for node in nodes}.values(), key=lambda node: natural_order(node.name))


def _test_for(state: str) -> Callable[[SlurmNode], bool]:
    if state.startswith("~"):
        opposite = _test_for(state.lstrip("~"))
        return lambda node: not opposite(node)
    for names, test in _STATES.items():
        if state.lower() in names.split():
            return test
    raise SlurmError(f'Bad state string: "{printable(state)}"\nvalid states: {",".join(" ".join(_STATES).split())}')


def _widened(column: Column[Line], lines: list[Line]) -> Column[Line]:
    if not (column.width and column.field.letter in ("P", "N")):
        return column
    return column._replace(width=max([column.width, *(len(str(column.field.of(line))) for line in lines)]))
