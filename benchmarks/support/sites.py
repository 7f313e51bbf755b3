"""Starts a real site for a benchmark, and calls it with a client that costs next to nothing."""

import contextlib
import http.client
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from .sizes import sized

ALLOT = str(Path(sys.executable).with_name("allot"))
_TIMEOUT_SECONDS = sized(600, 120)


class Site(NamedTuple):
    """Describes a running `allot up`, with an admin's token."""

    launcher: psutil.Process
    url: str
    token: str
    folder: Path
    seconds_to_start: float


@contextlib.contextmanager
def allot_up(*options):
    with tempfile.TemporaryDirectory() as folder:
        credentials, began = Path(folder, "data/credentials.json"), time.perf_counter()
        places = ["--data", f"{folder}/data", "--jobs-dir", f"{folder}/jobs", "--port", "0"]
        with subprocess.Popen([ALLOT, "up", *places, *options], stdout=subprocess.DEVNULL) as launcher:
            try:
                until(lambda: credentials.exists() or launcher.poll() is not None)
                saved, seconds = json.loads(credentials.read_text()), time.perf_counter() - began
                yield Site(psutil.Process(launcher.pid), saved["url"], saved["token"], Path(folder), seconds)
            finally:
                launcher.terminate()


class Rest:
    """Calls the API cheaply, over one open connection, since clients share the cores with what they measure."""

    def __init__(self, url, token):
        self._http = http.client.HTTPConnection(url.removeprefix("http://"))
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

    def raw(self, method, path, body=None):
        self._http.request(method, f"/v1{path}", None if body is None else json.dumps(body).encode(), self._headers)
        response = self._http.getresponse()
        content = response.read()
        if response.status >= 300:
            raise RuntimeError(f"{method} {path}: {response.status} {content.decode()}")
        return content

    def __call__(self, method, path, body=None):
        return json.loads(self.raw(method, path, body))

    def submit(self, *command, **spec):
        return self("POST", "/jobs", {"command": command, **spec})["id"]

    def state(self, job):
        return self("GET", f"/jobs/{job}")["state"]

    def is_idle(self):
        return not self("GET", "/jobs?limit=1&state=queued&state=starting&state=running&state=stopping")["items"]


def until(condition, every=0.02, seconds=_TIMEOUT_SECONDS):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(every)
    return result


def percentile(values, part):
    return sorted(values)[min(len(values) - 1, int(part * len(values)))]
