from datetime import timedelta

import pytest

import allot
from tests.harness import FOREVER


@pytest.fixture
def client(live, member):
    with allot.Client(live.url, member.token) as client:
        yield client


def test_the_public_names():
    assert allot.__all__ == ["AllotError", "Client", "DryRun", "Job", "RefusedError", "UnreachableError"]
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


def test_a_refusal_names_its_field(client):
    with pytest.raises(allot.RefusedError, match="Did you mean 'gpus'") as refusal:
        client.submit(["true"], gpu=2)
    assert (refusal.value.status, refusal.value.field) == (422, "gpu")
    with pytest.raises(allot.RefusedError, match="There is no job"):
        client.job("..")
