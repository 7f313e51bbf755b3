"""The agent's calls to the API: joining, uploading logs and samples, and answering its calls."""

import asyncio
import contextlib
import logging
import time
from pathlib import Path
from typing import Any

import httpx

from allot_agent.control_plane.credentials import Credentials
from allot_protocol.models.checkups import Examination, Vitals
from allot_protocol.models.nodes import Expired, Hardware, LogReceipt, Welcome
from allot_protocol.wire.messages import ReplicaId
from allot_protocol.wire.replicas import Sample, Samples, Variables

_PIECE = 2**20
_GATHER_SECONDS = 0.1
_REST_PER_WORK = 3
_VARIABLES_SECONDS = 2

_log = logging.getLogger(__name__)


class RejectedError(Exception):
    pass


class ApiClient:
    def __init__(self, http: httpx.AsyncClient, credentials: Credentials) -> None:
        self._http, self._credentials, self._rotating = http, credentials, asyncio.Lock()
        self._last_error = ""
        self._bulk = asyncio.Lock()

    async def join(self, hardware: Hardware) -> Welcome:
        if self._credentials.next:
            await self.rotate_token()
        answer = await self._request("POST", "/v1/agent/join", json=hardware.model_dump())
        if answer.is_success:
            return Welcome.model_validate_json(answer.content)
        is_allot = "problem+json" in answer.headers.get("content-type", "")
        raise RejectedError(
            answer.json()["detail"] if is_allot else f"{self._http.base_url} does not answer like Allot. Check --url."
        )

    async def rotate_token(self) -> None:
        async with self._rotating:
            self._credentials.propose()
            answer = await self._send_with_retries("POST", "/v1/agent/token", json={"token": self._credentials.next})
            # The old token is refused if an earlier try has got through.
            self._credentials.settle(was_taken=answer.is_success or answer.status_code == 401)

    async def accounts(self) -> list[str]:
        return Examination.model_validate_json((await self._request("GET", "/v1/agent/examination")).content).accounts

    async def send_vitals(self, examination: str, vitals: Vitals) -> None:
        await self._request("PUT", f"/v1/agent/examination/{examination}", json=vitals.model_dump())

    async def expired(self, job_ids: list[int]) -> Expired | None:
        answer = await self._request("POST", "/v1/agent/expired", json={"ids": job_ids})
        return Expired.model_validate_json(answer.content) if answer.is_success else None

    async def variables(self, replica: ReplicaId) -> Variables | None:
        """One short try. Without an answer, the replica's errand asks until it gets one."""
        try:
            url = "/v1/agent/replicas/{}/{}/{}/variables".format(*replica)
            answer = await self._send("GET", url, timeout=_VARIABLES_SECONDS)
        except httpx.TransportError:
            return None
        return Variables.model_validate_json(answer.content) if answer.is_success else None

    async def ship_log(
        self, replica: ReplicaId, path: Path, grew: asyncio.Event, ended: asyncio.Event, advanced: asyncio.Event
    ) -> None:
        """Returns when all is stored or the API wants no more. The API says where to go on, so restarts are safe."""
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
        """One try, since they give their ages. False if they are worth sending again."""
        try:
            answer = await self._send("POST", "/v1/agent/samples", json=Samples(items=samples).model_dump())
        except httpx.TransportError:
            return False
        return answer.status_code < 500 and answer.status_code not in (401, 429)

    async def _upload(self, replica: ReplicaId, offset: int, piece: bytes) -> httpx.Response:
        url, headers = "/v1/agent/logs/{}/{}/{}".format(*replica), {"Content-Type": "application/octet-stream"}
        return await self._request("PUT", url, params={"offset": offset}, content=piece, headers=headers)

    async def _upload_in_bulk(self, replica: ReplicaId, offset: int, piece: bytes) -> httpx.Response:
        """One at a time and with pauses, so that floods leave the API and its disk to other jobs most of the time."""
        async with self._bulk:
            began = time.monotonic()
            answer = await self._upload(replica, offset, piece)
            await asyncio.sleep(min(1, _REST_PER_WORK * (time.monotonic() - began)))
            return answer

    async def _request(self, method: str, url: str, **request: Any) -> httpx.Response:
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
        pause = 0.1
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
            await asyncio.sleep(pause := min(pause * 1.3, 5))


def _read(path: Path, offset: int) -> bytes:
    try:
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(_PIECE)
    except FileNotFoundError:
        return b""


async def wait_at_most(event: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
