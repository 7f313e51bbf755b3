"""Runs the scheduler's main loop.

It stands by until it can lead, and then takes a step whenever a message comes or a timer is due.
"""

import contextlib
import gc
import logging
import threading
import time
from collections.abc import Iterator
from typing import NoReturn

import redis

from allot_core.api.units import MINUTE, SECOND
from allot_protocol.base import service_settings, units
from allot_scheduler.inputs.outbox import StaleError
from allot_scheduler.leader import LEASE, Leadership, ReplacedError, Standby
from allot_scheduler.mailbox import Mailbox
from allot_scheduler.outputs.power import PowerCommands
from allot_scheduler.outputs.telemetry import LEADING, SET_ASIDE, STEP_SECONDS
from allot_scheduler.recovery.guard import RecoveringScheduler, StuckError
from allot_store.db import Database, DatabaseAwayError

_RETRY_SECONDS, _STUCK_SECONDS = 0.25, 5
_LONGEST_DELAY = 2 * SECOND
_LONGEST_STEP = 2 * MINUTE

_log = logging.getLogger(__name__)


class _Clock:
    """Reads the wall clock, and holds still if that is set back."""

    def __init__(self) -> None:
        self._latest = 0

    def __call__(self) -> int:
        self._latest = max(self._latest, units.now())
        return self._latest


class Loop:
    """Drives the scheduler with the real clock and Redis, and carries it through outages and changes of leader."""

    def __init__(self, database: Database, connection: redis.Redis) -> None:
        self._database, self._redis, self._clock = database, connection, _Clock()
        self._deserves_lease_until = 0.0
        self._trouble, self._power = "", PowerCommands()

    def run(self) -> NoReturn:
        while True:
            lead = self._stand_by()
            _log.info("Leading, in epoch %d", lead.epoch)
            try:
                with self._keeping(lead), LEADING.track_inprogress():
                    self._lead(lead)
            except ReplacedError:
                _log.warning("Another scheduler has taken over")
                SET_ASIDE.set(0)
            except KeyboardInterrupt:
                with contextlib.suppress(DatabaseAwayError):
                    lead.resign()
                raise

    def _stand_by(self) -> Leadership:
        standby = Standby(self._database, units.now)
        while True:
            with self._waiting_out_trouble():
                self._redis.ping()
                if lead := standby.try_to_lead():
                    return lead
                self._say_once("Standing by: another scheduler leads")
                service_settings.show_health()
                time.sleep(_RETRY_SECONDS)

    def _lead(self, lead: Leadership) -> NoReturn:
        while True:
            with self._outliving_failures(), self._waiting_out_trouble(), contextlib.suppress(StaleError):
                self._show_progress()
                with _building_to_last():
                    scheduler = RecoveringScheduler(self._database, lead, self._clock(), self._show_progress)
                _log.info("Rebuilt with %d jobs on %d nodes", len(scheduler.site.jobs), len(scheduler.site.nodes))
                self._serve(scheduler, lead)

    def _serve(self, scheduler: RecoveringScheduler, lead: Leadership) -> NoReturn:
        while True:
            try:
                with contextlib.closing(Mailbox(self._redis)) as mailbox:
                    self._work(scheduler, lead, mailbox)
            except redis.RedisError as error:
                # The lease lapses, so that a standby which can reach Redis takes over.
                self._deserves_lease_until = 0
                self._say_once(f"Waiting for Redis: {error}")
                time.sleep(_RETRY_SECONDS)

    def _work(self, scheduler: RecoveringScheduler, lead: Leadership, mailbox: Mailbox) -> None:
        """Takes steps until this process is paused or the clock jumps.

        It then returns, so that the nodes are not blamed for that silence.
        """
        scheduler.reconnected(now := self._clock())
        self._trouble = ""
        while True:
            self._show_progress()
            wait = max(0, scheduler.wake_at - self._clock())
            reports, has_events = mailbox.receive(scheduler.node_names, wait)
            due, now = now + wait, self._clock()
            if now > due + _LONGEST_DELAY:
                return
            with STEP_SECONDS.time():
                accepted = self._power.before_step(scheduler.site)
                orders = scheduler.step(reports, has_events, now)
                self._power.after_step(scheduler.site, accepted)
            lead.renew_if_older(LEASE)
            mailbox.send(orders)
            scheduler.explain(self._clock())

    def _show_progress(self) -> None:
        self._deserves_lease_until = time.monotonic() + _LONGEST_STEP / SECOND
        service_settings.show_health()

    @contextlib.contextmanager
    def _keeping(self, lead: Leadership) -> Iterator[None]:
        """Renews the lease from a thread, since rebuilding a large site takes longer than a lease lasts."""
        is_over = threading.Event()

        def keep() -> None:
            while not is_over.wait(LEASE / 3 / SECOND):
                if time.monotonic() < self._deserves_lease_until:
                    with contextlib.suppress(DatabaseAwayError, ReplacedError):
                        lead.renew_if_older(LEASE // 6)

        threading.Thread(target=keep, daemon=True).start()
        try:
            yield
        finally:
            is_over.set()

    @contextlib.contextmanager
    def _waiting_out_trouble(self) -> Iterator[None]:
        try:
            yield
        except (DatabaseAwayError, redis.RedisError) as error:
            is_database = isinstance(error, DatabaseAwayError)
            self._say_once(
                f"Waiting for {'the database' if is_database else 'Redis'}: {getattr(error, 'reason', error)}"
            )
            time.sleep(_RETRY_SECONDS)

    @contextlib.contextmanager
    def _outliving_failures(self) -> Iterator[None]:
        """Pauses after a failure that no record could be set aside for.

        A later edit or cancellation may still clear it.
        """
        try:
            yield
        except ReplacedError:
            raise
        except StuckError:
            time.sleep(_STUCK_SECONDS)
        except Exception:
            _log.exception("Starting afresh from the database")
            time.sleep(_STUCK_SECONDS)

    def _say_once(self, trouble: str) -> None:
        if trouble != self._trouble:
            _log.warning("%s", trouble)
        self._trouble = trouble


@contextlib.contextmanager
def _building_to_last() -> Iterator[None]:
    """Keeps the garbage collector from walking a large site again and again, while it is built and afterwards."""
    gc.unfreeze()
    gc.collect()
    with service_settings.long_lived_objects():
        yield
