"""Clusters in three regions. `eu` and `us` have stores of their own, and `asia` uses the site's."""

import contextlib
import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.console.visitor import visiting
from tests.harness import LiveSite, open_folder, unique, wait_for

pytestmark = pytest.mark.slow

SITE = """
clusters:
- {{name: paris, region: eu, gpu_type: H100, price: prices.csv, carbon: 50, watts_per_gpu: 1000, labels: {{net: ib}}}}
- {{name: ohio, region: us}}
- {{name: lyon, region: eu}}
- {{name: tokyo, region: asia}}
regions: [{{name: eu, store: {folder}/eu}}, {{name: us, store: {folder}/us}}]
policy: {{default_grace: 4s, unreachable_after: 6s}}
"""
SAVES = """
echo "found $(cat $ALLOT_CHECKPOINT_DIR/saved 2>/dev/null)"; echo made > out
echo $ALLOT_ATTEMPT > $ALLOT_CHECKPOINT_DIR/saved; echo ready; [ $ALLOT_ATTEMPT = 2 ] || exec sleep 3600
"""


@pytest.fixture(scope="module")
def site():
    with open_folder() as folder, contextlib.closing(LiveSite(folder, virtual=["paris=1x2", "tokyo=1x2"])) as site:
        for region in ("eu", "us"):
            (folder / region).mkdir()
        first = datetime.now(UTC).replace(minute=0, second=0) - timedelta(days=1)
        rows = "".join(f"{first + timedelta(hours=hour):%d.%m.%Y %H:%M};3600,5\r\n" for hour in range(8760))
        (folder / "prices.csv").write_text(f"\ufeffZeit (UTC);Preis\r\n{rows}")
        (folder / "site.yaml").write_text(SITE.format(folder=folder))
        site.arguments += ["--site", folder / "site.yaml"]
        site.start().add_nodes({"far": ["--cpu-only"]}, cluster="ohio")
        yield site


@contextlib.contextmanager
def unmounted(folder):
    away = folder.rename(folder.with_suffix(".away"))
    try:
        yield
        assert not folder.exists()
    finally:
        away.rename(folder)


def kept_in(folder, job):
    return sorted(path.name for path in folder.glob(f"*/{job}/*"))


def node_in_paris(admin):
    return next(node["name"] for node in admin.get("/nodes")["items"] if node["cluster"] == "paris")


def open_paris(admin):
    admin.post(f"/nodes/{node_in_paris(admin)}/resume")


def started_in_ohio(admin):
    """Returns a job that has saved a checkpoint there, and that waits for `open_paris`."""
    admin.post(f"/nodes/{node_in_paris(admin)}/drain")
    admin.node_in(node_in_paris(admin), "drained")
    job = admin.submit(SAVES, clusters=["ohio", "paris"], gpus=0)
    admin.printed(job, "ready")
    admin.post("/nodes/far/drain", {"force": True})
    wait_for(lambda: (files := admin.get(f"/jobs/{job}/files/checkpoint"))["size"] and files["complete"])
    return job


def test_files_stay_in_the_region_of_their_attempt_and_follow_the_job(site):
    admin, job = site.admin, started_in_ohio(site.admin)
    assert kept_in(site.folder / "us", job) == ["1-0.log", "checkpoint-1-0.tar", "finished-1-0", "outputs-1-0.tar"]
    open_paris(admin)
    assert admin.ended(job)["state"] == "succeeded"
    admin.post("/nodes/far/resume")
    assert admin.logs(job, follow=True) == "found \nready\nfound 1\nready\n"
    admin.output("fetch", job, "--checkpoint", into := site.folder / unique("fetched"))
    assert (into / "saved").read_text() == "2\n"
    assert kept_in(site.folder / "eu", job) == ["2-0.log", "checkpoint-2-0.tar", "finished-2-0", "outputs-2-0.tar"]
    wait_for(lambda: kept_in(site.folder / "us", job) == ["1-0.log", "finished-1-0"])
    assert list(site.data.glob(f"blobs/*/{job}")) == []

    with unmounted(site.folder / "us"):
        notice, *rest = admin.logs(job).splitlines()
        assert ("The store of us is not available" in notice, rest) == (True, ["found 1", "ready"])
        assert admin.get(f"/jobs/{job}/files/outputs")["attempt"] == 2


def test_a_gang_that_shrinks_resumes_from_all_parts_and_then_replaces_them(site):
    admin = site.admin
    site.add_nodes({name: ["--virtual", "1"] for name in ("one", "two")}, cluster="lyon")
    script = """cd $ALLOT_CHECKPOINT_DIR; echo $ALLOT_REPLICAS found $(ls); touch shard-$ALLOT_ATTEMPT-$ALLOT_REPLICA
    echo ready; [ $ALLOT_ATTEMPT = 2 ] || exec sleep 3600"""
    job = admin.submit(script, clusters=["lyon"], gpus=1, replicas=2, min_replicas=1)
    wait_for(lambda: admin.logs(job).count("ready") == 2)
    admin.post("/nodes/two/drain", {"force": True})
    assert admin.ended(job)["state"] == "succeeded"
    assert admin.logs(job, attempt=2, follow=True) == "[replica 0] 1 found shard-1-0 shard-1-1\n[replica 0] ready\n"
    admin.output("fetch", job, "--checkpoint", into := site.folder / unique("fetched"))
    assert sorted(path.name for path in into.iterdir()) == ["shard-1-0", "shard-1-1", "shard-2-0"]


def test_a_store_that_is_away_holds_up_only_its_own_region(site):
    admin = site.admin
    with unmounted(site.folder / "eu"):
        there, elsewhere = (admin.submit("echo done | tee out", clusters=[name]) for name in ("paris", "tokyo"))
        assert admin.logs(elsewhere, follow=True) == "done\n"
        wait_for(lambda: "outputs-1-0.tar" in kept_in(site.data / "blobs", elsewhere))
        admin.ended(there)
        assert admin.http.get(f"/jobs/{there}/files/outputs").status_code == 503
        with visiting(site.url, admin.token) as visitor:
            assert "The store of eu is not available" in visitor.get(f"/jobs/{there}")
        stores = [each for each in admin.get("/site/doctor")["items"] if each["check"] == "stores"]
        assert [each["verdict"] for each in stores] == ["warning", "failed", "ok"]
        assert "`store_region`" in stores[0]["detail"]
    admin.printed(there, "done")
    wait_for(lambda: admin.get(f"/jobs/{there}/files/outputs")["size"])
    assert list(site.data.glob(f"blobs/*/{there}")) == []


def test_clusters_and_usage_show_the_price_from_the_file(site):
    admin = site.admin
    admin.ended(admin.submit("sleep 0.2", clusters=["paris"], gpus=1))
    paris = wait_for(lambda: (first := admin.get("/clusters")["items"][0])["idle_gpus"] == 2 and first)
    assert (paris["gpus"], paris["gpus_in_service"], paris["price"], paris["store"]) == (2, 2, 3600.5, "region")
    _, first, *_, last = (" ".join(line.split()) for line in admin.output("clusters").splitlines())
    assert (first, last) == (
        "paris eu H100 2 2 2 3,600.5/GPU-h 50 g/kWh eu net=ib -",
        "tokyo asia - 2 2 2 - - the site's store - -",
    )

    rows = {row["cluster"]: row for row in json.loads(admin.output("usage", "--by", "cluster", "--json"))["items"]}
    assert rows["paris"]["cost"] == pytest.approx(rows["paris"]["used_gpu_seconds"] * 3600.5 / 3600, abs=1e-4)
    assert (rows["paris"]["cost"] > 0, rows["tokyo"]["cost"]) == (True, None)
    assert "~ Energy (kWh) is an estimate" in admin.output("usage")
    admin.output("usage", "--report", report := site.folder / "usage.csv")
    assert report.read_text().splitlines()[0].endswith(",cost,energy_kwh,co2_kg,estimated")
    with visiting(site.url, admin.token) as visitor:
        wait_for(lambda: "CO2 (kg) is an estimate" in visitor.get("/usage"))


def test_long_series_are_shown_short_and_survive_an_edit(site):
    admin, edited = site.admin, site.folder / "edited.yaml"
    assert "already like that" in admin.output("site", "apply", site.folder / "site.yaml")
    edited.write_text(admin.output("site", "--json"))
    assert "already like that" in admin.output("site", "apply", edited)
    edited.write_text((shown := admin.output("site")) + "store_region: asia\n")
    assert ("8,760 values" in shown, len(shown) < 1000) == (True, True)
    assert len(admin.output("site", "apply", "--yes", edited)) < 1000
    settings = admin.get("/site")
    assert len(settings["clusters"][0]["price"]["values"]) == 8760
    assert len(json.dumps(admin.get("/audit", limit=1))) < 3000
    settings["clusters"][0]["price"] = str(site.folder / "prices.csv")
    assert admin.refused("PUT", "/site", settings)["field"] == "clusters[0].price"


def test_a_job_fails_over_without_the_store_of_a_region_that_is_lost(site):
    admin, job = site.admin, started_in_ohio(site.admin)
    (agent := site.agents.pop("far")).terminate()
    agent.wait(60)
    admin.node_in("far", "unreachable")
    with unmounted(site.folder / "us"):
        open_paris(admin)
        assert admin.ended(job)["state"] == "succeeded"
        said = admin.logs(job, attempt=2, follow=True)
        assert ("The region us is lost, with its store" in said, said.endswith("found \nready\n")) == (True, True)


def test_pruning_clears_every_store_that_is_there(site):
    admin = site.admin
    jobs = [admin.submit("echo done", clusters=[name]) for name in ("paris", "tokyo")]
    assert [admin.logs(job, follow=True) for job in jobs] == ["done\n"] * 2
    admin.call("PUT", "/site", admin.get("/site") | {"retention": {"logs": "0"}})
    with unmounted(site.folder / "us"):
        assert "The store of us is not available" in admin.cli("prune").stderr
    assert [*site.folder.glob("eu/logs/*/*"), *site.data.glob("blobs/logs/*/*")] == []
    admin.output("prune")
    assert list(site.folder.glob("us/logs/*/*")) == []
