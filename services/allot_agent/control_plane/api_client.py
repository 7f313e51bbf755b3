"""Makes the agent's calls to the API, with which it joins, fetches secrets, and uploads logs and GPU samples."""

import asyncio
import contextlib
import logging
import time
from pathlib import Path
from typing import Any

import httpx

from allot_agent.control_plane.credentials import Credentials
from allot_protocol.base.backoff import growing_pauses
from allot_protocol.models.doctor import DiagnosticsRequest, NodeDiagnostics
from allot_protocol.models.nodes import Expired, Hardware, JoinResponse, LogReceipt
from allot_protocol.wire.messages import ReplicaId
from allot_protocol.wire.replicas import Sample, Samples, Variables

_PIECE = 2**20
_GATHER_SECONDS = 0.1
_REST_PER_WORK = 3
_VARIABLES_SECONDS = 2

_log = logging.getLogger(__name__)


class RejectedError(Exception):
    """The site will not have this agent, and trying again would not help."""


class ApiClient:
    """Calls the API with the node's token. Most calls are retried for as long as the API is away or busy."""

    def __init__(self, http: httpx.AsyncClient, credentials: Credentials) -> None:
        self._http, self._credentials, self._rotating = http, credentials, asyncio.Lock()
        self._last_error = ""
        self._bulk = asyncio.Lock()

    async def join(self, hardware: Hardware) -> JoinResponse:
        if self._credentials.next:
            await self.rotate_token()
        answer = await self._request("POST", "/v1/agent/join", json=hardware.model_dump())
        if answer.is_success:
            return JoinResponse.model_validate_json(answer.content)
        is_allot = "problem+json" in answer.headers.get("content-type", "")
        raise RejectedError(
            answer.json()["detail"] if is_allot else f"{self._http.base_url} does not answer like Allot. Check --url."
        )

    async def rotate_token(self) -> None:
        """Replaces the node's token with a new one, in a way that survives a crash at any point."""
        async with self._rotating:
            self._credentials.propose()
            answer = await self._send_with_retries("POST", "/v1/agent/token", json={"token": self._credentials.next})
            # The old token is refused if an earlier try has got through.
            self._credentials.settle(was_taken=answer.is_success or answer.status_code == 401)

    async def accounts(self) -> list[str]:
        """Returns the Unix accounts that `allot doctor` wants the node to look for."""
        return DiagnosticsRequest.model_validate_json(
            (await self._request("GET", "/v1/agent/examination")).content
        ).accounts

    async def send_vitals(self, examination: str, vitals: NodeDiagnostics) -> None:
        await self._request("PUT", f"/v1/agent/examination/{examination}", json=vitals.model_dump())

    async def expired(self, job_ids: list[int]) -> Expired | None:
        """Asks which of these jobs' folders may be removed. Returns None if the API refuses the question."""
        answer = await self._request("POST", "/v1/agent/expired", json={"ids": job_ids})
        return Expired.model_validate_json(answer.content) if answer.is_success else None

    async def variables(self, replica: ReplicaId) -> Variables | None:
        """Asks once, briefly, for a replica's variables. If that fails, its errand asks until it gets an answer."""
        try:
            url = "/v1/agent/replicas/{}/{}/{}/variables".format(*replica)
            answer = await self._send("GET", url, timeout=_VARIABLES_SECONDS)
        except httpx.TransportError:
            return None
        return Variables.model_validate_json(answer.content) if answer.is_success else None

    async def ship_log(
        self, replica: ReplicaId, path: Path, grew: asyncio.Event, ended: asyncio.Event, advanced: asyncio.Event
    ) -> None:
        """Uploads a log as it grows, and returns when all is stored or the API wants no more.

        The API's answer gives the offset to go on from, so a restart of the agent is safe.
        """
        offset = 0
        while True:
            grew.clear()
            is_last = ended.is_set()
            if not (piece := _read(path, offset)):
                if is_last:
                    return
                await grew.wait()
                continue
            # The GPUs of a replica that has ended wait for the rest of its log.
            is_urgent = is_last or len(piece) < _PIECE
            answer = await (self._upload if is_urgent else self._upload_in_bulk)(replica, offset, piece)
            if answer.status_code == 401:
                await asyncio.Future()  # Keep the log for the agent that has the new token.
            if not answer.is_success:
                _log.warning(
                    "Dropping the rest of the log of %s: %s", replica, answer.text, extra={"job_id": replica[0]}
                )
                return
            offset = LogReceipt.model_validate_json(answer.content).size
            advanced.set()
            if len(piece) < _PIECE:
                await wait_at_most(ended, _GATHER_SECONDS)

    async def send_samples(self, samples: list[Sample]) -> bool:
        """Sends GPU samples once, since a retry would falsify their ages.

        Returns False if they are worth sending again.
        """
        try:
            answer = await self._send("POST", "/v1/agent/samples", json=Samples(items=samples).model_dump())
        except httpx.TransportError:
            return False
        return answer.status_code < 500 and answer.status_code not in (401, 429)

    async def _upload(self, replica: ReplicaId, offset: int, piece: bytes) -> httpx.Response:
        url, headers = "/v1/agent/logs/{}/{}/{}".format(*replica), {"Content-Type": "application/octet-stream"}
        return await self._request("PUT", url, params={"offset": offset}, content=piece, headers=headers)

    async def _upload_in_bulk(self, replica: ReplicaId, offset: int, piece: bytes) -> httpx.Response:
        """Uploads one piece at a time and rests after it, so that a flood leaves the API's disk to other jobs most of
        the time.
        """
        async with self._bulk:
            began = time.monotonic()
            answer = await self._upload(replica, offset, piece)
            await asyncio.sleep(min(1, _REST_PER_WORK * (time.monotonic() - began)))
            return answer

    async def _request(self, method: str, url: str, **request: Any) -> httpx.Response:
        """Sends a request until it is answered, and again if the token was rotated while it was on its way."""
        while True:
            token, answer = self._credentials.token, await self._send_with_retries(method, url, **request)
            if answer.status_code != 401:
                return answer
            async with self._rotating:
                if self._credentials.token == token:
                    return answer

    async def _send(self, method: str, url: str, **request: Any) -> httpx.Response:
        headers = {"Authorization": f"Bearer {self._credentials.token}", **request.pop("headers", {})}
        return await self._http.request(method, url, headers=headers, **request)

    async def _send_with_retries(self, method: str, url: str, **request: Any) -> httpx.Response:
        pauses = growing_pauses(0.13, 1.3, 5)
        while True:
            try:
                answer = await self._send(method, url, **request)
                if answer.status_code < 500 and answer.status_code != 429:
                    self._last_error = ""
                    return answer
                trouble = answer.text[:300]
            except httpx.TransportError as error:
                trouble = str(error) or type(error).__name__
            if trouble != self._last_error:
                _log.warning("Waiting for the API at %s: %s", self._http.base_url, trouble)
            self._last_error = trouble
            await asyncio.sleep(next(pauses))


def _read(path: Path, offset: int) -> bytes:
    try:
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(_PIECE)
    except FileNotFoundError:
        return b""


async def wait_at_most(event: asyncio.Event, seconds: float) -> None:
    """Waits for the event to be set, and gives up quietly after that many seconds."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
