import pytest

from allot.cli.admin.node_text import row
from allot_api.console.attention.of_nodes import of_nodes
from allot_api.operations.doctor.control_plane import check_versions
from allot_core.base.policy import SECOND
from allot_protocol.models.nodes import PROTOCOL_VERSION, Node
from allot_scheduler.scheduler import Scheduler
from allot_store.tables.api import NodeRow
from tests.scheduler.in_process import HARDWARE, in_process_site


@pytest.mark.parametrize("new_database", ["sqlite"], indirect=True)
def test_an_agent_of_another_protocol_version_keeps_its_jobs_gets_no_more_and_is_named(database, tmp_path):
    with in_process_site(database, tmp_path, Scheduler) as site:
        site.add_node("n1")
        kept, cancelled = (site.submit(min_runtime="1s") for _ in range(2))
        site.settle()
        # The services are upgraded under an agent that joined with a level and no protocol version.
        with database.writing() as session:
            stored = {name: value for name, value in HARDWARE.items() if name != "protocol"} | {"level": 1}
            session.get_one(NodeRow, "n1").hardware = stored
        waiting = site.submit()
        site.now += 5 * SECOND
        site.restart()
        site.call("POST", f"/jobs/{cancelled}/cancel")
        site.settle()
        assert [site.job(each)["state"] for each in (kept, cancelled, waiting)] == ["running", "cancelled", "queued"]

        node = Node.model_validate(site.call("POST", "/nodes/n1/resume"))
        assert (node.drained_for, node.empty_by, node.idle_gpus) == (["agent_version"], None, 0)
        assert f"its agent speaks protocol 1, and the site speaks {PROTOCOL_VERSION}" in str(row(node))
        assert [each.title for each in of_nodes([node], ())] == ["The agent of n1 speaks another protocol version"]
        (finding,) = check_versions([], [node])
        assert finding.detail == f"The agent of n1 does not speak protocol {PROTOCOL_VERSION}, and gets no new jobs."

        for protocol, state in ((PROTOCOL_VERSION + 1, "queued"), (PROTOCOL_VERSION, "running")):
            assert site.join("n1", protocol=protocol).is_success
            site.settle()
            assert site.job(waiting)["state"] == state
        assert [attempt["ended_at"] for attempt in site.job(kept)["attempts"]] == [None]
