"""People at work, through the real client, who note what they were told."""

import contextlib
import itertools
import threading
import time
from datetime import UTC, datetime
from pathlib import Path

import allot
from allot.transport.blocking import finish
from allot.transport.blocking_link import BlockingLink

JOB = Path(__file__).with_name("job.sh")
_LIVE = ["queued", "starting", "running", "stopping"]
_BACKLOG, _ENDLESS = 14, 10**6


def booted_at():
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)


class Traffic:
    def __init__(self, stage, rng):
        self._stage, self._rng, self._is_over = stage, rng, threading.Event()
        credentials = (stage.site.url, stage.site.admin.token)
        self._client, self._link = allot.Client(*credentials, patience=120), BlockingLink(*credentials, patience=120)
        self._names, self._to_cancel = (f"n{number}" for number in itertools.count()), []
        self._restores = 0
        self.told = {"submissions": {}, "cancellations": {}, "edits": {}, "bookings": {}, "holdings": []}

    def run(self):
        with self._client:
            while not self._is_over.wait(0.3):
                for _ in range(min(3, _BACKLOG - len(list(self._client.jobs(states=_LIVE))))):
                    self._submit()
                self._cancel_again()
                if self._to_cancel and self._rng.random() < 0.3:
                    self._cancel()
                self._rng.choice([self._edit, self._resume_nodes, self._book])()
            deadline = time.monotonic() + 120
            while live := [*self._client.jobs(states=_LIVE), *self._get("/bookings", live=True)["items"]]:
                assert time.monotonic() < deadline, f"jobs or bookings are stuck: {live}"
                self._cancel_again()
                self._resume_nodes()
                time.sleep(0.3)

    def finish(self):
        self._is_over.set()

    def _submit(self):
        """The jobs that are to be cancelled never end by themselves, so a lost cancellation shows."""
        choose, name = self._rng.choice, next(self._names)
        tenths, min_runtime = choose([(5, "3s"), (20, "3s"), (25, "3s"), (15, "0"), (_ENDLESS, "2s"), (40, "2s")])
        job = self._client.submit(
            ["bash", str(JOB), str(tenths)],
            name=name,
            gpus=choose([1, 2, 2, 4]),
            replicas=choose([1, 1, 1, 2]),
            budget=choose(["a", "b"]),
            min_runtime=min_runtime,
            priority=int(tenths < 40),
            on_disconnect=choose([None, None, "stop"]),
            workdir=choose([None, self._stage.records.parent]),
            clean_env=choose([True, False]),
            env={"RECORDS": str(self._stage.records), "BOOTED_AT": f"{booted_at() * 100:.0f}"},
        )
        self.told["submissions"][name] = {"id": job.id, "at": time.time()}
        if tenths == _ENDLESS:
            self._to_cancel.append(job.id)

    def _cancel(self):
        job_id = self._to_cancel.pop(0)
        with contextlib.suppress(allot.RefusedError):  # A restore has lost the job, or else the checker will tell.
            self._client.cancel(job_id)
            self.told["cancellations"][job_id] = time.time()

    def _cancel_again(self):
        """Those that were cancelled in a period which a restore has lost, and no others."""
        while self._stage.lost_periods[self._restores :]:
            (since, until), self._restores = self._stage.lost_periods[self._restores], self._restores + 1
            self._to_cancel += [job_id for job_id, at in self.told["cancellations"].items() if since <= at <= until]
        while self._to_cancel and self._is_over.is_set():
            self._cancel()

    def _get(self, path, **query):
        return finish(self._link.call(dict, "GET", path, **query))

    def _book(self):
        """One booking at a time, for a budget without jobs. It notes which GPUs are held, and when."""
        asked_at, live = time.time(), self._get("/bookings", live=True)["items"]
        for booking in live:
            self.told["holdings"].append(
                {"id": booking["id"], "since": asked_at, "until": time.time(), "placement": booking["placement"]}
            )
        with contextlib.suppress(allot.AllotError):
            if not live:
                until = datetime.fromtimestamp(time.time() + self._rng.choice([4, 15]), UTC).isoformat()
                booking = self._client.bookings.add("booked", 2, until=until)
                self.told["bookings"][booking.id] = {"at": time.time()}
            elif self._rng.random() < 0.1:
                self._client.bookings.cancel(live[0]["id"])
                self.told["bookings"].setdefault(live[0]["id"], {"at": asked_at})["cancelled_at"] = time.time()

    def _edit(self):
        note, change = next(self._names), {"op": "set_share", "path": "edited", "share": self._rng.random()}
        with contextlib.suppress(allot.AllotError):
            self._client.budgets.edit([change], note=note)
            self.told["edits"][note] = time.time()

    def _resume_nodes(self):
        """A node whose disk was full stays drained until an admin says otherwise."""
        for node in self._client.nodes.list():
            if node.drain_reasons:
                self._client.nodes.resume(node.name)
