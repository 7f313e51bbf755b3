"""Measures the console on a large site, and a preview of a busy week.

    python benchmarks/console.py [pages] [preview]

pages: 1,000 budgets, 2,048 nodes with simulated agents, and 100,000 jobs, half of them finished in the last week.
preview: a generated institute of 1,024 GPUs, beside one real node on which the scheduler's latency is measured.
"""

import contextlib
import multiprocessing
import os
import re
import shutil
import statistics
import tempfile
import time

import httpx
from playwright.sync_api import expect, sync_playwright

from allot_core.base.policy import DAY, HOUR
from allot_launcher.demo.history import simulate_history
from allot_protocol.base import units
from allot_protocol.models.budget_files import flatten
from allot_protocol.settings.site import SiteFile
from allot_sim.scenario.generate import generate
from allot_store.db.database import Database
from allot_store.repositories.nodes import enrol_node
from allot_store.schema import migrate
from allot_store.seed import seed
from scale import is_settled, run_fleet, running
from support.large_site import LargeSite
from support.sites import Rest, allot_up, percentile, until
from support.sizes import ARGUMENTS, sized
from under_strain import start_of_a_job

PAGES = [
    *(
        "/",
        "/budgets",
        "/budgets?q=b1",
        "/history",
        "/requests",
        "/jobs",
        "/jobs?budget=b1&state=queued",
    ),
    *(
        f"/jobs/{sized(99_000, 300)}",
        "/jobs/new",
        "/jobs?name=nowhere",
        "/schedule",
        "/schedule?span=7d",
        "/usage",
        "/usage?budget=b1&by=person",
        "/nodes",
        "/people",
        "/attention",
    ),
]


@contextlib.contextmanager
def new_database():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ALLOT_DATABASE_URL"] = f"sqlite:///{folder}/allot.db"
        with contextlib.closing(Database(os.environ["ALLOT_DATABASE_URL"])) as database:
            yield database, f"{folder}/allot.db"


def seconds(action, *arguments, **options):
    began = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - began


def pages():
    with new_database() as (database, path):
        large = LargeSite(database, *sized((2048, (10, 10, 10), 2000), (32, (10, 2, 1), 20)))
        large.add_finished(path, sized(50_000, 200), 7 * DAY, 20 * HOUR)
        large.submit(sized(50_000, 400), ["0", "1h", "8h"])
        with allot_up() as site:
            api = next(child for child in site.launcher.children() if child.cmdline()[-1] == "allot_api")
            context = multiprocessing.get_context("spawn")
            with running(context, run_fleet, api.environ()["ALLOT_REDIS_URL"], large.nodes, is_busy := context.Event()):
                until(lambda: is_settled(database, len(large.nodes)), 2)
                is_busy.set()
                measure_pages(site)
                measure_changes(site)


def measure_pages(site):
    with httpx.Client(base_url=site.url, trust_env=False, timeout=60) as http:
        http.post("/sign-in", data={"token": site.token})
        page = http.get("/budgets").text
        form = {"action": "share", "csrf": re.search('name="csrf" value="(.*?)"', page)[1]}
        form["subject"] = re.search('<tr id="(b-.*?)"', page)[1]
        for path in PAGES:
            measure_page(http, path)
        edits = [
            seconds(http.post, "/budgets", data=form | {"share": share}) * 1000 for share in range(5, sized(20, 6))
        ]
        print(f"adding a change to a draft: median {statistics.median(edits):.0f} ms, worst {max(edits):.0f} ms")
        for path in ("/budgets", "/budgets/draft"):
            measure_page(http, path, " with a draft")
    with httpx.Client(base_url=site.url, trust_env=False, timeout=60) as http:
        http.post("/sign-in", data={"token": "p0"})
        measure_page(http, "/my-jobs", " of a researcher")


def measure_page(http, path, remark=""):
    began, times, complete = time.perf_counter(), [], None
    while len(times) < sized(15, 1) or complete is None:
        response = http.get(path).raise_for_status()
        times.append(response.elapsed.total_seconds() * 1000)
        if complete is None and not re.search('loading"|Working it out|>…<', response.text):
            complete = time.perf_counter() - began
        time.sleep(sized(0.4, 0.1))
    print(
        f"{path}{remark}: median {statistics.median(times):.0f} ms, worst {max(times):.0f} ms, "
        f"all figures after {complete:.1f} s, {len(response.content) // 1024} KiB",
        flush=True,
    )


def measure_changes(site):
    """Measures the time from the API's answer to a change until Chromium shows it."""
    if not (chromium := shutil.which("chromium")):
        print("Not measured: how soon a change shows, which needs Debian's chromium.")
        return
    rest = Rest(site.url, site.token)

    def submit(number):
        rest.submit("true", name=f"new-{number}", budget="b0/b0/b0")
        return f"new-{number}"

    def drain(number):
        rest("POST", f"/nodes/n{number}/drain", {"reason": f"fan-{number}"})
        return f"fan-{number}"

    def rename(number):
        change = {"op": "rename", "path": f"b9/b{number}", "name": f"renamed-{number}"}
        rest("POST", "/budgets/edits", {"version": number + 1, "changes": [change]})
        return f"renamed-{number}"

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(base_url=site.url)
        page.goto(rest("POST", "/users/admin/sign-in-links")["path"])
        page.wait_for_url("/")
        for path, change in (("/jobs", submit), ("/nodes", drain), ("/budgets", rename)):
            page.goto(path)
            expect(page.locator("tbody tr").first).to_be_visible(timeout=30_000)
            shown = "text => document.body.textContent.includes(text)"
            delays = []
            for number in range(sized(9, 1)):
                time.sleep(1 + number / 9)
                text, began = change(number), time.perf_counter()
                until(lambda: page.evaluate(shown, text), 0.05)  # noqa: B023
                delays.append(time.perf_counter() - began)
            print(f"a change shows on {path}: median {statistics.median(delays):.2f} s, worst {max(delays):.2f} s")


def preview():
    scenario = generate(1, *sized((128, 7), (2, 1)))
    for path, budget in flatten(scenario.site.budgets):
        budget.members = sorted({job.request.user for job in scenario.jobs if job.request.budget == path})
    with new_database() as (database, _):
        migrate(database)
        with database.writing() as session:
            clusters = [{"name": "probe"}, {"name": "main"}]
            budgets = [*scenario.site.budgets, {"name": "probe", "share": 0, "members": ["admin"]}]
            seed(session, SiteFile(clusters=clusters, budgets=budgets), os.environ.get("USER", "root"))
            for node in scenario.nodes:
                enrol_node(session, node, "main", node, "admin")
            simulate_history(session, scenario.jobs, units.now() - 7 * DAY, units.now(), ends_idle=False)
        with allot_up("--virtual", "1x8") as site:
            rest = Rest(site.url, site.token)
            quiet, beside = [start_of_a_job(rest) for _ in range(sized(25, 1))], []
            edit = {"version": 1, "changes": [{"op": "set_share", "path": "science", "share": 4}]}
            for company, meanwhile in (
                ("alone", lambda: time.sleep(0.2)),
                ("beside one job after another", lambda: beside.append(start_of_a_job(rest))),
            ):
                began, asked = time.perf_counter(), rest("POST", "/budgets/edits?preview=true", edit)["preview"]
                meanwhile()
                while (answer := rest("GET", f"/budgets/previews/{asked}"))["state"] in ("pending", "running"):
                    meanwhile()
                print(f"{answer['effects']['jobs']:,} jobs previewed in {time.perf_counter() - began:.1f} s, {company}")
    for what, times in (("before it", quiet), ("beside it", beside)):
        print(f"a job starts {what}: median {statistics.median(times):.0f} ms, p90 {percentile(times, 0.9):.0f} ms")


if __name__ == "__main__":
    parts = {"pages": pages, "preview": preview}
    for part in ARGUMENTS or parts:
        parts[part]()
