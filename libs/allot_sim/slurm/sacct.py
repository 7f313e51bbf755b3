"""Parses the output of `sacct --parsable2`. It accepts any sufficient set of columns, in any order."""

import math
import re
from collections.abc import Iterator
from datetime import datetime, tzinfo
from pathlib import Path
from typing import NamedTuple

from allot_core.api.units import DAY, HOUR, MINUTE, SECOND
from allot_protocol.base.local_times import instants
from allot_protocol.base.units import from_datetime
from allot_protocol.files.records import split_unquoted
from allot_protocol.files.table_reader import Table, naming
from allot_protocol.files.text_files import FileError

COMMAND = (
    "sacct -a -X -D -S START --parsable2 -o JobID,JobIDRaw,User,Account,Submit,Start,End,ElapsedRaw,Timelimit,AllocTRES"
)

_NEEDED = (
    ("jobid", "jobidraw"),
    ("user", "uid"),
    ("account",),
    ("submit",),
    ("start",),
    ("elapsedraw", "elapsed", "end"),
    ("alloctres", "allocgres", "reqtres"),
)
_FREE_TEXT = ("jobname", "submitline", "comment", "constraints", "workdir", "admincomment", "systemcomment")
_NO_TIME = ("", "unknown", "none", "n/a")
_SPAN = re.compile(r"(?:([0-9]{1,5})-)?(?:([0-9]{1,6}):)?([0-9]{1,6}):([0-9]{2})(?:\.[0-9]+)?")
_TIME_FORMATS = ("%Y/%m/%d %H:%M:%S", "%d.%m.%Y %H:%M:%S", "%a %b %d %H:%M:%S %Y", "%d %b %Y %H:%M:%S")


class Clock(NamedTuple):
    """Says in which format and time zone sacct wrote its times."""

    time_format: str | None = None
    zone: tzinfo | None = None
    """None stands for this machine's zone."""


class SlurmRun(NamedTuple):
    """Describes one run of a job that held GPUs. Times are milliseconds."""

    id: str
    key: tuple[str, ...]
    """All runs of one job have the same key."""
    user: str
    account: str
    submit: int
    start: int
    elapsed: int | None
    """This is None if the job still runs, and the file does not say for how long."""
    time_limit: float | None
    gpus: int
    nodes: int
    line: int
    partition: str = ""
    qos: str = ""


class NoGpus(NamedTuple):
    """Stands for a job that held no GPU, whose row only tells how recent the file is."""

    latest: int


class Skipped(NamedTuple):
    """Says why a line of the file could not be used."""

    line: int
    why: str


class _UnreadableError(Exception):
    pass


def read_sacct(path: Path, clock: Clock) -> Iterator[SlurmRun | Skipped | NoGpus]:
    """Yields one result for each row of a job. The rows of job steps are ignored."""
    table = Table(path, naming(name for names in _NEEDED for name in names), split=split_unquoted)
    if not table.evidence or len(header := [cell.lower().replace(" ", "") for cell in table.header.cells]) < 2:
        raise FileError(f"{path} has no header with | between its columns. Make it with: {COMMAND}")
    if missing := [names[0] for names in _NEEDED if not set(names) & set(header)]:
        raise FileError(f"{path} lacks the columns {', '.join(missing)}. Make it with: {COMMAND}")
    for record in table.rows():
        try:
            row = _row(header, record.cells)
            if "." not in (row.get("jobid") or row.get("jobidraw", "")):
                yield _run(row, record.line, clock) or NoGpus(_latest(row, clock))
        except _UnreadableError as error:
            yield Skipped(record.line, str(error))


def _row(header: list[str], cells: list[str]) -> dict[str, str]:
    """Maps cells to columns.

    Since sacct does not escape a | inside a name, any extra cells are taken to be parts of one.
    """
    if (extra := len(cells) - len(header)) == 0:
        return dict(zip(header, cells, strict=True))
    for column in (header.index(name) for name in _FREE_TEXT if name in header and extra > 0):
        row = dict(zip(header, cells[: column + 1] + cells[column + 1 + extra :], strict=True))
        if re.search("[0-9]", row["submit"]) and re.match("[0-9]", row.get("jobid") or row.get("jobidraw", "")):
            return row
    raise _UnreadableError(f"it has {len(cells)} cells, and the header {len(header)}")


def _latest(row: dict[str, str], clock: Clock) -> int:
    """Returns the row's time of submission. The start and end of a job that waits or runs may be forecasts."""
    try:
        return max(_readings(row, "submit", clock), default=0)
    except _UnreadableError:
        return 0


def _run(row: dict[str, str], line: int, clock: Clock) -> SlurmRun | None:
    resources = row.get("alloctres") or row.get("allocgres") or row.get("reqtres", "")
    starts, gpus = _readings(row, "start", clock), _gpus(resources.lower())
    if not starts or not gpus or row.get("alloctres") == "":
        return None
    job_id, submits = row.get("jobid") or row.get("jobidraw"), _readings(row, "submit", clock)
    if not (job_id and submits):
        raise _UnreadableError("it has no job id, or no time of submission")
    start, elapsed = starts[-1], _elapsed(row)
    if (elapsed is None or len(starts) > 1) and (ends := _readings(row, "end", clock)):
        start = _last_by(starts, ends[-1] - (elapsed or 0))
        if elapsed is None and (elapsed := ends[-1] - start) < 0:
            raise _UnreadableError("it ends before it starts")
    in_resources = re.search(r"(?:^|,)node=([0-9]+)", resources)
    nodes = row.get("nnodes") or row.get("allocnodes") or (in_resources[1] if in_resources else "1")
    user, account = row.get("user") or row.get("uid") or "unknown", row["account"] or "none"
    return SlurmRun(
        id=job_id,
        key=(row.get("cluster", ""), row.get("jobidraw") or job_id, user),
        user=user,
        account=account,
        submit=_last_by(submits, start),
        start=start,
        elapsed=elapsed,
        time_limit=_time_limit(row),
        gpus=gpus,
        nodes=max(1, min(gpus, _count(nodes, "NNodes"))),
        line=line,
        partition=row.get("partition", ""),
        qos=row.get("qos", ""),
    )


def _gpus(resources: str) -> int:
    """Counts the GPUs in a list of TRES or GRES, where `gres/gpu` already includes every `gres/gpu:TYPE`."""
    if plain := re.search(r"(?:^|,)gres/gpu=([^,]*)", resources):
        return _count(plain[1], "gres/gpu")
    typed = re.findall(r"(?:^|,)gres/gpu:[^=,]+=([^,]*)", resources)
    return sum(
        _count(number, "gres/gpu") for number in typed or re.findall(r"(?:^|,)gpu:(?:[^:,]+:)?([0-9]+)", resources)
    )


def _count(text: str, column: str) -> int:
    if not (found := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)(k?)", text.lower())):
        raise _UnreadableError(f"{column} is {text[:40]!r}, which is no number")
    return round(float(found[1]) * (1024 if found[2] else 1))


def _elapsed(row: dict[str, str]) -> int | None:
    if row.get("elapsedraw"):
        return _count(row["elapsedraw"], "ElapsedRaw") * SECOND
    return _span(row["elapsed"], "Elapsed") if row.get("elapsed") else None


def _time_limit(row: dict[str, str]) -> float | None:
    text = row.get("timelimit") or row.get("timelimitraw")
    if not text or not text[0].isdigit():
        return math.inf if text else None
    return _span(text, "Timelimit") if row.get("timelimit") else _count(text, "TimelimitRaw") * MINUTE


def _span(text: str, column: str) -> int:
    try:
        return parse_span(text)
    except ValueError:
        raise _UnreadableError(f"{column} is {text[:40]!r}, which is not like 1-02:03:04") from None


def parse_span(text: str) -> int:
    """Returns the milliseconds of a duration as Slurm prints it. Raises `ValueError`."""
    if not (found := _SPAN.fullmatch(text)):
        raise ValueError(f"{text[:40]!r} is not like 1-02:03:04")
    return sum(int(part) * unit for part, unit in zip(found.groups("0"), (DAY, HOUR, MINUTE, SECOND), strict=True))


def _last_by(readings: list[int], bound: int) -> int:
    """Resolves a local time that occurred twice to the later moment, unless that is after `bound`."""
    return readings[-1] if readings[-1] <= bound else readings[0]


def _readings(row: dict[str, str], column: str, clock: Clock) -> list[int]:
    """Returns the moments that a cell may mean: none if it is empty, and two in an hour that the clocks repeat."""
    if (text := row.get(column, "")).lower() in _NO_TIME:
        return []
    if re.fullmatch("[0-9]{9,11}", text):
        return [int(text) * SECOND]
    for form in [clock.time_format] if clock.time_format else [None, *_TIME_FORMATS]:
        try:
            time = datetime.fromisoformat(text) if form is None else datetime.strptime(text, form)  # noqa: DTZ007
            found = [time] if time.tzinfo else instants(time, clock.zone)
        except (ValueError, OverflowError, re.error):
            continue
        if not found:
            cause = f"{column.title()} is {text[:40]!r}, which the clocks skipped in {clock.zone or 'local time'}"
            raise _UnreadableError(f"{cause}; name the zone that sacct ran in with --zone")
        return [*map(from_datetime, found)]
    remedy = "give its format with --time-format, as in '%m/%d/%Y %H:%M:%S'"
    raise _UnreadableError(f"{column.title()} is {text[:40]!r}, which is no time or could be read two ways; {remedy}")
