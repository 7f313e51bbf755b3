"""Figures that a large site takes long to work out. They are shared by all readers, and hold up no page."""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, TypeVar

_Figure = TypeVar("_Figure")

_REST = 3
"""A figure is worked out again after this many times as long as it took."""
_QUICK_SECONDS = 0.08
_FORGOTTEN_SECONDS = 30
_MOST_FIGURES = 200


@dataclass
class _Entry:
    latest: Future[Any] | None = None
    next: Future[Any] | None = None
    took: float = 0
    begun_at: float = 0
    due_at: float = 0
    read_at: float = 0
    revision: int = 0


class Recent:
    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry] = {}
        self._lock, self._workers = threading.Lock(), ThreadPoolExecutor(3)
        self._one_worker = ThreadPoolExecutor(1)

    def get(
        self,
        key: Hashable,
        work_out: Callable[[], _Figure],
        deadline: float,
        revision: int = 0,
        every: float = 0,
        *,
        in_turn: bool = False,
    ) -> _Figure | None:
        """Fresh if it is quick, or else the last. None until there is one. A new `revision` makes it due at once.

        It is never worked out again before it is `every` seconds old. Those `in_turn` are worked out one at a time,
        beside all others.
        """
        now = time.monotonic()
        with self._lock:
            entry = self._entries.pop(key, None)
            entry = entry if entry and now < entry.read_at + _FORGOTTEN_SECONDS else _Entry()
            self._forget_unread(now)
            self._entries[key], entry.read_at = entry, now
            is_due = now >= entry.due_at or entry.took < _QUICK_SECONDS / _REST or revision > entry.revision
            if entry.next is None and is_due and (entry.latest is None or now >= entry.begun_at + every):
                entry.revision, entry.begun_at = revision, now
                entry.next = (self._one_worker if in_turn else self._workers).submit(self._refresh, entry, work_out)
            underway = entry.next
        if underway and (entry.latest is None or entry.took < _QUICK_SECONDS):
            wait([underway], max(0, deadline - now))
        figure: _Figure | None = entry.latest.result() if entry.latest else None
        return figure

    def forget(self, key: Hashable) -> None:
        with self._lock:
            self._entries.pop(key, None)

    def _refresh(self, entry: _Entry, work_out: Callable[[], Any]) -> None:
        began, result = time.monotonic(), Future[Any]()
        try:
            result.set_result(work_out())
        except Exception as error:
            result.set_exception(error)
        with self._lock:
            entry.latest, entry.next, entry.took = result, None, time.monotonic() - began
            entry.due_at = time.monotonic() + _REST * entry.took

    def _forget_unread(self, now: float) -> None:
        for key, entry in list(self._entries.items()):
            if len(self._entries) < _MOST_FIGURES and now < entry.read_at + _FORGOTTEN_SECONDS:
                return
            del self._entries[key]
