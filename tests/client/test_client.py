import asyncio
import inspect
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

import allot
from tests.harness import FOREVER, unique


@pytest.fixture
def client(live, member):
    with allot.Client(live.url, member.token) as client:
        yield client


def test_the_public_names():
    names = "AllotError AsyncClient Branch Client DryRun Executor Group Job RefusedError"
    names += " Task TaskError ThisJob UnreachableError"
    assert allot.__all__ == names.split()
    assert all(getattr(allot, name).__name__ == name for name in allot.__all__)


def test_a_job_from_submission_to_its_logs(live, client, member):
    job = client.submit(("pwd",), workdir=live.folder, min_runtime=timedelta(minutes=90), idempotency_key="clé")
    assert "".join(client.follow_logs(job.id)) == client.logs(job.id) == f"{live.folder}\n"
    ended = client.wait(job.id)
    assert (ended.state, ended.min_runtime) == ("succeeded", timedelta(minutes=90))
    assert client.submit(["pwd"], workdir=live.folder, min_runtime="1h30m", idempotency_key="clé") == ended
    assert list(client.jobs(owner=member.name, states=["succeeded"])) == [ended]


def test_waiting_can_time_out_and_a_job_can_be_held_and_cancelled(client):
    assert client.dry_run(FOREVER).starts_now
    job = client.submit(FOREVER, clusters=["planned"])
    with pytest.raises(TimeoutError):
        client.wait(job.id, timeout=0.1)
    assert (client.hold(job.id).held, client.release(job.id).held) == (True, False)
    client.cancel(job.id)
    assert client.wait(job.id).state == "cancelled"


def test_a_protection_is_extended_and_jobs_are_cancelled_by_name(client, member):
    running, waiting = client.submit(FOREVER, name="lr-1"), client.submit(FOREVER, name="lr-2", clusters=["planned"])
    member.running(running.id)
    until = client.job(running.id).attempts[0].protected_until
    assert client.extend(running.id, timedelta(hours=1)).protected_until == until + timedelta(hours=1)
    assert client.cancel_jobs(name="lr-*", dry_run=True).ids == [waiting.id, running.id]
    assert client.cancel_jobs(name="lr-*", states=["queued"]).ids == [waiting.id]
    assert (client.wait(waiting.id).state, client.job(running.id).state) == ("cancelled", "running")


def test_a_refusal_names_its_field(client):
    with pytest.raises(allot.RefusedError, match="Did you mean 'gpus'") as refusal:
        client.submit(["true"], gpu=2)
    assert (refusal.value.status, refusal.value.field) == (422, "gpu")
    with pytest.raises(allot.RefusedError, match="There is no job"):
        client.job("..")


@pytest.mark.slow
async def test_the_async_client_runs_many_things_at_once_and_the_blocking_one_works_inside_a_loop(
    live, member, client, folder
):
    (folder / "code").mkdir()
    (folder / "code/say").write_text("hello\n")
    async with allot.AsyncClient(live.url, member.token) as concurrent:
        job, group = await asyncio.gather(
            concurrent.submit(["sh", "-c", "cat say | tee said"], snapshot=folder / "code"),
            concurrent.sweep(["echo", "{word}"], rows=[{"word": "a"}, {"word": 2}]),
        )
        assert [text async for text in concurrent.follow_logs(job.id)] == ["hello\n"]
        assert await concurrent.fetch(job.id, folder / "back") == [folder / "back/said"]
        assert (await concurrent.wait_for_group(group.id)).states == {"succeeded": 2}
        assert [client.logs(each.id) async for each in concurrent.jobs(group=group.id)] == ["2\n", "a\n"]


def test_the_helper_for_training_loops_imports_nothing_heavy():
    loaded = subprocess.check_output(
        [sys.executable, "-c", "import allot, sys; allot.ThisJob(); print(*sys.modules)"], text=True
    )
    assert not {"httpx", "pydantic", "click", "allot_protocol"} & set(loaded.split())


def public(kind):
    return {name: member for name, member in inspect.getmembers(kind) if name[0] != "_"}


async def test_both_clients_have_the_same_documented_methods_in_every_part(live, client):
    async with allot.AsyncClient(live.url, live.admin.token) as admin:
        parts = [name for name, member in public(allot.Client).items() if isinstance(member, property)]
        parts.remove("credentials")
        for blocking, awaited in [(client, admin), *((getattr(client, name), getattr(admin, name)) for name in parts)]:
            assert public(type(blocking)).keys() == public(type(awaited)).keys()
            assert all(member.__doc__ for member in public(type(blocking)).values())
        path, until = unique("team"), datetime.now(UTC) + timedelta(days=1)
        made = await admin.budgets.edit([{"op": "create", "path": path}], note="a new team")
        assert [(each.version, each.note) for each in client.budgets.history(1)] == [(made.version, "a new team")]
        dated = await admin.budgets.edit([{"op": "set_share", "path": path, "share": 2}], until=until)
        assert (await admin.budgets.cancel_dated_edit(dated.dated.id)).state != dated.dated.state
        assert [node.name for node in await admin.nodes.list()] == [node.name for node in client.nodes.list()] != []
        with pytest.raises(allot.RefusedError, match="There is no job"):
            await anext(admin.stream_logs("999999"))
    assert live.admin.token not in repr(admin.credentials)
