"""Brings a job's folders on this node up to date: its snapshot, and what earlier attempts or an earlier job left."""

import contextlib
import shutil
import stat
from pathlib import Path
from typing import NamedTuple

from allot_agent.errands.folders import NAMES, FolderState, discard, locked, set_all_aside, unsent_mark
from allot_agent.errands.replica import Replica
from allot_agent.errands.replica_api import RefusedError, ReplicaApi
from allot_agent.errands.workspace import ignored_files, notices, overlay_layer, parent_folders
from allot_agent.errands.workspace.snapshots import CachedSnapshot
from allot_protocol.files.archives import Listing, Unpacked, list_folder, remove, unpack
from allot_protocol.wire.replicas import Inheritance, Kind, Predecessor, StoredFolder

_TRIES = 3


class _Source(NamedTuple):
    """Says where a folder's content comes from, besides the snapshot."""

    stored: StoredFolder | None = None
    predecessor: Predecessor | None = None
    """The earlier job that left it, if not this one. Without `stored`, it is that job's folder on shared storage."""


def restore(replica: Replica, api: ReplicaApi, snapshot: CachedSnapshot | None) -> list[str]:
    """Restores the job's folders, and returns notices for its owner.

    The first replica does it for all that share them.
    """
    for tries_left in reversed(range(_TRIES)):
        # Before the lock, since the answer waits for the last attempt's hand-over, which needs that too.
        left = api.ask(Inheritance, "GET", "/inheritance") if replica.launch["restores"] else None
        with contextlib.ExitStack() as stack:
            with replica.as_its_owner():
                stack.enter_context(locked(replica.job_dir))
            try:
                return _Restoration(replica, api, snapshot).run(left)
            except RefusedError as refusal:
                # A late upload has replaced a part that we were told of.
                if refusal.status != 404 or not tries_left:
                    raise
    return []


class _Restoration:
    def __init__(self, replica: Replica, api: ReplicaApi, snapshot: CachedSnapshot | None) -> None:
        self._replica, self._api, self._snapshot = replica, api, snapshot
        self._folders = replica.folders
        self._notices: list[str] = []
        with replica.as_its_owner():
            self._state = FolderState(replica.job_dir)

    def run(self, left: Inheritance | None) -> list[str]:
        replica, state, is_gang = self._replica, self._state, self._replica.launch["replicas"] > 1
        if state.attempt == replica.attempt:
            return []
        if left and left.was_skipped(state.attempt):
            with replica.as_its_owner():
                self._notices += notices.from_after_the_backup(set_all_aside(replica.job_dir, replica.attempt))
                state = self._state = FolderState(replica.job_dir)
        with replica.as_its_owner():
            self._notices += overlay_layer.move_earlier(replica, state)
            # An attempt that needs no preparing leaves no note, so files without one are from the first at least.
            has_files = replica.attempt > 1 and any(map(self._listing, Kind))
        last_here = state.attempt or int(has_files)
        if left and left.trouble and last_here < replica.attempt - 1:
            self._notices.append(f"{left.trouble} So this attempt, on another node, begins with older files.")
        for kind in Kind:
            if (source := self._source(kind, left, last_here)) is not None:
                self._set_aside_if_unsent(kind, last_here)
                self._api.retrying(lambda: self._rebuild(kind, source))  # noqa: B023
        with replica.as_its_owner():
            if left and not list_folder(self._folders[Kind.CHECKPOINT]):
                self._notices += notices.starting_over(
                    replica.attempt, left, self._outputs(), replica.launch["workdir"]
                )
            state.at_start = {kind: self._listing(kind) for kind in Kind if is_gang}
            state.attempt = replica.attempt
            state.save()
        return self._notices

    def _source(self, kind: Kind, left: Inheritance | None, last_here: int) -> _Source | None:
        """Returns what a folder must be rebuilt from, or None if the one on this node is up to date."""
        if left and (stored := left.folders.get(kind)):
            # The nodes of a gang must all begin from the same, even if one of them has something newer.
            # And where a gang has shrunk to one replica, this node holds only its own part of what the gang left.
            was_gang = self._state.at_start or (stored.attempt == last_here and stored.replicas[1:])
            is_a_part = (self._replica.launch["replicas"] > 1 or was_gang) and not left.is_shared
            is_behind = last_here < stored.attempt or is_a_part or self._lacks_snapshot(kind)
            return _Source(stored) if is_behind else None
        # Outputs have no place in a job that runs in a folder of its owner's.
        is_wanted = not last_here and (kind is Kind.CHECKPOINT or not self._replica.launch["workdir"])
        for earlier in left.predecessors if left and is_wanted else ():
            if kind in earlier.folders or (earlier.is_shared and self._is_on_shared_storage(kind, earlier)):
                return _Source(earlier.folders.get(kind), earlier)
        return _Source() if self._lacks_snapshot(kind) else None

    def _lacks_snapshot(self, kind: Kind) -> bool:
        return kind is Kind.OUTPUTS and self._snapshot is not None and self._state.snapshot is None

    def _is_on_shared_storage(self, kind: Kind, earlier: Predecessor) -> bool:
        with self._replica.as_its_owner():
            folder = self._checkpoint_of(earlier)
            return (
                kind is Kind.CHECKPOINT
                and bool(list_folder(folder))
                and not earlier.was_skipped(FolderState(folder.parent).attempt)
            )

    def _checkpoint_of(self, earlier: Predecessor) -> Path:
        return self._replica.job_dir.with_name(earlier.job_id) / NAMES[Kind.CHECKPOINT]

    def _listing(self, kind: Kind) -> Listing:
        listing = list_folder(self._folders[kind])
        return parent_folders.over(listing, self._replica)[0] if kind is Kind.OUTPUTS else listing

    def _given(self) -> Listing:
        return (self._state.snapshot or {}) | self._state.left_out

    def _outputs(self) -> list[str]:
        given, listing = self._given(), self._listing(Kind.OUTPUTS)
        return [path for path, facts in listing.items() if facts != given.get(path) and not stat.S_ISDIR(facts[0])]

    def _set_aside_if_unsent(self, kind: Kind, attempt: int) -> None:
        """Moves a folder aside before it is rebuilt, if it could not be uploaded and so is the only copy."""
        folder = self._folders[kind]
        with self._replica.as_its_owner(), contextlib.suppress(FileNotFoundError):
            (mark := unsent_mark(self._replica.job_dir, kind)).stat()
            if kind is Kind.OUTPUTS:
                parent_folders.gather(self._replica)
            aside = folder.rename(self._spare(kind, f"unsent-{attempt}"))
            mark.unlink()
            self._notices.append(f"What attempt {attempt} left here, and could not store, is now in {aside}.")

    def _rebuild(self, kind: Kind, source: _Source) -> None:
        """Builds a folder under another name, and replaces the old one only when the new one is whole."""
        folder = self._folders[kind]
        with self._replica.as_its_owner():
            discard(fresh := self._spare(kind, "new"))
            fresh.mkdir()
            if kind is Kind.OUTPUTS and self._snapshot:
                self._fill_with_snapshot(self._snapshot, fresh, source)
            else:
                self._fill(kind, fresh, source)
            discard(old := self._spare(kind, "old"))
            with contextlib.suppress(FileNotFoundError):
                folder.rename(old)
            folder.parent.mkdir(parents=True, exist_ok=True)
            fresh.rename(folder)
            discard(old)
            if kind is Kind.OUTPUTS:
                parent_folders.lay_out(self._replica, self._given())

    def _spare(self, kind: Kind, suffix: str) -> Path:
        return self._replica.job_dir / f"{NAMES[kind]}.{suffix}"

    def _fill(self, kind: Kind, fresh: Path, source: _Source) -> Unpacked:
        """Fills a new folder from its source, and returns the paths that came from the blob store."""
        stored, earlier = source
        if earlier and not stored:
            shutil.copytree(self._checkpoint_of(earlier), fresh, symlinks=True, dirs_exist_ok=True)
        if not stored:
            return Unpacked([], [])
        query = {"copy_number": stored.copy_number, "of_job": earlier and earlier.job_id}
        parts = (
            self._api.download(f"/inheritance/{kind}/{stored.attempt}/{each}", **query) for each in stored.replicas
        )
        done = [unpack(part, fresh) for part in parts]
        return Unpacked(
            [path for each in done for path in each.written], [path for each in done for path in each.removed]
        )

    def _fill_with_snapshot(self, snapshot: CachedSnapshot, fresh: Path, source: _Source) -> None:
        """Unpacks the snapshot and earlier outputs.

        Outputs win, except over a file that the owner has changed since.
        """
        if source.predecessor and source.predecessor.snapshot != snapshot.digest:
            earlier = self._fill(Kind.OUTPUTS, fresh, source)
            written = snapshot.unpack(fresh, source.predecessor.snapshot_changed_at)
            listing, own = list_folder(fresh), set(written)
            self._state.snapshot = {
                path: listing[path] for path in listing if path in own or stat.S_ISDIR(listing[path][0])
            }
            if replaced := own.intersection(earlier.written):
                older = f"what job {source.predecessor.job_id} wrote"
                self._notices.append(f"The new snapshot's files replace {older} in {notices.named([*replaced])}.")
        else:
            written = snapshot.unpack(fresh)
            self._state.snapshot = list_folder(fresh)
            earlier = self._fill(Kind.OUTPUTS, fresh, source)
        writer = source.predecessor.job_id if source.predecessor else self._replica.job_id
        ignored_files.relink(self._replica, fresh, earlier.written, writer)
        self._bring_left_out(snapshot.manifest.left_out, fresh)
        remove(fresh, self._state.left_out.keys() & earlier.removed)
        if not self._replica.launch["container"]:
            self._notices += notices.broken_links(fresh, [*written, *snapshot.manifest.left_out])

    def _bring_left_out(self, paths: list[str], fresh: Path) -> None:
        replica, unseen = self._replica, paths
        self._state.left_out = {}
        if paths and (origin := replica.visible_origin):
            before = list_folder(fresh)
            unseen = ignored_files.bring(paths, origin, replica.view, fresh)
            self._state.left_out = {path: facts for path, facts in list_folder(fresh).items() if path not in before}
        origin_said, is_in_container = replica.launch["snapshot"]["origin"], bool(replica.launch["container"])
        self._notices += notices.unseen(unseen, origin_said, is_in_container=is_in_container)
