"""An errand's calls to the API, which it makes again while that is busy or away."""

import time
from collections.abc import Callable, Iterator
from typing import TypeVar

import httpx
from pydantic import BaseModel

from allot_agent.errands.replica import Replica
from allot_protocol import tls

_Model = TypeVar("_Model", bound=BaseModel)
_Result = TypeVar("_Result")
_OUTAGE_SECONDS = 600
_TOO_EARLY = 425


class RefusedError(Exception):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Site:
    def __init__(self, replica: Replica) -> None:
        self._replica, url = replica, replica.credentials["url"]
        self._http = httpx.Client(
            base_url=f"{url.rstrip('/')}/v1/agent/replicas/{replica.job_id}/{replica.attempt}/{replica.number}",
            verify=tls.context_for(url, replica.credentials.get("authority")) or False,
            timeout=httpx.Timeout(300, connect=5),
        )

    def ask(self, answer: type[_Model], method: str, path: str, body: object = None) -> _Model:
        return answer.model_validate_json(self.insist(lambda: self._send(method, path, json=body).read()))

    def download(self, path: str) -> Iterator[bytes]:
        """One try. Call it within `insist`."""
        response = self._send("GET", path)
        try:
            yield from response.iter_raw()
        finally:
            response.close()

    def upload(self, path: str, pieces: Iterator[bytes]) -> None:
        """One try. Call it within `insist`."""
        self._send("PUT", path, content=pieces).read()

    def insist(self, work: Callable[[], _Result]) -> _Result:
        pause, answered_at = 0.05, time.monotonic()
        while True:
            try:
                self._http.headers["Authorization"] = f"Bearer {self._replica.credentials['token']}"
                return work()
            except (httpx.TransportError, RefusedError) as error:
                status = error.status if isinstance(error, RefusedError) else 503
                answered_at = time.monotonic() if status == _TOO_EARLY else answered_at
                if status not in (401, _TOO_EARLY, 429) and status < 500:
                    raise
                if time.monotonic() > answered_at + _OUTAGE_SECONDS:
                    raise RefusedError(
                        f"the API has not answered for {_OUTAGE_SECONDS // 60} minutes ({error})"
                    ) from None
            time.sleep(pause := min(pause * 1.2, 2))

    def _send(
        self, method: str, path: str, json: object = None, content: Iterator[bytes] | None = None
    ) -> httpx.Response:
        response = self._http.send(self._http.build_request(method, path, json=json, content=content), stream=True)
        if not response.is_success:
            is_allot = b'"detail"' in response.read()
            said = response.json()["detail"] if is_allot else f"the API answered {response.status_code}"
            raise RefusedError(said[:1].lower() + said[1:].rstrip("."), response.status_code)
        return response
