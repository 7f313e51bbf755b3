"""Cancels the jobs that `allot cancel` selects by flags, after counting them and asking."""

import dataclasses
from collections import Counter
from typing import Any

from allot.cli.common.options import confirm, connect, print_json, tell
from allot.client import Client
from allot.errors import AllotError
from allot_core.api.units import count
from allot_protocol.views.control import Cancellation

_AT_ONCE = 2000
"""Each request is one transaction, for which the scheduler's own commits may have to wait."""


def cancel_matching(
    conditions: dict[str, Any], *, mine: bool, force: bool, yes: bool, dry_run: bool, as_json: bool
) -> None:
    """Count the jobs, ask, and cancel those that were counted, whatever has been submitted since."""
    with connect() as client:
        wanted = conditions | ({"owner": client.me().name} if mine else {})
        result = counted = client.cancel_jobs(**wanted, force=force, dry_run=True)
        said = f"This {'would cancel' if dry_run else 'cancels'} {counted.summary}."
        for line in (said if counted.ids else "There is no such job to cancel.", *counted.left_alone):
            print(line) if dry_run and not as_json else tell(line)
        if counted.ids and not dry_run:
            if not yes:
                confirm(f"Cancel {count(len(counted.ids), 'job')}?")
            result = _cancel(client, counted, force)
            if missed := len(counted.ids) - len(result.ids):
                tell(f"Since the count, {missed:,} had ended, been cancelled or become protected.")
            if not as_json:
                print(f"Cancelling {result.summary}.")
    if as_json:
        print_json(result)


def _cancel(client: Client, counted: Cancellation, force: bool) -> Cancellation:
    done = dataclasses.replace(counted, ids=[], states={}, owners={})
    for start in range(0, len(counted.ids), _AT_ONCE):
        try:
            part = client.cancel_jobs(ids=counted.ids[start : start + _AT_ONCE], force=force)
        except AllotError as error:
            so_far = f"{len(done.ids):,} of the {len(counted.ids):,} were cancelled before that"
            raise AllotError(f"{error} {so_far}: run the command again for the rest.") from None
        done.ids += part.ids
        done.states = dict(Counter(done.states) + Counter(part.states))
        done.owners = dict(Counter(done.owners) + Counter(part.owners))
        done.protected += part.protected
        done.not_permitted += part.not_permitted
    return done
