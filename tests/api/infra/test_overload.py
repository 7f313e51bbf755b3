import asyncio
import fcntl
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

import allot
from allot.transport.blocking import finish
from allot.transport.blocking_link import BlockingLink
from allot_api.infra.request_queue import MOST_WAITING, SERVED_AT_ONCE, FairQueuing, RequestQueues
from allot_store.repositories.identity import digest
from tests.harness import wait_for


async def test_a_flood_waits_behind_itself_and_is_refused_beyond_the_limit():
    served, may_answer, queues = [], asyncio.Event(), RequestQueues()
    queues.people = {digest("one"): "flooder", digest("two"): "flooder"}

    async def app(scope, receive, send):
        served.append(scope["path"])
        if scope["path"] == "/flood":
            await may_answer.wait()
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body"})

    async with httpx.AsyncClient(
        transport=httpx.ASGITransport(FairQueuing(app, queues)), base_url="http://site"
    ) as http:

        def get(path, token):
            return asyncio.create_task(http.get(path, headers={"Authorization": f"Bearer {token}"}))

        flood = [get("/flood", "one") for _ in range(SERVED_AT_ONCE + MOST_WAITING)]
        refused = await get("/flood", "two")
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
        assert (await get("/other", "another's")).status_code == 200
        assert served == ["/flood"] * SERVED_AT_ONCE + ["/other"]
        may_answer.set()
        assert {answer.status_code for answer in await asyncio.gather(*flood)} == {200}


@pytest.mark.slow
def test_while_the_database_is_locked_the_answer_is_503_and_the_client_gets_through_once(live, member):
    told = []
    with ThreadPoolExecutor() as pool, allot.Client(live.url, member.token, on_retry=told.append) as client:
        with (live.data / "allot.db.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            patient = pool.submit(client.submit_spec, {"command": ["true"]})
            edit = pool.submit(member.http.post, "/usage/reports", json={})
            assert (edit.result().status_code, edit.result().headers["Retry-After"]) == (503, "1")
            wait_for(lambda: told)
        job = patient.result().id
    assert [each["id"] for each in member.get("/jobs", owner=member.name)["items"]] == [job]


def test_submissions_that_race_pass_neither_the_limit_nor_a_key(live, member):
    def submit(key):
        spec = {"command": ["true"], "clusters": ["planned"]}
        return member.http.post("/jobs", json=spec, headers={"Idempotency-Key": str(key // 2)})

    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(submit, range(80)))
    accepted = [answer.json()["id"] for answer in answers if answer.status_code == 201]
    assert (len(accepted), len(set(accepted))) == (60, 30)
    assert {(answer.status_code, answer.headers["Retry-After"]) for answer in answers if answer.is_error} == {
        (429, "5")
    }


@pytest.fixture
def flaky_site():
    """Fails in the listed ways, and then succeeds. Yields that list, the keys that it got, and its address."""
    setbacks, keys = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            keys.append(self.headers["Idempotency-Key"])
            if status := setbacks.pop(0) if setbacks else 200:
                self.send_response(status)
                self.send_header("Retry-After", "0")
                self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield setbacks, keys, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("path", ["/jobs", "/bookings", "/services"])
def test_a_submission_is_repeated_with_one_key_whatever_the_setback(flaky_site, path):
    setbacks, keys, url = flaky_site
    setbacks += [None, 503, 429]
    for _ in range(2):
        finish(BlockingLink(url, "token").request("POST", path, {}))
    assert [len(keys), len(set(keys[:4])), len(set(keys))] == [5, 1, 2]


@pytest.mark.parametrize(("path", "patience"), [("/users", 30), ("/jobs", 0)])
def test_nothing_is_repeated_that_might_happen_twice_or_without_patience(flaky_site, path, patience):
    setbacks, keys, url = flaky_site
    setbacks.append(503)
    with pytest.raises(allot.UnreachableError):
        finish(BlockingLink(url, "token", patience).request("POST", path, {}))
    assert len(keys) == 1
