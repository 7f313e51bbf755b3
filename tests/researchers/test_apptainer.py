"""Real Apptainer without privileges, on an image of BusyBox."""

import base64
import contextlib
import datetime as dt
import json
import os
import pwd
import shutil
import stat
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml

from allot_launcher import authority
from allot_protocol.base.sockets import free_port
from allot_protocol.base.tls import certificates_in
from tests.harness import ALLOT, needs_root, open_folder, running_site
from tests.programs import from_the_system, program, serving
from tests.researchers.test_containers import HASH_OF_PASSWORD
from tests.terminals import Terminal

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site():
    needs_root()
    apptainer, registry = program("apptainer"), f"localhost:{free_port()}"
    with open_folder() as folder:
        env = {"PATH": f"{apptainer.parent}:{os.environ['PATH']}", "HOME": str(folder), "no_proxy": "*"}
        issuer = authority.new_authority(now := dt.datetime.now(dt.UTC))
        authority.keep_issued(issuer, folder / "registry.pem", ["localhost"], now)
        Path(env.setdefault("SSL_CERT_FILE", f"{folder}/authority.pem")).write_text(certificates_in(issuer))
        (programs := folder / "root/bin").mkdir(parents=True)
        shutil.copy(from_the_system("busybox"), programs)
        for name in set(subprocess.check_output(["busybox", "--list"], text=True).split()) - {"busybox"}:
            (programs / name).symlink_to("busybox")
        subprocess.run([apptainer, "--silent", "build", folder / "box.sif", folder / "root"], env=env, check=True)
        (data := folder / "data").mkdir()
        (data / "set").write_text("data\n")
        (folder / ".docker").mkdir()
        login = {"auth": base64.b64encode(b"agent:password").decode()}
        (folder / ".docker/config.json").write_text(json.dumps({"auths": {registry: login}}))
        # On a host, udev opens this device to everyone. A machine for tests may have no udev.
        os.mknod(folder / "fuse", stat.S_IFCHR, os.makedev(10, 229))
        (folder / "fuse").chmod(0o666)
        inside = ["unshare", "--mount", "sh", "-ec", f'mount --bind {folder}/fuse /dev/fuse; exec "$@"', "sh"]
        containers = {"mounts": [f"{data}:ro"], "shared_images": [f"{registry}/lab/*"]}
        with running_site({"containers": containers, "policy": {"default_grace": "10s"}}, virtual=None) as site:
            env["ALLOT_CONTAINER_ENGINE"] = str(apptainer)
            site.add_nodes({"node": ["--virtual", "4"]}, env=env, inside=inside)
            site.image, site.mountable, site.registry, site.apptainer_env = folder / "box.sif", data, registry, env
            site.user = site.new_user(site.new_budget(), account="nobody")
            yield site


def test_it_has_the_owners_account_files_secrets_and_mounts_and_only_its_gpus(site, repository):
    script = 'id -u; cat code /in/set; touch /in/x; echo "$KEY" $CUDA_VISIBLE_DEVICES; ls /usr; echo out > made'
    script += "; cat /dev/allot-virtual/gpu[0-3] 2>&1 | grep -c 'not permitted'; exit 3"
    site.user.output("secrets", "set", "KEY", stdin="$ `")
    root = repository({"code": "code\n"})
    flags = [
        "--image",
        os.path.relpath(site.image, root),
        "-g",
        3,
        "--secret",
        "KEY",
        "--mount",
        f"{site.mountable}:/in",
    ]
    result = site.user.cli("run", *flags, "--", "sh", "-c", script, cwd=root)
    assert (result.returncode, result.stdout.splitlines()) == (
        3,
        [
            *(str(pwd.getpwnam("nobody").pw_uid), "code", "data", "touch: /in/x: Read-only file system", "$ ` 0,1,2"),
            *("ls: /usr: No such file or directory", "1"),
        ],
    )
    assert site.user.output("fetch", site.user.get("/jobs")["items"][0]["id"], "out", cwd=root) == "out/made\n"


def test_its_image_stays_mounted_through_the_grace_and_the_signal_comes_once(site):
    script = (
        "trap 'sleep 0.5; md5sum /bin/busybox > /dev/null && echo saved; exit 0' TERM; echo ready; sleep 3600 & wait"
    )
    job = site.user.submit(script, image=str(site.image), env={"LINES": "a\n$(id)"})
    site.user.printed(job, "ready")
    assert site.user.output("exec", job, "--", "sh", "-c", 'echo "$LINES"; readlink /bin/sh') == "a\n$(id)\nbusybox\n"
    site.user.post(f"/jobs/{job}/cancel")
    assert (site.user.ended(job)["attempts"][0]["exit_code"], site.user.logs(job)) == (0, "ready\nsaved\n")


def test_limits_hold_and_a_missing_file_is_named(site):
    greedy = site.user.submit("tail /dev/zero", image=str(site.image), memory="128M")
    assert "it ran out of memory at 128 MiB" in site.user.ended(greedy)["message"]
    assert "cannot read the image /no/x.sif" in site.user.ended(site.user.submit("true", image="/no/x.sif"))["message"]
    for image in ("x.sif", "/data/../x.sif"):
        assert "full path" in site.user.refused("POST", "/jobs", {"command": ["true"], "image": image})["detail"]


def test_a_session_can_be_in_it(site):
    with Terminal([*ALLOT, "session", "start", "--scratch", "--image", site.image], site.user.env) as terminal:
        terminal.shows("Apptainer> ")
        terminal.types("readlink /bin/sh")
        terminal.shows("busybox")
        terminal.types("exit")
        terminal.shows("is parked")


def test_an_image_is_pulled_with_its_owners_credentials_and_is_open_to_nobody_else(site, folder):
    def run(person, name):
        return person.ended(person.submit("! env | grep password", image=f"{site.registry}/{name}"))

    def asks_for_a_password():
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"https://{site.registry}/v2/", trust_env=False, verify=False).status_code == 401

    (folder / "users").write_text("".join(f"{name}:{HASH_OF_PASSWORD}\n" for name in ("ada", "agent")))
    settings = {"version": "0.1", "storage": {"inmemory": {}}, "http": {"addr": site.registry}}
    settings["http"]["tls"] = dict.fromkeys(["certificate", "key"], str(site.image.with_name("registry.pem")))
    settings["auth"] = {"htpasswd": {"realm": "lab", "path": str(folder / "users")}}
    (folder / "registry.yml").write_text(yaml.safe_dump(settings))
    subprocess.run(["tar", "-C", site.image.with_name("root"), "-cf", folder / "image.tar", "."], check=True)
    podman = [from_the_system("podman"), f"--root={folder}/store", f"--runroot={folder}/run", "--storage-driver=vfs"]
    with serving([from_the_system("docker-registry"), "serve", folder / "registry.yml"], asks_for_a_password) as server:
        subprocess.run([*podman, "import", "--quiet", folder / "image.tar", "box"], check=True)
        for name in ("ada/private", "lab/base"):
            push = ["push", "--quiet", "--tls-verify=false", "--creds=ada:password", "box", f"{site.registry}/{name}"]
            subprocess.run([*podman, *push], check=True, env=site.apptainer_env)
        ada, other = site.user, site.new_user(site.new_budget(), account="nobody")
        secret = f"REGISTRY_LOCALHOST_{site.registry.partition(':')[2]}"
        assert f"`allot secrets set {secret}`" in run(ada, "ada/private")["message"]
        ada.output("secrets", "set", secret, stdin="ada:password\n")
        jobs = [run(ada, "ada/private"), run(other, "ada/private"), run(other, "lab/base")]
        assert [job["state"] for job in jobs] == ["succeeded", "failed", "succeeded"], [
            *(site.admin.logs(j["id"]) for j in jobs)
        ]
        server.kill()
        assert run(ada, "ada/private")["state"] == "succeeded", "her copy serves while the registry is away"


def test_the_check_of_a_host_runs_it(site):
    env = site.apptainer_env | {"HOME": str(Path.home())}
    assert "ok       container" in site.admin.output("check-host", "--virtual", 2, "--image", site.image, env=env)
