"""Makes every form safe to repeat: what was done for its key is noted, and a repeat gets the same answer."""

import time
from collections.abc import Callable

from fastapi import Response
from sqlmodel import col, delete

from allot_api.console.framework.forms import new_key
from allot_api.console.framework.visit import Visit
from allot_core.base.policy import DAY, MINUTE
from allot_protocol.base.problems import ProblemError
from allot_store.db import upsert
from allot_store.repositories import digest
from allot_store.tables import ReceiptRow, UserRow

_KEPT, _ABANDONED_AFTER = 7 * DAY, 2 * MINUTE
_PATIENCE_SECONDS = 10


def once(visit: Visit, act: Callable[[Visit], Response | None]) -> Response | None:
    """An action counts as done if it has an outcome. One that was refused, or only showed something, may run again."""
    form = visit.form
    if not form["key"]:
        return act(visit)
    key = digest(repr((visit.user.name, form["key"], visit.request.scope["path"], form["action"], form["subject"])))
    receipt, deadline = ReceiptRow(id=key, entries=form.digest, at=visit.now), time.monotonic() + _PATIENCE_SECONDS
    while earlier := _claim(visit, receipt):
        if earlier.address is not None or time.monotonic() > deadline:
            return _repeated(visit, earlier)
        time.sleep(0.1)
    try:
        return act(visit)
    except ProblemError as refusal:
        # What is in the way may pass, and a route that has stored its refusal under the key would only repeat it.
        if refusal.problem.status == 409:
            visit.key = new_key()
        raise
    finally:
        with visit.services.database.writing() as session:
            if visit.outcome:
                receipt.notice, receipt.address = visit.outcome
                upsert(session, ReceiptRow, [receipt.model_dump()])
            else:
                session.exec(delete(ReceiptRow).where(col(ReceiptRow.id) == key))


def _claim(visit: Visit, receipt: ReceiptRow) -> ReceiptRow | None:
    """Returns the earlier one, if there is one."""
    with visit.services.database.writing() as session:
        session.get(UserRow, visit.user.name, with_for_update={"key_share": True})
        session.exec(delete(ReceiptRow).where(col(ReceiptRow.at) < visit.now - _KEPT))
        if (earlier := session.get(ReceiptRow, receipt.id)) is None:
            session.add(ReceiptRow(**receipt.model_dump()))
        return earlier


def _repeated(visit: Visit, earlier: ReceiptRow) -> Response:
    if earlier.address is not None and earlier.entries == visit.form.digest:
        return visit.done(earlier.notice, earlier.address)
    if earlier.address is None and earlier.at > visit.now - _ABANDONED_AFTER:
        raise ProblemError(409, "This was sent before, and is still being done.", "Send it again in a minute.")
    visit.key = new_key()
    if earlier.address is None:
        cause = "This was sent before, and Allot was interrupted while doing it."
        raise ProblemError(409, cause, "Look whether it was done, and send it again only if it was not.")
    cause = f"This was sent before with other entries, and that was done. {earlier.notice}".strip()
    raise ProblemError(409, cause, "Send it again if you want this too.")
