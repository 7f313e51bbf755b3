"""Says how a client finds a step server's socket, and lets each end check that the other is the job's owner."""

import os
import socket
import struct
from pathlib import Path

KEY = "ALLOT_STEP_KEY"
"""The variable with the secret that a job's step servers share. It is also a token that can only report on the job."""
SOCKET = "ALLOT_STEP_SOCKET"
"""The variable with the socket's name. That is abstract, so it needs no folder and leaves no file behind."""


def new_name(job_id: str) -> str:
    return f"allot-steps-{job_id}-{os.urandom(8).hex()}"


def is_of_job(name: str, job_id: str) -> bool:
    return name.startswith(f"allot-steps-{job_id}-")


def note_path(job_folder: Path, attempt: object, replica: object) -> Path:
    """Returns the file in which the socket's name is noted for tunnels."""
    return job_folder / f".allot-steps-{attempt}-{replica}"


def is_own(connection: socket.socket) -> bool:
    """Tells whether the other end of a Unix socket has this process's user."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return bool(struct.unpack("iII", credentials)[1] == os.geteuid())


def connect(name: str) -> socket.socket:
    """Connects to a step server of this user's. Raises `OSError` if none has that name."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(f"\0{name}")
        if not is_own(connection):
            raise PermissionError("the socket of its steps is another user's")
    except OSError:
        connection.close()
        raise
    return connection
