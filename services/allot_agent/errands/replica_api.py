"""Makes an errand's calls to the API, and repeats them while the API is busy or away."""

import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import httpx
from pydantic import BaseModel

from allot_agent.errands.replica import Replica
from allot_protocol.base import tls
from allot_protocol.base.backoff import growing_pauses

_Model = TypeVar("_Model", bound=BaseModel)
_Result = TypeVar("_Result")
_OUTAGE_SECONDS = 600
TOO_EARLY = 425


class RefusedError(Exception):
    """The API has refused a call, or has been away for too long. `status` is the HTTP status, or 0."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class ReplicaApi:
    """Calls the routes of one replica with the node's token."""

    def __init__(self, replica: Replica, patience: float = _OUTAGE_SECONDS) -> None:
        """`patience` is for how many seconds the API may be away."""
        self._replica, self._patience, url = replica, patience, replica.credentials["url"]
        self._http = httpx.Client(
            base_url=f"{url.rstrip('/')}/v1/agent/replicas/{replica.job_id}/{replica.attempt}/{replica.number}",
            verify=tls.context_for(url, replica.credentials.get("authority")) or False,
            timeout=httpx.Timeout(300, connect=5),
        )

    def ask_once(self, answer: type[_Model], method: str, path: str, body: object = None) -> _Model:
        """Makes one request and parses the answer. Call it within `retrying`."""
        return answer.model_validate_json(self._send(method, path, json=body).read())

    def ask(self, answer: type[_Model], method: str, path: str, body: object = None) -> _Model:
        """Makes a request, with retries, and parses the answer."""
        return self.retrying(lambda: self.ask_once(answer, method, path, body))

    def tell(self, method: str, path: str, body: object = None) -> None:
        """Makes a request, with retries, whose answer is not needed."""
        self.retrying(lambda: self._send(method, path, json=body).read())

    def download(self, path: str, **query: Any) -> Iterator[bytes]:
        """Yields a response's body, in one try. Call it within `retrying`."""
        response = self._send("GET", path, query)
        try:
            yield from response.iter_raw()
        finally:
            response.close()

    def upload(self, path: str, pieces: Iterator[bytes], **query: Any) -> None:
        """Sends a body, in one try. Call it within `retrying`."""
        self._send("PUT", path, query, content=pieces).read()

    def retrying(self, work: Callable[[], _Result]) -> _Result:
        """Runs `work`, and runs it again after a growing pause while the API is away, busy or not ready for it."""
        pauses, answered_at = growing_pauses(0.06, 1.2, 2), time.monotonic()
        while True:
            try:
                self._http.headers["Authorization"] = f"Bearer {self._replica.credentials['token']}"
                return work()
            except (httpx.TransportError, RefusedError) as error:
                status = error.status if isinstance(error, RefusedError) else 503
                answered_at = time.monotonic() if status == TOO_EARLY else answered_at
                if status not in (401, TOO_EARLY, 429) and status < 500:
                    raise
                if time.monotonic() > answered_at + self._patience:
                    raise RefusedError(f"the API has not answered for {self._patience:.0f} seconds ({error})") from None
            time.sleep(next(pauses))

    def _send(self, method: str, path: str, query: dict[str, Any] | None = None, **body: Any) -> httpx.Response:
        given = {name: value for name, value in (query or {}).items() if value is not None}
        response = self._http.send(self._http.build_request(method, path, params=given or None, **body), stream=True)
        if not response.is_success:
            is_allot = b'"detail"' in response.read()
            said = response.json()["detail"] if is_allot else f"the API answered {response.status_code}"
            raise RefusedError(said[:1].lower() + said[1:].rstrip("."), response.status_code)
        return response
