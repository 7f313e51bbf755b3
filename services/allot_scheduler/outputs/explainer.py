"""Stores why queued jobs wait. It works apart from the plan and in small batches, so that it never delays a start."""

import logging
from collections.abc import Iterable

from allot_core.api.explain import why_waiting
from allot_core.api.scheduling import Line, LineKey, Site
from allot_core.api.units import SECOND
from allot_scheduler.leader import Leadership
from allot_store.snapshot import Waits, drop_waits_except, save_waits

_LINES_AT_ONCE = 20
_BETWEEN_PARTS, _BETWEEN_ROUNDS = SECOND // 20, SECOND // 5
_UNEXPLAINED = ("unexplained", "It waits its turn. The scheduler failed to work out why, and its log has the cause.")

_log = logging.getLogger(__name__)


class Explainer:
    """Explains each line of the queue, which is a set of jobs that differ only in age.

    It goes round all lines whenever anything has changed, beginning with those that have no explanation yet.
    """

    def __init__(self, site: Site, lead: Leadership) -> None:
        self._site, self._lead = site, lead
        with lead.writing() as session:
            drop_waits_except(session, site.lines)
        self._saved: Waits = {}
        self._new: dict[LineKey, None] = {}
        self._gone: set[LineKey] = set()
        self._round: list[LineKey] = []
        self._is_stale, self._next_at = False, 0

    @property
    def wake_at(self) -> int | None:
        return self._next_at if self._is_stale or self._round or self._new else None

    def planned(self, changed: Iterable[LineKey]) -> None:
        self._is_stale = True
        for key in changed:
            if key not in self._site.lines:
                self._new.pop(key, None)
                self._gone.add(key)
            elif key not in self._saved:
                self._new[key] = None

    def explain(self, now: int) -> None:
        if self.wake_at is None or now < self._next_at:
            return
        lines = self._site.lines
        if not self._round and self._is_stale:
            self._round, self._is_stale = list(lines), False
        due = [self._new.popitem()[0] for _ in range(min(len(self._new), _LINES_AT_ONCE))]
        due += [self._round.pop() for _ in range(min(len(self._round), _LINES_AT_ONCE - len(due)))]
        due = [key for key in due if key in lines]
        waits = zip(due, self._why_waiting([lines[key] for key in due], now), strict=True)
        changed = {key: wait for key, wait in waits if wait != self._saved.get(key)}
        gone = [key for key in self._gone if key not in lines and key in self._saved]
        if changed or gone:
            with self._lead.writing() as session:
                save_waits(session, changed, gone)
        self._saved.update(changed)
        for key in gone:
            del self._saved[key]
        self._gone.clear()
        self._next_at = now + (_BETWEEN_PARTS if self._round or self._new else _BETWEEN_ROUNDS)

    def _why_waiting(self, lines: list[Line], now: int) -> list[tuple[str, str]]:
        """Explains some lines, and survives an error.

        No decision rests on an explanation, so that sets no job aside.
        """
        try:
            return list(why_waiting(self._site, lines, now))
        except Exception:
            if len(lines) > 1:
                return [wait for line in lines for wait in self._why_waiting([line], now)]
            if lines and self._saved.get(lines[0].key) != _UNEXPLAINED:
                _log.exception("Cannot say why job %s waits", lines[0].jobs[0].id)
            return [_UNEXPLAINED] * len(lines)
