"""The command `allot logs`."""

import sys
from typing import Annotated

from allot.cli.common.options import JobId, connect
from allot.cli.parsing.declarations import CommandGroup, Option

app = CommandGroup()


@app.command()
def logs(
    job_id: JobId,
    follow: Annotated[bool, Option("--follow", "-f", help="Keep printing until the job ends.")] = False,
    attempt: Annotated[int | None, Option(help="Only this attempt, counted from 1.")] = None,
    replica: Annotated[int | None, Option(help="Only this replica, counted from 0.")] = None,
    tail: Annotated[
        int | None, Option("--tail", "-n", min=0, metavar="N", help="Only the last N lines, of each replica.")
    ] = None,
) -> None:
    """Print what a job has printed, over all its attempts."""

    with connect() as client:
        if follow and attempt is None:
            from allot.cli.jobs import following

            following.follow(client, client.job(job_id), replica=replica, tail=tail)
            return
        for piece in client.stream_logs(job_id, attempt=attempt, replica=replica, follow=follow, tail=tail):
            sys.stdout.buffer.write(piece)
            sys.stdout.buffer.flush()
