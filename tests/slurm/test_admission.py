"""What a request in Slurm's terms becomes, on a site with a `slurm:` section and on one without."""

import contextlib
import random
from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from allot_api.admission.admit import admit
from allot_api.admission.limits import Limiter
from allot_api.admission.slurm.changed_jobs import with_record_in_step
from allot_api.admission.slurm.names import SiteNames
from allot_api.infra.site_cache import SiteCache
from allot_protocol.base.fields import FROM_FILE
from allot_protocol.base.problems import ProblemError, faults
from allot_protocol.base.units import parse_duration
from allot_protocol.jobs.specs import JobSpec
from allot_protocol.models.nodes import PROTOCOL_VERSION, Hardware
from allot_protocol.settings.site import SiteFile
from allot_protocol.slurm import refusals
from allot_protocol.slurm.layout import compressed, expanded
from allot_store.budget_edits import with_budget_ids, with_budget_paths
from allot_store.db.database import Database
from allot_store.schema import migrate
from allot_store.seed import seed
from allot_store.tables import JobRow, OutboxRow
from allot_store.tables.api import NodeRow, UserRow

NOW = 1_800_000_000_000
PLAIN = {
    "clusters": [
        {"name": "hopper", "region": "us", "gpu_type": "H100", "labels": {"net": "ib", "nvlink": "true"}},
        {"name": "ampere", "region": "eu", "gpu_type": "A100 80GB", "labels": {"net": "ib"}},
        {"name": "desk", "region": "eu", "nodes": 2, "gpus_per_node": 0},
    ],
    "classes": {"scavenger": {"min_runtime": "0"}, "debug": {"min_runtime": "15m"}},
    "budgets": [
        {
            "name": "lab",
            "children": [
                {"name": "vision", "members": ["ann", "two"]},
                {"name": "speech", "members": ["two"]},
                {"name": "misc"},
            ],
        },
        {"name": "other", "children": [{"name": "misc"}]},
        {"name": "clinic", "regions": ["eu"], "members": ["eve", "both"]},
        {"name": "open", "members": ["both"]},
    ],
    "shared_account": "nobody",
}
MAPPED = PLAIN | {
    "notifications": {"mail_domains": ["lab.example"]},
    "slurm": {
        "cluster_name": "old",
        "accounts": {"cv": "lab/vision"},
        "default_accounts": {"two": "speech"},
        "partitions": {
            "short": {"clusters": "ampere", "default_time": "1:00:00", "max_time": "4h", "qos": "quick"},
            "gpu": ["hopper", "ampere"],
        },
        "default_partition": "gpu",
        "qos": {"quick": "debug", "high": None},
        "features": {"ampere": "A100 80GB", "fast": {"labels": {"nvlink": "true"}}, "avx2": {}},
        "gres_types": {"slice": {"mig": "3g.40gb"}},
        "ignored_gres": ["scratch"],
        "def_mem_per_cpu": "2G",
    },
}


def made(folder, settings, more=()):
    with contextlib.closing(Database(f"sqlite:///{folder}/db")) as database:
        migrate(database)
        known = {"agent_id": "a", "address": "a", "gpu_model": "G", "virtual": True, "protocol": PROTOCOL_VERSION}
        known |= {"millicpus": 64_000, "memory": 256 * 2**30, "storage_id": "s"}
        nodes = {f"h{n}": ("hopper", Hardware(**known, gpus=8)) for n in range(1, 5)}
        nodes["a1"] = "ampere", Hardware(**known, gpus=4, mig=[{"profile": "3g.40gb", "part": 429}] * 2)
        nodes |= {name: ("hopper", Hardware(**known, gpus=gpus)) for name, gpus in more}
        with database.writing() as session:
            seed(session, SiteFile.model_validate(settings, context=FROM_FILE), None)
            for name, (cluster, hardware) in nodes.items():
                session.add(NodeRow(name=name, cluster=cluster, token_digest=name, hardware=hardware.model_dump()))
        with database.reading() as session:
            return SiteCache().inventory(session), SiteCache().budgets(session)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return made(tmp_path_factory.mktemp("plain"), PLAIN)


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    return made(tmp_path_factory.mktemp("mapped"), MAPPED)


def admitted(site, who="ann", job=(), kind=None, **record):
    """Returns the stored spec, with the fields of its record beside the others, and its notices as one text."""
    spec = JobSpec.model_validate({"command": ["job.sh"], "slurm": record, **dict(job)})
    stored = admit(*site, UserRow(name=who), spec, NOW, kind).spec
    return stored["slurm"] | stored | {"notices": " ".join(stored["slurm"].get("notices", ()))}


def record_of(options):
    pairs = (each.partition("=") for each in options.split())
    return {name: int(value) if value.isdecimal() and "gpus" not in name else value for name, _, value in pairs}


@pytest.mark.parametrize(
    ("options", "layout", "gpus", "cpus", "memory"),
    [
        ("", "1", 0, None, None),
        ("ntasks=4", "4", 0, 4, None),
        ("nodes=2 ntasks=5 cpus_per_task=2 mem_per_cpu=1024", "3,2", 0, 6, "6GiB"),
        ("nodes=3 ntasks_per_node=2", "2(x3)", 0, 2, None),
        ("ntasks=7 ntasks_per_node=3", "3,2(x2)", 0, 3, None),
        ("ntasks=130", "44,43(x2)", 0, 44, None),
        ("ntasks=4 mem_per_cpu=102400", "2(x2)", 0, 2, "200GiB"),
        ("nodes=3 ntasks=2", "1(x2)", 0, None, None),
        ("ntasks=4 cpus_per_task=2 overcommit=yes", "4", 0, 2, None),
        ("mincpus=4", "4", 0, 4, None),
        ("gres=gpu", "1", 1, None, None),
        ("gres=gpu:h100:4 ntasks_per_node=4 mem=0", "4", 4, None, "256GiB"),
        ("gres=gpu:1 ntasks=16", "16", 1, 16, None),
        ("gres=gpu:1 gpus_per_node=2", "1", 1, None, None),
        ("gres=gpu:0", "1", 0, None, None),
        ("gpus=10", "1(x2)", 5, None, None),
        ("gpus=4 gpus_per_node=2", "1(x2)", 2, None, None),
        ("gpus=2 gpus_per_task=1", "2", 2, None, None),
        ("ntasks=16 gpus_per_task=1 cpus_per_task=8", "8(x2)", 8, 64, None),
        ("nodes=2 ntasks_per_node=2 gpus_per_task=2", "2(x2)", 4, None, None),
        ("gres=gpu:2 ntasks_per_gpu=2", "4", 2, None, None),
        ("ntasks=4 ntasks_per_gpu=2", "4", 2, None, None),
        ("gpus=2 cpus_per_gpu=3 mem_per_gpu=1024", "6", 2, 6, "2GiB"),
        ("nodes=2 exclusive=yes gres=gpu:1 cpus_per_task=4", "16(x2)", 8, None, None),
        ("exclusive=yes ntasks=2 mem=0", "2", 8, None, None),
    ],
)
def test_each_node_of_the_request_becomes_a_replica(plain, options, layout, gpus, cpus, memory):
    job = admitted(plain, **record_of(options))
    assert (job["task_layout"], job["gpus"], job["cpus"], job["memory"]) == (layout, gpus, cpus, memory)
    assert job["replicas"] == len(expanded(layout))
    assert job.get("one_per_node", False) == (job["replicas"] > 1)


def test_ranges_lists_uneven_gpus_and_mig(plain, mapped):
    elastic = admitted(plain, nodes=2, max_nodes=4, ntasks_per_node=2)
    assert (elastic["min_replicas"], elastic["replicas"], elastic["task_layout"]) == (2, 4, "2(x4)")
    assert admitted(plain, job={"nodelist": "h[1-3]"})["replicas"] == 3
    assert "charged for 4 GPUs, and not for 3" in admitted(plain, nodes=2, gpus="3")["notices"]
    for site, name in ((plain, "3g.40gb"), (plain, "nvidia_a100_3g.40gb"), (mapped, "slice")):
        sliced = admitted(site, gres=f"gpu:{name}:1")
        assert (sliced["mig"], sliced["gpus"], sliced["clusters"][-1]) == ("3g.40gb", 0, "ampere")


def test_any_geometry_is_refused_or_holds_all_that_was_asked_for(plain):
    chance, accepted, words = random.Random(7), 0, set()
    counts = ("nodes", "max_nodes", "ntasks", "ntasks_per_node", "ntasks_per_gpu", "cpus_per_task", "cpus_per_gpu")
    for _ in range(1500):
        asked = {name: chance.choice([1, 2, 3, 4, 8, 20]) for name in counts if chance.random() < 0.25}
        gpus = {name: chance.choice([1, 2, 4, 12]) for name in ("gpus", "gpus_per_node", "gpus_per_task")}
        gpus = {name: number for name, number in gpus.items() if chance.random() < 0.3}
        try:
            job = admitted(plain, **asked, **{name: str(number) for name, number in gpus.items()})
        except ProblemError as refusal:
            words.add(refusal.cause.partition(". ")[0])
            continue
        accepted, tasks = accepted + 1, expanded(job["task_layout"])
        assert compressed(tasks) == job["task_layout"]
        assert min(tasks) >= max(1, max(tasks) - 1), (asked, gpus)
        assert sum(tasks) == asked.get("ntasks", sum(tasks))
        assert max(tasks) <= asked.get("ntasks_per_node", 1000)
        assert job["replicas"] <= asked.get("max_nodes", asked.get("nodes", 4096)), (asked, gpus)
        assert job["gpus"] * job["replicas"] >= gpus.get("gpus", 0), (asked, gpus)
        assert job["gpus"] >= max(gpus.get("gpus_per_node", 0), gpus.get("gpus_per_task", 0) * max(tasks)), (
            asked,
            gpus,
        )
        assert (job["cpus"] or 64) >= max(tasks) * asked.get("cpus_per_task", 1), (asked, gpus)
    assert accepted > 500
    assert words == {refusals.GRES, refusals.HARDWARE, refusals.NODE_COUNT}


@pytest.mark.parametrize(
    ("options", "partition", "clusters"),
    [
        ("", "hopper", ["hopper"]),
        ("partition=ampere,hopper", "ampere,hopper", ["ampere", "hopper"]),
        ("gres=gpu:A100:1", "ampere", ["ampere"]),
        ("constraint=a100_80gb", "ampere", ["ampere"]),
        ("partition=hopper,ampere constraint=[A100|h100]", "hopper,ampere", ["hopper", "ampere"]),
        ("partition=hopper,ampere constraint=(a100|h100)&nvlink*2", "hopper", ["hopper"]),
        ("partition=hopper,ampere constraint=ib,!nvlink", "ampere", ["ampere"]),
        ("constraint=net=ib", "hopper", ["hopper"]),
    ],
)
def test_allots_own_names_need_no_mapping(plain, options, partition, clusters):
    job = admitted(plain, **record_of(options))
    assert (job["partition"], job["clusters"]) == (partition, clusters)


def test_the_sites_old_names_stand_for_its_new_ones(mapped):
    job = admitted(mapped, account="CV", constraint="fast&avx2", gres="gpu:1,scratch:10G", cpus_per_task=4, qos="high")
    assert (job["budget"], job["partition"], job["clusters"], job["memory"]) == (
        "lab/vision",
        "gpu",
        ["hopper"],
        "8GiB",
    )
    assert job["cluster_name"] == "old"
    assert "class" not in job
    assert "does not count scratch" in job["notices"]
    short = admitted(mapped, partition="short")
    assert [short[name] for name in ("account", "qos", "class", "time_limit")] == ["cv", "quick", "debug", "1h"]
    assert admitted(mapped, partition="short,gpu", time_seconds=5 * 3600)["partition"] == "gpu"
    assert admitted(mapped, partition="short", time_seconds=9 * 3600, time_min_seconds=3600)["time_limit"] == "4h"
    names = SiteNames(*mapped).view(UserRow(name="two"))
    assert [(each.name, each.is_default) for each in names.partitions] == [("short", 0), ("gpu", 1), ("desk", 0)]
    assert [each.name for each in names.accounts][:6] == ["clinic", "lab", "lab/misc", "speech", "cv", "open"]
    assert (names.default_account, names.features["ib"]) == ("speech", ["hopper", "ampere"])


def test_who_pays_for_a_job_that_names_no_leaf(plain, mapped):
    assert [admitted(plain, account=name)["budget"] for name in (None, "Vision", "lab", "lab/vision")] == [
        "lab/vision"
    ] * 4
    guessed, chosen = admitted(plain, "two"), admitted(mapped, "two")
    assert f"charged to {guessed['budget']}" in guessed["notices"]
    assert "speech" in guessed["notices"]
    assert (chosen["budget"], chosen["notices"]) == ("lab/speech", "")
    assert admitted(plain, "eve", gres="gpu:1")["clusters"] == ["ampere"]
    free = admitted(plain, "stranger")
    assert (free["budget"], free["min_runtime"]) == (None, "0s")
    assert "no budget" in free["notices"]


@pytest.mark.parametrize(
    ("options", "limit", "protection", "notice"),
    [
        ("", None, "8h", ""),
        ("time_seconds=600", "10m", "10m", ""),
        ("time_seconds=86400", "1d", "8h", "protected for 8h of its 1d. After that it may be requeued"),
        ("time_seconds=0", None, "8h", "protected for 8h. After that"),
        ("time_seconds=86400 partition=desk", "1d", "1d", ""),
        ("time_seconds=7200 time_min_seconds=600", "2h", "10m", "protected for 10m of its 2h"),
        ("qos=debug", None, "15m", ""),
        ("qos=debug time_seconds=3600", "1h", "1h", ""),
        ("qos=scavenger time_seconds=3600", "1h", "0s", "may be requeued at any time"),
    ],
)
def test_a_job_is_protected_for_as_much_of_its_time_as_the_site_allows(plain, options, limit, protection, notice):
    job = admitted(plain, **record_of(options))
    assert (job.get("time_limit"), job["min_runtime"]) == (limit, protection)
    assert notice in job["notices"]
    assert bool(notice) == bool(job["notices"])


def test_no_requeue_gains_no_protection_and_a_warning_signal_gets_its_grace(plain):
    job = admitted(plain, job={"resumable": False}, time_seconds=86400, signal=10, signal_seconds=90)
    assert (job["min_runtime"], job["grace"]) == ("8h", "2m")
    assert "stopped for good" in job["notices"]
    assert "--signal" not in job["notices"]
    late = admitted(plain, signal=10, signal_seconds=900)
    assert (late["grace"], "comes only 5m ahead, and not 15m" in late["notices"]) == ("5m", True)
    assert "only 1m ahead" in admitted(plain, signal=10, signal_seconds=90, qos="scavenger")["notices"]
    assert admitted(plain, signal=10, signal_seconds=900, time_seconds=3600)["notices"] == ""


@pytest.mark.parametrize(
    ("options", "notice"),
    [
        ("gres=gpu:1 mem=0", "memory that it is charged for 8 GPUs on each node, though it gets 1."),
        ("gres=gpu:2 cpus_per_task=32", "CPUs that it is charged for 4 GPUs on each node, though it gets 2."),
        ("ntasks=32", "charged for 4 GPUs on each node, though it gets 0."),
        ("gres=gpu:1 cpus_per_task=12", ""),
        ("gres=gpu:8 mem=0", ""),
        ("gres=gpu:1 exclusive=yes", ""),
    ],
)
def test_a_job_is_told_if_it_costs_much_more_than_its_gpus(plain, options, notice):
    notices = admitted(plain, **record_of(options))["notices"]
    assert (notice in notices, bool(notices)) == (True, bool(notice))


def test_an_exclusive_job_sees_all_the_gpus_of_the_nodes_that_it_may_get(tmp_path, mapped):
    mixed = made(tmp_path, PLAIN, [("c1", 0), ("c2", 0)])
    small = admitted(mixed, exclusive=True)
    assert (small["gpus"], small["exclude"]) == (0, ["h1", "h2", "h3", "h4"])
    assert "only on those with 0 GPUs" in small["notices"]
    for options in ({"gres": "gpu:1"}, {"nodes": 3}):
        large = admitted(mixed, exclusive=True, **options)
        assert (large["gpus"], large.get("exclude")) == (8, None)
    with pytest.raises(ProblemError, match="equally many GPUs"):
        admitted(mixed, exclusive=True, nodes=5)
    in_either = admitted(mapped, exclusive=True, gres="gpu:1")
    assert (in_either["gpus"], in_either["clusters"]) == (4, ["ampere"])


def test_no_change_takes_a_job_past_its_partitions_time(mapped):
    def changed(changes, **record):
        spec = admitted(mapped, **record)
        limit = parse_duration(spec["time_limit"])
        job = SimpleNamespace(**spec | {"time_limit": limit, "waiting": True})
        return with_record_in_step(*mapped, job, spec | changes)["slurm"]["time_seconds"]

    assert changed({"time_limit": "4h"}, partition="short") == 4 * 3600
    assert changed({"time_limit": "30d"}, partition="short,gpu", time_seconds=60) == 30 * 86400
    for limit in ("30d", None):
        with pytest.raises(ProblemError, match="short may run for at most 4h"):
            changed({"time_limit": limit}, partition="short", time_seconds=600, time_min_seconds=60)


def test_an_admission_limit_counts_all_the_gpus_of_an_exclusive_jobs_nodes(tmp_path):
    inventory, budgets = made(tmp_path, PLAIN | {"admission": [{"budget": "lab", "gpus": 12}]})
    spec = JobSpec(command=["true"], gpus=1, exclusive=True, clusters=["hopper"])
    job = admit(inventory, budgets, UserRow(name="ann"), spec, NOW, None)
    with contextlib.closing(Database(f"sqlite:///{tmp_path}/db")) as database, database.writing() as session:
        Limiter(session, inventory, budgets, NOW).take([job])
        session.add(JobRow(id=1, owner="ann", budget_id=job.budget_id, free=False, spec=job.spec, submitted_at=NOW))
        session.add(OutboxRow(topic="scheduler", job_id=1, details={}))
        session.flush()
        with pytest.raises(ProblemError, match="ask for 8 GPUs"):
            Limiter(session, inventory, budgets, NOW).take([job])


def test_mail_is_sent_or_its_owner_is_told_why_not(plain, mapped):
    def mail(site, types, user=None, kind=None):
        job = admitted(site, kind=kind, mail_type=types, mail_user=user)
        return job.get("notify"), job.get("notify_on"), job["notices"]

    assert mail(mapped, ["END"]) == (["ann@lab.example"], ["finished", "failed"], "")
    assert mail(mapped, ["NONE"], "bob") == mail(plain, [], "bob") == (None, None, "")
    *sent, notice = mail(mapped, ["BEGIN"], "bob,bob@home.example")
    assert sent == [["bob@lab.example"], ["started"]]
    assert "No mail is sent to bob@home.example" in notice
    *sent, notice = mail(mapped, ["ALL"], kind="sweep")
    assert sent == [["ann@lab.example"], ["finished", "failed"]]
    assert "only when all of it has ended" in notice
    assert "this site sends none" in mail(plain, ["ALL"])[2]
    assert "not a whole address" in mail(mapped, ["ALL"], "https://hooks.example/x")[2]


@pytest.mark.parametrize(
    ("options", "words", "detail"),
    [
        ("partition=gpus", refusals.PARTITION, "Did you mean 'gpu'? The site has short, gpu, desk."),
        ("account=nope", refusals.ACCOUNT, "You may use cv."),
        ("account=misc", refusals.ACCOUNT, "several budgets have that name"),
        ("account=speech", refusals.ACCOUNT, "not a member of speech"),
        ("qos=low", refusals.QOS, "The site has quick, high, normal"),
        ("constraint=v100", refusals.FEATURE, "The site has h100"),
        *((f"constraint={text}", refusals.FEATURE, "cannot be read") for text in ("ib|", "(ib", "ib)", "*2", "(" * 99)),
        ("constraint=fast&ampere", refusals.HARDWARE, "No node of the site"),
        ("partition=short constraint=fast", refusals.HARDWARE, "Use --partition with gpu."),
        ("gres=gpu:v100:1", refusals.GRES, "There is no GPU type 'v100'"),
        ("gres=mps:50", refusals.GRES, "no 'mps'"),
        ("gres=gpu:a100:1,gpu:h100:1", refusals.GRES, "of one type"),
        ("gres=gpu:slice:2", refusals.GRES, "one on each"),
        ("gpus=3 gpus_per_node=2", refusals.GRES, "do not come to --gpus=3"),
        ("nodes=2 gpus=1", refusals.GRES, "leaves some"),
        ("mem_per_gpu=1024", refusals.GRES, "asks for no GPU"),
        ("gres=gpu:9", refusals.HARDWARE, "Each node needs 9 GPUs"),
        ("cpus_per_task=100", refusals.HARDWARE, "has 64"),
        ("nodes=1 ntasks=5 ntasks_per_node=2", refusals.HARDWARE, "need 3 nodes"),
        ("nodes=5 gres=gpu:8", refusals.NODE_COUNT, "4 such nodes"),
        ("partition=short time_seconds=0", refusals.TIME, "at most 4h"),
        ("time_seconds=60 time_min_seconds=120", refusals.TIME_MIN, "longer than --time"),
    ],
)
def test_a_refusal_has_slurms_words_and_the_way_out(mapped, options, words, detail):
    with pytest.raises(ProblemError) as refusal:
        admitted(mapped, **record_of(options))
    assert str(refusal.value).startswith(f"{words}. ")
    assert detail in str(refusal.value)
    assert "replica" not in str(refusal.value)


def test_a_budget_that_is_fixed_must_be_the_users_and_lie_in_the_account(plain):
    assert admitted(plain, "two", job={"budget": "lab/vision"}, account="lab")["budget"] == "lab/vision"
    for who, account, words in (("two", "speech", "not yours within speech"), ("eve", None, "not a member")):
        with pytest.raises(ProblemError, match=words):
            admitted(plain, who, job={"budget": "lab/vision"}, account=account)


def test_no_budget_is_guessed_where_one_has_regions(plain):
    with pytest.raises(ProblemError, match="Give --account one of clinic, open"):
        admitted(plain, "both")


def test_what_admission_settles_cannot_be_submitted(plain):
    job = admitted(plain, job={"gpus": 8, "replicas": 3}, array_job_id="7", task_layout="99", cluster_name="other")
    assert (job["gpus"], job["task_layout"], job["cluster_name"], job.get("array_job_id")) == (0, "1", "allot", None)


@pytest.mark.parametrize(
    ("section", "field", "cause"),
    [
        ({"partitions": {"gpu": "hoper"}}, "slurm.partitions.gpu", "no cluster 'hoper'"),
        ({"partitions": {"gpu": {"qos": "x"}}}, "slurm.partitions.gpu.qos", "no QOS 'x'"),
        ({"partitions": {"p": {"default_time": "2h", "max_time": "1h"}}}, "slurm.partitions.p.default_time", "longer"),
        ({"default_partition": "gpu"}, "slurm.default_partition", "no partition 'gpu'"),
        ({"accounts": {"cv": "vision"}}, "slurm.accounts.cv", "no budget 'vision'"),
        ({"qos": {"high": "urgent"}}, "slurm.qos.high", "no class 'urgent'"),
        ({"qos": {"high": None, "High": None}}, "slurm.qos.High", "letter case"),
        ({"features": {"volta": "V100"}}, "slurm.features.volta", "no GPU type 'V100'"),
        ({"features": {"eth": {"labels": {"net": "eth"}}}}, "slurm.features.eth", "no cluster has all"),
        ({"mail_domain": "lab.example"}, "slurm.mail_domain", "no mail may be sent"),
    ],
)
def test_a_mapping_to_nothing_is_refused(section, field, cause):
    with pytest.raises(ValidationError) as refusal:
        SiteFile.model_validate(PLAIN | {"slurm": section}, context=FROM_FILE)
    fault = faults(refusal.value.errors())[0]
    assert fault.field == field
    assert cause in fault.cause


def test_accounts_are_stored_by_id_so_that_they_outlast_a_rename(mapped):
    inventory, budgets = mapped
    assert inventory.settings.slurm.accounts == {"cv": budgets.by_path["lab/vision"]}
    shown = with_budget_paths(inventory.settings, budgets)
    assert (shown.slurm.accounts, shown.slurm.default_accounts) == ({"cv": "lab/vision"}, {"two": "lab/speech"})
    assert with_budget_ids(shown, budgets) == inventory.settings
