"""Runs the processes of a site on one machine, from their start to their orderly end."""

import os
import secrets
import signal
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path

import httpx
import redis

from allot_launcher import redis_server
from allot_launcher.certificate import Certificate
from allot_launcher.children import Child
from allot_launcher.local_site import LauncherState
from allot_launcher.options import LaunchError, Options, say
from allot_launcher.virtual_nodes import LocalNode
from allot_protocol.base import folders
from allot_protocol.base.sockets import host_in_url, listen

_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
_READY_SECONDS = 120


class StopAskedError(Exception):
    """The launcher has had a signal to shut the site down."""


class Services:
    """Starts, restarts and stops the site's processes.

    Signals are taken only in `pause`, so nothing is interrupted half way.
    """

    def __init__(
        self, folder: Path, options: Options, listener: socket.socket, certificate: Certificate | None
    ) -> None:
        self._certificate = certificate
        self._folder, self._options, self._listener = folder, options, listener
        bound = listener.getsockname()
        self._bound: str = bound[0]
        nearest = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self._bound, self._bound)
        self._host, self._s = (
            host_in_url(named := (certificate and certificate.host) or nearest),
            "s" if certificate else "",
        )
        self.url = f"http{self._s}://{self._host}:{bound[1]}"
        from_afar = socket.getfqdn() if named == nearest != self._bound else named
        self.public_url = os.environ.get("ALLOT_PUBLIC_URL", "").rstrip("/") or (
            f"http{self._s}://{host_in_url(next(iter(options.tls_names), from_afar))}:{bound[1]}"
        )
        """The address that is shown to people and other hosts."""
        self._redis_url, self._served_by_redis = "", certificate.path.read_bytes() if certificate else b""
        self._budget_listener = listen("127.0.0.1", 0, "")
        self._budget_url = f"http://127.0.0.1:{self._budget_listener.getsockname()[1]}"
        self._redis: list[Child] = []
        self._services: list[Child] = []
        self._agents: list[Child] = []
        self._is_ready = False

    def start(self, database_url: str, state: LauncherState, nodes: dict[str, LocalNode]) -> None:
        shared = {
            "ALLOT_DATABASE_URL": database_url,
            "ALLOT_REDIS_URL": os.environ.get("ALLOT_REDIS_URL") or self._embed_redis(),
            "ALLOT_AGENT_REDIS_URL": os.environ.get("ALLOT_AGENT_REDIS_URL", ""),
            "ALLOT_BUDGET_URL": self._budget_url,
            "ALLOT_SERVICE_TOKEN": secrets.token_hex(24),
            "ALLOT_BLOB_DIR": str(self._folder / "blobs"),
            "ALLOT_SECRETS_KEY": os.environ.get("ALLOT_SECRETS_KEY") or state.secrets_key,
            **_passed_on(
                "ALLOT_SMTP_URL",
                "ALLOT_MAIL_FROM",
                "ALLOT_PUBLIC_URL",
                "ALLOT_BLOB_URL",
                "ALLOT_OIDC_SECRET",
                "ALLOT_OIDC_DEVICE_SECRET",
            ),
            **_passed_on("ALLOT_CA_FILE", "ALLOT_LOG_FORMAT"),
        }
        tls = {"ALLOT_PLAIN_HTTP": "1"}
        if c := self._certificate:
            tls = {"ALLOT_TLS_CERT": str(c.path), "ALLOT_TLS_KEY": str(c.key), "ALLOT_AUTHORITY": c.own_authority or ""}
        listeners = {"api": self._listener, "budget": self._budget_listener}
        self._services = [
            Child(
                f"{name}-{copy}" if copy > 1 else name,
                _python(f"allot_{name}"),
                self._folder,
                shared | (tls if name == "api" else {}),
                listeners.get(name),
            )
            for copy in range(1, self._options.copies + 1)
            for name in ("api", "budget", "scheduler")
        ]
        self._services.append(Child("worker", _python("allot_budget.worker"), self._folder, shared))
        self._agents = [self._agent(name, node.offer, state) for name, node in nodes.items()]
        # A signal that a shell set to be ignored would never be queued.
        for number in _STOP_SIGNALS - {signal.SIGHUP}:
            signal.signal(number, signal.SIG_DFL)
        if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
            _STOP_SIGNALS.discard(signal.SIGHUP)
        signal.pthread_sigmask(signal.SIG_BLOCK, {*_STOP_SIGNALS, signal.SIGCHLD})
        for child in self._children:
            child.start()

    def wait_until_ready(self, nodes_are_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _READY_SECONDS
        with httpx.Client(timeout=0.5, trust_env=False, verify=False) as http:
            checks: list[tuple[str, Callable[[], bool]]] = [
                ("api", lambda: _answers(http, self.url)),
                ("budget", lambda: _answers(http, self._budget_url)),
                *((child.name, _is_healthy(child)) for child in (*self._services, *self._agents)),
                ("scheduler", nodes_are_ready),
            ]
            for name, is_ready in checks:
                while not is_ready():
                    if time.monotonic() > deadline:
                        log = self._folder / "logs" / f"{name}.log"
                        raise LaunchError(f"The {name} was not ready after {_READY_SECONDS} s. See {log}.")
                    self.pause(0.05)
        self._is_ready = True

    def pause(self, seconds: float) -> None:
        """Waits that long at most, and restarts children that have died. Raises `StopAskedError` on a stop signal."""
        now = time.monotonic()
        due = [child.restart_at - now for child in self._children if child.restart_at is not None]
        if _stop_is_asked(max(0, min([seconds, *due]))):
            raise StopAskedError
        for child in self._children:
            if child.is_running:
                continue
            if not self._is_ready:
                raise LaunchError(f"The {child.name} could not start: {child.last_log_line} See {child.log}.")
            if child.was_rejected:
                say(f"The {child.name} stays stopped: {child.last_log_line}")
                self._agents.remove(child)
            elif child.restart_at is None:
                say(f"The {child.name} stopped; starting it again in {child.plan_restart():g} s. See {child.log}.")
            elif time.monotonic() >= child.restart_at:
                child.start()

    def renew_certificate(self) -> None:
        """Renews the certificate if that is due. The API notices a new one by itself, and Redis is told."""
        if not (certificate := self._certificate):
            return
        try:
            certificate.renew()
            if self._redis and (written := certificate.path.read_bytes()) != self._served_by_redis:
                redis_server.reload_certificate(self._redis_url, certificate)
                self._served_by_redis = written
        except (OSError, redis.RedisError) as error:
            say(f"The certificate could not be renewed ({error}). That is tried again in a minute.")

    def shut_down(self) -> None:
        """Stops everything.

        The agents go first, while the scheduler can still record that their attempts were drained.
        """
        if self._is_ready and self._agents:
            say("Shutting down. Jobs get their grace, and resume at the next start. Ctrl-C again to hurry them.")
            is_asked = True
            while any(agent.is_running for agent in self._agents):
                for agent in self._agents if is_asked else []:
                    agent.send(signal.SIGUSR1)
                is_asked = _stop_is_asked(1)
        for group in (self._agents, self._services, self._redis):
            for child in group:
                child.send(signal.SIGTERM)
            deadline = time.monotonic() + 5
            for child in group:
                child.wait_or_kill(deadline)
        self._budget_listener.close()

    @property
    def _children(self) -> list[Child]:
        return [*self._redis, *self._services, *self._agents]

    def _embed_redis(self) -> str:
        program, password = redis_server.find_program(), secrets.token_hex(24)
        with listen(self._bound, self._options.redis_port or 0, "--redis-port") as probe:
            port = probe.getsockname()[1]
        command = redis_server.command(program, self._folder, self._bound, port, password, self._certificate)
        self._redis = [Child("redis", command, self._folder, {})]
        self._redis_url = f"redis{self._s}://:{password}@{self._host}:{port}"
        return self._redis_url

    def _agent(self, name: str, offer: str | None, state: LauncherState) -> Child:
        env = {
            "ALLOT_URL": self.url,
            "ALLOT_NODE_TOKEN": state.node_tokens[name],
            "ALLOT_AGENT_DIR": str(self._folder / "agents" / name),
            "ALLOT_JOBS_DIR": str(state.jobs_dir or folders.default_jobs_dir(self._folder)),
            **_passed_on("ALLOT_CACHE_DIR", "ALLOT_CONTAINER_ENGINE", "ALLOT_CA_FILE", "ALLOT_LOG_FORMAT"),
            **_passed_on("ALLOT_WITHOUT_ISOLATION"),
            "NO_PROXY": "*",
            "no_proxy": "*",
        }
        if offer:
            env |= {"ALLOT_VIRTUAL_GPUS": offer, "ALLOT_NODE_ADDRESS": "127.0.0.1"}
        return Child(f"agent-{name}", _python("allot_agent"), self._folder, env)


def _passed_on(*names: str) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


def _python(module: str) -> list[str]:
    return [sys.executable, "-P", "-m", module]


def _stop_is_asked(seconds: float) -> bool:
    caught = signal.sigtimedwait({*_STOP_SIGNALS, signal.SIGCHLD}, seconds)
    return caught is not None and caught.si_signo in _STOP_SIGNALS


def _is_healthy(child: Child) -> Callable[[], bool]:
    return lambda: child.is_healthy


def _answers(http: httpx.Client, url: str) -> bool:
    try:
        return http.get(f"{url}/healthz").is_success
    except httpx.TransportError:
        return False
