"""`scontrol`, which shows and changes jobs and nodes, and expands lists of hosts.

Scripts call `scontrol show hostnames` on their way to start, so all else is imported only when it is asked for.
"""

import os
from pathlib import Path

from allot.cli.common.tables import printable
from allot.cli.slurm.allocation.nodes import hosts_in
from allot.cli.slurm.common.command_line import Given
from allot.cli.slurm.common.options import Command, hint, honoured, refused
from allot.cli.slurm.common.session import SlurmError, connect, tell
from allot.cli.slurm.reports import options
from allot.cli.slurm.reports.keywords import keyword, run_commands
from allot.cli.slurm.values.host_lists import expand_hosts, fold_hosts, natural_order

COMMAND = Command(
    "scontrol",
    "[OPTIONS] COMMAND",
    "Shows and changes jobs and nodes. Its commands are `show job|step|node|partition|config`, "
    "`show hostnames|hostlist|hostlistsorted`, `hold`, `release`, `requeue`, `requeuehold`, `update`, "
    "`write batch_script`, `wait_job`, `completing`, `ping` and `version`.",
    (
        options.CLUSTERS,
        honoured("-d, --details", "Adds what a job holds on each node, and the GPUs that are in use on a node."),
        hint("-F, --future", "Nodes that have not joined are always shown, as unknown."),
        honoured("-o, --oneliner", "Prints each record on one line."),
        honoured("-Q, --quiet", "Leaves out the messages that only inform."),
        refused("-u, --uid=USER", "Sign in as that user, or as an admin."),
        hint("-v, --verbose", "There is no more to tell."),
        *(*options.PARTITIONS_SHOWN, *options.FEDERATION, options.SIBLING, options.AUTOCOMPLETE),
        *options.as_data("-o, or `allot jobs --json` and `allot nodes --json`", "23.02"),
    ),
    variables={
        "SCONTROL_ALL": "all",
        "SCONTROL_FEDERATION": "federation",
        "SCONTROL_FUTURE": "future",
        "SCONTROL_LOCAL": "local",
        "SCONTROL_SIBLING": "sibling",
        "SLURM_CLUSTERS": "clusters",
    },
)
_COMMANDS = (
    *("show", "update", "hold", "holdu", "uhold", "release", "requeue", "requeuehold"),
    *("write", "ping", "completing", "wait_job"),
)
_REFUSED_COMMANDS = {
    **dict.fromkeys(("create", "delete"), "Use `allot nodes`, `allot bookings`, `allot maintenance` or `allot site`."),
    **dict.fromkeys(("suspend", "resume"), "Use `scontrol requeuehold` and `scontrol release`."),
    **dict.fromkeys(("reboot", "reboot_nodes", "cancel_reboot", "power"), "Use `allot nodes` and `allot maintenance`."),
    **dict.fromkeys(("abort", "shutdown", "takeover"), "Allot's services are stopped like any others."),
    **dict.fromkeys(("reconfigure", "fsdampeningfactor"), "Use `allot site`, whose changes apply at once."),
    **dict.fromkeys(("setdebug", "setdebugflags", "schedloglevel"), "See `allot doctor` and the services' logs."),
    **dict.fromkeys(("listpids", "listjobs", "liststeps", "pidinfo"), "Use `squeue -w NODE` and `allot exec JOB ps`."),
    **dict.fromkeys(("getaddrs", "gethost", "gethostname"), "Use `scontrol show node`."),
    "top": "Use `scontrol update JobId=ID Nice=-10`, which orders the jobs of one account.",
    "notify": "Use `scancel --signal`.",
    "token": "Use `allot tokens`.",
    "errnumstr": "Allot's errors have no numbers, and say their cause in words.",
}
_HOST_LISTS = ("hostnames", "hostlist", "hostlistsorted")
_ENTITIES = ("jobs", "jobid", "nodes", "nodename", "partitions", "partitionname", "steps", "config", "licenses")
_REFUSED_ENTITIES = {
    "reservations": "Use `allot bookings` and `allot maintenance`.",
    "assoc_mgr": "Use `sshare` and `sacctmgr show associations`.",
    "topology": "Use `allot nodes --json`, which has each node's labels.",
    **dict.fromkeys(("daemons", "slurmd"), "Use `allot doctor`."),
    **dict.fromkeys(("aliases", "frontend"), "Use `scontrol show node`."),
    **dict.fromkeys(("bbstat", "burstbuffer", "dwstat", "federation"), "Allot has none. See `allot clusters`."),
}


def main(given: Given) -> int:
    return run_commands(given, _run)


def _run(given: Given, words: list[str]) -> int:
    command, words = keyword(written := words[0], (*_COMMANDS, *_REFUSED_COMMANDS)), words[1:]
    if command is None:
        raise SlurmError(f"invalid keyword: {printable(written)}", bare=True)
    if command in _REFUSED_COMMANDS:
        raise SlurmError(f"Allot does not support `scontrol {command}`. {_REFUSED_COMMANDS[command]}")
    if not words and command not in ("ping", "completing"):
        raise SlurmError(f"too few arguments for keyword:{command}", bare=True)
    if command == "show":
        command, words = _entity(words)
        if command in _HOST_LISTS:
            return _print_hosts(command, words)

    from allot.cli.slurm.control.site_commands import run_at_site

    with connect() as client:
        return run_at_site(client, given, command, words)


def _entity(words: list[str]) -> tuple[str, list[str]]:
    """Return what is to be shown, and the one word that may follow, also after an equals sign."""
    written, equals, value = words[0].partition("=")
    entity, rest = keyword(written, (*_ENTITIES, *_HOST_LISTS, *_REFUSED_ENTITIES)), [value] * bool(equals) + words[1:]
    if entity is None or (entity in _HOST_LISTS and len(written) <= len("host")):
        raise SlurmError(f"invalid entity:{printable(written)} for keyword:show ", bare=True)
    if entity in _REFUSED_ENTITIES:
        raise SlurmError(f"Allot does not support `scontrol show {entity}`. {_REFUSED_ENTITIES[entity]}")
    if len(rest) > 1:
        raise SlurmError("too many arguments for keyword:show", bare=True)
    return {"jobid": "jobs", "nodename": "nodes", "partitionname": "partitions"}.get(entity, entity), rest


def _print_hosts(form: str, words: list[str]) -> int:
    if form != "hostnames" and not words:
        raise SlurmError("invalid encode argument", bare=True)
    written = words[0] if words else os.environ.get("SLURM_JOB_NODELIST") or os.environ.get("SLURM_NODELIST", "")
    try:
        hosts = hosts_in(Path(written)) if written.startswith("/") else expand_hosts(written)
    except ValueError as error:
        raise SlurmError(f"Invalid hostlist: {error}", bare=True) from None
    if form != "hostnames":
        print(fold_hosts(sorted(hosts, key=natural_order) if form == "hostlistsorted" else hosts))
    elif hosts:
        print("\n".join(hosts))
    elif not words:
        tell("error: host list is empty")
    return 0
