"""Snapshots, checkpoints and outputs in the blob stores."""

import contextlib
import io
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from typing import IO, NamedTuple

from fastapi.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from allot_protocol.problems import ProblemError
from allot_protocol.replicas import Kind, Stored
from allot_protocol.units import Bytes
from allot_store.blobs import FILES, SNAPSHOTS, Blobs, StoreUnavailableError
from allot_store.identity import digest

_PIECE = 2**20
_FINISHED = "finished"
_PART = re.compile(r".*/([a-z]+)-([0-9]+)-([0-9]+)(\.tar)?")


async def receive(
    pieces: AsyncIterator[bytes], blobs: Blobs, key: str, limit: int, check: Callable[[IO[bytes]], None]
) -> None:
    """`check` reads what has come, and raises to keep it from replacing what is there."""
    draft, size, waiting = None, 0, bytearray()

    def finish(file: IO[bytes]) -> None:
        assert draft
        file.write(waiting)
        file.seek(0)
        check(file)
        blobs.put(key, draft)

    try:
        with (draft := blobs.new_draft(key)).open("w+b") as file:
            async for piece in pieces:
                if (size := size + len(piece)) > limit:
                    raise ProblemError(413, f"It is larger than {Bytes(limit)}.", "Send less.", "body")
                waiting += piece
                if len(waiting) >= _PIECE:
                    await run_in_threadpool(file.write, waiting)
                    waiting.clear()
            await run_in_threadpool(finish, file)
    except ClientDisconnect:
        raise ProblemError(400, "The upload broke off.", "Send it again.") from None
    except OSError as error:
        raise ProblemError(503, f"It cannot be stored: {error.strerror}.", "Try again, or tell an admin.") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink() if draft else None


def snapshot_key(owner: str, snapshot: str) -> str:
    """Each person has their own, so that knowing a digest gives nobody another's files."""
    return f"{SNAPSHOTS}/{digest(owner)[:32]}/{snapshot}.tar.gz"


class Source(NamedTuple):
    """An attempt that may have left files."""

    replicas: int
    stores: Sequence[Blobs]
    """The first is the one that it writes to."""


class _Survey(NamedTuple):
    sizes: defaultdict[str, dict[int, dict[int, int]]]
    """By kind, attempt and replica."""
    unseen: dict[int, StoreUnavailableError]
    """By attempt."""


class Parts:
    """What one job's replicas have uploaded."""

    def __init__(self, site: Blobs, job_id: int, sources: Mapping[int, Source] | None = None) -> None:
        """`sources` is by attempt. Any other is looked for in the site's own store."""
        self._site, self._job_id, self._prefix, self._sources = site, job_id, f"{FILES}/{job_id}", sources or {}

    def key(self, kind: Kind, attempt: int, replica: int) -> str:
        return f"{self._prefix}/{kind}-{attempt}-{replica}.tar"

    def stores_of(self, attempt: int) -> Sequence[Blobs]:
        return self._sources[attempt].stores if attempt in self._sources else [self._site]

    def without(self, region: str) -> "Parts":
        """As if that region's store were empty."""
        sources = {
            attempt: each._replace(stores=[store for store in each.stores if store.region != region])
            for attempt, each in self._sources.items()
        }
        return Parts(self._site, self._job_id, sources)

    def cover(self, kind: Kind, attempt: int, replicas: Iterable[int]) -> None:
        """Their files are in the part of another replica, which shared their folder."""
        store = self.stores_of(attempt)[0]
        for key in (self.key(kind, attempt, replica) for replica in replicas):
            if store.entry(key) is None:
                store.write(key, io.BytesIO())

    def newest(self, kind: Kind) -> Stored | None:
        """Raises if a store that is not available might hold a better one."""
        survey = self._survey()
        stored = self._newest(kind, survey)
        for attempt, error in sorted(survey.unseen.items(), reverse=True):
            if not (stored and stored.attempt > attempt and self._has_every_part(stored.attempt, stored.replicas)):
                raise error
        return stored

    def finish(self, attempt: int, replica: int, trouble: str) -> None:
        """A replica will send no more. What its attempt has replaced is dropped, where it can be reached."""
        self.stores_of(attempt)[0].write(self._mark(attempt, replica), io.BytesIO(trouble.encode()))
        survey = self._survey()
        for kind in Kind:
            newest = self._newest(kind, survey)
            for earlier, sizes in survey.sizes[kind].items():
                for store in self.stores_of(earlier) if newest and earlier < newest.attempt else ():
                    with contextlib.suppress(StoreUnavailableError):
                        for each in sizes:
                            store.remove(self.key(kind, earlier, each))

    def trouble_of(self, attempt: int, replica: int) -> str | None:
        """None until the replica has finished."""
        for index, store in enumerate(self.stores_of(attempt)):
            try:
                return store.read(self._mark(attempt, replica), 0, 4096).decode()
            except (FileNotFoundError, StoreUnavailableError) as error:
                if isinstance(error, StoreUnavailableError) and not index:
                    raise
        return None

    def written_at(self, attempt: int) -> int:
        """An upload that is under way counts."""
        return max((entry.written_at for _, entry in self.stores_of(attempt)[0].spool.below(self._prefix)), default=0)

    def _mark(self, attempt: int, replica: int) -> str:
        return f"{self._prefix}/{_FINISHED}-{attempt}-{replica}"

    def _newest(self, kind: Kind, survey: _Survey) -> Stored | None:
        best: tuple[int, dict[int, int]] | None = None
        for attempt, sizes in sorted(survey.sizes[kind].items()):
            if best is None or self._replaces(attempt, sizes, *best):
                best = attempt, sizes
        return best and Stored(attempt=best[0], replicas=sorted(best[1]), size=sum(best[1].values()))

    def _replaces(self, attempt: int, sizes: dict[int, int], earlier: int, earlier_sizes: dict[int, int]) -> bool:
        """If every replica that had something to add before has a part again, or all of a gang of another size."""
        if len({self._sources[each].replicas for each in (attempt, earlier) if each in self._sources}) > 1:
            return self._has_every_part(attempt, sizes)
        return all(replica in sizes for replica, size in earlier_sizes.items() if size)

    def _has_every_part(self, attempt: int, replicas: Iterable[int]) -> bool:
        return attempt in self._sources and set(replicas).issuperset(range(self._sources[attempt].replicas))

    def _survey(self) -> _Survey:
        survey, down = _Survey(defaultdict(lambda: defaultdict(dict)), {}), {}
        # The site's last, since a part there is older than the same one in a region's store.
        for store in [*{s: None for each in self._sources.values() for s in each.stores if s.region}, self._site]:
            try:
                for key, entry in store.below(self._prefix):
                    if (name := _PART.fullmatch(key)) and store in self.stores_of(attempt := int(name[2])):
                        survey.sizes[name[1]][attempt].setdefault(int(name[3]), entry.size)
            except StoreUnavailableError as error:
                down[store] = error
        for attempt, source in self._sources.items():
            # Any but its own matters only for what was stored under earlier settings.
            is_found = any(attempt in by_attempt for by_attempt in survey.sizes.values())
            for store in down.keys() & source.stores[: 1 if is_found else None]:
                survey.unseen[attempt] = down[store]
        return survey
