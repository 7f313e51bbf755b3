"""Real Podman, with storage of its own, on an image that is imported from BusyBox."""

import base64
import contextlib
import hashlib
import json
import os
import pwd
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import httpx
import pytest
import yaml

from allot_protocol.base.sockets import free_port
from tests.harness import ALLOT, needs_root, open_folder, running_site, unavailable, wait_for
from tests.programs import from_the_system, serving
from tests.terminals import Terminal

pytestmark = pytest.mark.slow

IMAGE = "localhost/allot-test:1"
HASH_OF_PASSWORD = "$2b$04$7nn2dNlt2x0Rb/9wnIiPg.nqgfBUPw8RF05TafuRn13Orq.KscRxS"


@pytest.fixture(scope="module")
def site():
    needs_root()
    if not all(map(shutil.which, ("podman", "runc", "catatonit", "busybox"))):
        unavailable("needs podman, runc, catatonit and busybox-static")
    with open_folder() as folder:
        (folder / "storage.conf").write_text(
            f'[storage]\ndriver="vfs"\nrunroot="{folder}/run"\ngraphroot="{folder}/graph"\n'
        )
        (folder / "containers.conf").write_text(
            f'[containers]\ndefault_ulimits=[]\n[engine]\nruntime="runc"\ncgroup_manager="cgroupfs"\ntmp_dir="{folder}/tmp"\n'
            'events_logger="none"\n'
        )
        env = {"CONTAINERS_CONF": f"{folder}/containers.conf", "CONTAINERS_STORAGE_CONF": f"{folder}/storage.conf"}
        registry = f"127.0.0.1:{free_port()}"
        (folder / "registries.conf").write_text(f'[[registry]]\nlocation="{registry}"\ninsecure=true\n')
        env |= {
            "CONTAINERS_REGISTRIES_CONF": f"{folder}/registries.conf",
            "DOCKER_CONFIG": str(folder),
            "no_proxy": "*",
        }
        agents_own = {"auth": base64.b64encode(b"agent:password").decode()}
        (folder / "config.json").write_text(json.dumps({"auths": {registry: agents_own}}))

        def podman(*arguments):
            return subprocess.check_output(["podman", *arguments], env=os.environ | env, text=True)

        with tarfile.open(folder / "image.tar", "w") as image:
            image.add(os.path.realpath(shutil.which("busybox")), "bin/busybox")
            for name in set(subprocess.check_output(["busybox", "--list"], text=True).split()) - {"busybox"}:
                link = tarfile.TarInfo(f"bin/{name}")
                link.type, link.linkname = tarfile.SYMTYPE, "busybox"
                image.addfile(link)
        podman("import", "--quiet", folder / "image.tar", IMAGE)
        (data := folder / "data").mkdir(0o777)
        data.chmod(0o777)
        (data / "set").write_text("data\n")
        settings = {
            "containers": {
                "images": ["localhost/*", f"{registry}/*"],
                "shared_images": ["localhost/*", f"{registry}/lab/*"],
                "mounts": [f"{data}:ro"],
            },
            "policy": {"default_grace": "4s"},
        }
        with running_site(settings, virtual="1x4", env=env | {"ALLOT_CONTAINER_ENGINE": "podman"}) as site:
            site.mountable, site.user = data, site.new_user(site.new_budget(), account="nobody")
            site.podman, site.registry, site.engine_settings = podman, registry, folder / "containers.conf"
            yield site
        assert json.loads(podman("ps", "--all", "--format=json")) == []


def test_a_container_has_the_owners_account_its_files_secrets_mounts_and_shared_memory(site, repository):
    script = "id -u; cat code /in/set; touch /in/x; echo $KEY $CUDA_VISIBLE_DEVICES; df -m /dev/shm | grep -c ' 96 '"
    script += "; grep CapEff /proc/self/status; ls /root; echo out > made; exit 3"
    site.user.output("secrets", "set", "KEY", stdin="a b")
    flags = ["--image", IMAGE, "--gpus", 2, "--secret", "KEY", "--mount", f"{site.mountable}:/in", "--shm-size", "96M"]
    result = site.user.cli("run", *flags, "--", "sh", "-c", script, cwd=(root := repository({"code": "code\n"})))
    assert (result.returncode, sorted(result.stdout.splitlines())) == (
        3,
        sorted(
            [
                *(
                    str(pwd.getpwnam("nobody").pw_uid),
                    "code",
                    "data",
                    "touch: /in/x: Read-only file system",
                    "a b 0,1",
                    "1",
                ),
                *("CapEff:\t0000000000000000", "ls: /root: No such file or directory"),
            ]
        ),
    )
    assert site.user.output("fetch", site.user.get("/jobs")["items"][0]["id"], "out", cwd=root) == "out/made\n"


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("mounts", ["/etc"]),
        ("mounts", ["{}/below"]),
        ("mounts", ["{}/../data"]),
        ("workdir", "/etc"),
        ("image", "elsewhere.invalid/image"),
        ("image", "docker-archive:image.tar"),
        ("image", "--privileged"),
    ],
)
def test_only_what_the_operator_allows_is_mounted_or_run(site, field, value):
    value = [each.format(site.mountable) for each in value] if field == "mounts" else value
    assert site.user.refused("POST", "/jobs", {"command": ["true"], "image": IMAGE, field: value})["field"].startswith(
        field
    )


def test_every_process_gets_the_signal_once_and_what_stays_is_killed(site):
    child = "sh -c 'trap \"echo child; exit\" USR1; echo ready; while :; do sleep 1 & wait; done'"
    script = f'{child} & trap "echo parent" USR1; echo ready; while :; do sleep 1 & wait; done'
    job = site.user.submit(script, image=IMAGE, stop_signal="USR1", grace="2s")
    site.user.printed(job, "ready\nready")
    assert site.user.output("exec", job, "--", "readlink", "/bin/sh") == "busybox\n"
    site.user.post(f"/jobs/{job}/cancel")
    assert site.user.ended(job)["attempts"][0]["exit_code"] == 137
    assert [site.user.logs(job).split().count(word) for word in ("parent", "child")] == [1, 1]


def test_out_of_memory_says_so(site):
    job = site.user.ended(site.user.submit("tail /dev/zero", image=IMAGE, memory="32M"))
    assert "it ran out of memory at 32 MiB" in job["message"]


def test_a_session_can_be_in_a_container(site):
    with Terminal([*ALLOT, "session", "start", "--scratch", "--image", IMAGE], site.user.env) as terminal:
        terminal.shows("$ ")
        terminal.types("readlink /bin/sh")
        terminal.shows("busybox")
        terminal.types("exit")
        terminal.shows("is parked")


def test_a_variable_may_be_long_and_hold_line_breaks_in_the_job_and_beside_it(site):
    env = {"LINES": "a\r\n\\n $(id) \\c'\"\n\n", "LONG": "é\\" * 30_000}
    script = 'printf "%s|" "$LINES" "$LONG" "$(env | grep -c ALLOT_PART)" | md5sum'
    expected = hashlib.md5(f"{env['LINES']}|{env['LONG']}|0|".encode()).hexdigest()
    job = site.user.submit(f"{script}; sleep 3600", image=IMAGE, env=env, grace="1s")
    assert site.user.printed(job, "-\n").split()[0] == expected
    assert site.user.output("exec", job, "--", "sh", "-c", script).split()[0] == expected
    site.user.post(f"/jobs/{job}/cancel")
    site.user.ended(job)


@pytest.fixture
def registry(site, folder):
    def asks_for_a_password():
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"http://{site.registry}/v2/", trust_env=False).status_code == 401

    (folder / "users").write_text("".join(f"{name}:{HASH_OF_PASSWORD}\n" for name in ("ada", "agent")))
    settings = {"version": "0.1", "storage": {"inmemory": {}}, "http": {"addr": site.registry}}
    settings["auth"] = {"htpasswd": {"realm": "lab", "path": str(folder / "users")}}
    (folder / "registry.yml").write_text(yaml.safe_dump(settings))
    with serving([from_the_system("docker-registry"), "serve", folder / "registry.yml"], asks_for_a_password) as server:
        for name in ("ada/private", "lab/base"):
            site.podman("push", "--quiet", IMAGE, f"{site.registry}/{name}")
        yield server


def test_an_image_is_pulled_with_its_owners_credentials_and_is_open_to_nobody_else(site, registry):
    def run(person, name):
        return person.ended(person.submit("! env | grep password", image=f"{site.registry}/{name}"))

    ada, other = site.user, site.new_user(site.new_budget(), account="nobody")
    (logins := Path(site.env["XDG_CONFIG_HOME"], "containers/auth.json")).parent.mkdir(parents=True)
    logins.write_text(Path(site.env["DOCKER_CONFIG"], "config.json").read_text())
    refused = run(ada, "ada/private")
    (secret,) = re.findall(r"`allot secrets set (REGISTRY_127_0_0_1_\d+)`", refused["message"])
    ada.output("secrets", "set", secret, stdin="ada:password\n")
    assert [run(person, "ada/private")["state"] for person in (ada, other)] == ["succeeded", "failed"]
    (digest,) = site.podman("image", "inspect", "--format={{.Digest}}", f"{site.registry}/ada/private").split()
    assert "could not be pulled" in run(other, f"lab/any@{digest}")["message"]
    assert run(other, "lab/base")["state"] == "succeeded"
    registry.kill()
    assert run(ada, "ada/private")["state"] == "succeeded", "her copy serves while the registry is away"


def test_an_engine_that_cannot_start_containers_is_the_nodes_fault(site):
    def warnings():
        return [each["detail"] for each in site.admin.get("/site/doctor")["items"] if each["check"] == "containers"]

    sound = site.engine_settings.read_text()
    site.engine_settings.write_text(sound.replace("[containers]", '[containers]\ninit_path="/no/such/init"'))
    try:
        assert "cannot start a container" in wait_for(warnings)[0]
        job = site.user.submit("true", image=IMAGE)
        (attempt,) = site.user.until(job, lambda job: job["attempts"] and job["attempts"][0]["outcome"])["attempts"]
        assert (attempt["outcome"], "/no/such/init" in attempt["stop_reason"]) == ("lost", True)
    finally:
        site.engine_settings.write_text(sound)
    site.admin.post("/nodes/main-1/repair")
    assert site.user.ended(job)["state"] == "succeeded"


def test_a_sound_host_passes_every_part_of_its_check(site):
    printed = site.admin.output("check-host", "--virtual", 2, "--image", IMAGE, env=site.env)
    checks = ("discovery", "readings", "limits", "isolation", "preemption", "container")
    assert [line.split()[:2] for line in printed.splitlines()] == [["ok", check] for check in checks]
