"""A job's field is declared once, and everything else follows from that."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from allot_protocol.job_fields.declarations import JOB_FIELDS
from tests.console.visitor import visiting
from tests.harness import REPOSITORY
from tests.protocol import option_types

GUIDE = (REPOSITORY / "docs/dev/adding-a-job-field.md").read_text()
SHOW = "echo threads=$OMP_NUM_THREADS"


def test_the_clients_types_are_those_of_the_declarations():
    assert option_types.TARGET.read_text() == option_types.source(), "run python -m tests.protocol.option_types"


def test_each_field_has_a_sentence_for_the_reference():
    assert [name for name, field in JOB_FIELDS.items() if not re.fullmatch(r"[A-Z].{15,}\.", field.help)] == []


def patch_as_the_guide_says(root):
    """Returns the files that it changed."""
    patches = re.findall(r"```diff\n--- (\S+)\n(.*?)```", GUIDE, re.DOTALL)
    for path, lines in patches:
        before, after = (re.sub(rf"(?m)^(?:{other}.*\n|.)", "", lines) for other in (r"\+", "-"))
        text = (root / path).read_text()
        assert text.count(before) == 1, f"the guide no longer fits {path}"
        (root / path).write_text(text.replace(before, after))
    return {path for path, _ in patches}


@pytest.mark.slow
def test_the_guides_field_reaches_the_job_from_every_way_in(tmp_path, start_site):
    for folder in ("libs", "services"):
        shutil.copytree(REPOSITORY / folder, tmp_path / folder)
    copy = {"PYTHONPATH": f"{tmp_path}/libs:{tmp_path}/services"}

    def python(*arguments, env=os.environ):
        command = [sys.executable, *arguments]
        return subprocess.check_output(command, env={**env, **copy}, cwd=REPOSITORY, text=True).strip()

    assert len(patch_as_the_guide_says(tmp_path)) == 2
    python(*re.search(r"```sh\npython (.*)\n", GUIDE)[1].split())
    assert "threads: int | None" in (tmp_path / "libs/allot/option_types.py").read_text()

    site = start_site(virtual="1x8", env=copy)
    member = site.new_user(site.new_budget())
    member.env |= copy
    (tmp_path / "job.yaml").write_text(f"command: {SHOW}\nthreads: 3\n")
    program = f"import allot; print(allot.Client().submit(['sh', '-c', {SHOW!r}], threads=4).id)"
    with visiting(site.url, member.token) as console:
        assert 'name="threads"' in console.get("/jobs/new")
        sent = console.does("/jobs/new", "submit", command=SHOW, threads="5", resumable="on")
        jobs = {
            2: member.output("run", "-d", "--scratch", "--threads", 2, "--", "sh", "-c", SHOW).strip(),
            3: member.output("submit", tmp_path / "job.yaml").strip(),
            4: python("-c", program, env=member.env),
            5: re.search(r"Job (\d+) is submitted", sent)[1],
        }
        for threads, job in jobs.items():
            assert member.ended(job)["threads"] == threads
            member.printed(job, f"threads={threads}\n")
        assert "Threads 2" in console.reads(f"/jobs/{jobs[2]}")
        assert re.search(r'name="threads"[^>]* value="2"', console.get(f"/jobs/new?like={jobs[2]}"))
    assert member.refused("POST", "/jobs", {"command": ["true"], "threads": 0})["remedy"] == "Use 1 or more."
    assert "OpenMP" in member.output("run", "--help")
    schemas = member.http.get(f"{site.url}/openapi.json").json()["components"]["schemas"]
    assert all("OpenMP" in schemas[name]["properties"]["threads"]["description"] for name in ("JobSpec", "Job"))
