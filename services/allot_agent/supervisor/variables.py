"""Passes on a replica's secrets and inherited environment, in a file that exists only in memory.

The agent or the errand that prepares the replica writes it before the job starts. The supervisor reads from it what to
mask in the log.
"""

import json
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from allot_agent.supervisor.files import Record

_FOLDERS_OF_A_HOST = ("TMPDIR", "TMP", "TEMP")


def new_file() -> int:
    return os.memfd_create("variables")


def write(file: int, record: "Record") -> None:
    os.pwrite(file, json.dumps(record).encode(), 0)


def read(file: int) -> "Record | None":
    """Returns the file's record, or None until that has been written."""
    try:
        record: Record = json.loads(os.pread(file, os.fstat(file).st_size, 0))
    except ValueError:
        return None
    return record


def environment(launch: "Record", inherited: dict[str, str]) -> dict[str, str]:
    """Returns a replica's variables, without those of its account and without its secrets."""
    # A folder for temporary files counts only if this node has it too.
    env: dict[str, str] = launch["env"] | {
        name: value for name, value in inherited.items() if name not in _FOLDERS_OF_A_HOST or os.path.isdir(value)
    }
    if (hooks := env.get("ALLOT_PYTHON_HOOKS")) and "PYTHONPATH" in env:
        # Python runs only the first sitecustomize on its path. Another job's may not be there to run.
        own = [folder for folder in env["PYTHONPATH"].split(":") if not folder.endswith("/.allot-hooks")]
        env["PYTHONPATH"] = ":".join([hooks, *own] if any(own) else [hooks])
    return env
