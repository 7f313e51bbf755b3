"""Programs that tests need: the machine's own, or else conda-forge's."""

import contextlib
import os
import pwd
import shutil
import signal
import subprocess
from pathlib import Path

import psycopg

from allot_launcher import conda
from allot_launcher.options import LaunchError
from allot_protocol.sockets import free_port
from tests.harness import open_folder, unavailable, wait_for


def program(name, package=None):
    if found := shutil.which(name) or max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=None):
        return Path(found).resolve()
    try:
        # PostgreSQL refuses root, and no other account can enter root's home.
        return conda.install(package or name, Path("/var/cache/allot-tests") if os.geteuid() == 0 else None) / name
    except LaunchError as error:
        return unavailable(str(error))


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
    with open_folder() as folder:
        (server := PostgreSql(folder)).start()
        try:
            yield server
        finally:
            server.stop(crash=True)  # An orderly end would first write out every database.


def _answers(url):
    with contextlib.suppress(psycopg.OperationalError), psycopg.connect(f"{url}/postgres"):
        return True
    return False
