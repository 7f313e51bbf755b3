"""Connects tasks' standard streams to files on this node or to `srun`, and cuts and labels their lines."""

import contextlib
import functools
import os
import termios
import tty
from collections import deque
from collections.abc import Callable

from allot_protocol.slurm import file_patterns
from allot_protocol.wire import steps as wire

_LONGEST_HELD_BAR = 1024
"""A progress bar ends no line, so its output is passed on once it has this many bytes."""


class OutputStream:
    """Reads one pipe of a task, and passes it on in whole lines, so that the lines of different tasks do not mix."""

    def __init__(self, descriptor: int, write: Callable[[bytes], None], label: bytes, *, holds_lines: bool) -> None:
        os.set_blocking(descriptor, False)
        self.descriptor, self._write, self._label, self._holds_lines = descriptor, write, label, holds_lines
        self._held, self._is_in_a_line, self.is_open = b"", False, True

    def read(self, *, is_last: bool = False) -> None:
        """Passes on one piece. With `is_last`, an empty pipe counts as closed."""
        try:
            data = os.read(self.descriptor, wire.PIECE)
        except BlockingIOError:
            if not is_last:
                return
            data = b""
        except OSError:  # That is how a terminal ends.
            data = b""
        self.is_open, text = bool(data), self._held + data
        end = text.rfind(b"\n") + 1 if data and self._holds_lines else len(text)
        if len(text) - end >= (_LONGEST_HELD_BAR if text.find(b"\r", end) >= 0 else wire.PIECE):
            end = len(text)
        self._held = text[end:]
        self._pass_on(text[:end])
        if not data:
            self._pass_on(b"\n" if self._is_in_a_line else b"")
            os.close(self.descriptor)

    def _pass_on(self, text: bytes) -> None:
        if text and self._label:
            start = b"" if self._is_in_a_line else self._label
            self._is_in_a_line = not text.endswith(b"\n")
            text = start + text[:-1].replace(b"\n", b"\n" + self._label) + text[-1:]
        if text:
            self._write(text)


class InputStreams:
    """Writes each piece of srun's input to all the tasks that read it, and calls `on_taken` when they all have it."""

    def __init__(self, on_taken: Callable[[], None]) -> None:
        self._on_taken, self._pieces = on_taken, deque[bytes]()
        self._written: dict[int, int] = {}
        """For each task's descriptor, how much of the oldest piece it has had."""

    def add(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self._written[descriptor] = 0

    @property
    def waiting(self) -> list[int]:
        """The descriptors for which there is something to write."""
        return [each for each, size in self._written.items() if self._pieces and size < len(self._pieces[0])]

    def put(self, piece: bytes) -> None:
        self._pieces.append(piece)
        self.write()

    def write(self) -> None:
        while self._pieces:
            for each in self.waiting if self._pieces[0] else list(self._written):
                try:
                    if self._pieces[0]:
                        self._written[each] += os.write(each, self._pieces[0][self._written[each] :])
                        continue
                except BlockingIOError:
                    continue
                except OSError:
                    pass
                del self._written[each]
                os.close(each)
            if self.waiting:
                return
            self._pieces.popleft()
            self._written = dict.fromkeys(self._written, 0)
            self._on_taken()


class TaskStreams:
    """Opens the streams of a step's tasks on this node. `send` takes the messages for srun."""

    def __init__(self, launch: wire.Launch, node: int, send: Callable[[wire.Message], None]) -> None:
        self._request, self._node, self._send = launch.request, node, send
        self._width = len(str(sum(len(share.ranks) for share in launch.shares) - 1))
        self._files: dict[str, int] = {}
        self._has_lost_output = False
        self.inputs = InputStreams(lambda: send(wire.InputTaken(node)))
        self.outputs: dict[int, list[OutputStream]] = {}
        """The streams of each rank."""
        self.terminal: int | None = None
        self.write_error: Callable[[bytes], None] | None = None
        """Writes to the first task's standard error."""

    def open(self, rank: int, names: file_patterns.Names) -> list[int]:
        """Returns a task's three descriptors, which the caller closes. Raises `OSError` if a file cannot be opened."""
        request = self._request
        self.outputs[rank] = []
        if request.terminal is None:
            outputs = [self._output(rank, 1, request.output, names), self._output(rank, 2, request.error, names)]
            return [self._input(rank, names), *outputs]
        if rank:
            return [os.open(os.devnull, os.O_RDWR) for _ in range(3)]
        ours, theirs = os.openpty()
        self.terminal, write = os.dup(ours), self._to_srun(rank, 1)
        self.resize(request.terminal)
        self.inputs.add(os.dup(ours))
        self.outputs[rank].append(OutputStream(ours, write, b"", holds_lines=False))
        self.write_error = lambda text: write(text.replace(b"\n", b"\r\n"))
        return [theirs, os.dup(theirs), os.dup(theirs)]

    def resize(self, size: tuple[int, int]) -> None:
        if self.terminal is not None:
            with contextlib.suppress(termios.error, OverflowError):
                termios.tcsetwinsize(self.terminal, size)

    def _input(self, rank: int, names: file_patterns.Names) -> int:
        if isinstance(source := self._request.input, bytes):
            return os.open(file_patterns.expand(os.fsdecode(source), names), os.O_RDONLY)
        if source not in (-1, rank):
            return os.open(os.devnull, os.O_RDONLY)
        theirs, ours = os.pipe()
        self.inputs.add(ours)
        return theirs

    def _output(self, rank: int, descriptor: int, pattern: bytes | None, names: file_patterns.Names) -> int:
        request, file, write = self._request, None, self._to_srun(rank, descriptor)
        if pattern is not None:
            if (path := file_patterns.expand(os.fsdecode(pattern), names)) not in self._files:
                self._files[path] = file_patterns.open_output(path, request.appends)
            file, write = self._files[path], functools.partial(self._write_file, path)
        if descriptor == 2:
            self.write_error = self.write_error or write
        if file is not None and not request.labels and not request.is_unbuffered:
            return os.dup(file)
        if request.is_unbuffered and descriptor == 1:  # The C library holds back less of what goes to a terminal.
            ours, theirs = os.openpty()
            tty.setraw(theirs)
        else:
            ours, theirs = os.pipe()
        label = f"{rank:{self._width}}: ".encode() if request.labels else b""
        self.outputs[rank].append(OutputStream(ours, write, label, holds_lines=not request.is_unbuffered))
        return theirs

    def _to_srun(self, rank: int, descriptor: int) -> Callable[[bytes], None]:
        return lambda data: self._send(wire.Output(self._node, rank, descriptor, data))

    def _write_file(self, path: str, data: bytes) -> None:
        """Ends the step if that fails, since the task has written to a pipe and cannot know."""
        try:
            while data and not self._has_lost_output:
                data = data[os.write(self._files[path], data) :]
        except OSError as error:
            self._has_lost_output = True
            self._send(wire.Abort(1, f"Cannot write output to {printable(path)}: {error.strerror}"))


def printable(text: object) -> str:
    return str(text).encode(errors="replace").decode()
