import itertools

import pytest

from tests.harness import FOREVER

WAITS = {"clusters": ["planned"]}


def ids(page):
    return [job["id"] for job in page["items"]]


@pytest.mark.slow
def test_jobs_are_filtered_and_paged_newest_first(live, member):
    done = member.ended(member.submit(["true"], name="done"))["id"]
    waiting = [member.submit(["true"], **WAITS) for _ in range(4)]
    assert ids(member.get("/jobs", owner=member.name, state="succeeded")) == [done]
    assert ids(member.get("/jobs", budget=member.budget, name="done")) == [done]
    assert ids(member.get("/jobs", budget=member.budget, state=["queued", "running"])) == waiting[::-1]

    first = member.get("/jobs", owner=member.name, limit=3)
    member.submit(["true"])
    second = member.get("/jobs", owner=member.name, limit=3, cursor=first["next"])
    assert (ids(first) + ids(second), second["next"]) == ([*waiting[::-1], done], None)


@pytest.mark.parametrize("query", [{"state": "runing"}, {"limit": 0}, {"cursor": "x"}, {"ownr": "a"}, {"name": "\0"}])
def test_a_bad_filter_is_refused(live, query):
    assert live.admin.refused("GET", "/jobs", **query)["field"].startswith(*query)


@pytest.mark.parametrize("job_id", ["0", "x", "9" * 40, "%00", "١"])  # noqa: RUF001
def test_an_unknown_job_is_not_found(live, job_id):
    assert live.admin.refused("GET", f"/jobs/{job_id}")["status"] == 404


def test_a_held_job_waits_until_it_is_released(member):
    blocker = member.submit(FOREVER, gpus=8, replicas=2)
    job = member.submit(["true"])
    assert member.post(f"/jobs/{job}/hold")["waiting"]["reason"] == "held"
    member.post(f"/jobs/{blocker}/cancel")
    member.ended(member.submit(["true"]))
    assert member.job(job)["attempts"] == []
    member.post(f"/jobs/{job}/release")
    assert member.ended(job)["state"] == "succeeded"
    assert member.refused("POST", f"/jobs/{job}/hold")["status"] == 409


def test_cancelling_may_be_repeated(member):
    job = member.running(member.submit(FOREVER))["id"]
    assert member.http.post(f"/jobs/{job}/cancel").status_code == 202
    assert member.ended(job)["message"] == f"Cancelled by {member.name}."
    assert member.post(f"/jobs/{job}/cancel")["state"] == "cancelled"


def test_following_logs_lasts_until_the_job_ends(live, member):
    gate = live.folder / "gate"
    job = member.submit(f"echo before; while [ ! -e {gate} ]; do sleep 0.05; done; echo after >&2")
    with member.http.stream("GET", f"/jobs/{job}/logs", params={"follow": True}) as response:
        lines = response.iter_lines()
        assert next(lines) == "before"
        gate.touch()
        assert list(lines) == ["after"]


def test_log_chunks_never_split_a_character_and_go_on_from_a_cursor(live, member):
    gate = live.folder / "second-half"
    job = member.submit(rf"printf 'caf\303'; while [ ! -e {gate} ]; do sleep 0.05; done; printf '\251 \377'")
    page = member.get(f"/jobs/{job}/log-chunks", wait=30)
    assert (page["items"], page["complete"]) == ([{"attempt": 1, "replica": 0, "text": "caf", "base64": None}], False)
    gate.touch()
    rest = ""
    while not page["complete"]:
        page = member.get(f"/jobs/{job}/log-chunks", cursor=page["next"], wait=30)
        rest += "".join(chunk["text"] for chunk in page["items"])
    assert rest == "é \ufffd"
    assert member.http.get(f"/jobs/{job}/logs").content == b"caf\xc3\xa9 \xff"


def test_filters_combine_and_page_without_gap_or_repeat(live):
    team = live.new_budget("one", "two")
    people = [live.new_user(team) for _ in range(2)]
    for number in range(12):
        spec = {
            "budget": f"{team}/{('one', 'two')[number % 2]}",
            "name": f"{team}-{number % 3}",
            "clusters": ["planned"],
        }
        job = people[number // 6].submit(["true"], **spec)
        if number % 4 == 0:
            people[number // 6].post(f"/jobs/{job}/cancel")
            live.admin.ended(job)
    jobs = live.admin.get("/jobs", limit=12)["items"]
    filters = {"state": "queued", "owner": people[0].name, "name": f"{team}-1", "budget": f"{team}/one"}
    for chosen in (each for size in (1, 2, 3) for each in itertools.combinations(filters, size)):
        wanted, found, cursor = {"budget": team} | {name: filters[name] for name in chosen}, [], {}
        while cursor is not None:
            page = live.admin.get("/jobs", limit=2, **wanted, **cursor)
            found, cursor = found + [job["id"] for job in page["items"]], page["next"] and {"cursor": page["next"]}
        assert found == [job["id"] for job in jobs if all(job[name] == filters[name] for name in chosen)], chosen
