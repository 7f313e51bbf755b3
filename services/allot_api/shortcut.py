"""Passes a plain, valid submission straight to storage, since FastAPI's routing and parsing would add half to its cost.

Anything else is passed on untouched, so the route alone describes the request and words its errors.
benchmarks/submission_shortcut.py measures the saving.
"""

import json

from pydantic import TypeAdapter
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from allot_api.admission.submission import Submission
from allot_api.context import Context
from allot_api.routes.jobs.submitting import accepted
from allot_protocol.base.fields import Label
from allot_protocol.base.problems import ProblemError
from allot_protocol.jobs.specs import JobSpec
from allot_protocol.wire.serving import MAX_BODY, problem_response
from allot_store.repositories import digest

_KEY: TypeAdapter[str] = TypeAdapter(Label)


class SubmissionShortcut:
    """Middleware that answers `POST /v1/jobs` itself when the token is known and the body is a valid job."""

    def __init__(self, app: ASGIApp, context: Context) -> None:
        self._app, self._context = app, context

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (scope.get("method"), scope.get("path"), scope.get("query_string")) != ("POST", "/v1/jobs", b""):
            return await self._app(scope, receive, send)
        unread = [await receive()]
        if (submission := self._read(dict(reversed(scope["headers"])), unread[0])) is None:

            async def from_the_start() -> Message:
                return unread.pop() if unread else await receive()

            return await self._app(scope, from_the_start, send)
        try:
            response = accepted(await self._context.submissions.submit(submission))
        except ProblemError as refusal:
            response = problem_response(refusal)
        return await response(scope, receive, send)

    def _read(self, headers: dict[bytes, bytes], message: Message) -> Submission | None:
        scheme, _, token = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
        body, token = message.get("body", b""), digest(token)
        is_whole = not message.get("more_body") and len(body) <= MAX_BODY
        is_known = scheme == "Bearer" and token in self._context.queues.people
        if not (is_whole and is_known and headers.get(b"content-type") == b"application/json"):
            return None
        try:
            key = _KEY.validate_python(headers.get(b"idempotency-key", b"").decode("latin-1"))
            return Submission(token, JobSpec.model_validate(json.loads(body)), key or None)
        except (ValueError, RecursionError):
            return None
