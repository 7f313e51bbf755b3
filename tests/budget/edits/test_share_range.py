"""Shares at and beyond the ends of their range."""

from zoneinfo import ZoneInfo

import pytest
from pydantic import ValidationError

from allot_core.base.calendars import Calendar
from allot_protocol.models.budget_edits import TreeEdit
from allot_protocol.models.budget_files import TreeFile
from allot_protocol.settings.site import SiteFile
from tests.core.lab import Lab
from tests.harness import wait_for

RANGE = "0, or a share from 0.000001 to 1,000,000,000"


@pytest.mark.parametrize("share", [5e-324, 9e-7, -1, 1e10])
def test_an_edit_is_refused_with_the_allowed_range(live, share):
    team = live.new_budget("a", "a/x")
    calendar = {"op": "set_calendar", "path": f"{team}/a/x", "calendar": {"zone": "UTC"}}
    edit = live.admin.edit_of({"op": "set_share", "path": f"{team}/a", "share": share}, calendar)
    refusal = live.admin.refused("POST", "/budgets/edits", edit)
    assert RANGE in f"{refusal['detail']} {refusal['remedy']}"
    assert live.admin.budgets()[f"{team}/a"]["share"] == 1


@pytest.mark.parametrize("terms", [{"share": 5e-324}, {"cluster_shares": {"main": 5e-324}}])
def test_so_is_a_file_but_one_that_was_stored_can_still_be_exported(terms):
    budgets = [{"name": "red", "children": [{"name": "a", **terms}]}]
    for read in (lambda: SiteFile(budgets=budgets), lambda: TreeEdit(version=1, budgets=budgets)):
        with pytest.raises(ValidationError) as refused:
            read()
        (context,) = (error["ctx"] for error in refused.value.errors())
        assert (RANGE in context["remedy"], context["field"][:4]) == (True, (0, "children", 0, *terms))
    assert TreeFile(budgets=budgets).as_written()["budgets"][0]["children"][0].items() >= terms.items()


def test_many_small_shares_do_not_inflate_the_gpus_of_a_large_one(live):
    team = live.new_budget("large", *(f"small-{number}" for number in range(40)), share=1e9)
    live.admin.edit({"op": "set_share", "path": f"{team}/large", "share": 1e9})
    wait_for(lambda: live.admin.budgets()[f"{team}/small-0"]["standing"] is not None)
    large = live.admin.budgets()[f"{team}/large"]
    live.admin.edit({"op": "archive", "path": team})
    assert (large["gpus"], large["gpus_now"]) == (16, 16)


def test_the_core_works_with_such_a_share_that_an_earlier_release_has_stored():
    site = Lab(shares={"red": 1, "red/a": 5e-324, "red/a/x": 1, "red/a/y": 1, "red/b": 1e9})
    site.edit("red/a/x", calendar=Calendar(ZoneInfo("UTC")))
    assert site.submit("job", "red/a/x").starts == ["job"]
