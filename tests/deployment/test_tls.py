"""The site's own authority, and that nothing is served in the clear beyond loopback unless that was chosen."""

import contextlib
import datetime as dt
import json
import re
import signal
import socket
import ssl
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from allot import AllotError
from allot.transport import trust
from allot_launcher import authority
from allot_launcher.local_site import load_state, prepare
from allot_launcher.options import LaunchError, Options
from allot_protocol.base import tls
from allot_protocol.wire import serving
from allot_store.db.database import Database
from allot_store.repositories.nodes import enrol_node
from allot_store.tables.api import NodeRow
from tests.harness import LiveSite, allot, clean_environment, needs_root, open_folder, wait_for

NOW = dt.datetime.now(dt.UTC)


@pytest.fixture(scope="module")
def site():
    with open_folder() as folder, contextlib.closing(LiveSite(folder, virtual="1x2")) as site:
        site.arguments += ["--tls", "--tls-name", "allot.example"]
        site.start()
        site.fingerprint = wait_for(lambda: re.search(r"Its authority: (\w+)", site.output))[1]
        yield site


def options(listen, **others):
    unset = dict.fromkeys(["data", "redis_port", "site", "jobs_dir"])
    return Options(listen=listen, port=0, virtual=[(None, 1, "1")], demo=False, copies=1, **unset, **others)


def served(site, port, name="allot.example"):
    """Its serial number, to a client that is as strict as Python 3.13."""
    context = ssl.create_default_context(cafile=site.data / "authority.pem")
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    with (
        socket.create_connection(("127.0.0.1", port)) as plain,
        context.wrap_socket(plain, server_hostname=name) as own,
    ):
        return own.getpeercert()["serialNumber"]


def test_a_certificate_is_replaced_only_near_its_end_or_for_a_new_name_or_authority(tmp_path):
    issuer, path = authority.new_authority(NOW), tmp_path / "server.pem"

    def is_replaced(hosts, days, by=issuer):
        before = path.exists() and path.read_text()
        authority.keep_issued(by, path, hosts, NOW + dt.timedelta(days=days))
        return path.read_text() != before

    assert [is_replaced(["Head", "::1"], days) for days in (0, 59, 61, 62)] == [True, False, True, False]
    assert [is_replaced(hosts, 62) for hosts in (["head"], ["head", "büro"])] == [False, True]
    assert is_replaced(["head"], 62, authority.new_authority(NOW))
    assert path.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("listen", "given", "has_one"),
    [
        ("0.0.0.0", {}, True),
        ("head", {}, True),
        ("127.0.0.2", {}, False),
        ("::1", {}, False),
        ("::", {"tls": False}, False),
        ("::", {"tls_cert": "own.pem"}, False),
    ],
)
def test_a_site_has_an_authority_beyond_loopback_unless_told_otherwise(listen, given, has_one):
    assert options(listen, **given).has_own_authority == has_one


def test_nodes_that_joined_in_the_clear_are_not_cut_off_unasked(tmp_path):
    url = f"sqlite:///{tmp_path}/allot.db"
    prepare(tmp_path, url, options("0.0.0.0", tls=False), None)
    with contextlib.closing(Database(url)) as database, database.writing() as session:
        enrol_node(session, "gpu01", "main", "token", "test")
        session.get_one(NodeRow, "gpu01").hardware = {"gpus": 8}
    with pytest.raises(LaunchError, match="that gpu01 would not know"):
        prepare(tmp_path, url, options("0.0.0.0"), None)
    made = prepare(tmp_path, url, options("0.0.0.0", tls=True), None)[0].authority
    assert "PRIVATE KEY" in made
    assert prepare(tmp_path, url, options("0.0.0.0"), None)[0].authority == made


@pytest.mark.parametrize(
    ("bound", "variables", "is_refused"),
    [
        ("0.0.0.0", {}, True),
        ("0.0.0.0", {"ALLOT_PLAIN_HTTP": "1"}, False),
        ("0.0.0.0", {"ALLOT_PUBLISH": "[::1]:8700"}, False),
        ("0.0.0.0", {"ALLOT_PLAIN_HTTP": "0"}, True),
        ("0.0.0.0", {"ALLOT_PUBLISH": "8700"}, True),
        ("127.0.0.1", {}, False),
    ],
)
def test_a_single_service_is_plain_beyond_loopback_only_by_choice(monkeypatch, bound, variables, is_refused):
    for name in ("ALLOT_PLAIN_HTTP", "ALLOT_PUBLISH"):
        monkeypatch.setenv(name, variables.get(name, ""))
    with pytest.raises(SystemExit) if is_refused else contextlib.nullcontext():
        serving._check_may_be_plain(SimpleNamespace(getsockname=lambda: (bound, 8700)))


@pytest.mark.slow
def test_a_token_is_enough_on_a_new_machine_and_is_not_sent_to_another_authority(site, tmp_path):
    token, env = site.new_user().token, clean_environment(tmp_path) | {"ALLOT_URL": site.url}
    assert tls.fingerprint_in(token) == site.fingerprint
    refused = allot("whoami", env=env | {"ALLOT_TOKEN": token[:-64] + "0" * 64})
    assert (refused.returncode, "no token was sent" in refused.stderr) == (1, True)
    assert not list(tmp_path.rglob("*.pem"))
    assert allot("whoami", env=env | {"ALLOT_TOKEN": token}).returncode == 0
    plain = allot("whoami", env=env | {"ALLOT_TOKEN": token, "ALLOT_URL": site.url.replace("https", "http")})
    assert "write https://" in plain.stderr


@pytest.mark.slow
def test_login_shows_the_fingerprint_once_and_trusts_nothing_unconfirmed(site, tmp_path):
    env, token = clean_environment(tmp_path), site.new_user().token
    unconfirmed = allot("login", site.url, env=env)
    assert (site.fingerprint in unconfirmed.stderr, "--fingerprint" in unconfirmed.stderr) == (True, True)
    first, second = (allot("login", site.url, env=env, stdin=token) for _ in range(2))
    assert [(each.returncode, site.fingerprint in each.stderr) for each in (first, second)] == [(0, True), (0, False)]
    assert "does not have the authority" in allot("login", site.url, "--fingerprint", "ab", env=env, stdin=token).stderr


def test_such_a_token_stays_off_plain_http_and_outlives_a_move_to_another_certificate(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    for name in ("ALLOT_PLAIN_HTTP", "ALLOT_CA_FILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(trust, "offered_by", lambda url: None)
    token = f"allot_secret.{'0' * 64}"
    with pytest.raises(AllotError, match="was not sent"):
        trust.authority_for("http://head.invalid", token, None)
    assert trust.authority_for("https://head.invalid", token, None) is None


@pytest.mark.slow
def test_a_job_of_another_account_trusts_the_site(site):
    needs_root()
    person = site.new_user(site.new_budget(), account="nobody")
    script = 'openssl s_client -brief -verify_return_error -CAfile "$ALLOT_CA_FILE" "${ALLOT_URL#https://}"'
    job = person.ended(person.submit(f'{script} && ! grep KEY "$ALLOT_CA_FILE"', signed_in=True))
    assert job["state"] == "succeeded", person.logs(job["id"])


@pytest.mark.slow
def test_the_api_and_redis_take_up_a_renewed_certificate_while_a_job_runs(site):
    ports, api = [site.port, urlsplit(site.redis_url()).port], site.child("api")
    person = site.new_user(site.new_budget())
    person.running(job := person.submit(["sleep", "3600"]))
    (before,) = {served(site, port) for port in ports}
    old = NOW - authority.LASTS + authority.RENEWED_BEFORE / 2
    authority.keep_issued(load_state(site.data).authority, site.data / "server.pem", ["old", "127.0.0.1"], old)
    site.process.send_signal(signal.SIGCHLD)  # It then looks at once, and not within a minute.

    def are_renewed():
        with contextlib.suppress(ssl.SSLCertVerificationError):
            return before not in {served(site, port) for port in ports}

    wait_for(are_renewed)
    assert site.child("api") == api
    assert person.output("exec", job, "--", "echo", "still here") == "still here\n"
    person.post(f"/jobs/{job}/cancel")


@pytest.mark.slow
def test_a_restored_site_has_the_same_authority(site, tmp_path):
    env = clean_environment(tmp_path)
    assert "as safe as the site" in allot("backup", tmp_path / "b.zip", "--data", site.data, env=env).stdout
    assert allot("restore", tmp_path / "b.zip", "--data", tmp_path / "new", env=env).returncode == 0
    kept = json.loads((tmp_path / "new/launcher.json").read_text())["authority"]
    assert tls.fingerprint_of(tls.certificates_in(kept)) == site.fingerprint
