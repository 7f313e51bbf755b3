"""Uploads a replica's checkpoint and outputs: when it has ended, or as a numbered copy while it runs.

Running supervisors start this module by its name, so that must stay.
"""

import contextlib
import functools
import hashlib
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from allot_agent.errands.folders import FolderState, discard, unsent_mark
from allot_agent.errands.replica import Replica
from allot_agent.errands.replica_api import RefusedError, ReplicaApi
from allot_agent.errands.workspace import overlay_layer, parent_folders
from allot_agent.supervisor.layout import ROOT
from allot_core.api.units import as_label
from allot_protocol.base.units import Bytes
from allot_protocol.files.archives import ArchiveError, ChangedError, Listing, list_folder, pack
from allot_protocol.wire.replicas import HandoverReceipt, Kind, UploadLimits

_TRIES = 5
_LONGEST_STILLNESS_SECONDS = 10
_LONGEST_WAIT_SECONDS = 60


def hand_over(replica: Replica, api: ReplicaApi) -> None:
    """Uploads the folders of a replica that has ended, and tells the API what could not be stored."""
    troubles, limits = [], api.ask(UploadLimits, "GET", "/handover").limits
    kinds = list(limits)
    try:
        with replica.as_its_owner():
            overlay_layer.move_to_outputs(replica)
            if Kind.OUTPUTS in limits and replica.launch["replicas"] > 1:
                troubles += [f"some outputs are still in {each}" for each in overlay_layer.wait_for_the_others(replica)]
    except OSError as error:
        troubles.append(f"some outputs are still in {replica.layer}: {error}")
    # Whoever follows the job is told to fetch as soon as it is known that there is something.
    if Kind.OUTPUTS in limits:
        if _has_outputs(replica):
            api.tell("POST", "/outputs")
        else:
            kinds.reverse()
    for kind in kinds:
        try:
            _upload(replica, api, kind, limits[kind], stillness=0)
            is_stored = True
        except (ArchiveError, OSError, RefusedError) as error:
            troubles.append(f"the {kind} folder was not stored: {error}")
            is_stored = False
        with contextlib.suppress(OSError), replica.as_its_owner():
            mark = unsent_mark(replica.job_dir, kind)
            mark.unlink() if is_stored else mark.touch()
    said = as_label("; ".join(troubles))
    if api.ask(HandoverReceipt, "POST", "/handover", {"trouble": said}).may_clear and replica.launch["snapshot"]:
        with replica.as_its_owner():
            discard(replica.folders[Kind.OUTPUTS])
            discard(replica.job_dir / ROOT)


def copy_while_running(replica: Replica, api: ReplicaApi) -> None:
    """Uploads the folders of a job with one replica, if they have changed and nothing is being saved in them."""
    for kind, limit in api.ask(UploadLimits, "GET", "/handover?while_running=true").limits.items():
        with contextlib.suppress(ArchiveError, OSError):
            _upload(replica, api, kind, limit, _stillness(replica))


def copy_with_the_gang(replica: Replica, api: ReplicaApi, copy_number: int) -> None:
    """Uploads this replica's part of a copy.

    All replicas list their folders and then wait for each other, so that their parts are of one moment.
    """
    if not (kinds := api.ask(UploadLimits, "GET", "/copies").limits):
        return
    listings = {kind: _listing(replica, kind) for kind in kinds}
    listed = {"digests": {kind: _digest(listing) for kind, listing in listings.items()}}
    give_up_at = time.monotonic() + min(_LONGEST_WAIT_SECONDS, replica.launch["rhythm"]["copy_ms"] / 2000)

    def join() -> UploadLimits:
        is_late = time.monotonic() > give_up_at
        return (
            UploadLimits(limits={}) if is_late else api.ask_once(UploadLimits, "PUT", f"/copies/{copy_number}", listed)
        )

    for kind, limit in api.retrying(join).limits.items():
        with contextlib.suppress(ArchiveError, OSError):
            part = _Part(replica, kind, listings[kind])
            api.retrying(functools.partial(part.send, api, limit, _stillness(replica), copy_number))


def _stillness(replica: Replica) -> float:
    """Returns for how many seconds a folder must not have changed, before nobody is taken to be saving in it."""
    return float(min(_LONGEST_STILLNESS_SECONDS, replica.launch["rhythm"]["copy_ms"] / 10_000))


def _has_outputs(replica: Replica) -> bool:
    try:
        return bool(_Part(replica, Kind.OUTPUTS, _listing(replica, Kind.OUTPUTS)).changed)
    except (ArchiveError, OSError):
        return False


def _upload(replica: Replica, api: ReplicaApi, kind: Kind, limit: int, stillness: float) -> None:
    for tries_left in reversed(range(_TRIES)):
        try:
            return api.retrying(lambda: _upload_once(replica, api, kind, limit, stillness))
        except ChangedError:
            if not tries_left:
                raise
    return None


def _upload_once(replica: Replica, api: ReplicaApi, kind: Kind, limit: int, stillness: float) -> None:
    listing, last_sent = _listing(replica, kind), replica.folder / f"sent-{kind}"
    if not (last_sent.exists() and last_sent.read_text() == _digest(listing)):
        _Part(replica, kind, listing).send(api, limit, stillness)
        last_sent.write_text(_digest(listing))


def _listing(replica: Replica, kind: Kind) -> Listing:
    with replica.as_its_owner():
        return _contents(replica, kind)[0]


def _contents(replica: Replica, kind: Kind) -> tuple[Listing, dict[str, Path]]:
    """Lists a folder as the job sees it, and says where those paths really lie that are not in the folder itself."""
    listing = list_folder(replica.folders[kind])
    if kind is not Kind.OUTPUTS:
        return listing, {}
    listing, in_the_layer = overlay_layer.over(listing, replica)
    listing, above = parent_folders.over(listing, replica)
    return listing, in_the_layer | above


def _digest(listing: Listing) -> str:
    return hashlib.sha256(repr(sorted(listing.items())).encode()).hexdigest()


class _Part:
    """Holds the changes that one replica has to upload of a folder, as of one listing of it."""

    def __init__(self, replica: Replica, kind: Kind, listing: Listing) -> None:
        self._replica, self._kind, self._listing = replica, kind, listing
        self._folder = replica.folders[kind]
        with replica.as_its_owner():
            state = FolderState(replica.job_dir)
        if replica.launch["prepares"] and state.attempt < replica.attempt:
            raise ArchiveError("the attempt ended before its files were in place")
        packed, left_out = (state.snapshot or {}, state.left_out) if kind is Kind.OUTPUTS else ({}, {})
        base = state.at_start[kind] if replica.number and state.at_start else packed | left_out
        self.changed = [
            path for path, facts in listing.items() if facts != base.get(path) and not _is_gits(path, packed)
        ]
        self._removed = sorted(base.keys() - listing.keys())

    def send(self, api: ReplicaApi, limit: int, stillness: float, copy_number: int | None = None) -> None:
        if (size := sum(self._listing[path][1] for path in self.changed)) > limit:
            setting = "output_size" if self._kind is Kind.OUTPUTS else "checkpoint_size"
            cause = f"it holds {size:,} bytes, and limits.{setting} is {Bytes(limit)}"
            raise ArchiveError(f"{cause}. It is still in {self._folder}")
        with self._replica.as_its_owner():
            if stillness:
                time.sleep(stillness)
                self._check_is_unchanged()
            api.upload(f"/handover/{self._kind}", self._pieces(), copy_number=copy_number)

    def _pieces(self) -> Iterator[bytes]:
        """Yields the archive. An error here breaks the upload off, and the API then keeps what it had."""
        elsewhere = _contents(self._replica, self._kind)[1]
        sources = {path: elsewhere.get(path) or self._folder / path for path in self.changed}
        yield from pack(sources, self._removed)
        self._check_is_unchanged()

    def _check_is_unchanged(self) -> None:
        if _contents(self._replica, self._kind)[0] != self._listing:
            raise ChangedError("it kept changing while it was being read")


def _is_gits(path: str, snapshot: Listing) -> bool:
    """Tells whether this is git's index, which is no output: asking git for the project's version rewrites it."""
    return path == ".git/index" and path in snapshot


def main(folder: str, copy_number: str | None = None) -> None:
    replica = Replica(folder)
    try:
        if copy_number is None:
            hand_over(replica, ReplicaApi(replica))
        elif replica.launch["replicas"] > 1:
            copy_with_the_gang(replica, ReplicaApi(replica), int(copy_number))
        else:
            copy_while_running(replica, ReplicaApi(replica))
    except (RefusedError, OSError) as error:
        sys.exit(f"The files of job {replica.job_id} were not handed over: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
