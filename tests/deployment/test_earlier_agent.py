"""Opt in with EARLIER_RELEASE=<a git ref>."""

import os
import subprocess

import pytest

from tests.harness import ALLOT, REPOSITORY, wait_for


@pytest.mark.skipif("EARLIER_RELEASE" not in os.environ, reason="opt-in: set EARLIER_RELEASE to a git ref")
def test_an_agent_of_an_earlier_release_runs_jobs_and_hands_them_to_this_one(start_site, folder):
    files = subprocess.check_output(
        ["git", "archive", os.environ["EARLIER_RELEASE"], "libs", "services"], cwd=REPOSITORY
    )
    subprocess.run(["tar", "-x"], input=files, cwd=folder, check=True)
    site = start_site({"policy": {"default_grace": "1s"}}, virtual=None)
    admin, flags = site.admin, ["--virtual", "2"]
    site.nodes["old"] = site.person(token := admin.post("/nodes", {"name": "old"})["token"])
    earlier = site.env | {
        "PYTHONPATH": f"{folder}/libs:{folder}/services",
        "ALLOT_URL": site.url,
        "ALLOT_NODE_TOKEN": token,
    }
    (home := site.folder / "old").mkdir()
    command = [*ALLOT, "agent", *flags, "--data", home / "data", "--jobs-dir", home / "jobs"]
    site.agents["old"] = subprocess.Popen(command, env=earlier | {"no_proxy": "*"})

    job = admin.submit(f"echo begun $ALLOT_ATTEMPT; until [ -e {folder}/go ]; do sleep 0.05; done; echo ended")
    admin.printed(job, "begun 1")
    admin.post("/nodes/old/drain", {"force": True})
    admin.node_in("old", "drained")
    admin.post("/nodes/old/resume")
    admin.printed(job, "begun 2")
    assert "The agent of old is not" in admin.output("doctor")
    assert "earlier release" in admin.cli("nodes", "repair", "old").stderr
    admin.post("/site/prune")

    site.agents["old"].terminate()
    assert site.agents["old"].wait() == 0
    site.start_agent("old", flags)
    wait_for(lambda: admin.node("old")["agent_version"])
    (folder / "go").touch()
    assert (admin.ended(job)["state"], admin.logs(job)) == ("succeeded", "begun 1\nbegun 2\nended\n")
