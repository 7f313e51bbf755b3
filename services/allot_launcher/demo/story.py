"""Plays the demo's story of three departments with real processes, in which seconds stand for hours.

The script only submits and drains. Every event that it prints is read back from the API.
"""

import contextlib
import itertools
import sys
import textwrap
import time
from collections.abc import Callable, Iterator
from typing import Any

from allot import Client, Job
from allot.cli.budgets.tree_table import print_budgets
from allot_core.api.units import count
from allot_launcher.demo import training
from allot_launcher.demo.site import PRETRAINING, VIDEO, WEATHER, submit_background_work
from allot_launcher.local_site import own_account
from allot_launcher.options import LaunchError, say
from allot_launcher.services import Services
from allot_protocol.views.jobs import Waiting

_PATIENCE_SECONDS = 120


def play(admin: Client, services: Services) -> None:
    with contextlib.ExitStack() as stack:
        teams = {}
        for team in (PRETRAINING, VIDEO, WEATHER):
            person = f"{team.partition('/')[2]}-1"
            admin.users.change(person, account=own_account())
            teams[team] = stack.enter_context(Client(services.url, admin.tokens.add(person, label="demo").token))
        _Story(admin, teams, services).tell()
        submit_background_work(admin, teams)


class _Story:
    def __init__(self, admin: Client, teams: dict[str, Client], services: Services) -> None:
        self._admin, self._teams, self._services = admin, teams, services
        self._began = time.monotonic()
        self._told: set[tuple[str, int, str]] = set()
        self._jobs: dict[str, Job] = {}
        self._waiting: dict[str, tuple[Waiting | None, float]] = {}

    def tell(self) -> None:
        say("\nThree departments share 32 GPUs: language has a half, vision three tenths and science a fifth.")
        say("Their last week is simulated. What follows is real processes, with protections of seconds.")

        _chapter("1. The cluster is idle, so vision takes all of it: over three times its share.")
        vision = [self._submit(VIDEO, f"detect-{n}", 14, gpus=8, min_runtime="6s") for n in range(1, 5)]
        self._until(lambda: all(self._jobs[job].state == "running" for job in vision))

        _chapter("2. Language claims its share. Vision's jobs are protected, so it is promised a start.")
        pretrain = self._submit(PRETRAINING, "pretrain", 4, gpus=8, replicas=2, min_runtime="4s")
        self._until(lambda: self._jobs[pretrain].state == "running")

        _chapter("3. The victims saved checkpoints. They resume as soon as GPUs are idle again.")
        self._until(lambda: all(self._jobs[job].ended for job in vision))

        _chapter("4. Science fills the idle cluster with a free job, which gives way to a charged one.")
        free = self._submit(WEATHER, "explore", 6, gpus=8, replicas=4, min_runtime=0)
        self._until(lambda: self._jobs[free].state == "running", at_least=2)
        finetune = self._submit(PRETRAINING, "finetune", 8, gpus=8, min_runtime="5s")
        self._until(lambda: self._jobs[finetune].state == "running")

        node = self._jobs[finetune].attempts[0].placement[0].node
        _chapter(f"5. {node} needs repair. It drains when the protection there ends; nobody has to negotiate.")
        self._admin.nodes.drain(node, reason="a fan is failing")
        self._until(lambda: self._admin.nodes.get(node).state == "drained")
        self._line(f"{node} is drained: no process is left on it.")
        self._until(lambda: self._jobs[finetune].ended)
        self._admin.nodes.resume(node)
        self._line(f"{node} is repaired, and takes work again.")
        self._until(lambda: self._jobs[free].ended)

        _chapter("Every job finished, and the free one cost nothing. This is how the week stands:")
        print_budgets(self._admin.budgets.standings())
        say("\nThe site stays up for your own jobs, beside a few that only sleep. The next demo starts afresh.")

    def _submit(self, team: str, name: str, seconds: int, **spec: Any) -> str:
        steps = round(seconds / training.STEP_SECONDS)
        job = self._teams[team].submit([sys.executable, "-I", training.__file__, str(steps)], name=name, **spec)
        self._jobs[job.id] = job
        return job.id

    def _until(self, is_done: Callable[[], bool], at_least: float = 0) -> None:
        since = time.monotonic()
        while not is_done() or time.monotonic() < since + at_least:
            if time.monotonic() > since + _PATIENCE_SECONDS:
                raise LaunchError("The demo is stuck. The services' logs are in the data folder.")
            self._services.pause(0.1)
            newest = itertools.islice(self._admin.jobs(), 100)
            self._jobs |= {job.id: job for job in newest if job.id in self._jobs}
            news = sorted(event for job in self._jobs.values() for event in self._events(job))
            for _, _, text in news:
                self._line(text)
            if failed := [job for job in self._jobs.values() if job.state == "failed"]:
                raise LaunchError(f"The demo's job {failed[0].id} failed. {failed[0].message}")

    def _events(self, job: Job) -> Iterator[tuple[float, int, str]]:
        """Yields what has happened to a job and was not told yet, each with its time."""
        who = f"job {job.id} ({job.budget or 'free'} {job.name})"

        def is_new(attempt: int, what: str) -> bool:
            known = len(self._told)
            self._told.add((job.id, attempt, what))
            return len(self._told) > known

        # Only a reason that lasts: one that held for the moment between two exits would only confuse.
        waiting, since = self._waiting.get(job.id, (None, 0))
        if job.waiting != waiting:
            self._waiting[job.id] = (job.waiting, time.monotonic())
        elif job.waiting and time.monotonic() > since + 0.5 and is_new(len(job.attempts), "waits"):
            yield time.time(), 0, f"{who} waits. {job.waiting.message}"
        for attempt in job.attempts:
            if attempt.running_at and is_new(attempt.number, "runs"):
                where = " and ".join(f"{count(len(at.gpus), 'GPU')} of {at.node}" for at in attempt.placement)
                verb = "starts" if attempt.number == 1 else "starts again"
                yield attempt.started_at.timestamp(), 1, f"{who} {verb} on {where}. {attempt.start_reason}"
            if attempt.ended_at and is_new(attempt.number, "ends"):
                said = "; ".join(self._admin.logs(job.id, attempt=attempt.number, replica=0).splitlines())
                how = "finished." if attempt.outcome == "finished" else f"is {attempt.outcome}. {attempt.stop_reason}"
                yield attempt.ended_at.timestamp(), 0, f"{who} {how} Its log: {said}."

    def _line(self, text: str) -> None:
        stamp = f"{time.monotonic() - self._began:5.1f}s  "
        say(textwrap.fill(text, 110, initial_indent=stamp, subsequent_indent=" " * len(stamp)))


def _chapter(title: str) -> None:
    say(f"\n{title}")
