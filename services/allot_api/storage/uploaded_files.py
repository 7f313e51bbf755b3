"""Keeps track of the checkpoints and outputs that a job's replicas have uploaded, and of which make the newest whole
copy."""

import contextlib
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from allot_protocol.wire.replicas import FolderDigests, Kind, StoredFolder
from allot_store.blobs import FILES, BlobStore, StoreUnavailableError

_FINISHED, _LISTED, _ANNOUNCED = "finished", "listed", "announced"
_FINAL = 2**62
_PART = re.compile(r".*/([a-z]+)-([0-9]+)-([0-9]+)(?:\.([0-9]+))?(\.tar)?")


class Source(NamedTuple):
    """An attempt that may have left files."""

    replicas: int
    stores: Sequence[BlobStore]
    """The stores that may hold them. The first is the one that it writes to."""


class _Version(NamedTuple):
    """A folder at one moment. Later ones sort after earlier ones."""

    attempt: int
    copy: int
    """The number of a copy that was made while a gang ran, or else `_FINAL`."""

    @property
    def copy_number(self) -> int | None:
        return None if self.copy == _FINAL else self.copy


class _Survey(NamedTuple):
    """What the stores hold of one job."""

    sizes: defaultdict[str, dict[_Version, dict[int, int]]]
    """The size of each part, by kind, version and replica."""
    unseen: dict[int, StoreUnavailableError]
    """The error of each attempt whose store could not be read."""


class Parts:
    """The files that one job's replicas have uploaded. A part is what one replica has uploaded of one folder."""

    def __init__(
        self,
        site: BlobStore,
        job_id: int,
        sources: Mapping[int, Source] | None = None,
        skipped: Iterable[tuple[int, int]] = (),
    ) -> None:
        """`sources` is by attempt. Any other attempt is looked for in the site's own store."""
        self.skipped = list(skipped)
        """Ranges of attempts that a restore has skipped. What they uploaded is neither used nor removed."""
        self._site, self._job_id, self._prefix, self._sources = site, job_id, f"{FILES}/{job_id}", sources or {}

    def key(self, kind: str, attempt: int, replica: int, copy_number: int | None = None) -> str:
        name = f"{kind}-{attempt}-{replica}{'' if copy_number is None else f'.{copy_number}'}"
        return f"{self._prefix}/{name}{'' if kind == _LISTED else '.tar'}"

    def stores_of(self, attempt: int) -> Sequence[BlobStore]:
        return self._sources[attempt].stores if attempt in self._sources else [self._site]

    def without(self, region: str) -> "Parts":
        """Returns the same files as if that region's store were empty."""
        sources = {
            attempt: each._replace(stores=[store for store in each.stores if store.region != region])
            for attempt, each in self._sources.items()
        }
        return Parts(self._site, self._job_id, sources, self.skipped)

    def cover(self, kind: Kind, attempt: int, replicas: Iterable[int], copy_number: int | None) -> None:
        """Stores empty parts for replicas whose files are in the part of another, which shared their folder."""
        store = self.stores_of(attempt)[0]
        for key in (self.key(kind, attempt, replica, copy_number) for replica in replicas):
            if store.entry(key) is None:
                store.write(key, io.BytesIO())

    def newest(self, kind: Kind) -> StoredFolder | None:
        """Returns the newest whole copy of a folder.

        Raises if a store that is not available might hold a better one.
        """
        survey = self._survey()
        stored = self._newest(kind, survey)
        for attempt, error in sorted(survey.unseen.items(), reverse=True):
            if not (stored and stored.attempt > attempt and self._has_every_part(stored.attempt, stored.replicas)):
                raise error
        return stored

    def finish(self, attempt: int, replica: int, trouble: str) -> None:
        """Records that a replica will send no more, and drops what its attempt has replaced, where that can be
        reached."""
        self.stores_of(attempt)[0].write(self._mark(attempt, replica), io.BytesIO(trouble.encode()))
        self.stores_of(attempt)[0].remove(self._mark(attempt, replica, _ANNOUNCED))
        self._drop_replaced(self._survey(), _Version(attempt, _FINAL))

    def changed_since_last_copy(
        self, attempt: int, copy_number: int, replica: int, listed: FolderDigests, copiers: set[int]
    ) -> set[Kind] | None:
        """Records a replica's listing, and returns the folders to copy, or None until all copiers have listed theirs.

        Each then uploads its part, and completes that only if its folder is still as it was listed. So a copy with
        every part shows all folders as they were at one moment: when the last was listed.
        """
        store, now = self.stores_of(attempt)[0], _Version(attempt, copy_number)
        if store.entry(own := self.key(_LISTED, attempt, replica, copy_number)) is None:
            store.write(own, io.BytesIO(listed.model_dump_json().encode()))
        survey = self._survey()
        if not copiers.issubset(survey.sizes[_LISTED].get(now, ())):
            return None

        def digests(kind: Kind, number: int) -> list[str | None]:
            marks = (store.read(self.key(_LISTED, attempt, each, number), 0, 4096) for each in sorted(copiers))
            return [FolderDigests.model_validate_json(mark).digests.get(kind) for mark in marks]

        def is_stored(kind: Kind) -> bool:
            last = self._newest_version(kind, survey)
            is_of_this_run = last and last.attempt == attempt and last < now and last in survey.sizes[_LISTED]
            return bool(last and is_of_this_run and digests(kind, last.copy) == digests(kind, copy_number))

        self._drop_replaced(survey, now)
        return {kind for kind in Kind if not is_stored(kind)}

    def trouble_of(self, attempt: int, replica: int) -> str | None:
        """Returns what a replica could not upload, which is "" if all went well and None until it has finished."""
        for index, store in enumerate(self.stores_of(attempt)):
            try:
                return store.read(self._mark(attempt, replica), 0, 4096).decode()
            except (FileNotFoundError, StoreUnavailableError) as error:
                if isinstance(error, StoreUnavailableError) and not index:
                    raise
        return None

    def written_at(self, attempt: int) -> int:
        """Returns when any of the job's files in an attempt's store last grew. An upload that is under way counts."""
        return max((entry.written_at for _, entry in self.stores_of(attempt)[0].spool.below(self._prefix)), default=0)

    def announce_outputs(self, attempt: int, replica: int) -> None:
        """Records that a replica has outputs, and is about to upload them."""
        self.stores_of(attempt)[0].write(self._mark(attempt, replica, _ANNOUNCED), io.BytesIO())

    def has_announced_outputs(self, attempt: int) -> bool:
        marks = f"{self._prefix}/{_ANNOUNCED}-{attempt}-"
        return any(key.startswith(marks) for key, _ in self.stores_of(attempt)[0].below(self._prefix))

    def _mark(self, attempt: int, replica: int, what: str = _FINISHED) -> str:
        return f"{self._prefix}/{what}-{attempt}-{replica}"

    def _drop_replaced(self, survey: _Survey, now: _Version) -> None:
        """Removes the versions before the newest, the copies before `now` that never became whole, and marks that are
        of no use."""
        newest = {kind: self._newest_version(kind, survey) for kind in Kind}
        unwanted = [
            (kind, version)
            for kind, best in newest.items()
            for version in survey.sizes[kind]
            if (best and version < best) or (version.copy_number is not None and version < now and version != best)
        ]
        needed = {version for version in newest.values() if version and version.attempt == now.attempt}
        marks = [(_LISTED, version) for version in survey.sizes[_LISTED] if version < now and version not in needed]
        for kind, version in (*unwanted, *marks):
            for store in self.stores_of(version.attempt):
                with contextlib.suppress(StoreUnavailableError):
                    for each in survey.sizes[kind][version]:
                        store.remove(self.key(kind, version.attempt, each, version.copy_number))

    def _newest(self, kind: Kind, survey: _Survey) -> StoredFolder | None:
        if (best := self._newest_version(kind, survey)) is None:
            return None
        sizes = survey.sizes[kind][best]
        return StoredFolder(
            attempt=best.attempt, replicas=sorted(sizes), size=sum(sizes.values()), copy_number=best.copy_number
        )

    def _newest_version(self, kind: Kind, survey: _Survey) -> _Version | None:
        best, by_version = None, survey.sizes[kind]
        for version, sizes in sorted(by_version.items()):
            if version.copy_number is not None and not self._has_every_part(version.attempt, sizes):
                continue
            if best is None or self._replaces(version.attempt, sizes, best.attempt, by_version[best]):
                best = version
        return best

    def _replaces(self, attempt: int, sizes: dict[int, int], earlier: int, earlier_sizes: dict[int, int]) -> bool:
        """Returns whether a version replaces an earlier one: every replica that had something to add has a part again,
        or all of a gang of another size do."""
        if len({self._sources[each].replicas for each in (attempt, earlier) if each in self._sources}) > 1:
            return self._has_every_part(attempt, sizes)
        return all(replica in sizes for replica, size in earlier_sizes.items() if size)

    def _has_every_part(self, attempt: int, replicas: Iterable[int]) -> bool:
        return attempt in self._sources and set(replicas).issuperset(range(self._sources[attempt].replicas))

    def _belongs_in(self, store: BlobStore, attempt: int) -> bool:
        return store in self.stores_of(attempt) and not any(first <= attempt <= last for first, last in self.skipped)

    def _survey(self) -> _Survey:
        survey, down = _Survey(defaultdict(lambda: defaultdict(dict)), {}), {}
        # The site's last, since a part there is older than the same one in a region's store.
        for store in [*{s: None for each in self._sources.values() for s in each.stores if s.region}, self._site]:
            try:
                for key, entry in store.below(self._prefix):
                    if (name := _PART.fullmatch(key)) and self._belongs_in(store, attempt := int(name[2])):
                        version = _Version(attempt, int(name[4] or _FINAL))
                        survey.sizes[name[1]][version].setdefault(int(name[3]), entry.size)
            except StoreUnavailableError as error:
                down[store] = error
        for attempt, source in self._sources.items():
            # Any but its own matters only for what was stored under earlier settings.
            is_found = any(version.attempt == attempt for versions in survey.sizes.values() for version in versions)
            for store in down.keys() & source.stores[: 1 if is_found else None]:
                survey.unseen[attempt] = down[store]
        return survey
