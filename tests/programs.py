"""Programs that tests need: the machine's own, or else conda-forge's."""

import contextlib
import os
import pwd
import secrets
import shutil
import signal
import subprocess
from pathlib import Path

import fsspec
import httpx
import psycopg

from allot_launcher import conda
from allot_launcher.options import LaunchError
from allot_protocol.base.sockets import free_port
from tests.harness import open_folder, unavailable, wait_for


def program(name, package=None):
    if found := shutil.which(name) or max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=None):
        return Path(found).resolve()
    try:
        # PostgreSQL refuses root, and no other account can enter root's home.
        return conda.install(package or name, Path("/var/cache/allot-tests") if os.geteuid() == 0 else None) / name
    except LaunchError as error:
        return unavailable(str(error))


def from_the_system(name):
    return shutil.which(name) or unavailable(f"needs {name}")


class PostgreSql:
    def __init__(self, folder):
        self._initdb, self._port = program("initdb", "postgresql"), free_port()
        self.url = f"postgresql://allot@127.0.0.1:{self._port}"
        """Without a database's name."""
        nobody = pwd.getpwnam("nobody")
        account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []} if os.geteuid() == 0 else {}
        (data := folder / "postgresql").mkdir()
        if account:
            os.chown(data, nobody.pw_uid, nobody.pw_gid)
        self._quietly = {"cwd": data, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **account}
        options = ["-U", "allot", "-A", "trust", "-E", "UTF8", "--no-locale", "-N", data]
        subprocess.run([self._initdb, *options], check=True, **self._quietly)

    def start_within(self, pid):
        """In that process's network, on the usual port and with a database `allot`."""
        entering = [
            "nsenter",
            "-t",
            str(pid),
            "-n",
            "-S",
            str(self._quietly["user"]),
            "-G",
            str(self._quietly["group"]),
        ]
        quietly = {name: self._quietly[name] for name in ("cwd", "stdout", "stderr")}
        postgres, createdb = self._initdb.with_name("postgres"), self._initdb.with_name("createdb")
        self._server = subprocess.Popen([*entering, postgres, "-D", ".", "-h", "127.0.0.1", "-k", "", "-F"], **quietly)
        create = [*entering, createdb, "-h", "127.0.0.1", "-U", "allot", "allot"]
        wait_for(lambda: subprocess.run(create, **quietly).returncode == 0, "PostgreSQL")

    def start(self):
        options = ["-D", ".", "-p", str(self._port), "-h", "127.0.0.1", "-k", "", "-F"]
        self._server = subprocess.Popen([self._initdb.with_name("postgres"), *options], **self._quietly)
        wait_for(lambda: _answers(self.url), "PostgreSQL")

    def stop(self, *, crash=False):
        """After a crash, it has to recover from its log."""
        self._server.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self._server.wait()


@contextlib.contextmanager
def postgresql_server():
    # Removing a hundred databases from a disk can take minutes.
    has_room = Path("/dev/shm").is_dir() and shutil.disk_usage("/dev/shm").free > 8 * 2**30
    with open_folder("/dev/shm" if has_room else None) as folder:
        (server := PostgreSql(folder)).start()
        try:
            yield server
        finally:
            server.stop(crash=True)  # An orderly end would first write out every database.


@contextlib.contextmanager
def serving(command, is_ready, **options):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options) as server:
        try:
            wait_for(lambda: server.poll() is not None or is_ready(), f"{command[0]}")
            assert server.poll() is None
            yield server
        finally:
            server.kill()


def answers_http(url):
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False, verify=False).is_success
    return False


@contextlib.contextmanager
def s3_bucket():
    """Yields the variables that lead to it, and its server."""
    address, secret = f"127.0.0.1:{free_port()}", secrets.token_hex(16)
    own = {"MINIO_ROOT_USER": "allot", "MINIO_ROOT_PASSWORD": secret, "MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
    fsspec.get_filesystem_class("s3").clear_instance_cache()  # One from an earlier test has that server's address.
    with open_folder() as folder:
        (folder / "data/lab").mkdir(parents=True)
        command = [program("minio", "minio-server"), "server", "--quiet", "--address", address, folder / "data"]
        ready = f"http://{address}/minio/health/cluster"
        with serving(command, lambda: answers_http(ready), env=own | {"HOME": str(folder)}) as server:
            access = {
                "AWS_ACCESS_KEY_ID": "allot",
                "AWS_SECRET_ACCESS_KEY": secret,
                "AWS_EC2_METADATA_DISABLED": "true",
            }
            where = {"ALLOT_BLOB_URL": "s3://lab/allot", "AWS_ENDPOINT_URL": f"http://{address}", "no_proxy": "*"}
            yield access | where | {"NO_PROXY": "*"}, server


def _answers(url):
    with contextlib.suppress(psycopg.OperationalError), psycopg.connect(f"{url}/postgres"):
        return True
    return False
