"""The command `allot forecast`, and the estimate that `allot why` adds."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from allot.cli.common.options import JobId, Json, connect, print_json
from allot.cli.common.tables import local_time, print_table, printable
from allot.cli.parsing.declarations import CommandGroup
from allot_protocol.base.units import format_duration, readable_size

if TYPE_CHECKING:
    from allot.client import Client
    from allot_protocol.views.forecasts import Forecast
    from allot_protocol.views.jobs import Job

app = CommandGroup()


@app.command()
def forecast(job_id: JobId, as_json: Json = False) -> None:
    """Estimate when a job starts and finishes, and what it needs."""

    with connect() as client:
        answer = client.forecast(job_id)
    if as_json:
        return print_json(answer)
    print(printable(answer.message))
    rows = list(_rows(answer))
    return print_table(["WHAT", "ESTIMATE", "BASIS"], rows) if rows else None


def lines_for_why(client: "Client", job: "Job") -> list[str]:

    answer = None if job.ended else client.forecast(job.id)
    return [printable(answer.message)] if answer and answer.state in ("ready", "little_history") else []


def _rows(answer: "Forecast") -> Iterator[list[str | None]]:

    for name, time in (("Start", answer.expected_start), ("Finish", answer.expected_finish)):
        if time:
            yield [name, local_time(time), "The queue, played forward with no new job."]
    if run_time := answer.run_time:
        low, median, high = map(format_duration, (run_time.low, run_time.median, run_time.high))
        yield ["Run time", f"{median} ({low} to {high})", run_time.basis]
    if memory := answer.peak_memory:
        low, median, high = map(readable_size, (memory.low, memory.median, memory.high))
        yield ["Peak memory", f"{median} ({low} to {high})", memory.basis]
    if failure := answer.early_failure:
        yield ["Early failure", f"{failure.chance:.0%}", failure.basis]
    if length := answer.suggested_min_runtime:
        yield ["Suggestion", f"--min-runtime {format_duration(length)}", "The high end of its run time, if allowed."]
    if size := answer.suggested_memory:
        yield ["Suggestion", f"--memory {size}", "The high end of its peak memory and a quarter more, rounded up."]
