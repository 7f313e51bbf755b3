"""The users and the admin, who write through the API's own functions and ask again if they get no answer."""

from pathlib import Path

from allot_api.admission import bookings
from allot_api.admission.references import References
from allot_api.admission.submission import Submission, SubmissionWriter
from allot_api.infra.site_cache import SiteCache
from allot_api.infra.vault import Vault
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.units import to_datetime
from allot_protocol.jobs.bookings import NewBooking
from allot_protocol.jobs.specs import JobSpec
from allot_store import journal
from allot_store.blobs.stores import FolderStore
from allot_store.budget_edits.tree import load_budgets
from allot_store.db.database import DatabaseAwayError
from allot_store.repositories.identity import digest
from allot_store.repositories.settings import lock_site
from allot_store.tables.api import BookingRow, JobRow, UserRow
from tests.faults.seeded.store import BUDGETS, GPUS, TOKEN

PATIENCE = 40_000


class People:
    def __init__(self, world):
        self._world, self._rng, self._judge = world, world.rng, world.judge
        self.unanswered = self._keys = 0
        self.api_restarted()

    def api_restarted(self):
        self._submission_writer = SubmissionWriter(SiteCache(), References(FolderStore(Path()), Vault(None)))

    def come(self, within, jobs):
        for _ in range(jobs):
            self._soon(within, self._submit, self._new_spec())
        for _ in range(self._rng.choice([0, 1, 2])):
            self._soon(within, self._book)

    def cancel_again(self):
        """After a restore, which may have lost the first time."""
        for job_id in self._judge.acknowledged:
            self._world.after(self._rng.randrange(PATIENCE), self._cancel, job_id)

    def _soon(self, within, act, *arguments):
        self.unanswered, self._keys = self.unanswered + 1, self._keys + 1
        self._world.after(self._rng.randrange(within), act, f"key{self._keys}", *arguments)

    def _new_spec(self):
        choose = self._rng.choice
        return {
            "command": ["job", str(choose([100, 2000, 6000, 12_000])), choose("0001")],
            "gpus": self._rng.randint(1, GPUS),
            "replicas": choose([1, 1, 1, 2, 3]),
            "budget": choose(BUDGETS),
            "min_runtime": choose(["0", "1s", "4s", "15s"]),
            "grace": "1s",
            "priority": choose([0, 0, 1]),
            "resumable": choose([True, True, True, False]),
            "on_disconnect": choose([None, "stop"]),
        }

    def _ask_api(self, write, on_answer):
        """If the answer is lost, whether or not the transaction committed, the client asks again."""
        world = self._world

        def mishap(when):
            if world.strikes(0.05):
                world.note(f"API fails {when} a commit")
                raise DatabaseAwayError(OSError())

        world.store.mishap = mishap
        try:
            with world.store.writing() as session:
                answer = write(session)
        except DatabaseAwayError:
            world.after(300, self._ask_api, write, on_answer)
        except ProblemError as refusal:
            on_answer(refusal)
        else:
            on_answer(answer)
            world.ring()
        world.store.mishap = lambda when: None

    def _submit(self, key, spec):
        def answered(job):
            self.unanswered -= 1
            if isinstance(job, ProblemError):
                assert any(host.has_shrunk for host in self._world.hosts.values()), job
                return
            self._judge.job_acknowledged(job.id, spec)
            # These jobs keep no checkpoints, so two that take turns would never end by themselves.
            delay = self._rng.randrange(8000) if self._rng.random() < 0.15 else PATIENCE
            self._world.after(delay, self._cancel, job.id)

        batch = [Submission(digest(TOKEN), JobSpec(**spec), key)]
        self._ask_api(lambda session: self._submission_writer.record(session, batch, self._world.now)[0], answered)

    def _cancel(self, job_id):
        def write(session):
            if row := session.get(JobRow, int(job_id)):
                row.cancelled_by = "admin"
                journal.post(session, journal.Topic.JOB, row.id)

        self._ask_api(write, lambda _: self._judge.cancelled.add(job_id))

    def _book(self, key):
        world, choose = self._world, self._rng.choice
        since = world.now + choose([0, 3000])
        times = {"since": to_datetime(since), "until": to_datetime(since + choose([2000, 8000, 30_000]))}
        new = NewBooking(budget=choose(BUDGETS), gpus=choose([1, 2, 3]), **times)

        def write(session):
            asked = session, lock_site(session), load_budgets(session), (admin := session.get_one(UserRow, "admin"))
            return bookings.once(session, admin, key, new, lambda: bookings.store_booking(*asked, new, world.now))

        def answered(row):
            self.unanswered -= 1
            if not isinstance(row, ProblemError):  # Its budget may have booked its whole share.
                world.note("booking is acknowledged", row.id, new)
                self._judge.bookings.acknowledged.add(row.id)
                if self._rng.random() < 0.4:
                    world.after(self._rng.randrange(10_000), self._cancel_booking, row.id)

        self._ask_api(write, answered)

    def _cancel_booking(self, number):
        with self._world.store.writing() as session:
            if (row := session.get(BookingRow, number)) and self._world.now < row.until:
                self._world.note("booking is cancelled", number)
                row.cancelled_by, self._judge.bookings.cancelled_at[number] = "admin", self._world.now
                bookings.announce(session, row)
        self._world.ring()
