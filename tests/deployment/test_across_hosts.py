"""The operator guide's own commands, on four hosts that are namespaces of this one, with a network of their own."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from allot_launcher.redis_server import find_program
from tests.harness import REPOSITORY, clean_environment, needs_root, unavailable, wait_for
from tests.programs import PostgreSql, from_the_system

HOSTS = {"head": "192.0.2.10", "gpu01": "192.0.2.1", "gpu02": "192.0.2.2", "gpu03": "192.0.2.3"}
MEETING = """
import os, socket, time
address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if os.environ["ALLOT_REPLICA"] == "0":
    server = socket.create_server(("", address[1]))
    print("met", *sorted([socket.gethostname(), *(server.accept()[0].recv(99).decode() for _ in range(2))]))
else:
    while (link := socket.socket()).connect_ex(address):
        time.sleep(0.1)
    link.send(socket.gethostname().encode())
"""


class Host:
    def __init__(self, name, folder, stack):
        self.home, self._stack = folder / name, stack
        shutil.copytree("/etc", self.home / "etc", symlinks=True, ignore_dangling_symlinks=True)
        (self.home / "etc/hosts").unlink()
        (self.home / "etc/hosts").write_text(
            "".join(f"{a} {n}\n" for n, a in (HOSTS | {"localhost": "127.0.0.1"}).items())
        )
        own = f"mount --bind {self.home}/etc /etc; mount -t tmpfs none /var/lib; mount -t tmpfs none /run"
        script = f"{own}; hostname {name}; ip link set lo up; echo up; exec cat"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = stack.enter_context(subprocess.Popen(["unshare", "-mnu", "sh", "-ec", script], **pipes))
        if holder.stdout.readline() != b"up\n":
            unavailable("needs mount and network namespaces")
        programs = [Path(sys.executable).parent, Path(find_program()).parent, os.environ["PATH"]]
        self.pid, inherited = holder.pid, clean_environment(self.home).items()
        self.env = {variable: value for variable, value in inherited if "proxy" not in variable.lower()}
        self.env |= {"PATH": ":".join(map(str, programs)), "ALLOT_VIRTUAL_GPUS": "2"}

    def _inside(self, script):
        return ["nsenter", "-t", str(self.pid), "-m", "-n", "-u", "bash", "-ec", f"cd {self.home}\n{script}"]

    def run(self, script, *, check=True):
        result = subprocess.run(self._inside(script), env=self.env, capture_output=True, text=True, timeout=120)
        assert not (check and result.returncode), result.stdout + result.stderr
        return result.stdout if check else result

    def start(self, script, stop_with):
        """Its last command takes the shell's place."""
        log = self._stack.enter_context((self.home / "output").open("w"))
        *before, last = script.replace("\\\n", " ").strip().splitlines()
        command = self._inside("\n".join([*before, re.sub(r"(?<!\S)allot ", "exec allot ", last, count=1)]))
        process = subprocess.Popen(command, env=self.env, stdout=log, stderr=log)
        self._stack.callback(process.wait, 60)
        self._stack.callback(process.send_signal, stop_with)
        return process


@pytest.mark.slow
def test_the_guide_sets_up_postgresql_tls_and_three_hosts(folder):
    needs_root()
    guide = (REPOSITORY / "docs/operator/running-a-site.md").read_text()
    serve, join, look = re.findall(r"```sh\n(# On .*?)```", guide, re.DOTALL)
    with contextlib.ExitStack() as stack:
        head, *nodes = hosts = [Host(name, folder, stack) for name in HOSTS]
        head.run(f"ip link add lab type bridge; ip address add {HOSTS['head']}/24 dev lab; ip link set lab up")
        for name, node in zip([*HOSTS][1:], nodes, strict=True):
            head.run(f"ip link add {name} type veth peer eth0 netns {node.pid}; ip link set {name} master lab up")
            node.run(f"ip address add {HOSTS[name]}/24 dev eth0; ip link set eth0 up")
        (database := PostgreSql(folder)).start_within(head.pid)
        stack.callback(database.stop, crash=True)

        site = head.start(serve, signal.SIGTERM)
        wait_for(lambda: site.poll() is not None or "Ctrl-C" in (head.home / "output").read_text(), "the site", 120)
        assert site.poll() is None, (head.home / "output").read_text()
        printed = re.search(r"ALLOT_TOKEN=(\S+)\.\w+ .*", (head.home / "output").read_text())
        assert re.sub(r"allot_\S+", "allot_...", printed[0]) in join
        assert "is not trusted" in nodes[0].run(join.replace("allot_...", printed[1]), check=False).stderr
        join = printed[0]
        for node in nodes:
            node.start(join, signal.SIGUSR1)
        head.run(look.splitlines()[1])
        wait_for(lambda: len(json.loads(head.run("allot nodes --state ready --json"))["items"]) == 3, "the nodes")

        said = head.run(look)
        assert "postgresql, with schema" in said
        assert sorted(re.findall(r"\] (gpu0.)", said)) == ["gpu01", "gpu02", "gpu03"]
        (head.home / "project").mkdir()
        (head.home / "project/meet.py").write_text(MEETING)
        assert "met gpu01 gpu02 gpu03" in head.run(
            "cd project; allot run --snapshot -g 2 --replicas 3 -- python meet.py"
        )

        job = head.run("allot run -d --scratch --signed-in -- sleep 3600").strip()
        wait_for(lambda: json.loads(head.run(f"allot why {job} --json"))["state"] == "running")
        head.run("allot nodes rotate 'gpu[01-03]'; allot nodes inject gpu03 foreign_process")
        inside = f"allot exec {job} -- {sys.executable} -m allot whoami < /dev/null"
        assert "admin" in wait_for(lambda: head.run(inside, check=False).stdout)
        head.run(f"allot usage --report usage.csv; allot cancel {job}")

        for port, request in ((8700, "GET /healthz HTTP/1.0"), (8702, "PING")):
            plain = rf"exec 3<> /dev/tcp/head/{port}; (printf '{request}\r\n\r\n' >&3; cat <&3) | tr -dc '[:print:]'"
            assert not re.search("HTTP|NOAUTH", nodes[0].run(plain)), "nothing is spoken without TLS"
        for host in hosts:
            assert "Traceback" not in (host.home / "output").read_text()
        assert (nodes[0].home / "etc/allot/agent.env").stat().st_mode & 0o077 == 0
        assert nodes[0].run("systemd-analyze verify /etc/systemd/system/allot-agent.service 2>&1") == ""


def test_the_units_pass_systemd_analyze(tmp_path):
    for unit in (REPOSITORY / "infra").glob("allot*.*"):
        here = unit.read_text().replace("/opt/allot/bin", str(Path(sys.executable).parent))
        (tmp_path / unit.name).write_text(here)
    units = [str(path).replace("@.", "@api.") for path in tmp_path.iterdir()]
    result = subprocess.run([from_the_system("systemd-analyze"), "verify", *units], capture_output=True, text=True)
    assert (len(units), result.returncode, result.stdout + result.stderr) == (5, 0, "")
