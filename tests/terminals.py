"""A program in a real terminal of 30 rows and 100 columns."""

import contextlib
import fcntl
import os
import subprocess
import termios
import time


class Terminal:
    def __init__(self, command, env, cwd=None):
        self._ours, theirs = os.openpty()
        termios.tcsetwinsize(self._ours, (30, 100))
        os.set_blocking(self._ours, False)
        self.process = subprocess.Popen(
            command,
            env=env | {"TERM": "xterm"},
            cwd=cwd,
            **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY),
        )
        os.close(theirs)
        self._output, self._looked_at = b"", 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)

    def types(self, text, end="\r"):
        os.write(self._ours, (text + end).encode())

    def resize(self, rows, columns):
        termios.tcsetwinsize(self._ours, (rows, columns))

    def has_shown(self, text):
        """After what was last found."""
        self._read()
        found = self._output.find(text.encode(), self._looked_at)
        self._looked_at = self._looked_at if found < 0 else found + len(text)
        return found >= 0

    def shows(self, text):
        self._until(lambda: self.has_shown(text), repr(text))
        return self._output.decode(errors="replace")

    def exit_code(self):
        self._until(lambda: self._read() or self.process.poll() is not None, "its end")
        return self.process.returncode

    def _until(self, condition, what):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, f"waited for {what} after:\n{self._output.decode(errors='replace')}"
            time.sleep(0.02)

    def _read(self):
        with contextlib.suppress(OSError):
            while data := os.read(self._ours, 2**16):
                self._output += data
