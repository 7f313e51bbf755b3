"""Prints a line for each check, and exits with 1 if one has failed."""

import asyncio
import contextlib
import functools
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Awaitable, Callable
from pathlib import Path

from allot_agent.devices.gpus import NoGpusError, find_gpus
from allot_agent.host import describe_host
from allot_agent.host_check.checks import Checks, FailedError, SkippedError
from allot_agent.replicas.forkserver import ForkServer
from allot_protocol.base.virtual import parse_offer


def _say(verdict: str, check: str, detail: object) -> None:
    print(f"{verdict:8} {check:11} {detail}", flush=True)


async def main(virtual: str, image: str) -> bool:
    try:
        gpus = find_gpus(*parse_offer(virtual)) if virtual else find_gpus(None)
    except NoGpusError as error:
        _say("failed", "discovery", f"{error}.")
        return False
    models = Counter(gpu.instance.profile if gpu.instance else gpu.model for gpu in gpus)
    _say("ok", "discovery", ", ".join(f"{number} x {model}" for model, number in models.items()) + ".")
    has_passed = True
    with tempfile.TemporaryDirectory() as name, contextlib.closing(ForkServer(folder := Path(name))) as forkserver:
        host = describe_host(gpus, folder / "jobs", folder / "cache", virtual=bool(virtual))
        # The other checks go on where the GPUs cannot be isolated.
        host = host._replace(site_id=f"check{os.getpid()}", confinement=host.confinement._replace(refusal=None))
        checks = Checks(host, forkserver, folder)
        steps: dict[str, Callable[[], Awaitable[str]]] = {
            "readings": checks.readings,
            "limits": checks.limits,
            "isolation": checks.isolation,
            "preemption": checks.preemption,
            "container": functools.partial(checks.container, image),
        }
        for check, run in steps.items():
            try:
                _say("ok", check, await run())
            except SkippedError as reason:
                _say("skipped", check, reason)
            except (FailedError, OSError) as error:
                _say("failed", check, error)
                has_passed = False
    return has_passed


sys.exit(not asyncio.run(main(*sys.argv[1:])))
