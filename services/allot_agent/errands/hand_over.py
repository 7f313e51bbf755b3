"""Uploads a replica's checkpoint and outputs: when it has ended, or with `while_running` once they lie still."""

import contextlib
import hashlib
import sys
import time
from collections.abc import Iterator

from allot_agent.errands.folders import NAMES, Note, discard, unsent_mark
from allot_agent.errands.replica import Replica
from allot_agent.errands.site import RefusedError, Site
from allot_protocol.archives import ArchiveError, ChangedError, Listing, list_folder, pack
from allot_protocol.messages import as_label
from allot_protocol.replicas import Kind, Receipt, Wanted
from allot_protocol.units import Bytes

_TRIES = 5
_LONGEST_STILLNESS_SECONDS = 10


def hand_over(replica: Replica, site: Site) -> None:
    troubles = []
    for kind, limit in site.ask(Wanted, "GET", "/handover").limits.items():
        try:
            _upload(replica, site, kind, limit, stillness=0)
            is_stored = True
        except (ArchiveError, OSError, RefusedError) as error:
            troubles.append(f"the {kind} folder was not stored: {error}")
            is_stored = False
        with contextlib.suppress(OSError), replica.as_its_owner():
            mark = unsent_mark(replica.job_dir, kind)
            mark.unlink() if is_stored else mark.touch()
    said = as_label("; ".join(troubles))
    if site.ask(Receipt, "POST", "/handover", {"trouble": said}).may_clear and replica.launch["snapshot"]:
        with replica.as_its_owner():
            discard(replica.job_dir / NAMES[Kind.OUTPUTS])


def copy_while_running(replica: Replica, site: Site) -> None:
    stillness = min(_LONGEST_STILLNESS_SECONDS, replica.launch["rhythm"]["copy_ms"] / 10_000)
    for kind, limit in site.ask(Wanted, "GET", "/handover?while_running=true").limits.items():
        with contextlib.suppress(ArchiveError, OSError):
            _upload(replica, site, kind, limit, stillness)


def _upload(replica: Replica, site: Site, kind: Kind, limit: int, stillness: float) -> None:
    for tries_left in reversed(range(_TRIES)):
        try:
            return site.insist(lambda: _upload_once(replica, site, kind, limit, stillness))
        except ChangedError:
            if not tries_left:
                raise
    return None


def _upload_once(replica: Replica, site: Site, kind: Kind, limit: int, stillness: float) -> None:
    folder, last_sent = replica.job_dir / NAMES[kind], replica.folder / f"sent-{kind}"
    known = last_sent.read_text() if last_sent.exists() else None

    def check_is_unchanged() -> None:
        if list_folder(folder) != listing:
            raise ChangedError("it kept changing while it was being read")

    def pieces() -> Iterator[bytes]:
        """An error here breaks the upload off, and the API then keeps what it had."""
        yield from pack(folder, changed, sorted(base.keys() - listing.keys()))
        check_is_unchanged()

    with replica.as_its_owner():
        listing, base = list_folder(folder), _base(replica, kind)
        if (mark := hashlib.sha256(repr(sorted(listing.items())).encode()).hexdigest()) == known:
            return
        changed = [path for path, facts in listing.items() if facts != base.get(path)]
        if (size := sum(listing[path][1] for path in changed)) > limit:
            setting = "output_size" if kind is Kind.OUTPUTS else "checkpoint_size"
            raise ArchiveError(
                f"it holds {size:,} bytes, and limits.{setting} is {Bytes(limit)}. It is still in {folder}"
            )
        if stillness:
            time.sleep(stillness)
            check_is_unchanged()
        site.upload(f"/handover/{kind}", pieces())
    last_sent.write_text(mark)


def _base(replica: Replica, kind: Kind) -> Listing:
    """What need not be sent."""
    note = Note(replica.job_dir)
    if replica.launch["prepares"] and note.attempt < replica.attempt:
        raise ArchiveError("the attempt ended before its files were in place")
    if replica.number and note.at_start:
        return note.at_start[kind]
    return note.snapshot or {} if kind is Kind.OUTPUTS else {}


def main(folder: str, *when: str) -> None:
    replica = Replica(folder)
    try:
        (copy_while_running if when else hand_over)(replica, Site(replica))
    except (RefusedError, OSError) as error:
        sys.exit(f"The files of job {replica.job_id} were not handed over: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
