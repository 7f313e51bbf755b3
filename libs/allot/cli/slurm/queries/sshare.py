"""`sshare`, which shows each budget as an account, with its share, its use and its standing."""

from collections.abc import Callable

from allot.cli.common.tables import printable
from allot.cli.slurm.common.command_line import Given
from allot.cli.slurm.common.options import Command, honoured
from allot.cli.slurm.common.session import SlurmError, connect
from allot.cli.slurm.queries.accounts import Entry, entries_of, is_among, users_named
from allot.cli.slurm.reports import options
from allot.cli.slurm.reports.aligned import check_cluster
from allot.cli.slurm.reports.ruled import STYLE_OPTIONS, Column, choose, print_names, print_table
from allot.cli.slurm.reports.selection import words

COMMAND = Command(
    "sshare",
    "[OPTIONS]",
    "Shows each budget as an account, with its share, its use in GPU-seconds and its fair-share factor.",
    (
        honoured("-A, --accounts=LIST", "Shows only these accounts."),
        honoured("-a, --all", "Shows all users, and not only yourself."),
        options.CLUSTERS,
        honoured("-o, --format=FIELDS", "Chooses the columns, as in account%30,fairshare."),
        honoured("-e, --helpformat", "Lists the fields."),
        honoured("-l, --long", "Shows more columns."),
        *STYLE_OPTIONS,
        honoured("-n, -h, --noheader", "Prints no header."),
        honoured("-m, --partition", "Adds the column of partitions, which is empty."),
        honoured("-u, --users=LIST", "Shows these users."),
        honoured("-U, --Users", "Shows only the lines of users."),
        honoured("-v, --verbose", "Says how the figures follow from Allot's."),
        *(options.AUTOCOMPLETE, *options.as_data("-P, or `allot budgets --json`", "23.02")),
    ),
    variables={"SLURM_CLUSTERS": "clusters"},
)
_USUAL = "RawShares,NormShares,RawUsage,EffectvUsage,FairShare"
_LONG = "RawShares,NormShares,RawUsage,NormUsage,EffectvUsage,FairShare,LevelFS,GrpTRESMins,TRESRunMins"


def main(given: Given) -> int:
    if given.arguments:
        raise SlurmError(f"Unrecognized option: {printable(given.arguments[0])}")
    if "helpformat" in given:
        print_names(sorted(field.header for field in _fields("", lambda _: 0)), 17)
        return 0
    written = ",".join(given.every("format")) or (
        f"Account,User,{'Partition,' * ('partition' in given)}{_LONG if 'long' in given else _USUAL}"
    )
    with connect() as client:
        cluster_name = client.slurm_names().cluster_name
        check_cluster(given, cluster_name)
        site = client.slurm_associations(usage=True)
    users, accounts = set(users_named(site, words(given, "users"))) or {site.me}, words(given, "accounts")
    entries = [
        entry
        for entry in entries_of(site)
        if ("all" in given or entry.user in users if entry.user else "Users" not in given)
        and (not accounts or is_among(entry.account, accounts))
    ]
    shown = {entry.id for entry in entries}
    columns = choose(_fields(cluster_name, lambda entry: sum(each.id in shown for each in entry.lineage)), written)
    if "verbose" in given:
        print("RawUsage is in GPU-seconds. FairShare is 2 to the power of minus the standing, and LevelFS its inverse.")
    print_table(columns, entries, given)
    return 0


def _part(entry: Entry, whole: Entry) -> str:
    return f"{entry.used / whole.used if whole.used else 0:.6f}"


def _fair_share(entry: Entry) -> str:
    """Slurm's classic factor is 1 for no use and 0.5 for exactly one's share, which is a standing of 1."""
    standing = entry.account.standing
    return f"{0 if standing is None else 2**-standing:.6f}" if entry.user else ""


def _level(entry: Entry) -> str:
    standing = entry.account.standing
    return "" if not entry.parent else "inf" if standing == 0 else f"{1 / standing if standing else 0:.6f}"


def _fields(cluster_name: str, depth: Callable[[Entry], int]) -> list[Column[Entry]]:
    return [
        Column("Account", -20, lambda entry: " " * depth(entry) + entry.account.account),
        Column("Cluster", 10, cluster_name),
        Column("EffectvUsage", 13, lambda entry: _part(entry, entry.parent) if entry.parent else "1.000000"),
        Column("FairShare", 10, _fair_share),
        Column("GrpTRESMins", 30),
        Column("GrpTRESRaw", 30, lambda entry: f"gres/gpu={int(entry.used / 60)}"),
        Column("ID", 6, lambda entry: entry.id),
        Column("LevelFS", 10, _level),
        Column("NormShares", 11, lambda entry: f"{entry.share_of_parent:.6f}"),
        Column("NormUsage", 11, lambda entry: _part(entry, entry.lineage[-1]) if entry.parent else ""),
        Column("Partition", 12),
        Column("RawShares", 10, lambda entry: entry.share if entry.parent else ""),
        Column("RawUsage", 11, lambda entry: int(entry.used)),
        Column("TRESRunMins", 30),
        Column("User", 10, lambda entry: entry.user),
    ]
