"""The options, prompts and output that several commands share."""

import json
import sys
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

from allot.cli.parsing.declarations import Argument, Option
from allot.errors import AllotError

if TYPE_CHECKING:
    from pydantic import BaseModel

    from allot.client import Client

_Model = TypeVar("_Model", bound="BaseModel")

TIME = "as in 2026-11-30T17:00 (local time), or 3d from now"
Json = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask.")]
DryRun = Annotated[bool, Option("--dry-run", help="Say what would happen, and change nothing.")]


def complete_job() -> list[tuple[str, str]]:
    """Offer the user's newest jobs to a shell's completion, quickly and quietly whatever is wrong."""
    from allot.client import Client

    try:
        with Client(patience=0) as client:
            jobs = client.newest_jobs(50, owner=client.me().name)
    except AllotError:
        return []
    return [(job.id, job.state) for job in jobs]


JobId = Annotated[str, Argument(metavar="JOB", complete=complete_job)]


def connect() -> "Client":
    """Make a client that tells the user of retries and warnings."""
    from allot.client import Client

    return Client(on_retry=lambda error: tell(f"{error} Trying again for a while."), on_warning=tell)


def read(path: Path, model: type[_Model]) -> _Model:
    from allot_protocol.files.yaml_files import read_file

    return read_file(path, model)


def need_the_server_extra(*modules: str) -> None:
    from importlib.util import find_spec

    if not all(map(find_spec, modules)):
        raise AllotError("This install has only the client and the agent. Install Allot again with its [server] extra.")


def moment(written: str, zone: tzinfo | None = None) -> datetime:
    """Read a time, or a duration from now. A time without a zone is in `zone`, or else in the local one."""
    from allot.times import exact_time
    from allot_protocol.base.units import parse_duration

    try:
        return exact_time(datetime.fromisoformat(written.strip().upper()), zone)
    except ValueError:
        try:
            return datetime.now(UTC) + parse_duration(written)
        except ValueError:
            raise AllotError(f"{written[:40]!r} is not a time. Write it {TIME}.") from None


def time_zone(name: str | None) -> tzinfo | None:
    """Read the value of --zone. None stands for this machine's zone."""
    from zoneinfo import ZoneInfo

    from allot_protocol.models.maintenance import checked_zone

    try:
        return ZoneInfo(checked_zone(name)) if name else None
    except ValueError as error:
        raise AllotError(f"--zone: {error}.") from None


def write(path: Path, content: bytes) -> None:
    try:
        path.write_bytes(content)
    except OSError as error:
        raise AllotError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None


def confirm(question: str) -> None:
    """Ask a question, and end the command unless the answer is yes."""
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline(4096).strip().lower() not in ("y", "yes"):
        raise AllotError("Nothing was changed." + ("" if sys.stdin.isatty() else " In a script, add --yes."))


def tell(text: str) -> None:
    """Print a note for people on standard error, apart from the output that a script may read."""
    print(text, file=sys.stderr, flush=True)


def print_json(answer: object) -> None:
    from allot_protocol.views.base import to_json

    print(json.dumps(to_json(answer), indent=2, ensure_ascii=False))
