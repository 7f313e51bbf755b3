"""Connections, proxies, and clients that are older or newer than their site."""

import base64
import contextlib
import gzip
import http.server
import json
import select
import socket
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import allot
from allot.transport import addresses
from allot.transport.connections import Authorities, NoAnswerError, Request
from allot.transport.direct import DirectPool
from allot_protocol.models.budget_files import TreeFile
from allot_protocol.settings.site import SiteSettings
from allot_protocol.views import version
from allot_protocol.views.base import from_json, to_json
from allot_protocol.views.jobs import Job

ME = {"name": "ada", "role": "member", "account": None, "disabled": False, "member_of": [], "manages": []}


@contextlib.contextmanager
def server(seen, context=None, tunnel_to=None):
    """Answers every GET as /me does. As a proxy, it tunnels only to the given local port."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append((self.path, self.headers["Proxy-Authorization"], self.headers["Authorization"]))
            self.send_response(200)
            self.send_header("Content-Length", str(len(body := json.dumps(ME).encode())))
            self.end_headers()
            self.wfile.write(body)

        def do_CONNECT(self):
            seen.append((self.path, self.headers["Proxy-Authorization"], self.headers["Authorization"]))
            self.send_response(200)
            self.end_headers()
            with socket.create_connection(("127.0.0.1", tunnel_to)) as site, contextlib.suppress(OSError):
                other = {site: self.connection, self.connection: site}
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(2**16):
                    other[ready].sendall(data)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as web:
        if context:
            web.socket = context.wrap_socket(web.socket, server_side=True)
        threading.Thread(target=web.serve_forever, args=[0.01], daemon=True).start()
        yield web.server_port
        web.shutdown()


def certified(pem, name):
    request = f"openssl req -x509 -newkey ed25519 -nodes -subj /CN={pem.stem} -addext subjectAltName={name}"
    subprocess.run([*request.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(pem)
    return context


@contextlib.contextmanager
def scripted(*connections):
    """Accepts one connection for each list, answers a request with each of its entries, and then hangs up."""
    hung_up = threading.Semaphore(0)

    def serve():
        for answers in connections:
            with listener.accept()[0] as connection:
                for answer in answers:
                    connection.recv(2**16)
                    connection.sendall(answer)
            hung_up.release()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with contextlib.closing(DirectPool(url, Authorities(url, None))) as pool:

            def ask(content=None):
                with pool.send(Request("PUT", f"{url}/", {}, content)) as answer:
                    return answer.status, b"".join(answer.pieces)

            yield ask, hung_up


def answer(body, status=200, header=b"", length=None):
    return b"HTTP/1.1 %d X\r\n%bContent-Length: %d\r\n\r\n%b" % (status, header, length or len(body), body)


def test_a_connection_is_used_again_until_the_site_drops_it():
    chunked = b"HTTP/1.1 200 X\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nb\r\n0\r\n\r\n"
    zipped = answer(gzip.compress(b"c"), header=b"Content-Encoding: gzip\r\n")
    with scripted([answer(b"a"), answer(b"", 204), chunked, zipped], [answer(b"d")]) as (ask, hung_up):
        assert [ask() for _ in range(4)] == [(200, b"a"), (204, b""), (200, b"b"), (200, b"c")]
        hung_up.acquire()
        assert ask() == (200, b"d")


ZIPPED = b"Content-Encoding: gzip\r\n"


def test_every_member_of_a_gzip_body_is_read():
    with scripted([answer(gzip.compress(b"a") + gzip.compress(b"b"), header=ZIPPED)]) as (ask, _):
        assert ask() == (200, b"ab")


def test_a_forked_child_opens_its_own_connection_and_leaves_its_parents_open():
    def serve():
        with listener.accept()[0] as parents:
            reply(parents, "parent")
            with listener.accept()[0] as childs:
                reply(childs, "child")
            reply(parents, "parent")

    def reply(connection, name):
        connection.recv(2**16)
        connection.sendall(answer(json.dumps(ME | {"name": name}).encode()))

    script = """if True:
        import os, sys, allot
        client = allot.Client(sys.argv[1], "token", patience=0)
        print(client.me().name, flush=True)
        if os.fork():
            os.wait()
        print(client.me().name)
    """
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        command = [sys.executable, "-c", script, f"http://127.0.0.1:{listener.getsockname()[1]}"]
        assert subprocess.check_output(command, timeout=120).split() == [b"parent", b"child", b"parent"]


@pytest.mark.parametrize(
    "sent",
    [
        b"",
        b"nonsense\r\n",
        b"HTTP/1.1 200 OK\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Ty",
        answer(b"half", length=8),
        answer(gzip.compress(b"whole", mtime=0)[:-4], header=ZIPPED),
    ],
)
def test_a_broken_answer_is_no_answer(sent):
    with scripted([sent]) as (ask, _), pytest.raises(NoAnswerError) as failure:
        ask()
    assert failure.value.was_sent


def test_the_refusal_of_an_upload_is_read_though_the_site_has_hung_up():
    with scripted([answer(b"too large", 413)]) as (ask, _):
        assert ask(iter([bytes(2**20)] * 64)) == (413, b"too large")


def test_the_systems_authorities_are_trusted_beside_the_sites_own(tmp_path, monkeypatch):
    context, other = certified(tmp_path / "site.pem", "IP:127.0.0.1"), tmp_path / "other.pem"
    certified(other, "IP:127.0.0.1")
    monkeypatch.setenv("ALLOT_CA_FILE", str(other))
    with server([], context) as port:
        with pytest.raises(allot.UnreachableError, match="is not trusted"):
            allot.Client(f"https://127.0.0.1:{port}", "token").me()
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "site.pem"))
        with allot.Client(f"https://127.0.0.1:{port}", "token") as client, ThreadPoolExecutor(4) as threads:
            assert list(threads.map(lambda _: client.me().name, range(4))) == ["ada"] * 4


async def test_both_clients_use_the_proxy_of_the_environment_and_check_the_sites_certificate(tmp_path, monkeypatch):
    pem, seen = tmp_path / "site.pem", []
    context = certified(pem, "DNS:site.invalid")
    login = f"Basic {base64.b64encode(b'ada:p@ss').decode()}"
    with server(seen, context) as site, server(seen, tunnel_to=site) as proxy:
        for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
            monkeypatch.delenv(name.upper(), raising=False)
            monkeypatch.setenv(name, "other.invalid" if name == "no_proxy" else f"http://ada:p%40ss@127.0.0.1:{proxy}")
        with pytest.raises(allot.UnreachableError, match=r"certificate of https://site\.invalid is not trusted"):
            allot.Client("https://site.invalid", "token").me()
        monkeypatch.setenv("ALLOT_CA_FILE", str(pem))
        for url, expected in {
            "http://site.invalid": [("http://site.invalid/v1/me", login, "Bearer token")],
            "https://site.invalid": [("site.invalid:443", login, None), ("/v1/me", None, "Bearer token")],
            f"http://127.0.0.1:{proxy}": [("/v1/me", None, "Bearer token")],
        }.items():
            seen.clear()
            with allot.Client(url, "token") as client:
                async with allot.AsyncClient(url, "token") as concurrent:
                    assert client.me() == await concurrent.me()
            assert seen == expected * 2


def test_a_client_that_is_too_old_is_told_to_upgrade(live, member, monkeypatch):
    monkeypatch.setattr(version, "CURRENT", version.OLDEST_SERVED - 1)
    with allot.Client(live.url, member.token) as client, pytest.raises(allot.RefusedError) as refusal:
        client.submit_spec({"command": ["true"]})
    assert (refusal.value.status, str(refusal.value).endswith("Upgrade Allot on this machine.")) == (426, True)
    assert member.get("/jobs", owner=member.name)["items"] == []


def test_a_client_ignores_fields_that_it_does_not_know_and_keeps_all_others(live, member):
    def from_a_later_site(data):
        return data | {"later": 1} | {"attempts": [each | {"later": 1} for each in data.get("attempts", ())]}

    job = member.ended(member.submit("true", memory="1G", deadline="1d", labels={}, **{"class": "batch"}))
    read = from_json(Job, from_a_later_site(job))
    assert (read.job_class, read.memory, type(read.grace)) == ("batch", 2**30, timedelta)
    assert json.dumps(to_json(read)) == json.dumps(job) == json.dumps(read.model_dump(mode="json"))
    settings, tree = live.admin.get("/site"), live.admin.get("/budgets/tree")
    later = settings | {"later": 1, "policy": settings["policy"] | {"later": 1}}
    assert from_json(SiteSettings, later) == SiteSettings(**settings)
    assert from_json(TreeFile, tree | {"budgets": [each | {"later": 1} for each in tree["budgets"]]}) == TreeFile(
        **tree
    )


@pytest.mark.parametrize(
    ("no_proxy", "is_direct"), [("x,*", True), ("https://a.lab.test", True), (".lab.test", True), ("b.lab.test", False)]
)
def test_no_proxy_is_read_as_httpx_reads_it(monkeypatch, no_proxy, is_direct):
    monkeypatch.setenv("https_proxy", "http://proxy.invalid")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert (addresses.proxy_for("https://a.lab.test:8700") is None) == is_direct
