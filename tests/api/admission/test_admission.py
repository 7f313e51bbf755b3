"""What is stored of a job on a site with many clusters, and what is refused."""

import contextlib
import re

import pytest
from pydantic import ValidationError

from allot_api.admission.admit import admit, admit_again
from allot_api.infra.site_cache import SiteCache
from allot_core.base.policy import DAY, HOUR
from allot_protocol.base.fields import FROM_FILE
from allot_protocol.base.problems import ProblemError, faults
from allot_protocol.base.units import to_datetime
from allot_protocol.jobs.spec_forms import JobFile
from allot_protocol.jobs.specs import JobSpec
from allot_protocol.models.nodes import PROTOCOL_VERSION, Hardware
from allot_protocol.settings.site import SiteFile, SiteSettings
from allot_store.db.database import Database
from allot_store.schema import migrate
from allot_store.seed import seed
from allot_store.tables.api import NodeRow, UserRow

NOW = 1_800_000_000_000
SITE = {
    "clusters": [
        {"name": "iowa", "region": "us", "gpu_type": "H100", "nodes": 4, "price": 2},
        {"name": "desk", "region": "eu", "nodes": 1, "gpus_per_node": 0},
        {"name": "paris", "region": "eu", "gpu_type": "A100", "nodes": 4, "labels": {"net": "ib"}}
        | {"topology": {"rack": {"a": "p[1-2]", "b": "p[3-9]"}}},
        {"name": "oslo", "region": "eu", "gpu_type": "H100", "datasets": ["scans"], "topology": {"row": {"a": "o1"}}},
    ],
    "datasets": [{"name": "scans", "regions": ["eu"]}],
    "classes": {
        "training": {"gpus": 8, "replicas": "2..4", "min_runtime": "4h", "gpu_types": "H100"},
        "batch": {"flexible": "any", "deadline": "2d", "retries": 2, "resumable": False},
        "development": {"min_runtime": "30m", "timeout": "1h"},
        "huge": {"gpus": 16},
    },
    "budgets": [
        {"name": "open", "members": ["ann"]},
        {"name": "small", "cap": 1, "members": ["ann"]},
        {"name": "clinic", "regions": ["eu"], "children": [{"name": "scans"}, {"name": "notes"}], "members": ["eve"]},
        {"name": "navy", "regions": ["us"], "members": ["two"]},
        {"name": "bank", "regions": ["eu"], "members": ["two"]},
    ],
    "shared_account": "nobody",
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with contextlib.closing(Database(f"sqlite:///{tmp_path_factory.mktemp('site')}/db")) as database:
        migrate(database)
        mig = [{"profile": "3g.40gb", "part": 429}] * 4
        known = {"agent_id": "a", "address": "o1", "gpu_model": "H100", "virtual": True, "protocol": PROTOCOL_VERSION}
        hardware = Hardware(**known, gpus=2, millicpus=64_000, memory=2**39, mig=mig, storage_id="s")
        with database.writing() as session:
            seed(session, SiteFile.model_validate(SITE), None)
            session.add(NodeRow(name="o1", cluster="oslo", token_digest="t", hardware=hardware.model_dump()))
        with database.reading() as session:
            return SiteCache().inventory(session), SiteCache().budgets(session)


def admitted(site, who="ann", kind=None, **fields):
    spec = JobSpec.model_validate({"command": ["true"]} | ({"budget": "open"} if who == "ann" else {}) | fields)
    return admit(*site, UserRow(name=who, admin=who == "ann"), spec, NOW, kind)


def again(site, job, changes, now=NOW):
    return admit_again(*site, UserRow(name=job.owner, admin=True), job.spec, job.budget_id, changes, now).spec


def refusal(attempt):
    with pytest.raises((ProblemError, ValidationError)) as raised:
        attempt()
    if isinstance(raised.value, ProblemError):
        return raised.value.problem.field, str(raised.value)
    fault = faults(raised.value.errors())[0]
    return fault.field, f"{fault.sentence} {fault.remedy}"


@pytest.mark.parametrize(
    ("fields", "clusters"),
    [
        ({}, ["iowa"]),
        ({"gpu_types": ["H100"]}, ["iowa", "oslo"]),
        ({"regions": ["eu", "us"]}, ["paris", "oslo", "iowa"]),
        ({"labels": {"net": "ib"}}, ["paris"]),
        ({"clusters": ["oslo", "paris"], "gpu_types": ["H100"]}, ["oslo"]),
        ({"budget": "bank"}, ["paris"]),
        ({"mig": "3g.40gb"}, ["oslo"]),
        ({"require_same": "rack", "replicas": "2..64", "gpus": 8}, ["paris"]),
        ({"session": True, "gpus": 0}, ["desk"]),
        ({"session": True, "gpus": 0, "budget": "navy"}, ["iowa"]),
        ({"session": True, "mig": "3g.40gb"}, ["oslo"]),
    ],
    ids=str,
)
def test_clusters_follow_from_what_a_job_accepts(site, fields, clusters):
    assert admitted(site, **fields).spec["clusters"] == clusters


@pytest.mark.parametrize(
    ("fields", "field", "words"),
    [
        ({"regions": ["uss"]}, "regions", "no region 'uss'. Did you mean 'us'?"),
        ({"near": "mars"}, "near", "no region 'mars'"),
        ({"gpu_types": ["h100"]}, "gpu_types", "Did you mean 'H100'?"),
        ({"datasets": ["scan"]}, "datasets", "no dataset 'scan'"),
        ({"labels": {"colour": "red"}}, "labels", "no cluster label 'colour'"),
        ({"labels": {"net": "slow"}}, "labels", "No cluster has net=slow"),
        ({"prefer_same": "rak"}, "prefer_same", "no node label 'rak'"),
        ({"mig": "1g.10gb"}, "mig", "The site has 3g.40gb"),
        ({"class": "trainig"}, "class", "Did you mean 'training'?"),
        ({"class": "huge"}, "gpus", "Its gpus came from class huge"),
        ({"budget": "navy", "datasets": ["scans"]}, "regions", "budget navy allows us, and dataset scans allows eu"),
        ({"budget": "bank", "regions": ["us"], "min_runtime": "0"}, "regions", "bank allows eu, and the job allows us"),
        ({"budget": "bank", "clusters": ["iowa"]}, "regions", "iowa lies in us"),
        ({"budget": "bank", "clusters": ["iowa", "oslo"], "gpus": 8}, "gpus", "largest node in oslo has 2"),
        ({"mig": "3g.40gb", "clusters": ["iowa"]}, "mig", "No node in iowa has"),
        ({"mig": "3g.40gb", "replicas": 5}, "replicas", "for 4 such replicas"),
        ({"mig": "3g.40gb", "replicas": 3, "budget": "small"}, "gpus", "needs 1.29 GPUs"),
        ({"mig": "3g.40gb", "gpus": 2}, "mig", "in the place of GPUs"),
        ({"mig": "3g.40gb", "min_runtime": "9h"}, "min_runtime", "at most 8h"),
        ({"require_same": "row", "clusters": ["paris"]}, "require_same", "no node of paris has that label"),
        ({"require_same": "rack", "prefer_same": "rack"}, "prefer_same", "Keep one"),
        ({"replicas": "5..8", "gpus": 8}, "replicas", "for 4 such replicas"),
        ({"replicas": "2..8", "budget": "small"}, "gpus", "capped at 1"),
        ({"replicas": "8..2"}, "replicas", "the fewest, 8, is more than the most, 2"),
        ({"replicas": "2.."}, "replicas", "like 2..8"),
        ({"deadline": "2020-01-01T00:00:00Z"}, "deadline", "has passed"),
        ({"deadline": "0"}, "deadline", "has passed"),
        ({"deadline": "1h", "not_before": "2h"}, "deadline", "not to start before"),
        ({"deadline": "2030-01-01T00:00"}, "deadline", "names no time zone"),
        ({"deadline": "Friday"}, "deadline", "'Friday' is not a time"),
        ({"flexible": True, "session": True}, "flexible", "a session runs when"),
        ({"flexible": "cheapest", "regions": ["eu"]}, "flexible", "no `price` for paris or oslo"),
        ({"flexible": "cleanest"}, "flexible", "no `carbon` for iowa"),
        ({"service": True}, "service", "unknown field"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_job_that_could_never_run_is_told_why(site, fields, field, words):
    found, message = refusal(lambda: admitted(site, **fields))
    assert (found, words in message) == (field, True), message


def test_a_gang_must_fit_in_one_domain(site):
    inventory, budgets = site
    halves = {"paris": {"rack": inventory.domains["paris"]["rack"][:1] * 2}}
    gang = {"require_same": "rack", "gpus": 8, "replicas": 3}
    assert admitted(site, **gang).spec["clusters"] == ["paris"]
    _, message = refusal(lambda: admitted((inventory._replace(domains=halves), budgets), **gang))
    assert "3 x 8 GPUs in one rack, and the largest in paris holds 2" in message


def test_a_mig_job_is_stored_without_whole_gpus(site):
    assert admitted(site, mig="3G.40GB").spec.items() >= {"gpus": 0, "mig": "3g.40gb"}.items()


def test_a_free_job_is_no_way_round_the_regions_of_its_owners_budgets(site):
    job = admitted(site, "eve", min_runtime="0")
    assert (job.free, job.spec["budget"], job.spec["clusters"]) == (True, "clinic/notes", ["paris"])
    assert "clinic allows eu" in refusal(lambda: admitted(site, "eve", min_runtime="0", clusters=["iowa"]))[1]
    assert "Name one of bank, navy" in refusal(lambda: admitted(site, "two", min_runtime="0"))[1]
    assert admitted(site, min_runtime="0", budget=None).budget_id is None


def test_a_change_derives_the_clusters_again_unless_they_were_named(site):
    plain, named = admitted(site), admitted(site, clusters=["iowa", "paris"])
    assert again(site, plain, {"budget": "bank"})["clusters"] == ["paris"]
    assert again(site, plain, {"gpu_types": ["A100"]})["clusters"] == ["paris"]
    assert again(site, plain, {"priority": 1}) == plain.spec | {"priority": 1}
    assert "clusters_derived" not in again(site, plain, {"clusters": ["oslo"]})
    assert again(site, named, {"regions": ["eu"]})["clusters"] == ["iowa", "paris"]
    assert refusal(lambda: again(site, admitted(site, budget="bank"), {"clusters": ["iowa"]}))[0] == "regions"


def test_times_are_fixed_at_submission_and_dropped_once_they_have_passed(site):
    job, later = admitted(site, not_before="1h", deadline="1d", flexible=True), NOW + 2 * DAY
    assert job.spec["not_before"] == to_datetime(NOW + HOUR).isoformat()
    assert again(site, job, None) == job.spec
    assert not again(site, job, None, later).keys() & {"not_before", "deadline", "flexible"}
    assert again(site, job, {"priority": 1}, later)["deadline"] == job.spec["deadline"]
    assert again(site, job, {"deadline": "1h"}, later)["deadline"] == to_datetime(later + HOUR).isoformat()
    assert not again(site, job, {"deadline": "", "flexible": False}).keys() & {"deadline", "flexible"}
    assert refusal(lambda: again(site, job, {"estimate": "5"}))[0] == "estimate"


def test_a_services_replica_is_not_admitted_again(site):
    job = admitted(site)
    assert (
        "replica of a service" in refusal(lambda: again(site, job._replace(spec=job.spec | {"service": True}), None))[1]
    )


def test_a_class_fills_in_what_a_job_leaves_out(site):
    def stored(name, **fields):
        return admitted(site, job_class=name, **fields).spec

    wanted = {"class": "training", "gpus": 8, "min_replicas": 2, "replicas": 4, "min_runtime": "4h"}
    assert stored("training", min_runtime=None).items() >= wanted.items()
    assert stored("training", gpus=1, replicas=1).items() >= {"gpus": 1, "replicas": 1}.items()
    assert stored("training", mig="3g.40gb")["clusters"] == ["oslo"]
    assert stored("batch")["deadline"] == to_datetime(NOW + 2 * DAY).isoformat()
    assert (stored("batch")["resumable"], stored("batch", resumable=True)["resumable"]) == (False, True)
    assert "flexible" not in stored("batch", flexible=False)
    assert "flexible" not in again(site, admitted(site, job_class="batch"), {"flexible": "no"})
    assert stored("inference") == admitted(site).spec | {"class": "inference"}


def test_a_class_is_implied_only_where_it_is_configured(site):
    session = admitted(site, session=True)
    assert (session.job_class, session.spec["min_runtime"], session.spec["timeout"]) == ("development", "30m", None)
    assert admitted(site, kind="sweep").job_class is None


def test_classes_survive_being_stored_and_being_read_from_the_api():
    settings = SiteSettings.model_validate({"classes": {"a": None, "b": {"memory": "8G", "deadline": "2d"}}})
    for written in (settings.as_written(), settings.model_dump(mode="json")):
        assert SiteSettings.model_validate(written).as_written()["classes"] == {
            "a": {},
            "b": {"memory": "8GiB", "deadline": "2d"},
        }


@pytest.mark.parametrize(
    ("settings", "field"),
    [
        ({"classes": {"a": {"command": ["x"]}}}, "classes.a.command"),
        ({"classes": {"a": {"timeout": "0"}}}, "classes.a.timeout"),
        ({"classes": {"a": {"deadline": "2030-01-01T00:00Z"}}}, "classes.a.deadline"),
        ({"classes": {"a": {"regions": "mars"}}}, "classes.a.regions"),
        ({"classes": {"a": {"near": "mars"}}}, "classes.a.near"),
        ({"classes": {"a": {"labels": {"nte": "ib"}}}}, "classes.a.labels"),
        ({"classes": {"a": {"prefer_same": "rakc"}}}, "classes.a.prefer_same"),
        ({"admission": [{"class": "bach", "jobs": 1}]}, "admission[0].class"),
        ({"admission": [{"budget": "opn", "jobs": 1}]}, "admission[0].budget"),
        ({"admission": [{"class": "batch"}]}, "admission[0]"),
        ({"admission": [{"jobs": 1}]}, "admission[0]"),
    ],
)
def test_a_mistake_in_a_class_or_a_limit_is_named(settings, field):
    assert refusal(lambda: SiteFile.model_validate(SITE | settings))[0] == field


def test_a_file_may_give_a_local_time():
    spec = JobFile.model_validate({"command": "true", "Deadline": "2030-01-01 17:00"}, context=FROM_FILE)
    assert re.fullmatch(r"2030-01-01T17:00:00[+-]\d\d:\d\d", spec.model_dump(mode="json")["deadline"])


@pytest.mark.parametrize(
    ("fields", "clusters"),
    [
        ({"nodelist": "o1"}, ["oslo"]),
        ({"nodelist": "o1", "clusters": ["iowa", "oslo"]}, ["iowa", "oslo"]),
        ({"nodelist": "o1", "gpu_types": ["H100"]}, ["oslo"]),
        ({"exclude": "o1"}, ["iowa"]),
    ],
)
def test_clusters_follow_from_a_nodelist(site, fields, clusters):
    job = admitted(site, **fields)
    assert job.spec["clusters"] == again(site, job, None)["clusters"] == clusters


@pytest.mark.parametrize(
    ("fields", "field", "words"),
    [
        ({"nodelist": "o01"}, "nodelist", "There is no node 'o01'. Did you mean 'o1'?"),
        ({"exclude": "o[1-2]"}, "exclude", "There is no node 'o2'."),
        ({"nodelist": "o1", "exclude": "o1"}, "exclude", "Every node of its nodelist is excluded."),
        ({"nodelist": "o1", "clusters": ["iowa"]}, "clusters", "has nodes of oslo, and none of iowa."),
        (
            {"exclude": "o1", "clusters": ["oslo"]},
            "clusters",
            "No node of oslo is left for a job that needs 1 GPU (not",
        ),
        ({"nodelist": "o1", "gpus": 4, "clusters": ["iowa", "oslo"]}, "gpus", "that it may use has 2."),
        ({"nodelist": "o1", "gpus": 2, "replicas": 2}, "replicas", "2 x 2 GPUs (only on o1)"),
        ({"nodelist": "o1", "regions": ["us"]}, "regions", "oslo lies in eu"),
        ({"exclude": "o1", "require_same": "row", "clusters": ["iowa", "oslo"]}, "require_same", "holds 0 such"),
    ],
)
def test_a_job_that_its_node_lists_leave_no_place_is_refused(site, fields, field, words):
    found, said = refusal(lambda: admitted(site, **fields))
    assert (found, words in said) == (field, True), said


def test_a_job_runs_again_though_a_node_that_it_excludes_has_been_removed(site):
    job = admitted(site, exclude="o1")
    assert again(site, job._replace(spec=job.spec | {"exclude": ["gone"]}), None)["exclude"] == ["gone"]
