"""Runs the operator's power commands for dead hosts, each at most once, and tells the core how they ended."""

import contextlib
import logging
import os
import signal
import subprocess
import tempfile
import threading
from concurrent.futures import Future

from allot_core.api.events import dead_hosts, repairs
from allot_core.api.model import Step
from allot_core.api.scheduling import Site
from allot_core.api.units import as_label, duration

_EVIDENCE = 250

_log = logging.getLogger(__name__)


class PowerCommands:
    """Runs each power command in a thread, and only after the database has recorded that it is about to run."""

    def __init__(self) -> None:
        self._begun: dict[tuple[str, str], Future[str | None]] = {}
        """Holds each running command by node and task id. Its result is what went wrong, or None."""

    def before_step(self, site: Site) -> list[str]:
        """Returns the nodes whose commands may begin once the step has committed that they were accepted."""
        tasks = {node: task for node in site.unhealthy if (task := dead_hosts.power_task(node)) and not task.has_run}
        self._begun = {
            key: self._begun[key] for node, task in tasks.items() if (key := (node.name, task.id)) in self._begun
        }
        accepted = []
        for node, task in tasks.items():
            if not task.is_accepted:
                repairs.task_reported(site, node, task.id, None, "")
                accepted.append(node.name)
            elif not (outcome := self._begun.get((node.name, task.id))):
                dead_hosts.power_command_ended(site, node, None)  # An earlier leader's, which may well have worked.
            elif outcome.done():
                dead_hosts.power_command_ended(site, node, outcome.result())
        return accepted

    def after_step(self, site: Site, accepted: list[str]) -> None:
        for node in filter(None, map(site.nodes.get, accepted)):
            if (task := dead_hosts.power_task(node)) and task.is_accepted:
                _log.warning("Running the step %s for %s", task.step.name, node.name)
                outcome = self._begun[node.name, task.id] = Future[str | None]()
                env = {"ALLOT_NODE": node.name, "ALLOT_CLUSTER": node.cluster}
                threading.Thread(target=_report, args=(outcome, task.step, env), daemon=True).start()


def _report(outcome: Future[str | None], step: Step, env: dict[str, str]) -> None:
    try:
        outcome.set_result(_trouble_with(step, env))
    except OSError as error:
        outcome.set_result(as_label(f"could not be run ({error})"))


def _trouble_with(step: Step, env: dict[str, str]) -> str | None:
    """Runs a step's command and returns what went wrong, if anything.

    The command gets none of the service's own variables, such as the database's password.
    """
    env = {name: value for name, value in os.environ.items() if not name.startswith("ALLOT_")} | env
    with (
        tempfile.TemporaryFile() as output,
        subprocess.Popen(
            step.command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=env, cwd="/", process_group=0
        ) as process,
    ):
        try:
            code = process.wait(step.timeout / 1000)
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            return f"took over {duration(step.timeout)}"
        output.seek(max(0, output.seek(0, os.SEEK_END) - _EVIDENCE))
        said = as_label(output.read().decode(errors="replace").strip())
        return f"exited with {code}{': ' if said else ''}{said}" if code else None
