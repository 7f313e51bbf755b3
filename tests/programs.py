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


@contextlib.contextmanager
def postgresql_server():
    """Yields its URL, without a database's name."""
    initdb, port = program("initdb", "postgresql"), free_port()
    nobody = pwd.getpwnam("nobody")
    account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []} if os.geteuid() == 0 else {}
    with open_folder() as folder:
        (data := folder / "postgresql").mkdir()
        if account:
            os.chown(data, nobody.pw_uid, nobody.pw_gid)
        quiet = {"cwd": data, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **account}
        subprocess.run(
            [initdb, "-U", "allot", "-A", "trust", "-E", "UTF8", "--no-locale", "-N", data], check=True, **quiet
        )
        options = ["-D", data, "-p", str(port), "-h", "127.0.0.1", "-k", "", "-F"]
        with subprocess.Popen([initdb.with_name("postgres"), *options], **quiet) as server:
            try:
                url = f"postgresql://allot@127.0.0.1:{port}"
                wait_for(lambda: _answers(url), "PostgreSQL")
                yield url
            finally:
                server.send_signal(signal.SIGINT)


def _answers(url):
    with contextlib.suppress(psycopg.OperationalError), psycopg.connect(f"{url}/postgres"):
        return True
    return False
