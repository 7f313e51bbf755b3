"""Makes every form safe to send twice. A receipt stores the result under the form's key, and a repeat gets that."""

import time
from collections.abc import Callable

from fastapi import Response
from sqlmodel import col, delete

from allot_api.console.framework.forms import new_key
from allot_api.console.framework.page_context import PageContext
from allot_core.api.units import DAY, MINUTE
from allot_protocol.base.problems import ProblemError
from allot_store.db import upsert
from allot_store.repositories import digest
from allot_store.tables import ReceiptRow, UserRow

_KEPT, _ABANDONED_AFTER = 7 * DAY, 2 * MINUTE
_WAIT_SECONDS = 10


def run_once(ctx: PageContext, act: Callable[[PageContext], Response | None]) -> Response | None:
    """Runs an action unless the same form was sent before.

    It counts as done if it has set an outcome, so one that was refused, or that only showed something, may run again.
    """
    form = ctx.form
    if not form["key"]:
        return act(ctx)
    key = digest(repr((ctx.user.name, form["key"], ctx.request.scope["path"], form["action"], form["subject"])))
    receipt, deadline = ReceiptRow(id=key, entries=form.digest, at=ctx.now), time.monotonic() + _WAIT_SECONDS
    while earlier := _claim(ctx, receipt):
        if earlier.address is not None or time.monotonic() > deadline:
            return _repeated(ctx, earlier)
        time.sleep(0.1)
    try:
        return act(ctx)
    except ProblemError as refusal:
        # What is in the way may pass, and a route that has stored its refusal under the key would only repeat it.
        if refusal.problem.status == 409:
            ctx.key = new_key()
        raise
    finally:
        with ctx.services.database.writing() as session:
            if ctx.outcome:
                receipt.notice, receipt.address = ctx.outcome
                upsert(session, ReceiptRow, [receipt.model_dump()])
            else:
                session.exec(delete(ReceiptRow).where(col(ReceiptRow.id) == key))


def _claim(ctx: PageContext, receipt: ReceiptRow) -> ReceiptRow | None:
    """Stores the receipt, or returns the earlier one with its key if there is one."""
    with ctx.services.database.writing() as session:
        session.get(UserRow, ctx.user.name, with_for_update={"key_share": True})
        session.exec(delete(ReceiptRow).where(col(ReceiptRow.at) < ctx.now - _KEPT))
        if (earlier := session.get(ReceiptRow, receipt.id)) is None:
            session.add(ReceiptRow(**receipt.model_dump()))
        return earlier


def _repeated(ctx: PageContext, earlier: ReceiptRow) -> Response:
    if earlier.address is not None and earlier.entries == ctx.form.digest:
        return ctx.done(earlier.notice, earlier.address)
    if earlier.address is None and earlier.at > ctx.now - _ABANDONED_AFTER:
        raise ProblemError(409, "This was sent before, and is still being done.", "Send it again in a minute.")
    ctx.key = new_key()
    if earlier.address is None:
        cause = "This was sent before, and Allot was interrupted while doing it."
        raise ProblemError(409, cause, "Look whether it was done, and send it again only if it was not.")
    cause = f"This was sent before with other entries, and that was done. {earlier.notice}".strip()
    raise ProblemError(409, cause, "Send it again if you want this too.")
