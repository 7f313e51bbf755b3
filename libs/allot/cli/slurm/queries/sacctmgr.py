"""`sacctmgr`, as far as it reads: it lists accounts, users, associations, QOS, the cluster and the resources."""

from collections.abc import Iterator
from typing import NamedTuple

from allot.cli.common.tables import printable
from allot.cli.slurm.common.command_line import Given
from allot.cli.slurm.common.options import Command, hint, honoured
from allot.cli.slurm.common.session import SlurmError, connect
from allot.cli.slurm.queries.accounts import Entry, entries_of, is_among, users_named
from allot.cli.slurm.queries.sacctmgr_fields import Line, fields
from allot.cli.slurm.reports import options
from allot.cli.slurm.reports.keywords import keyword, run_commands
from allot.cli.slurm.reports.ruled import STYLE_OPTIONS, choose, print_table
from allot_protocol.views.slurm import SlurmNames
from allot_protocol.views.slurm_reports import Associations

COMMAND = Command(
    "sacctmgr",
    "[OPTIONS] show account|association|cluster|qos|tres|user [NAMES] [FIELD=VALUES] [format=FIELDS]",
    "Lists the budgets as accounts, the users, and the classes as QOS. It changes nothing.",
    (
        honoured("-s, --associations", "Adds the associations of each account or user."),
        hint("-i, --immediate", "Nothing is changed, so nothing is asked."),
        *STYLE_OPTIONS,
        hint("-Q, --quiet", "Only reports and errors are printed."),
        hint("-r, --readonly", "Nothing is ever changed."),
        hint("-v, --verbose", "There is no more to tell."),
        *(options.AUTOCOMPLETE, *options.as_data("-P, or `allot budgets --json`", "23.02")),
    ),
)
_EDITING = "Accounts are budgets, which `allot budgets` edits. See also `allot users`, and `classes` in site.yaml."
_REFUSED_COMMANDS = {
    **dict.fromkeys(("add", "create", "delete", "modify", "update", "remove"), _EDITING),
    "dump": "Use `allot budgets export`.",
    "load": "`allot sim import` drafts a budget tree from such a file, and `allot budgets apply` stores it.",
    "archive": "Use `allot backup` and `allot prune`.",
    **dict.fromkeys(
        ("clear", "rollup", "reconfigure", "shutdown", "ping"), "There is no slurmdbd. See `allot doctor`."
    ),
}
_REFUSED_ENTITIES = {
    "configuration": "Use `allot site`.",
    "events": "Use `allot nodes show NAME`.",
    "reservations": "Use `allot bookings` and `allot maintenance`.",
    "transactions": "Use `allot budgets history` and `allot audit`.",
    **dict.fromkeys(("problems", "runawayjobs", "stats"), "Use `allot doctor`."),
    **dict.fromkeys(("federation", "instances", "resources", "wckeys"), "Allot has none. See `allot clusters`."),
}
_LIMITS = "MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,MaxWall,MaxCPUMins,QOS,DefaultQOS"
_FORMATS = {
    "accounts": "Account,Descr,Org",
    "associations": "Cluster,Account,User,Partition,Share,Priority,GrpJobs,GrpTRES,GrpSubmit,GrpWall,GrpTRESMins,"
    "MaxJobs,MaxTRES,MaxTRESPerNode,MaxSubmit,MaxWall,MaxTRESMins,QOS,DefaultQOS,GrpTRESRunMins",
    "clusters": "Cluster,ControlHost,ControlPort,RPC,Share,GrpJobs,GrpTRES,GrpSubmit,MaxJobs,MaxTRES,MaxSubmit,MaxWall,"
    "QOS,DefaultQOS",
    "qos": "Name,Priority,GraceTime,Preempt,PreemptExemptTime,PreemptMode,Flags,UsageThres,UsageFactor,GrpTRES,"
    "GrpTRESMins,GrpTRESRunMins,GrpJobs,GrpSubmit,GrpWall,MaxTRES,MaxTRESPerNode,MaxTRESMins,MaxWall,MaxTRESPU,"
    "MaxJobsPU,MaxSubmitPU,MaxTRESPA,MaxJobsPA,MaxSubmitPA,MinTRES",
    "tres": "Type,Name%15,ID",
    "users": "User,DefaultAccount,Admin",
}
_WITH_ASSOCIATIONS = {
    "accounts": "Cluster,ParentName,User,Share,Priority,GrpJobs,GrpNodes,GrpCPUs,GrpMem,GrpSubmit,GrpWall,GrpCPUMins,"
    + _LIMITS,
    "users": f"Cluster,Account,Partition,Share,Priority,{_LIMITS}",
}
_TRES = (("cpu", "", 1), ("mem", "", 2), ("node", "", 4), ("billing", "", 5), ("gres", "gpu", 1001))
_SWITCHES = ("where", "tree", "withassoc", "withcoordinators", "withsubaccounts", "onlydefaults")
_IDLE_SWITCHES = ("withdeleted", "withrawqoslevel", "wolimits", "wopinfo", "woplimits")
_CONDITIONS = (
    *("accounts", "acct", "adminlevel", "clusters", "defaultaccount", "format", "names", "parents", "partitions"),
    *("qoslevel", "users"),
)


class _Query(NamedTuple):
    entity: str
    switches: set[str]
    conditions: dict[str, list[str]]

    def allows(self, condition: str, *values: str | None) -> bool:
        wanted = {each.lower() for each in self.conditions.get(condition, ())}
        return not wanted or any((value or "").lower() in wanted for value in values)


def main(given: Given) -> int:
    return run_commands(given, _run)


def _run(given: Given, words: list[str]) -> int:
    command = keyword(words[0], ("list", "show", *_REFUSED_COMMANDS))
    if command is None:
        raise SlurmError(f"invalid keyword: {printable(words[0])}", bare=True)
    if command in _REFUSED_COMMANDS:
        raise SlurmError(f"Allot does not support `sacctmgr {command}`. {_REFUSED_COMMANDS[command]}")
    query = _parse(words[1:])
    if "associations" in given:
        query.switches.add("withassoc")
    with connect() as client:
        site, people = client.slurm_names(), client.slurm_associations()
    usual = [_FORMATS[query.entity], _WITH_ASSOCIATIONS.get(query.entity, "") * ("withassoc" in query.switches)]
    written = ",".join(query.conditions.get("format") or [*usual, "Coord" * ("withcoordinators" in query.switches)])
    columns = choose(fields(site, people, as_tree="tree" in query.switches), written, "Unknown field '{}'")
    print_table(columns, list(_lines(query, site, people)), given)
    return 0


def _parse(words: list[str]) -> _Query:
    entity = keyword(words[0], (*_FORMATS, "acct", *_REFUSED_ENTITIES)) if words else None
    if entity is None:
        choices = '"Account", "Association", "Cluster", "QOS", "TRES", or "User"'
        raise SlurmError(f"No valid entity in list command\nInput line must include {choices}", bare=True)
    if entity in _REFUSED_ENTITIES:
        raise SlurmError(f"Allot does not support `sacctmgr show {entity}`. {_REFUSED_ENTITIES[entity]}")
    query = _Query("accounts" if entity == "acct" else entity, set(), {})
    for word in words[1:]:
        name, equals, values = word.partition("=")
        if not equals and len(name) >= 4 and (switch := keyword(name, (*_SWITCHES, *_IDLE_SWITCHES))):
            query.switches.add(switch)
            continue
        if not (condition := keyword(name, _CONDITIONS) if equals else "names"):
            raise SlurmError(f" Unknown condition: {printable(word)}", bare=True)
        condition = {"acct": "accounts", "names": query.entity}.get(condition, condition)
        query.conditions.setdefault(condition, []).extend(each.strip("\"'") for each in (values or name).split(","))
    return query


def _lines(query: _Query, site: SlurmNames, people: Associations) -> Iterator[Line]:
    if "users" in query.conditions:
        query.conditions["users"] = list(users_named(people, query.conditions["users"]))
    entries, with_associations = entries_of(people), "withassoc" in query.switches
    defaults = {user.user: user.default_account for user in people.users}
    wanted = [each for each in entries if _is_wanted(query, each, site, defaults)]
    match query.entity:
        case "associations":
            yield from (Line(association=each) for each in wanted if query.allows("associations", str(each.id)))
        case "clusters":
            yield from [Line(association=entries[0])] * query.allows("clusters", site.cluster_name)
        case "qos":
            yield from (Line(qos=each.name) for each in site.qos if query.allows("qos", each.name))
        case "tres":
            yield from (Line(tres=each) for each in _TRES if query.allows("tres", *each[:2]))
        case "accounts":
            for each in sorted(wanted, key=lambda each: each.account.account):
                if with_associations or not each.user:
                    yield Line(each, each if with_associations else None)
        case _:
            yield from _user_lines(query, people, wanted)


def _is_wanted(query: _Query, entry: Entry, site: SlurmNames, defaults: dict[str, str | None]) -> bool:
    reach = [entry, *entry.lineage] if "withsubaccounts" in query.switches else [entry]
    accounts = query.conditions.get("accounts")
    return (
        (not accounts or any(is_among(each.account, accounts) for each in reach))
        and (query.allows("users", entry.user) or (query.entity == "accounts" and "withassoc" not in query.switches))
        and query.allows("clusters", site.cluster_name)
        and query.allows("partitions", "")
        and query.allows("parents", entry.parent.account.account if entry.parent and not entry.user else "")
        and query.allows("qoslevel", *(each.name for each in site.qos))
        and ("onlydefaults" not in query.switches or defaults.get(entry.user) == entry.account.account)
    )


def _user_lines(query: _Query, people: Associations, wanted: list[Entry]) -> Iterator[Line]:
    by_user: dict[str, list[Entry]] = {}
    for entry in wanted:
        by_user.setdefault(entry.user, []).append(entry)
    for user in people.users:
        levels = ("admin", "administrator") if user.is_admin else ("none",)
        is_wanted = query.allows("defaultaccount", user.default_account) and query.allows("adminlevel", *levels)
        if (
            is_wanted
            and query.allows("users", user.user)
            and (user.user in by_user or "accounts" not in query.conditions)
        ):
            its = by_user.get(user.user, []) if "withassoc" in query.switches else []
            yield from [Line(association=each, user=user) for each in its] or [Line(user=user)]
