"""Several clusters: overflow, failover, residency and preferences."""

from datetime import UTC, datetime

import pytest

from allot_core.admission.feasibility import InadmissibleError
from allot_core.admission.residency import accepted_clusters, rules_for
from allot_core.base.geography import Wishes
from allot_core.base.policy import HOUR, MINUTE, SECOND
from allot_core.base.series import Series
from allot_core.explain.alternatives import find_alternatives
from allot_core.lifecycle import node_lifecycle, requests
from tests.core.lab import START, Lab

BOTH = ("main", "far")


def two_regions(main=(), far=(), **places):
    """n1 is in Europe, and n2 in America."""
    clusters = {"main": {"region": "eu", **dict(main)}, "far": {"region": "us", **dict(far)}}
    return Lab(nodes={"main": 1, "far": 1}, places={"clusters": clusters, **places})


def where(site, name):
    return [attempt.cluster for attempt in site.attempts_of(name)]


def lose(site, node):
    """It reports once more, and never again."""
    node_lifecycle.node_reported(site.site, site.site.nodes[node], site.now)


def test_a_job_runs_at_home_and_overflows_only_when_that_is_full():
    site = two_regions()
    for name in ("first", "second", "third"):
        site.submit(name, gpus=8, clusters=("far", "main"))
    assert [where(site, name) for name in ("first", "second", "third")] == [["far"], ["main"], []]
    assert "It would rather have run on far, which had no room." in site.jobs["second"].attempt.reason


def test_a_job_that_one_cluster_promised_a_start_takes_a_free_jobs_gpus_in_another_at_once():
    site = two_regions()
    site.running("protected", gpus=8, protected_for=4 * HOUR, on=["n1"])
    site.running("filler", budget=None, gpus=8, on=["n2"], clusters=("far",))
    assert site.submit("job", gpus=8, clusters=BOTH).stopped == {"filler"}
    site.run(MINUTE)
    assert where(site, "job") == ["far"]


def test_a_free_job_in_another_cluster_gives_way_before_charged_work_at_home():
    site = two_regions()
    site.running("charged", gpus=8, on=["n1"])
    site.running("filler", budget=None, gpus=8, on=["n2"], clusters=("far",))
    site.queue("job", gpus=8, clusters=BOTH)
    assert (site.run(MINUTE).stops, where(site, "job")) == (["filler"], ["far"])


def test_work_fails_over_when_a_region_is_lost_unless_it_must_stay():
    site = two_regions()
    site.submit("anywhere", gpus=4, clusters=BOTH)
    site.submit("resident", gpus=4, clusters=BOTH, regions=("eu",))
    lose(site, "n1")
    site.run(HOUR)
    assert (where(site, "anywhere"), where(site, "resident")) == (["main", "far"], ["main"])
    assert site.why("resident")[0] == "nodes_down"
    assert [way.change for way in find_alternatives(site.site, site.jobs["resident"], site.now)] == []


def test_a_budget_that_gains_regions_loses_its_promise_and_moves_its_job_when_protection_ends():
    site = two_regions()
    site.running("holder", gpus=4, protected_for=2 * HOUR, on=["n2"], clusters=("far",))
    site.submit("running", gpus=4, clusters=("far", "main"))
    site.submit("promised", gpus=8, clusters=("far",), priority=1)
    assert site.jobs["promised"].promise
    assert site.edit("under", regions=("eu",)).withdrawals == ["promised"]
    assert site.why("promised") == (
        "residency",
        "No cluster is left: budget under allows eu, but far lies in us. "
        "`allot change promised` gives it other clusters.",
    )
    assert site.run(HOUR - SECOND).stops == []
    site.run(MINUTE)
    assert where(site, "running") == ["far", "main"]
    site.edit("under", regions=())
    site.run(2 * HOUR)
    assert where(site, "promised") == ["far"]


def test_a_free_job_is_bound_by_the_budget_that_it_names():
    site = two_regions()
    site.edit("under", regions=("eu",))
    site.submit("free", budget=None, clusters=("far", "main"), sponsor="under")
    assert where(site, "free") == ["main"]


def test_a_job_that_moves_to_another_budget_takes_on_its_regions():
    site = two_regions()
    site.edit("under", regions=("eu",))
    site.submit("job", "over", clusters=("far", "main"))
    requests.move_job(site.site, site.jobs["job"], "under", site.now)
    site.run(2 * HOUR)
    assert where(site, "job") == ["far", "main"]


def accepted(site, named=(), gpu_types=(), budget="under", **wishes):
    geography = site.site.geography
    rules = rules_for(geography, site.site.tree, budget, Wishes(**wishes))
    return accepted_clusters(geography, rules, Wishes(**wishes), named, gpu_types, {})


def test_what_a_job_accepts():
    site = two_regions({"gpu_type": "H100"}, {"gpu_type": "A100"})
    assert accepted(site) == ["main"]
    assert accepted(site, gpu_types=["A100"]) == ["far"]
    assert accepted(site, regions=("us", "eu")) == ["far", "main"]
    site.edit("under", regions=("us",))
    assert accepted(site) == ["far"]


def test_rules_that_clash_are_named():
    site = two_regions(datasets=[{"name": "scans", "regions": ["eu"]}])
    site.edit("under", regions=("us",))
    with pytest.raises(InadmissibleError, match="budget under allows us, and dataset scans allows eu"):
        accepted(site, datasets=("scans",))


def test_a_cluster_whose_logs_would_leave_the_region_is_not_permitted():
    with pytest.raises(InadmissibleError, match="the job allows eu, but main keeps logs and checkpoints in us"):
        accepted(two_regions(store_region="us"), regions=("eu",))
    with_its_own = two_regions(store_region="us", regions=[{"name": "eu", "store": "/mnt/eu"}])
    assert accepted(with_its_own, regions=("eu",)) == ["main"]


PLACES = [{"name": "eu", "latitude": 50, "longitude": 9}, {"name": "us", "latitude": 39, "longitude": -77}]


@pytest.mark.parametrize(
    ("places", "wishes", "said"),
    [
        (
            {"far": {"datasets": ["web"]}, "datasets": [{"name": "web", "size": "900G"}]},
            {"datasets": ("web",)},
            "900 GiB to copy",
        ),
        ({"regions": PLACES}, {"near": "us"}, "6,546 km from its user"),
        ({"main": {"price": 3}, "far": {"price": 2}, "placement": {"weights": {"price": 1}}}, {}, "a price of 3.00"),
        (
            {
                "main": {"carbon": 400, "watts_per_gpu": 1000},
                "far": {"carbon": 100, "watts_per_gpu": 1000},
                "placement": {"weights": {"carbon": 1}},
            },
            {},
            "0.4 kg of CO2",
        ),
    ],
)
def test_each_preference_outweighs_the_order_of_the_clusters(places, wishes, said):
    site = two_regions(**places)
    site.submit("job", clusters=BOTH, **wishes)
    assert where(site, "job") == ["far"]
    assert f"main (no wait, {said})" in site.jobs["job"].itinerary.reason


def test_prices_move_no_job_until_they_are_given_a_weight():
    site = two_regions({"price": 3}, {"price": 2})
    site.submit("job", clusters=BOTH)
    assert (where(site, "job"), site.jobs["job"].itinerary) == (["main"], None)


def near_its_data(size):
    """Copying 450 GiB takes an hour. The cluster that has the data is full."""
    site = two_regions({"datasets": ["web"]}, datasets=[{"name": "web", "size": size}])
    site.running("holder", "under", gpus=8, protected_for=7 * HOUR, on=["n1"])
    site.submit("job", gpus=8, clusters=BOTH, datasets=("web",))
    return site


def test_a_job_goes_at_once_where_the_copy_is_shorter_than_the_wait():
    assert where(near_its_data("100G"), "job") == ["far"]


def test_it_waits_for_its_data_but_no_longer_than_the_copy_would_take():
    site = near_its_data("1350G")
    site.run(4 * HOUR)
    assert [(each.cluster, each.started_at - START) for each in site.attempts_of("job")] == [("far", 3 * HOUR)]


def test_it_stops_waiting_for_a_cluster_that_is_lost():
    site = near_its_data("1350G")
    lose(site, "n1")
    site.run(MINUTE)
    assert where(site, "job") == ["far"]


def test_a_resumed_job_stays_near_its_checkpoint():
    site = two_regions(placement={})
    site.running("holder", "under", gpus=8, on=["n1"], runtime=HOUR + MINUTE)
    site.submit("job", gpus=8, clusters=BOTH, retries=1)
    site.run(2 * MINUTE)
    site.exits("job", code=1)
    site.run(MINUTE)
    assert where(site, "job") == ["far", "far"]
    assert "main (no wait, away from its checkpoint)" in site.jobs["job"].itinerary.reason


def test_a_series_repeats_its_nearest_day():
    start = int(datetime(2026, 1, 1, tzinfo=UTC).timestamp()) * SECOND
    series = Series(start, 12 * HOUR, [1, 3, 10, 30])
    means = [series.mean(start + hours * HOUR, start + (hours + 12) * HOUR) for hours in (-36, -24, 6, 42, 48, 300)]
    assert means == pytest.approx([3, 1, 2, 20, 10, 30])
    assert (series.covers(start, start + 48 * HOUR), series.covers(start, start + 49 * HOUR)) == (True, False)


def test_a_rule_that_still_permits_its_cluster_takes_no_promise_from_a_job():
    site = two_regions(main={"price": 9}, far={"price": 1}, placement={"weights": {"price": 1}})
    site.running("holder", gpus=8, protected_for=HOUR, on=["n1"])
    site.running("abroad", gpus=8, protected_for=7 * HOUR, on=["n2"], clusters=("far",))
    site.edit("under", regions=("eu",))
    assert site.submit("job", gpus=8, clusters=BOTH).promises == ["job"]
    assert site.edit("under", regions=("eu", "us")).withdrawals == []
    site.run(HOUR + MINUTE)
    assert where(site, "job") == ["main"]


def test_the_estimated_wait_does_not_look_at_running_protections():
    site = two_regions(placement={})
    for name in BOTH:
        site.submit(name, "under", gpus=8, clusters=(name,), min_runtime=HOUR)
    site.submit("job", gpus=2, clusters=BOTH, min_runtime=HOUR)
    assert "main (an estimated wait of 15m" in site.jobs["job"].itinerary.reason


@pytest.mark.parametrize(
    ("bound", "in_america"),
    [
        (["p/x"], {"p/y": 4000, "q": 4000}),
        (["p/x", "p/y"], {"q": 8000}),
        (["p"], {"q": 8000}),
        (["p", "q"], {}),
    ],
)
def test_the_share_of_a_cluster_that_regions_rule_out_belongs_to_the_siblings(bound, in_america):
    clusters = {"main": {"region": "eu"}, "far": {"region": "us"}}
    site = Lab(nodes={"main": 1, "far": 1}, shares={"p": 1, "p/x": 1, "p/y": 1, "q": 1}, places={"clusters": clusters})
    for budget in bound:
        site.edit(budget, regions=("eu",))
    main, far = ({leaf: span.rate for leaf, span in each.entitlements.items()} for each in site.site.clusters.values())
    assert (main, far) == ({"p/x": 2000, "p/y": 2000, "q": 4000}, in_america)
