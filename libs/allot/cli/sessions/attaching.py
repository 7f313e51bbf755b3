"""Keeps a terminal attached to a session: wakes it, waits for it, and reconnects when the connection drops."""

import contextlib
import os
import threading
import time

from allot.cli import terminals
from allot.cli.common.options import tell
from allot.cli.common.tables import printable
from allot.cli.jobs.following import headline
from allot.cli.sessions import terminal
from allot.cli.sessions.forwarding import listening
from allot.client import Client
from allot.errors import RefusedError, UnreachableError
from allot.transport import tunnel as tunnelling
from allot.transport.polling import OutageTolerance
from allot_protocol.views.jobs import Job
from allot_protocol.wire import tunnels
from allot_protocol.wire.tunnels import Tunnel

_DETACH = b"\x1d"
_ANSWER_SECONDS = 20
_JUPYTER_PORT = 8888
_FROM_NOW = 2**62


def attach(client: Client, job: Job, *, to_terminal: bool) -> int:
    """Wake a session and stay with it until it stops or the user leaves. Returns an exit code."""
    job = client.wake(job.id)
    wanted = len(job.attempts) + (job.state in ("queued", "stopping"))
    try:
        if (job := _until_settled(client, job.id, wanted)).state != "running":
            _tell_of_the_end(job)
            return 1
        if (job.command or [""])[0] == "jupyter" and not to_terminal:
            _serve_jupyter(client, job)
        elif not _Attachment(client, job).stay():
            raise KeyboardInterrupt
        _tell_of_the_end(job := _until_settled(client, job.id, wanted, while_running=True))
    except KeyboardInterrupt:
        ways = f"`allot attach {job.id}` returns to it, and `allot session stop {job.id}` parks it"
        tell(f"\nSession {job.id} goes on. {ways}.")
        return 0
    return int(job.attempts[-1].outcome == "failed")


def _until_settled(client: Client, job_id: str, attempt: int, *, while_running: bool = False) -> Job:
    """Wait until that attempt runs, or with `while_running` until it is over, and tell why it waits."""
    told = set[str]()
    for job in client.watch(job_id, longest_pause=1):
        if job.attempts[attempt - 1 :] and job.attempts[attempt - 1].ended_at:
            break
        if job.state == "running" and not while_running:
            tell(headline(job).replace("Job", "Session", 1))
            break
        if job.waiting and job.waiting.reason not in ("new", "parked", *told):
            told.add(job.waiting.reason)
            tell(headline(job).replace("Job", "Session", 1))
    return job


def _tell_of_the_end(job: Job) -> None:
    if job.ended or not job.waiting:
        return tell(headline(job))
    why = "" if job.attempts[-1].outcome == "finished" else f"{printable(job.message or '')} "
    ending = f"`allot attach {job.id}` brings it back, and `allot cancel {job.id}` ends it."
    return tell(f"{why}Session {job.id} is parked with its files, and holds no GPU. {ending}")


def _is_running(client: Client, job: Job) -> bool:
    latest = client.job(job.id)
    return latest.state == "running" and len(latest.attempts) == len(job.attempts)


class _Attachment:
    """This terminal joined to a session's, across as many tunnels as it takes."""

    def __init__(self, client: Client, job: Job) -> None:
        self._client, self._job, self._position = client, job, 0
        self._tunnel: Tunnel | None = None
        self._was_reached, self._has_left = threading.Event(), threading.Event()
        self._write = terminals.writer(1)

    def stay(self) -> bool:
        """Stay attached. Returns True if the session has stopped, and False if its owner has left it."""
        tell("Ctrl-] leaves it running; `exit` parks it.")
        tolerance, is_lost = OutageTolerance(), False
        with terminals.raw_mode(lambda: self._send(tunnels.RESIZE, terminals.size())):
            threading.Thread(target=self._pass_keys, daemon=True).start()
            while not self._has_left.is_set():
                with tolerance:
                    if not _is_running(self._client, self._job):
                        return True
                    with contextlib.suppress(_NotRunningError):
                        has_stopped, is_lost = self._watch(), False
                        if has_stopped:
                            return True
                if not (is_lost or self._has_left.is_set()):
                    is_lost = True
                    os.write(2, b"\r\n[allot] The connection dropped. The session goes on; reconnecting.\r\n")
                self._has_left.wait(0.5)
        return False

    def _watch(self) -> bool:
        request = {"terminal": self._position, "size": terminals.size()}
        try:
            tunnel, start = tunnelling.open_tunnel(self._client.credentials, self._job.id, 0, request, _ANSWER_SECONDS)
        except RefusedError as refusal:
            raise _NotRunningError if refusal.status == 409 else refusal from None
        with tunnel:
            self._tunnel, self._position = tunnel, int(start)
            self._was_reached.set()
            return tunnelling.receive_output(tunnel, self._show, lambda _: None) is not None

    def _show(self, data: bytes) -> None:
        self._position += len(data)
        self._write(data)

    def _send(self, kind: bytes, content: object) -> None:
        if self._tunnel:
            self._tunnel.send(kind, content)

    def _pass_keys(self) -> None:
        """Send keys to the session. Those typed while the connection is down are dropped: they were typed blind."""
        self._was_reached.wait(_ANSWER_SECONDS)
        with contextlib.suppress(OSError):
            for keys in terminal.typed():
                before, leaves, _ = keys.partition(_DETACH)
                self._send(tunnels.DATA, before)
                if leaves:
                    self._has_left.set()
                    return self._tunnel.close() if self._tunnel else None
        return None


class _NotRunningError(Exception):
    pass


def _serve_jupyter(client: Client, job: Job) -> None:
    """Forward a local port to the session's Jupyter, and show its warnings until it stops."""
    tolerance = OutageTolerance()
    while _is_running(client, job):
        try:
            tunnelling.open_tunnel(client.credentials, job.id, 0, {"port": 0})[0].close()
            token = tunnelling.run_in_job(
                client.credentials, job.id, 0, ["sh", "-c", 'cat "$JUPYTER_TOKEN_FILE"'], b""
            )[1].decode()
            break
        except (UnreachableError, RefusedError):
            time.sleep(0.5)
    else:
        return tell(f"Jupyter did not start. `allot logs {job.id}` says why.")
    with listening(client, job.id, 0, 0, _JUPYTER_PORT, or_any=True) as port:
        print(f"http://127.0.0.1:{port}/lab?token={token}", flush=True)
        tell("Open that, and leave this running: it shows the session's warnings. Ctrl-C leaves the session running.")
        while True:
            with tolerance, contextlib.suppress(RefusedError):
                _show_warnings(client, job)
            with tolerance:
                if not _is_running(client, job):
                    return None
            time.sleep(0.5)


def _show_warnings(client: Client, job: Job) -> None:
    def show(output: bytes) -> None:
        for line in output.decode(errors="replace").splitlines():
            if line.startswith("\a[allot]"):
                tell(printable(line[1:]))

    with tunnelling.open_tunnel(client.credentials, job.id, 0, {"terminal": _FROM_NOW}, _ANSWER_SECONDS)[0] as tunnel:
        tunnelling.receive_output(tunnel, show, lambda _: None)
