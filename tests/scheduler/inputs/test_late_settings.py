"""Settings that the scheduler hears of late count from when they were applied."""

import pytest

from allot_core.base.policy import HOUR
from allot_core.base.resources import MILLI
from allot_scheduler.scheduler import Scheduler
from allot_store.repositories.spans import ENTITLEMENT, load_levels
from tests.scheduler.in_process import in_process_site


def lying_in(region):
    return {"clusters": [{"name": "main", "region": region}, {"name": "far", "region": "eu"}]}


@pytest.mark.parametrize("new_database", ["sqlite"], indirect=True)
def test_a_cluster_that_changes_its_region_in_an_outage_is_shared_by_the_region_of_each_time(database, tmp_path):
    settings = lying_in("eu") | {"budgets": [{"name": "a", "regions": ["eu"]}, {"name": "b"}]}
    with in_process_site(database, tmp_path, Scheduler, settings) as site:
        site.add_node("n1", "main")
        site.settle()
        start = site.now
        site.now += HOUR
        site.edit({"op": "set_share", "path": "a", "share": 3})
        for region in ("us", "eu", "us"):
            site.now += HOUR
            site.call("PUT", "/site", lying_in(region))
        site.now += HOUR
        site.restart()
        site.settle()
        with database.reading() as session:
            spans = [each for each in load_levels(session, ENTITLEMENT, 0) if site.core.tree.path(each.budget) == "a"]
    hours = range(start, start + 5 * HOUR, HOUR)
    assert [sum(span.within(at, at + HOUR) for span in spans) / MILLI / HOUR for at in hours] == [4, 6, 0, 6, 0]
