"""The list of all top-level commands, by who uses them. To add one, define it in a module and name it here."""

from typing import NamedTuple


class Entry(NamedTuple):
    """Where a command is defined, and its line in `allot --help`."""

    source: str
    """A module below `allot.cli` whose `app` has the command, or `module:name` of a group of subcommands."""
    summary: str


SECTIONS = {
    "Researchers": {
        "run": Entry("jobs.submit", "Run a command on GPUs, and follow it."),
        "submit": Entry("jobs.submit", "Submit a job file."),
        "jobs": Entry("jobs.manage", "List your jobs."),
        "logs": Entry("jobs.logs", "Print what a job has printed."),
        "why": Entry("jobs.manage", "Say why a job waits, runs or has ended."),
        "forecast": Entry("jobs.forecasts", "Estimate when a job starts and finishes."),
        "wait": Entry("jobs.manage", "Wait for jobs or groups to end."),
        "fetch": Entry("jobs.fetch", "Bring back the files that a job wrote."),
        "cancel": Entry("jobs.manage", "Cancel jobs or groups."),
        "retry": Entry("jobs.retry", "Run a job again, or a group's failed members."),
        "requeue": Entry("jobs.manage", "Stop running jobs, and queue them again."),
        "signal": Entry("jobs.manage", "Send a signal to running jobs."),
        "change": Entry("jobs.submit", "Change a job, or a group's limit."),
        "extend": Entry("jobs.manage", "Protect a running job for longer."),
        "hold": Entry("jobs.manage", "Keep jobs from starting."),
        "release": Entry("jobs.manage", "Let held jobs start."),
        "sweep": Entry("jobs.groups", "Submit many jobs as one group."),
        "groups": Entry("jobs.groups", "List your sweeps."),
        "ensemble": Entry("ensemble.commands:app", "Run many small tasks inside one job."),
        "secrets": Entry("jobs.secrets:app", "List, set and remove your secrets."),
        "clusters": Entry("admin.clusters", "Show what each cluster has, and what it costs."),
    },
    "Researchers, inside a job": {
        "session": Entry("sessions.commands:session", "List, start and park shells and Jupyter servers."),
        "attach": Entry("sessions.commands", "Return to a session."),
        "exec": Entry("sessions.commands", "Run a command inside a running job."),
        "forward": Entry("sessions.commands", "Reach a job's ports from this machine."),
        "ssh-config": Entry("sessions.commands", "Print settings with which ssh and VS Code reach jobs."),
        "ssh-proxy": Entry("sessions.commands", "Carry one SSH connection, for those settings."),
    },
    "Everyone": {
        "login": Entry("admin.login", "Sign in to a site."),
        "logout": Entry("admin.login", "Forget the saved sign-in."),
        "whoami": Entry("admin.people", "Show who you are, and your budgets."),
        "console": Entry("admin.people", "Print a link that signs in to the web console."),
        "slurm": Entry("admin.slurm:app", "Put sbatch, squeue and Slurm's other commands on PATH."),
        "tokens": Entry("admin.people:tokens", "Show, issue and revoke tokens."),
    },
    "Managers": {
        "budgets": Entry("budgets.tree:app", "Show and edit the budget tree, and ask for time."),
        "usage": Entry("budgets.usage", "Show who used how much GPU time, and its cost."),
        "bookings": Entry("budgets.bookings:app", "Show, add and cancel bookings of GPUs."),
        "service": Entry("budgets.bookings:service", "Show, start and stop services on booked GPUs."),
    },
    "Operators": {
        "up": Entry("admin.daemons", "Run a whole site on this machine."),
        "serve": Entry("admin.daemons", "Run one of a site's services."),
        "join": Entry("admin.join", "Make this host a node of a site."),
        "agent": Entry("admin.daemons", "Offer this host's GPUs to a site."),
        "check-host": Entry("admin.daemons", "Try this host's GPUs end to end."),
        "nodes": Entry("admin.nodes:app", "Show, add, drain and repair nodes."),
        "maintenance": Entry("admin.maintenance:app", "Show, plan and cancel maintenance windows."),
        "users": Entry("admin.people:users", "Show, add and change users."),
        "site": Entry("admin.site:app", "Show and change the site's settings."),
        "doctor": Entry("admin.upkeep", "Check the site, and say how to mend what is wrong."),
        "audit": Entry("admin.people", "Show who changed what."),
        "backup": Entry("admin.upkeep", "Back a site up while it runs."),
        "restore": Entry("admin.upkeep", "Fill an empty site from a backup."),
        "prune": Entry("admin.upkeep", "Remove stored files that are no longer kept."),
    },
    "Simulator": {
        "sim": Entry("sim.app:app", "Replay a workload under Allot's policy and others."),
    },
}
COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}
