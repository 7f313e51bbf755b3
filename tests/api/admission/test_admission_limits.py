from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from allot_api.admission.submission import Submission, SubmissionWriter
from allot_api.infra.site_cache import SiteCache
from allot_core.base.policy import HOUR, MINUTE
from allot_protocol.base.problems import ProblemError
from allot_protocol.jobs.specs import JobSpec
from allot_protocol.settings.site import SiteFile
from allot_store.repositories.identity import add_token, digest
from allot_store.seed import seed

NOW = 1_800_000_000_000
PEOPLE = ["ann", "bob", "cat", "dan"]


def limited(database, *limits):
    """A function that submits jobs in one transaction, through an API of its own."""
    lab = {"name": "lab", "members": PEOPLE, "children": [{"name": "a"}, {"name": "b"}]}
    site = {"clusters": [{"name": "main", "nodes": 8}], "budgets": [lab, {"name": "lab2", "members": PEOPLE}]}
    with database.writing() as session:
        seed(session, SiteFile.model_validate(site | {"admission": limits, "shared_account": "nobody"}), None)
        for name in PEOPLE:
            add_token(session, name, "test", name)

    def submit(*specs, who="ann", now=NOW, key=None):
        writer = SubmissionWriter(SiteCache(), SimpleNamespace(settle=lambda *arguments: arguments[-1]))
        jobs = [JobSpec.model_validate({"command": ["true"], "budget": "lab/a"} | spec) for spec in specs]
        with database.writing() as session:
            answers = writer.record(session, [Submission(digest(who), job, key) for job in jobs], now)
        return [answer if isinstance(answer, ProblemError) else None for answer in answers]

    return submit


def test_limits_cover_a_class_a_subtree_or_both(database):
    submit = limited(database, {"budget": "lab", "gpus": 10}, {"class": "batch", "budget": "lab/b", "jobs": 1})
    batch = {"class": "batch", "budget": "lab/b"}
    assert submit(batch, {"class": "batch"}, {"budget": "lab/b", "replicas": "1..6"}) == [None] * 3
    fits, full, elsewhere, second, never = submit(
        {}, {"gpus": 2}, {"budget": "lab2", "gpus": 8}, batch, {"replicas": 11}
    )
    assert (fits, elsewhere) == (None, None)
    assert "Budget lab has jobs queued or running that ask for 9 GPUs, and 2 more would pass its limit of 10" in str(
        full
    )
    assert (full.problem.status, full.retry_after, "Try again in 1m" in str(full)) == (429, 60, True)
    assert "Class batch in lab/b has 1 job queued or running" in str(second)
    assert (never.problem.status, "this alone makes 11 GPUs" in str(never)) == (422, True)


def test_the_time_to_retry_is_when_the_hour_has_room(database):
    submit, batch = limited(database, {"class": "batch", "per_hour": 2}), {"class": "batch"}
    assert submit(batch, {}) + submit(batch, now=NOW + 10 * MINUTE, key="k") == [None] * 3
    assert submit(batch, now=NOW + 20 * MINUTE, key="k") == [None]
    assert submit(batch, now=NOW + 20 * MINUTE)[0].retry_after == 40 * 60
    assert submit(batch, now=NOW + HOUR - 1)[0].retry_after == 1
    first, second = submit(batch, batch, now=NOW + HOUR)
    assert (first, second.retry_after) == (None, 10 * 60)


@pytest.mark.parametrize("limit", [{"jobs": 5}, {"per_hour": 5}], ids=str)
def test_apis_that_race_do_not_pass_a_limit(database, limit):
    submit = limited(database, {"budget": "lab"} | limit)
    with ThreadPoolExecutor(len(PEOPLE)) as threads:
        answers = list(threads.map(lambda who: submit({}, who=who)[0], PEOPLE * 4))
    assert answers.count(None) == 5
