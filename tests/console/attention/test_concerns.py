"""What the admin's page lists, on a site whose clock and agents the test steers."""

import pytest
from sqlalchemy import Engine, event, text

from allot_api.console.attention.recorded import recorded_concerns
from allot_core.base.policy import DAY, MINUTE
from allot_protocol.base.units import to_datetime
from allot_scheduler.recovery.guard import RecoveringScheduler
from allot_store.tables.api import UserRow
from tests.scheduler.in_process import in_process_site

pytestmark = pytest.mark.parametrize("new_database", ["sqlite"], indirect=True)


@pytest.fixture
def site(database, tmp_path):
    with in_process_site(database, tmp_path, RecoveringScheduler, {"budgets": [{"name": "a"}]}) as site:
        site.add_node("n1")
        site.add_node("n2")
        site.settle()
        yield site


def listed(site):
    """Each title with what is offered beside it."""
    with site.database.reading() as session:
        admin, budgets = session.get_one(UserRow, "admin"), site.context.site_cache.budgets(session)
    found = recorded_concerns(site.context, admin, budgets, site.now)
    return {each.title: [*(b.action for b in each.buttons), *(link.url for link in each.links)] for each in found}


def test_each_thing_comes_with_its_action_and_goes_when_it_is_dealt_with(site):
    assert listed(site) == {}
    site.call("POST", "/nodes/n2/drain")
    site.submit(budget="a", min_runtime="2h")
    wide = site.submit(budget="a", gpus=8, replicas=2)
    site.settle()
    opens = to_datetime(site.now + 30 * MINUTE).isoformat()
    site.call("POST", "/maintenance", {"nodes": "n1", "at": opens, "length": "1h"})
    site.call("POST", "/rollouts", {"nodes": "n2", "command": ["true"]})
    site.now += 2 * MINUTE
    site.settle()
    assert listed(site) == {
        "n2 is drained": ["resume", "repair", "/nodes/n2"],
        "1 job cannot start until nodes join or return": [f"/jobs/{wide}", "/jobs?state=queued"],
        "Maintenance window 1 opens on nodes that are not empty": ["cancel_window", "/nodes?q=n1"],
        "Rollout 1 of admin has halted": ["continue_rollout"],
    }
    site.call("POST", "/nodes/n2/resume")
    site.call("DELETE", "/maintenance/1")
    site.call("POST", f"/jobs/{wide}/cancel")
    site.call("POST", "/rollouts", {"nodes": "n2", "command": ["true"]})
    site.settle()
    assert listed(site) == {}


def test_records_that_cannot_be_read_are_listed_and_can_be_cancelled(site):
    site.call("POST", "/maintenance", {"cluster": "main", "at": "2100-01-01T00:00:00Z", "length": "1h"})
    with site.database.writing() as session:
        session.exec(text("UPDATE maintenance_windows SET repeat = 'never', zone = 'UTC'"))
        session.exec(text("UPDATE node_status SET health = 'no JSON' WHERE name = 'n2'"))
    site.restart()
    site.settle()
    found = listed(site)
    assert (found["Set aside: node n2"], found["Set aside: window 1"]) == (["resume", "remove"], ["cancel_window"])
    assert "keeps no node from work" in site.call("DELETE", "/maintenance/1?dry_run=true")["summary"]
    site.call("DELETE", "/maintenance/1")
    site.settle()
    assert "Set aside: window 1" not in listed(site)


@pytest.mark.slow
def test_the_queries_and_the_list_do_not_grow_with_the_site(site, request):
    def queries_with(nodes):
        for number in nodes:
            site.call("POST", "/nodes", {"name": f"new{number}"})
            site.call("POST", "/maintenance", {"nodes": f"new{number}", "at": "2100-01-01T00:00:00Z", "length": "1h"})
            site.call("POST", "/rollouts", {"nodes": "n1", "command": ["true"]})
        site.settle()
        listed(site)
        before = len(queries)
        return listed(site), len(queries) - before

    queries = []
    event.listen(*(counting := (Engine, "before_cursor_execute", lambda *_: queries.append(None))))
    request.addfinalizer(lambda: event.remove(*counting))
    site.now += 3 * DAY
    (few, for_few), (many, for_many) = queries_with(range(2)), queries_with(range(2, 25))
    assert for_few == for_many > 0
    assert (few["new1 has never joined"], few["Allot has made no backup of this site"]) == (
        ["remove", "/nodes/new1"],
        [],
    )
    assert (len(many), "And 15 more nodes of main that do not answer" in many) == (len(few) + 9, True)
