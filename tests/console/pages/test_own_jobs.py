import html
import io
import re
import tarfile

import pytest

from allot_api.console.framework import commands
from allot_api.console.parts import log_tail
from allot_api.storage.log_store import LogStore
from allot_api.views import job_search
from allot_protocol.base.problems import ProblemError
from allot_protocol.jobs.control import JobFilter
from allot_store.blobs.stores import FolderStore
from allot_store.tables.api import GroupRow, JobRow, UserRow
from tests.console.visitor import hidden_in, words_of
from tests.harness import FOREVER, wait_for


def submitted(shown):
    return re.search(r"Job (\d+) is submitted", shown)[1]


@pytest.mark.parametrize(
    "script",
    ["a && b", "a\nb", "a | b", "a > b", "A=1 b", "ls *.py", "ls ~", 'echo "$A"', "cd /tmp", "a # it's", r"echo a\ b"],
)
def test_what_needs_a_shell_gets_one_and_is_shown_as_it_was_typed(script):
    for in_image, shell in ((False, "bash"), (True, "sh")):
        assert commands.as_run(script.replace("\n", "\r\n"), in_image=in_image) == [shell, "-c", script]
        assert commands.as_typed([shell, "-c", script], in_image=in_image) == script


@pytest.mark.parametrize(
    "words", [["python", "--lr=3", "a && b", "it's $5\n"], ["sh", "-c", "a; b"], ["bash", "-c", "a"]]
)
def test_a_plain_command_runs_without_one(words):
    assert commands.as_run(commands.as_typed(words, in_image=False), in_image=False) == words


def test_a_backslash_that_ends_a_line_joins_lines_only_outside_single_quotes():
    assert commands.as_run("train \\\n  --fast", in_image=False) == ["train", "--fast"]
    assert commands.as_run("echo 'a\\\nb'", in_image=False) == ["bash", "-c", "echo 'a\\\nb'"]


def test_a_quote_that_is_left_open_is_refused():
    with pytest.raises(ProblemError, match="No closing quotation"):
        commands.as_run("a && echo 'b", in_image=False)


def test_a_script_runs_as_in_a_shell_with_a_secret_of_several_lines(member, visit):
    owner, key = visit(member), "-----BEGIN\n  abc\n-----END\n"
    owner.does(f"/people/{member.name}", "set_secret", name="KEY", value=key.replace("\n", "\r\n"))
    owner.does(f"/people/{member.name}", "set_secret", name="WORD", value=" pasted\r\n")
    refused = owner.send(f"/people/{member.name}", "set_secret", name="no name", value=key)
    assert (refused.status_code, "BEGIN" in refused.text) == (422, False)
    script = 'source /dev/null && printf %s "$KEY" | wc -lc | xargs\r\necho ${#WORD}'
    job = submitted(owner.does("/jobs/new", "submit", command=script, budget=member.budget, secrets="KEY WORD"))
    member.ended(job)
    assert member.logs(job) == f"3 {len(key)}\n6\n"


def test_a_copy_takes_the_place_of_its_model_only_if_asked_and_says_so(member, visit):
    member.running(holder := member.submit(FOREVER, gpus=8, replicas=2))
    member.waiting(model := member.submit(FOREVER, gpus=8), "standing")
    owner, fields = visit(member), {"command": "true", "gpus": "0", "min_runtime": "0"}
    assert f"Job {model} still waits too." in owner.does(f"/jobs/new?like={model}", "submit", **fields)
    assert f"Job {holder} runs too." in owner.does(f"/jobs/new?like={holder}", "submit", instead="on", **fields)
    assert owner.send(f"/jobs/new?like={model}", "submit", instead="on", **fields | {"gpus": "x"}).status_code == 422
    assert [member.job(job)["state"] for job in (holder, model)] == ["running", "queued"]

    member.post(f"/jobs/{holder}/cancel")
    member.running(model)
    member.waiting(model := member.submit(FOREVER, gpus=8, replicas=2), "protected")
    way = wait_for(lambda: re.search(r'href="([^"]*)">Submit such a copy in its place', owner.get(f"/jobs/{model}")))
    assert 'name="instead" checked' in owner.get(page := html.unescape(way[1]))
    assert f"Job {model} is cancelled." in owner.does(page, "submit", instead="on", **fields)
    assert member.ended(model)["state"] == "cancelled"


def test_the_files_of_a_gang_are_downloaded_as_one_archive(live, member, visit):
    script = '[ $ALLOT_REPLICA = 1 ] || { mkdir -p out; seq 200000 > "out/é $ALLOT_REPLICA"; }'
    member.ended(job := member.submit(script, replicas=3, gpus=4))
    wait_for(lambda: member.get(f"/jobs/{job}/files/outputs")["complete"])
    owner, address = visit(member), f"/jobs/{job}/files/outputs.tar"
    assert address in owner.get(f"/jobs/{job}")
    with tarfile.open(fileobj=io.BytesIO(owner.http.get(address).content)) as archive:
        files = {entry.name: archive.extractfile(entry).read().split()[-1] for entry in archive if entry.isfile()}
    assert files == {"out/é 0": b"200000", "out/é 2": b"200000"}
    assert "has no checkpoint in store" in owner.reads(f"/jobs/{job}/files/checkpoint.tar", 404)
    visit(live.new_user()).get(address, 403)


def test_a_search_of_the_log_passes_over_colour_codes(tmp_path):
    logs, replica = LogStore(FolderStore(tmp_path)), ("1", 1, 0)
    logs.append(replica, 0, b"\x1b[1;31mERROR\x1b(B\x1b[0m: out of\x07 memory\nfine\n")
    assert log_tail.excerpt(logs, replica, "error: out of m").lines == ["<mark>ERROR: out of m</mark>emory"]
    assert log_tail.excerpt(logs, replica, "31m").lines == []


def test_jobs_are_found_and_cancelled_by_a_part_of_their_name(member, visit):
    jobs = [member.submit(FOREVER, name=name, clusters=["planned"]) for name in ("big-Train-2", "train", "eval")]
    owner, page = visit(member), f"/jobs?owner={member.name}&name="
    assert re.findall(r'id="job-(\d+)"', owner.get(page + "train")) == jobs[1::-1]
    assert re.findall(r'id="job-(\d+)"', owner.get(page + '"train"')) == [jobs[1]]
    assert "This cancels 2 jobs" in owner.does(page + "train", "cancel_matching")
    assert "This cancels 1 job" in owner.does(page + '"train"', "cancel_matching")
    assert re.findall("big-Train-2|eval", member.output("jobs", "--name-contains", "RAIN-")) == ["big-Train-2"]


def test_a_search_by_part_of_a_name_goes_on_page_by_page_and_keeps_parameters_private(database, monkeypatch):
    def pages(reader, text):
        found, cursor = [], None
        while not found or cursor:
            wanted = JobFilter(name_contains=text, cursor=cursor)
            rows, cursor = job_search.find_page(session, UserRow(name=reader), wanted, None)
            found.append([row.id for row in rows])
        return found

    monkeypatch.setattr(job_search, "_MOST_SEARCHED", 2)
    with database.writing() as session:
        session.add(UserRow(name="ada"))
        session.flush()
        session.add(GroupRow(id=1, owner="ada", name="sweep", limit=None, submitted_at=0))
        common = {"owner": "ada", "budget_id": None, "free": True, "spec": {}, "submitted_at": 0}
        session.add_all(
            JobRow(id=n, name=name, **common) for n, name in enumerate(["5%", "x", None, "5%", "50", "x"], 1)
        )
        session.add(JobRow(id=7, name="sweep lr=5%", group_id=1, member=0, **common))
        session.flush()
        assert pages("ada", "5%") == [[7], [4], [1]]
        assert pages("bob", "5%") == [[], [4], [1]]


def test_my_jobs_sorts_them_by_what_they_need_and_acts_on_them(member, visit):
    def sections():
        found = re.findall(r'<section[^>]* id="(\w+)">(.*?)</section>', owner.get("/my-jobs"), re.DOTALL)
        return {name: ids for name, markup in found if (ids := set(re.findall(r'id="job-(\w+)"', markup)))}

    owner = visit(member)
    assert "Nothing of yours runs or waits" in owner.reads("/my-jobs")
    earlier, failed, done = (member.ended(member.submit(script))["id"] for script in ("exit 3", "exit 3", "true"))
    sweep = member.post("/groups", {"job": {"command": ["test", "{n}", "=", "a"]}, "grid": {"n": ["a", "b"]}})["id"]
    wait_for(lambda: member.get(f"/groups/{sweep}")["state"] == "failed")
    member.running(running := member.submit(FOREVER, gpus=8, replicas=2))
    member.waiting(promised := member.submit(FOREVER, gpus=8, replicas=2), "protected")
    member.post(f"/jobs/{(held := member.submit(FOREVER))}/hold")
    member.waiting(stuck := member.submit(FOREVER, clusters=["planned"]), "too_large")
    assert sections() == {
        "troubled": {failed, sweep, held, stuck},
        "running": {running},
        "waiting": {promised},
        "ended": {earlier, done},
    }
    shown = wait_for(lambda: "Ask for more" in (shown := owner.reads("/my-jobs")) and shown)
    for words in ("1 running, 3 waiting.", "It starts by", "is protected until", "code 3", "1 succeeded, 1 failed"):
        assert words in shown

    for action, subject in (("retry", failed), ("retry_group", sweep), ("release", held)):
        answer = owner.send("/my-jobs", action, subject)
        assert (answer.status_code, answer.url.path) == (200, "/my-jobs"), words_of(answer.text)
    assert "My jobs" in owner.confirms("/my-jobs", "cancel", stuck)
    member.ended(stuck)
    assert sections() == {
        "running": {running},
        "waiting": {promised, held, sweep, member.job(failed)["replaced_by"]},
        "ended": {earlier, done, stuck},
    }
    assert "is being cancelled" in owner.confirms("/my-jobs", "cancel_group", sweep)
    wait_for(lambda: sweep in sections()["ended"])
    misplaced = member.post("/groups", {"job": {"command": ["true"], "clusters": ["planned"]}, "grid": {"n": ["a"]}})[
        "id"
    ]
    wait_for(lambda: sections().get("troubled") == {misplaced})
    assert "Next is job" in owner.reads("/my-jobs")


def test_changing_a_job_leaves_alone_what_was_changed_elsewhere(member, visit):
    owner, page = visit(member), f"/jobs/{(job := member.submit(FOREVER, clusters=['planned']))}"
    seen = {name: value for name, value in hidden_in(owner.get(page)).items() if name.startswith("saw-")}
    form = seen | {name.removeprefix("saw-"): value for name, value in seen.items()}
    member.call("PATCH", page, {"priority": 5})
    assert "It would wait" in owner.does(page, "rehearse", **form)
    owner.does(page, "change", **form | {"min_runtime": "3h"})
    refused = owner.send(page, "change", **form | {"priority": "7"})
    assert (refused.status_code, "Someone else has changed priority" in refused.text) == (409, True)
    assert [member.job(job)[name] for name in ("priority", "min_runtime")] == [5, "3h"]


def test_a_script_changes_a_job_only_if_it_is_as_it_was_read(member):
    job = member.job(member.submit("true", not_before="2999-01-01T00:00:00Z"))
    path, read = f"/jobs/{job['id']}", {name: job[name] for name in ("priority", "min_runtime", "not_before")}
    for _ in ("at first", "repeated"):
        assert member.call("PATCH", path, {"priority": 3, "expected": read})["priority"] == 3
    assert "priority from 0 to 3" in member.refused("PATCH", path, {"priority": 5, "expected": read})["detail"]
    assert "no field 'prio'" in member.refused("PATCH", path, {"priority": 5, "expected": {"prio": 3}})["detail"]
    assert member.job(job["id"])["priority"] == 3
