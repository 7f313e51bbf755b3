"""Chromium, against a site on PostgreSQL whose people sign in through a provider."""

import csv
import io
import re
from datetime import UTC, datetime, time, timedelta

import psycopg
import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from allot_core.base.policy import HOUR
from allot_protocol.base.units import from_datetime
from tests.harness import running_site, unique, wait_for
from tests.identity_provider import PASSWORD, identity_provider

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(new_postgresql_database):
    database = new_postgresql_database()
    with identity_provider() as provider:
        settings = {
            "budgets": [{"name": "language"}],
            "sign_in": {"issuer": provider.issuer, "client_id": "allot", "groups": {"nlp": ["language"]}},
        }
        env = {"ALLOT_OIDC_SECRET": "client-secret", "ALLOT_DATABASE_URL": database}
        with running_site(settings, "2x2", env) as site:
            # Under another name than the provider's, so that the browser withholds cookies as it would between hosts.
            site.address = f"http://localhost:{site.port}"
            provider.add_client("allot", "client-secret", f"{site.address}/sign-in/callback")
            site.provider, site.database = provider, database
            yield site


@pytest.fixture
def page(chromium, site):
    """In a zone whose days begin at 18:15 UTC."""
    with chromium.new_context(base_url=site.address, timezone_id="Asia/Kathmandu") as context:
        errors, page = [], context.new_page()
        page.on("pageerror", lambda error: page.url.startswith(site.address) and errors.append(error))
        yield page
        assert errors == []


def sign_in(page, person, path):
    page.goto(person.post(f"/users/{person.name}/sign-in-links")["path"])
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    page.goto(path)


def press_by_keyboard(page, name):
    """Tabs to a button or a link from wherever the focus is."""
    wanted = page.get_by_role("button", name=name).or_(page.get_by_role("link", name=name)).first
    expect(wanted).to_be_visible()
    for _ in range(80):
        if wanted.evaluate("wanted => wanted === document.activeElement"):
            return page.keyboard.press("Enter")
        page.keyboard.press("Tab")
    return pytest.fail(f"Tab does not reach {name}")


def test_a_newcomer_signs_in_at_the_provider_and_comes_back_to_the_page_they_asked_for(site, page):
    site.provider.set_user(name := unique("person"), ["nlp"])
    page.goto("/usage?by=person")
    page.get_by_role("link", name="Sign in with your organisation's account").click()
    page.locator("#username").fill(name)
    page.locator("#password").fill(PASSWORD)
    page.locator("#loginbut").click()
    page.get_by_role("button", name="Continue").click()
    expect(page).to_have_url(f"{site.address}/usage?by=person")
    expect(page.locator(".me")).to_contain_text(name)
    assert site.admin.get(f"/users/{name}")["member_of"] == ["language"]

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_usage_splits_at_midnight_in_utc_and_sums_parents_and_archived_budgets(site, page):
    admin, team = site.admin, site.new_budget("kept", "gone")
    jobs = [admin.ended(admin.submit(["true"], budget=f"{team}/{leaf}", gpus=2))["id"] for leaf in ("kept", "gone")]
    admin.edit({"op": "archive", "path": f"{team}/gone"})
    second_day = datetime.now(UTC).date() - timedelta(days=1)
    first_day, midnight = second_day - timedelta(days=1), from_datetime(datetime.combine(second_day, time(), UTC))
    # As if the site were older, and the jobs had run from 23:00 to 02:00 and from 22:00 to 00:30.
    with psycopg.connect(site.database) as database:
        database.execute("UPDATE revisions SET at = %s", [midnight - 3 * HOUR])
        for job, since, until in zip(jobs, (-HOUR, -2 * HOUR), (2 * HOUR, HOUR // 2), strict=True):
            moved = [midnight + since, midnight + until, int(job)]
            assert database.execute("UPDATE charges SET since = %s, until = %s WHERE job_id = %s", moved).rowcount == 1

    summed = admin.output("usage", "--budget", team, "--totals")
    assert re.search(rf"{team} \(in all\) +11.0 GPU-h.*\n\(all\) +11.0 GPU-h", summed), summed

    def used_on(since, until, budget=team):
        for label, value in (("Budget", budget), ("From", since), ("To", until)):
            page.get_by_label(label, exact=True).fill(str(value))
        with page.expect_navigation():
            page.keyboard.press("Enter")
        return page.locator("#totals td strong")

    sign_in(page, admin, "/usage")
    expect(used_on(first_day, second_day)).to_have_text(["11", "6", "5", "11"])
    rows = [f"{team} in all", f"{team}/kept", f"{team}/gone archived", "Total"]
    expect(page.locator("#totals [scope=row]")).to_have_text(rows)
    expect(used_on(first_day, first_day)).to_have_text(["6", "4", "2", "6"])
    expect(used_on(second_day, second_day, f"{team}/gone")).to_have_text(["1", "1"])

    page.get_by_label("Budget", exact=True).fill(f"{team}/kept")
    page.get_by_label("From").fill(str(first_day))
    with page.expect_download() as download:
        page.get_by_role("button", name="Export CSV").click()
    exported = csv.DictReader(io.StringIO(download.value.path().read_text("utf-8-sig")))
    assert [(row["day"], row["budget"], float(row["used_gpu_seconds"]) / 3600) for row in exported] == [
        (str(first_day), f"{team}/kept", 2),
        (str(second_day), f"{team}/kept", 4),
    ]


def test_an_admin_works_through_what_needs_a_person_by_keyboard(site, page):
    admin, member = site.admin, site.new_user("language", account=None)
    admin.post("/nodes/main-1/drain", {"reason": "<b>fan</b>"})
    admin.post("/rollouts", {"nodes": ["main-2"], "command": ["test", "-e", str(mended := site.folder / "mended")]})
    site.new_budget()
    member.post("/budgets/requests", {"budget": "language", "gpus": 3, "reason": "a deadline"})
    sign_in(page, admin, "/")
    press_by_keyboard(page, "Attention")
    for title in ("main-2 could not be repaired", "<b>fan</b>", "asks for 3 GPUs", f"Map {member.name}"):
        expect(page.get_by_role("main")).to_contain_text(title)

    for scheme, width in (("dark", 375), ("light", 1280)):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 800})
        assert [each["id"] for each in Axe().run(page).response["violations"]] == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width

    mended.touch()
    press_by_keyboard(page, "Verify… (main-2")
    press_by_keyboard(page, "Verify and repair main-2")
    admin.node_in("main-2", "ready")
    expect(page.get_by_role("main")).not_to_contain_text("could not be repaired")
    expect(page.get_by_role("main")).to_contain_text("Rollout 1 of admin has halted")
    press_by_keyboard(page, "Resume (main-1")
    expect(page.get_by_role("status")).to_have_text("main-1 is resumed.")
    press_by_keyboard(page, "Start it again")
    press_by_keyboard(page, "Start a rollout on 1 node")
    expect(page.get_by_role("status")).to_have_text("Rollout 2 has begun.")
    wait_for(lambda: admin.get("/rollouts/2")["done"] == ["main-2"])

    admin.call("PATCH", f"/users/{member.name}", {"account": "nobody"})
    press_by_keyboard(page, "Check again")
    expect(page.locator("#doctor")).to_contain_text("checks passed")
    expect(page.get_by_role("main")).not_to_contain_text(re.compile(f"Map {member.name}|halted|drained"))

    page.context.clear_cookies()
    sign_in(page, member, "/attention")
    expect(page.get_by_role("main")).to_contain_text("Only an admin may do this.")
    expect(page.get_by_role("link", name="Attention")).to_have_count(0)


def test_an_admin_plans_a_window_and_cancels_one_occurrence_in_their_own_zone(site, page):
    sign_in(page, site.admin, "/nodes/main-1")
    page.get_by_role("link", name="Plan a window").click()
    page.get_by_label("Open for").fill("2h")
    page.get_by_label("Or repeating").fill("0 9 1 1 *")
    page.keyboard.press("Enter")
    expect(page.locator("#effect li")).to_contain_text(["09:00:00"] * 3)
    press_by_keyboard(page, "Plan a window on main-1")
    press_by_keyboard(page, "Cancel one…")
    page.get_by_label("Opens").select_option(index=1)
    press_by_keyboard(page, "Cancel one occurrence")
    expect(page.get_by_role("status")).to_contain_text("-01-01 09:00 alone")
    (window,) = site.admin.get("/maintenance")["items"]
    assert window["cancelled_openings"] == [f"{int(window['opens_at'][:4]) + 1}-01-01T03:15:00Z"]


def test_the_api_reference_is_drawn_and_calls_the_api_with_nothing_from_another_host(site, page):
    complaints = []
    page.on("request", lambda asked: asked.url.startswith((site.address, "data:")) or complaints.append(asked.url))
    page.on("console", lambda said: said.type == "error" and complaints.append(said.text))
    page.context.route(lambda url: not url.startswith(site.address), lambda route: route.abort())
    page.set_default_timeout(120_000)  # Describing and drawing every route takes seconds of one core.
    page.goto("/docs")
    page.locator('[data-path="/healthz"]').click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"ready"')
    assert complaints == []
