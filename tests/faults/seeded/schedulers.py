"""A scheduler's process, which takes the steps of the real loop and may die or freeze between any two."""

from allot_scheduler.leader import LEASE, ReplacedError, Standby
from allot_scheduler.scheduler import Scheduler
from allot_store.db.database import DatabaseAwayError


class CrashError(Exception):
    pass


class SchedulerProcess:
    def __init__(self, world, name):
        self._world, self.name = world, name
        self._wakes = self._asleep_until = self._due = 0
        self._begin_afresh()
        self._wake_in(0)

    @property
    def leads(self):
        return self._scheduler is not None

    def receive(self, node=None, report=None):
        if self._scheduler and self._world.now >= self._asleep_until:
            self._run({node: report} if node else {}, has_events=not node)

    def kill(self):
        self._world.note("scheduler crashes", self.name)
        self.stop_for(self._world.outage())

    def stop_for(self, length):
        self._begin_afresh()
        self._sleep(length)

    def freeze(self):
        self._world.note("scheduler freezes", self.name)
        self._sleep(self._world.outage())

    def _begin_afresh(self):
        self._standby = Standby(self._world.store, lambda: self._world.now)
        self._lead = self._scheduler = None

    def _sleep(self, length):
        self._asleep_until = max(self._world.now + length, self._world.away_until)
        self._wake_in(self._asleep_until - self._world.now)

    def _wake_in(self, delay):
        self._wakes += 1
        number = self._wakes
        self._world.after(delay, lambda: number == self._wakes and self._run({}, has_events=False))

    def _run(self, reports, has_events):
        world = self._world
        world.store.mishap = self._mishap
        try:
            self._advance(reports, has_events)
        except ReplacedError:
            world.note("stale leader is refused", self.name)
            self._begin_afresh()
        except DatabaseAwayError:
            self._scheduler = None
        except CrashError:
            self.kill()
        finally:
            world.store.mishap = lambda when: None
        if world.now >= self._asleep_until:
            self._due = (
                min(self._scheduler.wake_at, world.now + LEASE // 2) if self._scheduler else world.now + LEASE // 2
            )
            self._wake_in(max(1, self._due - world.now))

    def _advance(self, reports, has_events):
        world = self._world
        if self._lead is None:
            if (lead := self._standby.try_to_lead()) is None:
                return
            self._lead = lead
            world.note("takeover", self.name, lead.epoch)
        if self._scheduler is None:
            self._scheduler = Scheduler(world.store, self._lead, world.now)
            self._heard_at = dict.fromkeys(world.hosts, world.now)
        elif world.now > self._due + 2000:
            self._scheduler.reconnected(world.now)
            self._heard_at = dict.fromkeys(world.hosts, world.now)
        self._heard_at.update(dict.fromkeys(reports, world.now))
        commits = world.commits
        orders = self._scheduler.step(reports, has_events, world.now)
        if world.commits != commits:
            world.judge.committed(self._lead.epoch, self._heard_at)
        self._lead.renew_if_older(LEASE // 2)
        if orders and world.strikes(0.01):
            self.freeze()
        for node, message in orders.items():
            world.send(max(0, self._asleep_until - world.now), world.to_host, node, message)
        if world.now >= self._asleep_until:
            self._scheduler.explain(world.now)

    def _mishap(self, when):
        if when == "after":
            self._world.commits += 1
            self._world.judge.bookings.committed()
        if self._world.strikes(0.004):
            self._world.note(f"crash {when} a commit", self.name)
            raise CrashError
        if self._world.strikes(0.004):
            self._world.note(f"database fails {when} a commit", self.name)
            raise DatabaseAwayError(OSError())
