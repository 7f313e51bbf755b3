"""Each of a lab's own services either works with Allot, or is refused at the start with the remedy."""

import contextlib
import os
import pwd
import ssl
import subprocess
from email.message import EmailMessage

import psycopg
import pytest
import redis
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from sqlalchemy import text

from allot_budget.notifications import mail_server
from allot_launcher.redis_server import find_program
from allot_protocol.base import mounts
from allot_protocol.base.folders import FolderError
from allot_protocol.base.sockets import free_port
from allot_store.db import Database
from allot_store.schema import migrate
from tests.harness import allot, clean_environment
from tests.programs import from_the_system, serving


def answers(connect):
    with contextlib.suppress(psycopg.OperationalError, redis.ConnectionError):
        return connect()
    return False


@pytest.mark.slow
def test_a_redis_that_forbids_making_users_is_refused(folder):
    url = f"redis://127.0.0.1:{(port := free_port())}"
    command = [find_program(), "--port", str(port), "--bind", "127.0.0.1", "--user", "default"]
    with (
        redis.from_url(url) as client,
        serving([*command, "on", "nopass", "~*", "+@all", "-acl"], lambda: answers(client.ping)),
    ):
        env = clean_environment(folder) | {"ALLOT_REDIS_URL": url}
        result = allot("up", "--data", folder / "data", "--port", 0, "--virtual", "1x1", env=env)
    assert (result.returncode, "Allow ACL SETUSER and ACL DELUSER" in result.stdout + result.stderr) == (1, True)


def test_sqlite_on_a_file_server_and_locks_that_hold_on_one_host_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(mounts, "MOUNTS", tmp_path / "mounts")
    mounts.MOUNTS.write_text(
        "/dev/sda1 / ext4 rw 0 0\n"
        f"auto {tmp_path}/my\\040home autofs rw 0 0\nfiler:/home {tmp_path}/my\\040home nfs4 rw,local_lock=none 0 0\n"
        f"/dev/sdb1 {tmp_path}/my\\040home/disk xfs rw 0 0\nfs@tcp:/s {tmp_path}/scratch lustre rw,localflock 0 0\n"
    )
    (tmp_path / "my home").mkdir()
    (tmp_path / "link").symlink_to("my home")
    for local in ("my homes", "my home/disk/site"):
        mounts.check_is_local(tmp_path / local, "SQLite", "Move it.")
    with pytest.raises(FolderError, match=r"lies on nfs4, where SQLite is not safe\. Move it\."):
        mounts.check_is_local(tmp_path / "link/site", "SQLite", "Move it.")
    with pytest.raises(FolderError, match="lies on nfs4, where an SQLite database is not safe"):
        migrate(Database(f"sqlite:///{tmp_path}/link/site.db"))
    mounts.check_locks(tmp_path / "my home")
    with pytest.raises(FolderError, match="mounted with localflock, so other hosts do not see its locks"):
        mounts.check_locks(tmp_path / "scratch/jobs")


@pytest.fixture
def pooled(folder, new_postgresql_database):
    """The URL of a database behind PgBouncer, which gives each transaction the next of its connections."""
    direct, port = psycopg.conninfo.conninfo_to_dict(new_postgresql_database()), free_port()
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\nallot = host=127.0.0.1 port={direct['port']} dbname={direct['dbname']} user=allot\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        "pool_mode = transaction\nserver_round_robin = 1\n"
    )
    url, account = f"postgresql://allot@127.0.0.1:{port}/allot", os.geteuid() or pwd.getpwnam("nobody").pw_uid
    command = [from_the_system("/usr/sbin/pgbouncer"), folder / "pgbouncer.ini"]
    with serving(command, lambda: answers(lambda: not psycopg.connect(url).close()), user=account):
        yield url


def test_nothing_is_kept_for_a_connection_behind_pgbouncer(pooled):
    limit = text("SHOW idle_in_transaction_session_timeout")
    with contextlib.closing(Database(pooled)) as database:
        migrate(database)
        for _ in range(12):  # The driver would prepare a statement at its sixth use.
            with database.writing() as writer, database.reading() as reader:
                assert [each.connection().scalar(limit) for each in (writer, reader)] == ["15s", "0"]
            with database.writing() as writer:
                assert writer.connection().scalar(text("SELECT count(*) FROM pg_prepared_statements")) == 0


@pytest.fixture
def postbox(tmp_path, monkeypatch):
    """A mail server that takes nothing before STARTTLS, with a certificate that nobody trusts."""
    request = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=mail -keyout key.pem -out cert.pem"
    )
    subprocess.run(["openssl", *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True)
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")

    class Handler:
        async def handle_DATA(self, server, session, envelope):  # noqa: N802
            box.received.append(session.auth_data and session.auth_data.password)
            return "250 OK"

    def authenticate(server, session, envelope, mechanism, given):
        return AuthResult(success=True, auth_data=given)

    options = {"tls_context": context, "require_starttls": True, "authenticator": authenticate}
    box = Controller(Handler(), hostname="127.0.0.1", port=free_port(), ready_timeout=60, **options)
    box.received = []
    monkeypatch.setenv("ALLOT_MAIL_FROM", "allot@lab.test")
    box.start()
    yield box
    box.stop()


def test_mail_uses_starttls_and_a_password_goes_only_to_a_trusted_server(postbox, tmp_path, monkeypatch):
    def send(credentials):
        monkeypatch.setenv("ALLOT_SMTP_URL", f"smtp://{credentials}127.0.0.1:{postbox.port}")
        message = EmailMessage()
        message["From"] = message["To"] = "allot@lab.test"
        mail_server.from_the_environment().send(message, 60)

    with monkeypatch.context() as patched:
        patched.setenv("ALLOT_CA_FILE", str(tmp_path / "missing.pem"))  # Plain mail loads no certificates.
        send("")
    with pytest.raises(ssl.SSLCertVerificationError):
        send("allot:a%23b@")
    monkeypatch.setenv("ALLOT_CA_FILE", str(tmp_path / "cert.pem"))
    send("allot:a%23b@")
    assert postbox.received == [None, b"a#b"]
    with pytest.raises(ValueError, match="write # "):
        send("allot:a#b@")
