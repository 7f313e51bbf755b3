import contextlib
from types import SimpleNamespace

import pytest

from tests.console.visitor import visiting


@pytest.fixture
def visit(live):
    with contextlib.ExitStack() as stack:
        yield lambda person=None: stack.enter_context(visiting(live.url, person and person.token))


@pytest.fixture
def team(live):
    """A budget with the leaves `a` and `b`, its manager, and a member of each."""
    path = live.new_budget("a", "b")
    ids = {name.removeprefix(f"{path}/"): budget["id"] for name, budget in live.admin.budgets().items()}
    people = {leaf: live.new_user(f"{path}/{leaf}") for leaf in "ab"}
    yield SimpleNamespace(path=path, id=ids[path], ids=ids, manager=live.new_user(path, role="manager"), **people)
    for request in live.admin.get("/budgets/requests", open=True)["items"]:
        live.admin.post(f"/budgets/requests/{request['id']}/decline")
