"""Passes a tunnel's frames between two WebSockets through Redis, since each may have reached another API."""

import asyncio
import contextlib
import itertools
import json
import secrets
from collections.abc import Coroutine
from typing import Any

import redis.asyncio
from starlette.websockets import WebSocket, WebSocketDisconnect

from allot_protocol.base.backoff import growing_pauses
from allot_protocol.wire import streams
from allot_protocol.wire.messages import ReplicaId
from allot_protocol.wire.tunnels import FAILURE

_SIGN_OF_LIFE_SECONDS, _SILENCE_SECONDS, _KEPT_SECONDS = 4, 20, 60
_FRAMES_ON_THE_WAY = 32
_LONGEST_FRAME = 2**19
_ALIVE, _FRAME, _CLOSED = b"a", b"f", b"c"


class Relay:
    """Connects a client's end of a tunnel with a node's."""

    def __init__(self, redis_url: str) -> None:
        self._redis = redis.asyncio.from_url(redis_url, **streams.connection_options(redis_url, blocking=True))

    async def call(self, client: WebSocket, node: str, replica: ReplicaId) -> None:
        """Asks a node to open a tunnel into a replica, and passes the client's frames until either side closes."""
        tunnel = str(secrets.randbits(128))
        with contextlib.suppress(redis.RedisError):
            await self._redis.set(_key(tunnel, node), 1, ex=_SILENCE_SECONDS)
            call = {streams.FIELD: json.dumps({"replica": replica, "tunnel": tunnel})}
            await self._redis.xadd(streams.calls_stream(node), call, maxlen=100)  # type: ignore[arg-type]
            if await self._join(client, _key(tunnel, "/in"), _key(tunnel, "/out")):
                return await _close(client)
        await _send(client, FAILURE + f"Node {node} did not answer. See `allot nodes`, or try again.".encode())
        return await _close(client)

    async def was_called(self, node: str, tunnel: str) -> bool:
        """Returns whether a client waits for this node at this tunnel. It is true only once."""
        return bool(await self._redis.delete(_key(tunnel, node)))

    async def answer(self, node: WebSocket, tunnel: str) -> None:
        """Passes the node's frames until either side closes."""
        with contextlib.suppress(redis.RedisError):
            await self._join(node, _key(tunnel, "/out"), _key(tunnel, "/in"))
        await _close(node)

    async def _join(self, socket: WebSocket, outgoing: str, incoming: str) -> bool:
        """Passes frames both ways, and returns whether the other side was ever heard."""
        heard = asyncio.Event()
        with contextlib.suppress(redis.RedisError):
            await until_one_ends(self._send_on(socket, outgoing), self._deliver(incoming, socket, heard))
        await self._redis.delete(incoming)
        return heard.is_set()

    async def _send_on(self, socket: WebSocket, key: str) -> None:
        for number in itertools.count():
            try:
                async with asyncio.timeout(_SIGN_OF_LIFE_SECONDS):
                    frame = (await socket.receive()).get("bytes")
                item = _FRAME + frame if frame and len(frame) <= _LONGEST_FRAME else _CLOSED
            except TimeoutError:
                item = _ALIVE
            waiting, pauses = await self._keep(key, "RPUSH", number.to_bytes(8) + item), growing_pauses(0.002, 2, 0.5)
            if item == _CLOSED:
                return
            while waiting > _FRAMES_ON_THE_WAY:
                await asyncio.sleep(next(pauses))
                waiting = await self._keep(key, "LLEN")

    async def _keep(self, key: str, command: str, *arguments: bytes) -> int:
        """Runs a command on a Redis list, which expires if nobody comes for it."""
        pipeline: Any = self._redis.pipeline(transaction=False)
        pipeline.execute_command(command, key, *arguments).expire(key, _KEPT_SECONDS)
        return int((await pipeline.execute())[0])

    async def _deliver(self, key: str, socket: WebSocket, heard: asyncio.Event) -> None:
        """Sends frames from Redis to the socket.

        They are numbered, so that one which Redis lost ends the connection and leaves no gap in it.
        """
        for number in itertools.count():
            found: Any = None
            for _ in range(_SILENCE_SECONDS // _SIGN_OF_LIFE_SECONDS):
                found = found or await self._redis.blpop([key], _SIGN_OF_LIFE_SECONDS)
            if not found or found[1][:8] != number.to_bytes(8) or found[1][8:9] == _CLOSED:
                return
            heard.set()
            if found[1][8:9] == _FRAME:
                await _send(socket, found[1][9:])


def _key(tunnel: str, part: str) -> str:
    return f"allot:tunnel:{tunnel}:{part}"


async def until_one_ends(*works: Coroutine[Any, Any, None]) -> None:
    tasks = [asyncio.create_task(work) for work in works]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        # Before Python 3.12, a Redis command may swallow a cancellation.
        while pending := [task for task in tasks if task.cancel()]:
            await asyncio.wait(pending, timeout=0.1)
    for task in tasks:
        if not task.cancelled():
            task.result()


async def _send(socket: WebSocket, frame: bytes) -> None:
    """Sends a frame, and ignores a socket that has closed, since what it sent before that is still to be passed on."""
    with contextlib.suppress(WebSocketDisconnect, RuntimeError):
        await socket.send_bytes(frame)


async def _close(socket: WebSocket) -> None:
    with contextlib.suppress(WebSocketDisconnect, RuntimeError):
        await socket.close()
