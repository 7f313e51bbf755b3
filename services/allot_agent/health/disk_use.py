"""Measures what the replicas on a node have written to one disk, once that is short of room."""

import contextlib
import os
import pwd
import stat
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from allot_agent.replicas.supervisor_handle import SupervisorHandle
from allot_agent.supervisor import files
from allot_agent.supervisor.linux import processes
from allot_agent.supervisor.linux.cgroup import Cgroup

_TEMPORARY = ("/tmp", "/var/tmp")
_BLOCK = 512

JobAttempt = tuple[str, int]


class Space(NamedTuple):
    """This is an amount of a disk, in bytes and in inodes."""

    bytes: int
    inodes: int


def written_by(replicas: Sequence[SupervisorHandle], device: int, seconds: float) -> dict[JobAttempt, Space]:
    """Returns at least how much each attempt has written since it began, as far as is found within `seconds`.

    Its own folder and the files that it holds open are certain. In folders that others use too, it counts only the part
    of its account's new files that no other attempt here can have written.
    """
    deadline, pids = time.monotonic() + seconds, list(processes.table())
    groups: dict[JobAttempt, list[SupervisorHandle]] = {}
    for replica in replicas:
        groups.setdefault(replica.id[:2], []).append(replica)
    writers = {key: _Writer(group, pids) for key, group in groups.items()}
    seen, found = set[int](), {}

    def new_files(writer: _Writer, facts: Iterator[os.stat_result]) -> Iterator[int]:
        for each in facts:
            if each.st_dev == device and each.st_ctime >= writer.since and each.st_ino not in seen:
                seen.add(each.st_ino)
                yield each.st_blocks * _BLOCK

    for index, (key, writer) in enumerate(writers.items()):
        # Each has its part of the time, so that one with a million files hides no other.
        until = time.monotonic() + (deadline - time.monotonic()) / (len(writers) - index + 1)
        sizes = [*new_files(writer, writer.open_files()), *new_files(writer, _walk(writer.job_dir, device, until))]
        found[key] = Space(sum(sizes), len(sizes))
    for uid in {writer.uid for writer in writers.values()}:
        sharers = {key: writer for key, writer in writers.items() if writer.uid == uid}
        first = min(sharers.values(), key=lambda writer: writer.since)
        places = dict.fromkeys(place for writer in sharers.values() for place in writer.common_folders)
        owned = (each for place in places for each in _walk(place, device, deadline) if each.st_uid == uid)
        size = sum(new_files(first, owned))
        unexplained = Counter({key: max(0, writer.output - found[key].bytes) for key, writer in sharers.items()})
        for key, own in unexplained.items():
            others = unexplained.total() - own
            found[key] = found[key]._replace(bytes=found[key].bytes + max(0, min(own, size - others)))
    return found


class _Writer:
    """Stands for all the replicas of one attempt on this node."""

    def __init__(self, replicas: Sequence[SupervisorHandle], pids: list[int]) -> None:
        launch = replicas[0].launch
        self.job_dir, self.since, self.uid = launch["job_dir"], time.time(), -1
        with contextlib.suppress(OSError, KeyError):
            self.since = min((each.folder / files.LAUNCH).stat().st_mtime for each in replicas)
            self.uid = pwd.getpwnam(launch["account"] or "").pw_uid
        cache = f"{launch['cache_dir']}/{self.uid}"
        self.common_folders = list(filter(None, (launch["workdir"], launch["env"].get("TMPDIR"), cache, *_TEMPORARY)))
        self._pids = set[int]().union(*(_processes_of(each, pids) for each in replicas))
        endings = ((files.read(str(each.folder / files.STATUS)) or {}).get("ended") or {} for each in replicas)
        self.output = sum(map(processes.bytes_written, self._pids)) + sum(each.get("written", 0) for each in endings)
        """The bytes that it has written in all, to any file or pipe."""

    def open_files(self) -> Iterator[os.stat_result]:
        """Yields the files that it has open for writing, including those that it has deleted."""
        for pid in self._pids:
            with contextlib.suppress(OSError):
                for link in Path(f"/proc/{pid}/fd").iterdir():
                    with contextlib.suppress(OSError):
                        if link.lstat().st_mode & stat.S_IWUSR and stat.S_ISREG((facts := link.stat()).st_mode):
                            yield facts


def _processes_of(replica: SupervisorHandle, pids: list[int]) -> set[int]:
    return Cgroup(replica.launch["cgroup"]).processes() | processes.marked(replica.launch, pids)


def _walk(top: str, device: int, until: float) -> Iterator[os.stat_result]:
    """Yields what lies below `top` until the time is up. It follows no link, and stays on the device."""
    folders = []
    with contextlib.suppress(OSError):
        folders = [top] if Path(top).stat().st_dev == device else []
    while folders:
        with contextlib.suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                if time.monotonic() > until:
                    return
                with contextlib.suppress(OSError):
                    yield (facts := entry.stat(follow_symlinks=False))
                    if stat.S_ISDIR(facts.st_mode) and facts.st_dev == device:
                        folders.append(entry.path)
