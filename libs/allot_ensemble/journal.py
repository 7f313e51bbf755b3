"""Keeps results.jsonl, which has a row for each finished task and is what a later run resumes from."""

import contextlib
import errno
import fcntl
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import msgspec

from allot_ensemble.errors import EnsembleError
from allot_ensemble.processes.outputs import output_path
from allot_ensemble.rows import Row

RESULTS = "results.jsonl"

_encode = msgspec.json.Encoder().encode_lines
_TORN = re.compile(rb"[{\0][^\r\n]*")


class _Entry(msgspec.Struct, gc=False):
    """Holds the few fields of a row that resuming needs."""

    id: str
    exit_code: int | None
    nodes: list[str] | None = None
    command_hash: str | None = None

    @property
    def outputs(self) -> list[str]:
        """The files that the task may have printed to."""
        return [output_path(self.id, rank) for rank in (range(len(self.nodes)) if self.nodes else [None])]


_decode = msgspec.json.Decoder(_Entry).decode


class Journal:
    """Appends results to the file, and knows which tasks had one before.

    It locks the folder against a second ensemble.
    """

    def __init__(self, out: Path) -> None:
        self.path, self._out = out / RESULTS, out
        self.earlier: dict[str, bool] = {}
        """The tasks that had a result before this run, and whether each succeeded."""
        self.command_hashes: dict[str, str] = {}
        """The hash of what each of those tasks ran, where its row has one."""
        with self._explaining(), contextlib.ExitStack() as stack:
            out.mkdir(parents=True, exist_ok=True)
            self._lock = stack.enter_context((out / ".lock").open("a+"))
            self._claim()
            self._file = stack.enter_context(self.path.open("ab", buffering=0))
            self._recover()
            self._open_files = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._open_files:
            self.sync()

    def add(self, rows: list[Row]) -> None:
        """Appends rows. They survive a crash of this process from here on, and of the machine from the next `sync`."""
        unwritten = memoryview(_encode(rows))
        with self._explaining():
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]

    def sync(self) -> None:
        with self._explaining():
            os.fdatasync(self._file)

    def forget_failures(self, of_tasks: dict[str, int], once_for: str | None) -> None:
        """Drops the failed results of these tasks, so that they run again.

        `once_for` is a job's id. That job's later attempts then leave new failures alone.
        """
        self._lock.seek(0)
        if once_for and self._lock.read() == once_for:
            return
        failed = {name for name, has_succeeded in self.earlier.items() if not has_succeeded and name in of_tasks}
        with self._explaining():
            dropped = self._drop(failed)
            self._lock.truncate(0)
            print(once_for or "", end="", file=self._lock, flush=True)
            for output in (output for entry in dropped for output in entry.outputs):
                (self._out / output).unlink(missing_ok=True)

    def set_aside(self, task_ids: set[str]) -> Path:
        """Moves the rows and output of those tasks to a new folder, which it returns, so that they run again."""
        folders = (self._out / "replaced" / str(number) for number in itertools.count(1))
        with self._explaining():
            (folder := next(each for each in folders if not each.exists())).mkdir(parents=True)
            with (folder / RESULTS).open("wb") as file:
                for _, line in self._lines():
                    if (entry := _decode(line)).id in task_ids:
                        file.write(line)
                        for output in (output for output in entry.outputs if (self._out / output).exists()):
                            (folder / output).parent.mkdir(parents=True, exist_ok=True)
                            (self._out / output).rename(folder / output)
                file.flush()
                os.fsync(file)
            self._drop(task_ids)
        return folder

    def _drop(self, task_ids: set[str]) -> list[_Entry]:
        dropped: list[_Entry] = []
        with (draft := self._out / ".results.new").open("wb") as file:
            for _, line in self._lines():
                dropped.append(entry) if (entry := _decode(line)).id in task_ids else file.write(line)
            file.flush()
            os.fsync(file)
        draft.replace(self.path)
        self._file = self._open_files.enter_context(self.path.open("ab", buffering=0))
        for entry in dropped:
            self.earlier.pop(entry.id, None)
            self.command_hashes.pop(entry.id, None)
        return dropped

    def _claim(self) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise EnsembleError(
                f"Another ensemble is writing to {self._out}. Stop it, or name another --out."
            ) from None
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):  # Some shared storage has no locks.
                raise

    def _recover(self) -> None:
        """Reads the earlier results.

        A last line that was cut short is dropped, and any other damage is for a person to look at.
        """
        line = b"\n"
        for number, line in self._lines():
            try:
                entry = _decode(line)
            except (msgspec.DecodeError, UnicodeError) as error:
                if isinstance(error, msgspec.ValidationError) or not _TORN.fullmatch(line):
                    cause = f"{self.path}, line {number}: this is not a task's result."
                    remedy = "Delete the line to run that task again, or name another --out."
                    raise EnsembleError(f"{cause} {remedy}") from None
                return os.truncate(self.path, self.path.stat().st_size - len(line))
            self.earlier[entry.id] = entry.exit_code == 0
            if entry.command_hash:
                self.command_hashes[entry.id] = entry.command_hash
        if not line.endswith(b"\n"):
            self._file.write(b"\n")
        return None

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        with self.path.open("rb") as file:
            yield from ((n, line.removeprefix(b"\xef\xbb\xbf")) for n, line in enumerate(file, 1) if line.strip())

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = f"Cannot write the results in {self._out}: {error.strerror}."
            raise EnsembleError(f"{cause} Mend that and run it again, or name another --out.") from None
