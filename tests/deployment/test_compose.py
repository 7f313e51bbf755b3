"""docker-compose.yml, checked by Compose itself and then run as plain processes, with no Docker engine."""

import contextlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from allot_launcher.redis_server import find_program
from allot_protocol.base.sockets import free_port
from tests.harness import ACCOUNT, ALLOT, REPOSITORY, Person, clean_environment, wait_for
from tests.programs import program

OURS = ("api", "budget", "worker", "scheduler", "agent")


@pytest.fixture
def secrets():
    return dict(line.split("=") for line in subprocess.check_output([REPOSITORY / "infra/make-env"], text=True).split())


def compose_config(variables, *overrides):
    files = [f"--file={name}" for name in ("docker-compose.yml", *overrides)]
    command = [program("docker-compose"), *files, f"--env-file={os.devnull}", "config", "--format=json"]
    return subprocess.run(command, cwd=REPOSITORY, env=variables, capture_output=True, text=True)


def test_there_is_no_default_for_any_secret(secrets):
    for name in secrets.keys() - {"ALLOT_SECRETS_KEY"}:  # Without that one, the site keeps no secrets.
        result = compose_config({other: value for other, value in secrets.items() if other != name})
        assert result.returncode != 0
        assert name in result.stderr


def test_the_gpu_override_drops_the_virtual_gpus(secrets):
    agent = json.loads(compose_config(secrets, "infra/compose.gpus.yml").stdout)["services"]["agent"]
    assert agent["environment"]["ALLOT_VIRTUAL_GPUS"] == ""


def test_one_service_builds_the_image_and_jobs_have_shared_memory(secrets):
    services = json.loads(compose_config(secrets).stdout)["services"]
    assert [name for name in OURS if "build" in services[name]] == ["api"]
    for name in set(OURS) - {"api"}:
        assert (services[name]["pull_policy"], "api" in services[name]["depends_on"]) == ("never", True)
    assert int(services["agent"]["shm_size"]) == 64 * 2**30


def test_publishing_the_api_beyond_loopback_takes_a_choice(secrets):
    def chosen(**variables):
        environment = json.loads(compose_config(secrets | variables).stdout)["services"]["api"]["environment"]
        return environment["ALLOT_PUBLISH"], environment["ALLOT_PLAIN_HTTP"]

    assert chosen() == ("127.0.0.1:8700", "")
    assert chosen(ALLOT_PUBLISH="8700", ALLOT_PLAIN_HTTP="1") == ("8700", "1")


def test_the_workflow_is_valid():
    subprocess.run([program("actionlint"), ".github/workflows/ci.yml"], cwd=REPOSITORY, check=True)


@pytest.mark.slow
def test_its_commands_and_variables_run_a_site_on_postgresql(secrets, folder, new_postgresql_database):
    services = json.loads(compose_config(secrets).stdout)["services"]
    assert set(services) == {"postgres", "redis", *OURS}
    assert all(service["healthcheck"]["test"] for service in services.values())
    ports = {"6379": str(free_port()), "8700": str(free_port()), "8701": str(free_port())}
    (folder / "bin").mkdir()
    (folder / "bin/valkey-server").write_text(
        f'#!/bin/sh\nexec {find_program()} "$@" --bind 127.0.0.1 --port {ports["6379"]}\n'
    )
    (folder / "bin/valkey-server").chmod(0o755)

    def environment(name):
        """Only addresses, paths and the account change: what a container would have provided."""
        local = {
            f"postgresql://allot:{secrets['POSTGRES_PASSWORD']}@postgres:5432/allot": database_url,
            "0.0.0.0": "127.0.0.1",
            "/etc/allot/site.yaml": str(REPOSITORY / "examples/site.yaml"),
            "/tmp/": f"{folder}/{name}-",
            "/var/lib/": f"{folder}/",
            **{
                f"{host}:{port}": f"127.0.0.1:{ports[port]}"
                for host, port in zip(("redis", "api", "budget"), ports, strict=True)
            },
        }
        variables = {}
        for key, written in services[name]["environment"].items():
            value = re.sub("|".join(map(re.escape, local)), lambda found: local[found[0]], written)
            variables[key] = ACCOUNT if key == "ALLOT_ADMIN_ACCOUNT" else ports.get(value, value)
        path = f"{folder}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}"
        return clean_environment(folder) | variables | {"PATH": path, "no_proxy": "*"}

    def is_healthy(name):
        kind, *words = (word.replace("$$", "$") for word in services[name]["healthcheck"]["test"])
        command = words if kind == "CMD" else ["sh", "-c", *words]
        return subprocess.run(command, env=environment(name), capture_output=True).returncode == 0

    database_url = new_postgresql_database()
    assert not any(map(is_healthy, OURS))
    with contextlib.ExitStack() as stack:
        for name in ("redis", *OURS):
            command = [word.replace("$$", "$") for word in services[name]["command"]]
            process = subprocess.Popen(
                [*ALLOT, *command] if name in OURS else command, env=environment(name), process_group=0
            )
            stack.enter_context(process)
            stack.callback(os.killpg, process.pid, 15)
        wait_for(lambda: all(map(is_healthy, OURS)), "every service to be healthy", 120)

        admin = Person(folder, f"http://127.0.0.1:{ports['8700']}", secrets["ALLOT_ADMIN_TOKEN"])
        stack.callback(admin.http.close)
        holder = admin.submit("echo $ALLOT_ATTEMPT; [ $ALLOT_ATTEMPT = 2 ] || sleep 3600", gpus=8, min_runtime="1s")
        admin.running(holder)
        admin.output("budgets", "create", "robotics")
        assert admin.output("run", "--budget", "robotics", "echo", "hello") == "hello\n"
        assert [attempt["outcome"] for attempt in admin.ended(holder)["attempts"]] == ["preempted", "finished"]
        first, notice, second = admin.logs(holder).splitlines()
        assert (first, notice.startswith("[allot: Attempt 2 has no checkpoint"), second) == ("1", True, "2")
        assert [job["id"] for job in admin.get("/jobs", budget="vision", state="succeeded")["items"]] == [holder]
        admin.output("usage", "--report", folder / "usage.csv")
        assert "robotics," in (folder / "usage.csv").read_text()
        assert "is drained" in admin.output("nodes", "drain", "node-1", "--wait")
        assert "node.drain" in admin.output("audit")
