"""Through the real worker, to a web server and a mail server of the test's own."""

import base64
import contextlib
import email
import email.policy

import pytest
from aiosmtpd.controller import Controller

from allot_protocol.base.sockets import free_port
from tests.harness import FOREVER, running_site, wait_for, webhooks

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site():
    mails = []

    def status_for(path, is_first):
        return {"/ok/moved": 307, "/ok/flaky": 503 if is_first else 200}.get(path, 200)

    class Postbox:
        async def handle_DATA(self, server, session, envelope):  # noqa: N802
            mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    with contextlib.ExitStack() as stack:
        hooks, posts = stack.enter_context(webhooks(status_for))
        (postbox := Controller(Postbox(), hostname="127.0.0.1", port=free_port(), ready_timeout=60)).start()
        stack.callback(postbox.stop)
        settings = {"notifications": {"webhooks": [f"{hooks}/ok"], "mail_domains": ["lab.test"]}}
        env = {"ALLOT_SMTP_URL": f"smtp://127.0.0.1:{postbox.port}", "ALLOT_MAIL_FROM": "allot@lab.test"}
        site = stack.enter_context(running_site(settings, virtual="1x2", env=env, copies=2))
        site.hooks, site.mails, site.posts = hooks, mails, lambda path: [post for post in posts if post.path == path]
        yield site


def test_each_event_of_a_job_is_told_once(site):
    events = ["started", "protection_ending", "preempted", "finished", "failed"]
    script = "[ $ALLOT_ATTEMPT = 2 ] || sleep 3600"
    job = site.admin.submit(script, gpus=2, min_runtime="4s", notify=[f"{site.hooks}/ok/all"], notify_on=events)
    wait_for(lambda: len(site.posts("/ok/all")) == 2)
    site.admin.submit(["true"], priority=1)
    wait_for(lambda: len(site.posts("/ok/all")) == 5)
    assert [(post.body["event"], post.body["attempt"], post.body["job"]) for post in site.posts("/ok/all")] == [
        (event, attempt, job)
        for event, attempt in zip([*events[:3], "started", "finished"], [1, 1, 1, 2, 2], strict=True)
    ]


def test_a_failure_goes_by_mail_and_to_slack_and_a_retry_keeps_its_id(site):
    to = ["someone@LAB.test", f"slack:{site.hooks}/ok/slack", f"{site.hooks}/ok/flaky", f"{site.hooks}/ok/moved"]
    job = site.admin.submit("exit 3", name="<!channel> & é", notify=to)
    wait_for(
        lambda: (
            len(told := site.admin.get(f"/jobs/{job}/notifications")["items"]) == 4
            and all(each["state"] != "pending" for each in told)
        )
    )
    (mail,) = (each for each in site.mails if each["To"].startswith("someone@"))
    assert (mail["Subject"], "exited with code 3" in mail.get_content()) == (
        f"[allot] Job {job} (<!channel> & é) has ended as failed",
        True,
    )
    assert site.posts("/ok/slack")[0].body["text"].startswith(f"Job {job} (&lt;!channel&gt; &amp; é)")
    first, second = site.posts("/ok/flaky")
    assert (first.key, first.body) == (second.key, second.body)
    assert (len(site.posts("/ok/moved")), site.posts("/forbidden")) == (1, [])
    assert "answered 307" in site.admin.output("why", job)


def test_a_slurm_job_mails_the_events_of_its_mail_type(site):
    record = {"mail_type": ["BEGIN", "END"], "mail_user": "ada", "output": "/dev/null"}
    job = {"command": ["job.sh"], "name": "mailed", "workdir": "/", "slurm": record}
    script = base64.b64encode(b"#!/bin/sh\ntrue\n").decode()
    job_id = site.admin.post("/slurm/jobs", {"job": job, "script": script})["id"]
    wait_for(lambda: sum(mail["To"] == "ada@lab.test" for mail in site.mails) == 2)
    subjects = sorted(mail["Subject"] for mail in site.mails if mail["To"] == "ada@lab.test")
    assert [subject.startswith(f"[allot] Job {job_id} (mailed) ") for subject in subjects] == [True, True]
    assert ["started" in " ".join(subjects), "succeeded" in " ".join(subjects)] == [True, True], subjects


def test_a_group_is_told_of_as_a_whole(site):
    job = {"command": ["sh", "-c", "exit {n}"], "notify": [f"{site.hooks}/ok/group"]}
    group = site.admin.post("/groups", {"job": job, "grid": {"n": [0, 0, 1]}})["id"]
    (post,) = wait_for(lambda: site.posts("/ok/group"))
    assert (post.body["event"], post.body["text"]) == ("failed", f"Group {group} has ended: 1 failed, 2 succeeded.")


def test_a_group_is_told_once_that_it_is_late(site):
    go = site.folder / "go"
    job = {"command": ["sh", "-c", f"until [ -e {go} ]; do sleep 0.1; done"], "notify": [f"{site.hooks}/ok/late"]}
    group = site.admin.post("/groups", {"job": job | {"deadline": "2s"}, "grid": {"n": [1, 2]}})["id"]
    wait_for(lambda: site.posts("/ok/late"))
    go.touch()
    wait_for(lambda: len(site.posts("/ok/late")) == 2)
    texts = {post.body["event"]: post.body["text"] for post in site.posts("/ok/late")}
    assert texts.keys() == {"late", "finished"}
    assert texts["late"].startswith(f"Group {group} has a member that is late, job ")


@pytest.mark.parametrize(
    "to", ["{}/other", "{}/okay", "{}/ok/../other", "{}/ok/%2e%2e/other", "{}@x/ok", "a@lab.test.evil"]
)
def test_only_what_the_operator_allows_is_a_destination(site, to):
    refusal = site.admin.refused("POST", "/jobs", {"command": FOREVER, "notify": [to.format(site.hooks)]})
    assert refusal["field"].startswith("notify")
