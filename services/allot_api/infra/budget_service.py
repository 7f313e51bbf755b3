"""Passes a request on to the budget service, in the name of the user who made it."""

from typing import Any
from urllib.parse import quote

import httpx
from fastapi import Response
from pydantic import BaseModel

from allot_protocol.base import tls
from allot_protocol.base.problems import ProblemError
from allot_store.tables import UserRow


class BudgetService:
    """An HTTP client of the budget service, whose answers the API returns unchanged."""

    def __init__(self, url: str, token: str) -> None:
        self._http = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {token}"},
            timeout=httpx.Timeout(50, connect=3),
            trust_env=False,
            verify=tls.context_for(url) or False,
        )

    def ask(self, user: UserRow, method: str, path: str, body: BaseModel | None = None, **query: Any) -> Response:
        try:
            answer = self._http.request(
                method,
                f"/v1{path}",
                json=body.model_dump(mode="json") if body else None,
                params={name: value for name, value in query.items() if value is not None},
                headers={"Allot-User": quote(user.name)},
            )
        except httpx.TransportError as error:
            raise _unavailable(str(error) or "no answer") from None
        if answer.status_code == 401 or answer.status_code >= 500:
            raise _unavailable("it has another ALLOT_SERVICE_TOKEN" if answer.status_code == 401 else "it failed")
        return Response(answer.content, answer.status_code, media_type=answer.headers.get("content-type"))


def _unavailable(why: str) -> ProblemError:
    return ProblemError(503, f"The budget service is not available ({why}).", "Try again, or tell an admin.")
