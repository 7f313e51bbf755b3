"""Real sites for tests: `allot up` in a folder of its own, on a free loopback port."""

import contextlib
import http.server
import itertools
import json
import os
import pwd
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import pytest
import yaml

from allot_store.db.stray_writes import STRAY_WRITE

ALLOT = [sys.executable, "-m", "allot"]
ACCOUNT = pwd.getpwuid(os.geteuid()).pw_name
REPOSITORY = Path(__file__).parent.parent
ENDED = ("succeeded", "failed", "cancelled", "preempted")
FOREVER = ["sleep", "3600"]

_names = itertools.count(1)


def unavailable(why):
    """A laptop may lack a program or a right. CI may not."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(why)


def needs_root():
    if os.geteuid() != 0:
        unavailable("needs root")


def unique(prefix):
    return f"{prefix}{next(_names)}"


def wait_for(condition, what="the condition", seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.05)
    return result


def moment(text):
    return datetime.fromisoformat(text).timestamp()


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def processes_in(folder):
    """Every process that names the folder in its command line or environment, or works in it."""
    found = []
    for process in psutil.process_iter(["name"]):
        with contextlib.suppress(psutil.Error):
            words = [*process.cmdline(), *process.environ().values(), process.cwd()]
            if process.pid != os.getpid() and any(str(folder) in word for word in words):
                found.append(process)
    return found


@contextlib.contextmanager
def open_folder(parent=None):
    """A temporary folder that other accounts can pass through. Nothing may be left running in it."""
    folder = Path(tempfile.mkdtemp(prefix="allot-test-", dir=parent))
    folder.chmod(0o711)
    try:
        yield folder
        wait_for(lambda: not processes_in(folder), "every process of the test to end", 15)
    finally:
        for process in processes_in(folder):
            with contextlib.suppress(psutil.Error):
                process.kill()
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def webhooks(status_for=lambda path, is_first: 200):
    """Yields a server's address, and the posts that it has got."""
    posts = []

    class Hook(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            is_first = not any(post.path == self.path for post in posts)
            posts.append(SimpleNamespace(path=self.path, body=body, key=self.headers["Idempotency-Key"]))
            self.send_response(status_for(self.path, is_first))
            self.send_header("Location", "/forbidden")
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hook) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{web.server_port}", posts
        finally:
            web.shutdown()


def clean_environment(home):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("ALLOT_")}
    # Only the tests of containers use an engine, and give it storage of their own.
    inherited |= {"ALLOT_CACHE_DIR": str(home / "cache"), "ALLOT_CONTAINER_ENGINE": "none"}
    return inherited | {"XDG_DATA_HOME": str(home / "share"), "XDG_CONFIG_HOME": str(home / "config"), "TZ": "UTC"}


def allot(*arguments, env, stdin="", cwd=None):
    command = [*ALLOT, *map(str, arguments)]
    return subprocess.run(command, env=env, input=stdin, cwd=cwd, capture_output=True, text=True, timeout=120)


class Person:
    """Someone with a token, who uses the REST API or the CLI."""

    def __init__(self, folder, url, token, name="admin"):
        self.name, self.token, self._folder = name, token, folder
        self.http = httpx.Client(
            base_url=f"{url}/v1",
            headers={"Authorization": f"Bearer {token}"},
            timeout=60,
            trust_env=False,
            verify=False,
        )
        self.env = clean_environment(folder) | {"ALLOT_URL": url, "ALLOT_TOKEN": token}

    def call(self, method, path, body=None, **params):
        response = self.http.request(method, path, json=body, params=params)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def get(self, path, **params):
        return self.call("GET", path, **params)

    def post(self, path, body=None, **params):
        return self.call("POST", path, body, **params)

    def refused(self, method, path, body=None, **params):
        response = self.http.request(method, path, content=body and json.dumps(body), params=params, headers=_JSON)
        assert response.is_client_error, response.text
        assert response.headers["content-type"] == "application/problem+json"
        return response.json()

    def cli(self, *arguments, stdin="", cwd=None, env=None):
        return allot(*arguments, env=self.env | (env or {}), stdin=stdin, cwd=cwd or self._folder)

    def output(self, *arguments, **options):
        result = self.cli(*arguments, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def submit(self, command, **spec):
        command = ["sh", "-c", command] if isinstance(command, str) else command
        return self.post("/jobs", {"command": command, **spec})["id"]

    def job(self, job_id):
        return self.get(f"/jobs/{job_id}")

    def until(self, job_id, condition):
        return wait_for(lambda: condition(job := self.job(job_id)) and job, f"job {job_id}")

    def running(self, job_id, attempt=1):
        return self.until(job_id, lambda job: job["state"] == "running" and len(job["attempts"]) >= attempt)

    def waiting(self, job_id, reason):
        return self.until(job_id, lambda job: job["waiting"] and job["waiting"]["reason"] == reason)["waiting"]

    def ended(self, job_id):
        return self.until(job_id, lambda job: job["state"] in ENDED)

    def logs(self, job_id, **params):
        response = self.http.get(f"/jobs/{job_id}/logs", params=params)
        assert response.is_success, response.text
        return response.text

    def printed(self, job_id, text):
        return wait_for(lambda: text in (logs := self.logs(job_id)) and logs, f"job {job_id} to print {text!r}")

    def node(self, name):
        return self.get(f"/nodes/{name}")

    def node_in(self, name, state):
        return wait_for(lambda: (node := self.node(name))["state"] == state and node, f"{name} to be {state}")

    def history(self, name):
        return [event["text"] for event in reversed(self.get(f"/nodes/{name}/events", limit=1000)["items"])]

    def budgets(self):
        return {budget["path"]: budget for budget in self.get("/budgets")["items"]}

    def edit_of(self, *changes, **rest):
        return {"version": self.get("/budgets/tree")["version"], "changes": list(changes), **rest}

    def edit(self, *changes, **rest):
        return self.post("/budgets/edits", self.edit_of(*changes, **rest))

    def live_jobs(self):
        return self.get("/jobs", state=["queued", "starting", "running", "stopping"], limit=1000)["items"]

    def cancel_all(self):
        for job in self.live_jobs():
            self.post(f"/jobs/{job['id']}/cancel", {"force": True})
        wait_for(lambda: not self.live_jobs(), "all jobs to end")


_JSON = {"Content-Type": "application/json"}


class LiveSite:
    def __init__(self, folder, settings=None, virtual="2x8", env=None, copies=1):
        self.folder, self.data, self._people = folder, folder / "data", []
        self.env = clean_environment(folder) | (env or {})
        self.arguments = ["up", "--data", self.data, "--jobs-dir", folder / "jobs", "--copies", copies]
        self.arguments += [f"--virtual={each}" for each in ([virtual] if isinstance(virtual, str) else virtual or [])]
        if settings:
            (folder / "site.yaml").write_text(yaml.safe_dump(settings))
            self.arguments += ["--site", folder / "site.yaml"]
        self.process, self.port, self.nodes, self.agents = None, 0, {}, {}

    def start(self):
        """On the port that it had before, if any."""
        credentials = self.data / "credentials.json"
        credentials.unlink(missing_ok=True)
        with (self.folder / "up.txt").open("w") as output:
            command = [*ALLOT, *map(str, self.arguments), "--port", str(self.port)]
            self.process = subprocess.Popen(command, env=self.env, stdout=output, stderr=output, cwd=self.folder)
        wait_for(lambda: credentials.exists() or self.process.poll() is not None, "the site", 120)
        assert credentials.exists(), self.output
        saved = json.loads(credentials.read_text())
        self.url, self.port = saved["url"], httpx.URL(saved["url"]).port
        self.admin = self.person(saved["token"])
        return self

    @property
    def output(self):
        return (self.folder / "up.txt").read_text()

    def stop(self, number=signal.SIGINT):
        self.process.send_signal(number)
        return self.process.wait(60)

    def add_nodes(self, flags_by_name, cluster="main", env=None, inside=()):
        """Agents with folders of their own. `nodes` can then call the API as each."""
        for name, flags in flags_by_name.items():
            self.register_node(name, cluster)
            self.start_agent(name, flags, env, inside)
        self.wait_for_nodes(flags_by_name)

    def register_node(self, name, cluster):
        self.nodes[name] = self.person(self.admin.post("/nodes", {"name": name, "cluster": cluster})["token"], name)
        (self.folder / name).mkdir()

    def wait_for_nodes(self, names):
        wait_for(lambda: all(self.admin.node(name)["state"] == "ready" for name in names), "the nodes")

    def start_agent(self, name, flags=(), env=None, inside=()):
        home = self.folder / name
        folders = ["--data", home / "data", "--jobs-dir", home / "jobs", "--cache-dir", home / "cache"]
        known = {"ALLOT_URL": self.url, "ALLOT_NODE_TOKEN": self.nodes[name].token, "NO_PROXY": "*", "no_proxy": "*"}
        with (self.data / "logs" / f"agent-{name}.log").open("a") as log:
            command = [*inside, *ALLOT, "agent", "--address", "127.0.0.1", *folders, *flags]
            self.agents[name] = subprocess.Popen(command, env=self.env | known | (env or {}), stderr=log)

    def close(self):
        for agent in self.agents.values():
            agent.send_signal(signal.SIGUSR1)
        assert [agent.wait(60) for agent in self.agents.values()] == [0] * len(self.agents)
        if self.process and self.process.poll() is None:
            assert self.stop() == 0, self.output
        for person in self._people:
            person.http.close()
        for log in [*self.data.glob("**/*.log"), *self.folder.glob("*/data/*.log")]:
            if "blobs" not in log.parts:
                text = log.read_text(errors="replace")
                assert "Traceback" not in text, text
                assert STRAY_WRITE not in text, text

    def person(self, token, name="admin"):
        self._people.append(Person(self.folder, self.url, token, name))
        return self._people[-1]

    def new_user(self, *budgets, role="member", account=ACCOUNT):
        name = unique("person")
        self.admin.post("/users", {"name": name, "account": account})
        if budgets:
            self.admin.edit(*({"op": "add_member", "path": path, "user": name, "role": role} for path in budgets))
        return self.person(self.admin.post(f"/users/{name}/tokens")["token"], name)

    def new_budget(self, *children, **terms):
        path = unique("team")
        below = ({"op": "create", "path": f"{path}/{child}"} for child in children)
        self.admin.edit({"op": "create", "path": path, **terms}, *below)
        return path

    def child(self, name):
        """One of the launcher's processes, by the name of its log."""

        def find():
            for process in psutil.Process(self.process.pid).children():
                with contextlib.suppress(psutil.Error, OSError):
                    if Path(f"/proc/{process.pid}/fd/1").readlink().name == f"{name}.log":
                        return process
            return None

        return wait_for(find, f"the {name}")

    def redis_url(self):
        return self.child("api").environ()["ALLOT_REDIS_URL"]


@contextlib.contextmanager
def running_site(*arguments, **options):
    with open_folder() as folder, contextlib.closing(LiveSite(folder, *arguments, **options)) as site:
        yield site.start()


@contextlib.contextmanager
def small_disk(path, size, inodes=10_000):
    """A tmpfs that a test may fill."""
    path.mkdir(parents=True, exist_ok=True)
    command = ["mount", "-t", "tmpfs", "-o", f"size={size},nr_inodes={inodes},mode=755", "small", path]
    if subprocess.run(command, capture_output=True).returncode:
        unavailable("needs the right to mount a tmpfs")
    try:
        yield path
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)
