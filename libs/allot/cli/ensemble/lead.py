"""Leads an ensemble, on this machine or in the first replica of its job, and says how it went."""

import os
import subprocess
import time
from pathlib import Path
from typing import Any

from msgspec import Struct

from allot.cli.common.options import tell
from allot.cli.ensemble.display import Display, plot, status_line
from allot.errors import AllotError
from allot.progress_reports import ProgressReports
from allot_core.api.units import count
from allot_ensemble.api.execution import Host, Signals
from allot_ensemble.api.files import RESULTS, FileRun, Journal, Row, TaskFile
from allot_ensemble.api.model import Allocation, Settings
from allot_protocol.runtime.ensembles import Progress


class FilePlan(Struct, tag="file", omit_defaults=True):
    """How to run a file of tasks. It is part of a stored job's command, so a field that is added needs a default."""

    file: str
    out: str
    settings: Settings
    template: list[str] = []
    defaults: dict[str, Any] = {}
    retry_failed: bool = False
    keep_changed: bool = False

    def read(self) -> TaskFile:
        file = TaskFile(Path(self.file), self.template, self.defaults)
        for note in file.notes:
            tell(note)
        return file

    def check_early(self, file: TaskFile, allocation: Allocation) -> None:
        """Check that the tasks fit. A resumed run is checked as it starts, since its large tasks may be over."""
        if not Path(self.out, RESULTS).exists():
            file.check_fits(allocation)


class ProgramPlan(Struct, tag="program"):
    """The program that steers an ensemble through `allot.Executor`."""

    command: list[str]


def lead_a_file(plan: FilePlan, file: TaskFile, host: Host, signals: Signals) -> tuple[int, Progress]:
    """Run a file's tasks, and return an exit code and how far they came."""
    display, reports = Display(), ProgressReports(host)

    def show(progress: Progress) -> None:
        display.show(progress)
        if reports.is_due(now := time.monotonic()):
            reports.send(progress, now)

    with Journal(out := Path(plan.out)) as journal:
        if plan.retry_failed:
            journal.forget_failures(file.lines, os.environ["ALLOT_JOB_ID"] if host.is_in_a_job else None)
        _settle_changes(plan, file, journal)
        run = FileRun(file, journal, out, show)
        if kept := run.progress.total - run.progress.left:
            tell(f"{journal.path} has results for {kept:,} of {count(run.progress.total, 'task')}. Those stand.")
        try:
            run.run(host, plan.settings, signals)
        finally:
            display.clear()
    reports.close(progress := run.progress)
    for line in (*plot(progress), *(_failure(row, out) for row in run.first_failures)):
        tell(line)
    tell(f"{status_line(progress)}. The results are in {journal.path}.")
    if progress.left:
        tell("It was stopped. The same command runs the rest, and those that were running start again.")
    elif progress.failed:
        tell("The same command with --retry-failed runs the failed ones again.")
    return 128 + (signals.stopped_by or 0) if progress.left else int(progress.failed > 0), progress


def lead_a_program(plan: ProgramPlan) -> int:
    try:
        code = subprocess.run(plan.command, check=False).returncode
    except OSError as error:
        raise AllotError(f"{plan.command[0]!r} cannot be started ({error.strerror}). Check the command.") from None
    return code if code >= 0 else 128 - code


def _settle_changes(plan: FilePlan, file: TaskFile, journal: Journal) -> None:
    """Set aside the results of tasks whose command has changed, unless the user asked to keep them."""
    if not (changed := file.changed_since(journal.command_hashes)):
        return
    first = f"{changed[0]} on line {file.lines[changed[0]]}"
    news = f"The command has changed for {count(len(changed), 'task')} with a result, beginning with {first}."
    if plan.keep_changed:
        tell(f"{news} Those results are kept.")
    else:
        stale = file.with_followers(changed) & journal.earlier.keys()
        others = f", with {len(stale) - len(changed):,} that depended on them" if len(stale) > len(changed) else ""
        tell(f"{news} They run again{others}. Their earlier results are in {journal.set_aside(stale)}.")


def _failure(row: Row, out: Path) -> str:
    how = {"failed": f"failed with exit code {row.exit_code}", "timed_out": "timed out"}.get(row.state, "was skipped")
    notes = [row.message, row.output and f"It printed {out / row.output}"]
    return " ".join([f"Task {row.id} {how}.", *filter(None, notes)])
