"""A job has the variables of the shell that it was sent from, and nobody else sees them."""

import json
import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from allot_api.admission.environments import KEPT_FOR, remove_unused
from allot_protocol.base import units
from allot_store.db.database import Database
from tests.harness import ACCOUNT, ALLOT, unique

SHOW = [sys.executable, "-c", "import json, os; print(json.dumps(dict(os.environ)))"]


def variables(person, *flags, **env):
    return json.loads(person.output("run", *flags, "--", *SHOW, env=env))


def stored(site, query):
    with closing(sqlite3.connect(site.data / "allot.db")) as database:
        return database.execute(query).fetchall()


@pytest.mark.slow
def test_a_job_has_the_shells_variables_but_not_those_of_the_job_that_it_was_sent_from(member, folder):
    ours = {"LD_LIBRARY_PATH": "/opt/lib", "LINES_OF": "a\nb é", "BASH_FUNC_module%%": "() { :\n}", "BOTH": "shell"}
    theirs = {"WORLD_SIZE": "64", "SLURM_JOB_ID": "9", "MASTER_PORT": "1", "CUDA_VISIBLE_DEVICES": "77", "HOME": "/x"}
    for place in ([], ["--scratch"], ["--snapshot"]):
        seen = json.loads(
            member.output(
                "run", *place, "-e", "BOTH=flag", "--", *SHOW, env=ours | theirs | {"TMPDIR": "/gone"}, cwd=folder
            )
        )
        assert {name: seen[name] for name in ours} == ours | {"BOTH": "flag"}
        assert not [name for name in theirs if seen.get(name) == theirs[name]]
        assert not {"ALLOT_TOKEN", "TMPDIR"} & seen.keys()


def test_clean_env_and_a_job_file_pass_on_nothing_more(member):
    seen = variables(member, "--clean-env", HF_HOME="/hub")
    assert (seen["PATH"], "HF_HOME" in seen) == (member.env["PATH"], False)
    said = member.output("submit", "-f", "-", stdin="command: echo ${HF_HOME-none}", env={"HF_HOME": "/hub"})
    assert said == "none\n"


@pytest.mark.slow
def test_an_environment_is_stored_sealed_once_for_a_sweep_and_never_shown(live, member):
    before, value = stored(live, "SELECT count(*) FROM environments"), unique("pear-tree-")
    group = member.output(
        "sweep", "--grid", "n=1..3", "--", "sh", "-c", "echo {n} $PLACE", env={"PLACE": value}
    ).strip()
    member.output("wait", group)
    jobs = member.get("/jobs", group=group)["items"]
    assert [member.logs(job["id"]).split()[1] for job in jobs] == [value] * 3
    assert (stored(live, "SELECT count(*) - 1 FROM environments"), jobs[0]["inherits_env"]) == (before, True)
    with closing(sqlite3.connect(live.data / "allot.db")) as database:
        places = [*database.iterdump(), str(jobs), str(live.admin.get("/audit"))]
    places += [path.read_text() for path in live.data.glob("logs/*.log")]
    assert not [place for place in places if value in place or value.encode().hex() in place.lower()]


@pytest.mark.slow
def test_an_environment_is_removed_a_month_after_its_last_job_and_a_retry_then_needs_a_new_one(live, member):
    job = member.output("run", "-d", "--", "sh", "-c", "echo $WORD", env={"WORD": "old"}).strip()
    waiting = member.output("run", "-d", "--not-before", "1d", "true", env={"WORD": "kept"}).strip()
    member.ended(job)
    with closing(Database(f"sqlite:///{live.data}/allot.db")) as database, database.writing() as session:
        remove_unused(session, units.now() + KEPT_FOR + 1)
    assert stored(live, "SELECT jobs.id FROM jobs JOIN environments e ON e.id = environment_id") == [(int(waiting),)]
    assert "--new-env" in member.cli("retry", job).stderr
    assert member.output("retry", "-f", "--new-env", job, env={"WORD": "new"}) == "new\n"


def test_the_python_client_passes_on_its_own_virtual_environment(member):
    script = """import allot
with allot.Client() as client:
    for is_clean in (False, True):
        job = client.submit(["sh", "-c", "command -v python; echo ${WORD-none}"], clean_env=is_clean)
        print(*client.logs(client.wait(job.id).id).split())
"""
    env = {name: value for name, value in member.env.items() if name != "VIRTUAL_ENV"}
    said = subprocess.check_output([sys.executable, "-c", script], env=env | {"PATH": "/usr/bin:/bin", "WORD": "yes"})
    inheriting, clean = said.decode().splitlines()
    assert (inheriting, clean.endswith("none"), sys.prefix in clean) == (f"{sys.prefix}/bin/python yes", True, False)


def test_under_a_shared_account_only_path_is_passed_on_and_one_line_says_so(start_site):
    site = start_site({"shared_account": ACCOUNT}, virtual="1x1")
    person = site.new_user(site.new_budget(), account=None)
    result = person.cli("run", "--", "sh", "-c", "echo ${WORD-none} $PATH", env={"WORD": "private"})
    assert (result.stdout, result.stderr.count("Unix account that you share")) == (f"none {person.env['PATH']}\n", 1)
    job = person.submit("echo ${WORD-none}", inherited_env={"WORD": "private"})
    assert (person.ended(job)["inherits_env"], person.logs(job)) == (False, "none\n")


def test_a_variable_that_cannot_be_passed_on_is_named_and_its_value_is_not(member):
    said = member.cli("run", "true", env={"LATIN": "caf\udce9-value"}).stderr
    assert ("'LATIN' is not UTF-8" in said, "--clean-env" in said, "value" in said) == (True, True, False)
    problem = member.refused("POST", "/jobs", {"command": ["true"], "inherited_env": {"BIG": "q" * 2**17}})
    assert ("BIG" in problem["detail"], "qq" in problem["detail"]) == (True, False)


def test_a_key_that_is_given_by_name_is_kept_as_an_inherited_one_is(member):
    job = member.output("run", "-d", "-e", "HF_TOKEN=hf_abcdefgh", "-e", "LR=1", "printenv", "HF_TOKEN").strip()
    assert (member.ended(job)["env"].keys(), member.logs(job)) == ({"PATH", "LR"}, "***\n")


def test_a_job_has_the_shells_umask_and_input_that_it_would_not_get_is_refused(member, folder):
    def in_a_shell(script):
        command = ["bash", "-c", f"{script}; :".replace("allot", shlex.join(ALLOT))]
        return subprocess.run(command, env=member.env, cwd=folder, capture_output=True, text=True)

    (folder / "lines").write_text("a\nb\n")
    assert in_a_shell("umask 027; while read x; do allot run sh -c umask; done < lines").stdout == "0027\n" * 2
    for script in ("allot run wc < lines", "cat lines | allot run wc"):
        assert "A job gets no standard input" in in_a_shell(script).stderr
