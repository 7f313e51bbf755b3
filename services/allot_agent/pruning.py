"""Removes the folders of jobs whose time is up, and the caches that are no longer used. The API says when that is."""

import asyncio
import contextlib
import logging
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from allot_agent.control_plane.api_client import ApiClient, wait_at_most
from allot_agent.errands.caches import SHARED
from allot_agent.errands.folders import SET_ASIDE
from allot_agent.errands.replica import Replica
from allot_agent.replicas.supervisor_handle import SupervisorHandle
from allot_agent.supervisor import errands
from allot_agent.supervisor.child import LaunchError

_EVERY_SECONDS = 3600
_AT_ONCE = 5000
_log = logging.getLogger(__name__)


class Pruner:
    """Prunes the node's jobs folder and caches every hour, and when it is asked to."""

    def __init__(
        self,
        api: ApiClient,
        cache: Path,
        running: Callable[[], list[SupervisorHandle]],
        is_cache_short: Callable[[], bool],
    ) -> None:
        self._api, self._is_asked = api, asyncio.Event()
        self._cache, self._running, self._is_cache_short = cache, running, is_cache_short
        self.folder: Path | None = None
        """This site's part of the jobs folder."""

    def ask(self) -> None:
        self._is_asked.set()

    async def keep_pruning(self) -> None:
        while True:
            await wait_at_most(self._is_asked, _EVERY_SECONDS)
            is_asked = self._is_asked.is_set()
            self._is_asked.clear()
            if self._is_cache_short():
                await self._prune_caches(0)
            if folder := self.folder:
                ids = await asyncio.to_thread(_jobs_in, folder, is_asked)
                for start in range(0, len(ids), _AT_ONCE):
                    if expired := await self._api.expired(ids[start : start + _AT_ONCE]):
                        await asyncio.to_thread(_remove, folder, set(expired.checkpoints), set(expired.outputs))
                if (expired := await self._api.expired([])) and expired.environments_after_ms is not None:
                    await self._prune_caches(expired.environments_after_ms)

    async def _prune_caches(self, kept_ms: int) -> None:
        for cache in await asyncio.to_thread(_caches_in, self._cache):
            in_use = {place for each in self._running() for place in _cached_for(each) if place.is_relative_to(cache)}
            command = errands.command("caches", str(cache), kept_ms / 1000, *in_use)
            try:
                await (await asyncio.create_subprocess_exec(*command, stdin=asyncio.subprocess.DEVNULL)).wait()
            except OSError as error:
                _log.warning("Cannot prune %s: %s", cache, error)


def _caches_in(folder: Path) -> list[Path]:
    """Lists the shared cache and those of accounts, which are named by number. Only root sees to others'."""
    with contextlib.suppress(OSError):
        found = (each for each in folder.iterdir() if each.name.isascii() and each.name.isdecimal())
        return [*(each for each in found if os.geteuid() in (0, int(each.name))), *folder.glob(SHARED)]
    return []


def _cached_for(supervised: SupervisorHandle) -> list[Path]:
    """Lists the cached folders that a running replica uses. There are none if its account is unknown."""
    with contextlib.suppress(LaunchError, KeyError):
        replica = Replica(str(supervised.folder))
        places = [replica.layer.parent, *([replica.uv_environment] if replica.launch["environment"] == "uv" else [])]
        with contextlib.suppress(OSError):
            places.append(replica.image_link.readlink().parent)
        return places
    return []


def _jobs_in(folder: Path, is_asked: bool) -> list[int]:
    """Lists the jobs that have a folder. Of the nodes that share the jobs folder, only one looks each hour."""
    with contextlib.suppress(OSError):
        if (
            is_asked
            or not (stamp := folder / ".pruned").exists()
            or stamp.stat().st_mtime < time.time() - _EVERY_SECONDS
        ):
            with contextlib.suppress(OSError):
                (folder / ".pruned").touch()
            return [int(each.name) for each in folder.iterdir() if each.name.isascii() and each.name.isdecimal()]
    return []


def _remove(folder: Path, checkpoints: set[int], outputs: set[int]) -> None:
    """Removes these jobs' folders. `rmtree` follows no link, so nothing that an owner has put there leads elsewhere."""
    for job in checkpoints | outputs:
        whole, pattern = folder / str(job), "checkpoint*" if job in checkpoints else "work*"
        try:
            if job in outputs and any(any(whole.glob(unsent)) for unsent in (".unsent-outputs", "work.unsent-*")):
                # Outputs that could not be stored were never fetchable, so this is their only copy.
                doomed = list(whole.glob("checkpoint*")) if job in checkpoints else []
            elif job in checkpoints and job in outputs:
                doomed = [whole, whole.with_suffix(".origin")]
            else:
                doomed = [*whole.glob(pattern), *whole.glob(f"{SET_ASIDE}*/{pattern}")]
            for path in doomed:
                shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else None
        except OSError as error:
            _log.warning("Cannot remove the files of job %d: %s", job, error, extra={"job_id": str(job)})
