"""Passes each of scontrol's commands that needs the site to the code that carries it out."""

from typing import TYPE_CHECKING

from allot.cli.slurm.common.command_line import Given
from allot.cli.slurm.control import job_actions, job_records, site_records, updates
from allot.cli.slurm.reports.aligned import check_cluster

if TYPE_CHECKING:
    from allot.client import Client

_HANDLERS = {
    "jobs": job_records.show_jobs,
    "steps": job_records.show_steps,
    "completing": job_records.show_completing,
    "nodes": site_records.show_nodes,
    "partitions": site_records.show_partitions,
    "config": site_records.show_config,
    "licenses": site_records.show_licenses,
    "ping": site_records.ping,
    "hold": job_actions.hold,
    "holdu": job_actions.hold_for_owner,
    "uhold": job_actions.hold_for_owner,
    "release": job_actions.release,
    "requeue": job_actions.requeue,
    "requeuehold": job_actions.requeue_and_hold,
    "write": job_actions.write_script,
    "wait_job": job_actions.wait_for_start,
    "update": updates.update,
}


def run_at_site(client: "Client", given: Given, command: str, words: list[str]) -> int:
    """Run a command, or show an entity, and return the exit code."""
    if "clusters" in given:
        check_cluster(given, client.slurm_names().cluster_name)
    return _HANDLERS[command](client, given, words)
