"""Upgrades a site whose agent runs jobs. Opt in with EARLIER_RELEASE=<a git ref that has another protocol version>."""

import os
import shutil
import subprocess

import pytest

from tests.harness import REPOSITORY, wait_for


@pytest.mark.skipif("EARLIER_RELEASE" not in os.environ, reason="opt-in: set EARLIER_RELEASE to a git ref")
def test_an_agent_of_an_earlier_release_keeps_its_jobs_and_hands_them_to_this_one(start_site, folder):
    files = subprocess.check_output(
        ["git", "archive", os.environ["EARLIER_RELEASE"], "libs", "services"], cwd=REPOSITORY
    )
    (release := folder / "release").mkdir()
    subprocess.run(["tar", "-x"], input=files, cwd=release, check=True)
    earlier = {"PYTHONPATH": f"{release}/libs:{release}/services"}
    site, flags = start_site({"policy": {"default_grace": "1s"}}, virtual=None, env=earlier), ["--virtual", "4"]
    site.add_nodes({"old": flags})

    def start(name):
        wait = f"until [ -e {folder}/{name} ]; do sleep 0.05; done"
        job = site.admin.submit(f"echo begun $ALLOT_ATTEMPT; {wait}; echo ended | tee result", min_runtime="1s")
        site.admin.printed(job, "begun 1")
        return job

    finishing, cancelled, adopted = map(start, ("finishing", "cancelled", "adopted"))
    assert site.stop() == 0
    del site.env["PYTHONPATH"]
    admin = site.start().admin
    admin.node_in("old", "draining")
    waiting = admin.submit("true")
    (folder / "finishing").touch()
    assert (admin.ended(finishing)["state"], admin.logs(finishing)) == ("succeeded", "begun 1\nended\n")
    admin.post(f"/jobs/{cancelled}/cancel")
    assert admin.ended(cancelled)["state"] == "cancelled"
    assert admin.job(waiting)["state"] == "queued"
    assert "The agent of old does not speak protocol" in admin.cli("doctor").stdout
    assert "its agent speaks protocol" in " ".join(admin.output("nodes").split())
    admin.post("/site/prune")

    site.agents["old"].terminate()
    assert site.agents["old"].wait() == 0
    shutil.rmtree(release)  # As after an upgrade in place, its supervisors now start this release's errands.
    site.start_agent("old", flags)
    assert admin.ended(waiting)["state"] == "succeeded"
    assert admin.output("exec", adopted, "--", "printenv", "ALLOT_ATTEMPT") == "1\n"
    (folder / "adopted").touch()
    assert (admin.ended(adopted)["state"], admin.logs(adopted)) == ("succeeded", "begun 1\nended\n")
    wait_for(lambda: admin.cli("fetch", adopted, folder / "fetched").returncode == 0, "its outputs")
    assert [path.read_text() for path in (folder / "fetched").rglob("result")] == ["ended\n"]
