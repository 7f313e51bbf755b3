"""Caches values that are slow to compute on a large site. All readers share them, and no page waits long for one."""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, TypeVar

_Value = TypeVar("_Value")

_REFRESH_FACTOR = 3
"""A value is computed again after this many times as long as it took."""
_QUICK_SECONDS = 0.08
_FORGOTTEN_SECONDS = 30
_MAX_ENTRIES = 200


@dataclass
class _Entry:
    latest: Future[Any] | None = None
    next: Future[Any] | None = None
    took: float = 0
    begun_at: float = 0
    due_at: float = 0
    read_at: float = 0
    revision: int = 0


class BackgroundCache:
    """Computes values in background threads, and serves the last result while a new one is under way."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry] = {}
        self._lock, self._workers = threading.Lock(), ThreadPoolExecutor(3)
        self._one_worker = ThreadPoolExecutor(1)

    def get(
        self,
        key: Hashable,
        compute: Callable[[], _Value],
        deadline: float,
        revision: int = 0,
        every: float = 0,
        *,
        in_turn: bool = False,
    ) -> _Value | None:
        """Returns a fresh value if one is ready by `deadline`, or else the last one, or None before the first.

        A new `revision` makes the value due at once, but it is never computed again before it is `every` seconds old.
        Values that are `in_turn` are computed one at a time, in a thread beside the others.
        """
        now = time.monotonic()
        with self._lock:
            entry = self._entries.pop(key, None)
            entry = entry if entry and now < entry.read_at + _FORGOTTEN_SECONDS else _Entry()
            self._forget_unread(now)
            self._entries[key], entry.read_at = entry, now
            is_due = now >= entry.due_at or entry.took < _QUICK_SECONDS / _REFRESH_FACTOR or revision > entry.revision
            if entry.next is None and is_due and (entry.latest is None or now >= entry.begun_at + every):
                entry.revision, entry.begun_at = revision, now
                entry.next = (self._one_worker if in_turn else self._workers).submit(self._refresh, entry, compute)
            underway = entry.next
        if underway and (entry.latest is None or entry.took < _QUICK_SECONDS):
            wait([underway], max(0, deadline - now))
        value: _Value | None = entry.latest.result() if entry.latest else None
        return value

    def forget(self, key: Hashable) -> None:
        with self._lock:
            self._entries.pop(key, None)

    def _refresh(self, entry: _Entry, compute: Callable[[], Any]) -> None:
        began, result = time.monotonic(), Future[Any]()
        try:
            result.set_result(compute())
        except Exception as error:
            result.set_exception(error)
        with self._lock:
            entry.latest, entry.next, entry.took = result, None, time.monotonic() - began
            entry.due_at = time.monotonic() + _REFRESH_FACTOR * entry.took

    def _forget_unread(self, now: float) -> None:
        for key, entry in list(self._entries.items()):
            if len(self._entries) < _MAX_ENTRIES and now < entry.read_at + _FORGOTTEN_SECONDS:
                return
            del self._entries[key]
