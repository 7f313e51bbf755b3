"""A dead host's power is cycled only once it is lost, within the limits, and not when many vanish."""

import pytest

from allot_core.base.policy import HOUR, MINUTE, SECOND
from allot_core.health import dead_hosts, repairs
from allot_core.lifecycle import node_lifecycle
from allot_core.model.health_records import Action, Result, Step
from allot_core.model.nodes import ADMIN
from tests.core.health.test_repairs import MOUNT, REBOOT, RESET, Fleet

POWER = Step("power", Action.POWER, 15 * MINUTE, ("cycle",))


class Hosts(Fleet):
    """They report every 10 s, unless they are in `silent`."""

    def __init__(self, nodes=10, ladder=(RESET, REBOOT, POWER), **policy):
        super().__init__(nodes, ladder, **policy)
        self.silent, self.cycled = set(), []
        self.wait(10 * SECOND)

    def wait(self, duration, until=lambda: False):
        end = self.now + duration
        while self.now < end and not until():
            for name in self.site.nodes.keys() - self.silent:
                node_lifecycle.node_reported(self.site, self.site.nodes[name], self.now)
            self.run(10 * SECOND)
            for node in self.site.nodes.values():
                if (task := dead_hosts.power_task(node)) and not task.is_accepted:
                    assert not node.attempts
                    repairs.task_reported(self.site, node, task.id, None, "")
                    self.cycled.append(node.name)

    def command_ends(self, name, trouble=None):
        dead_hosts.power_command_ended(self.site, self.site.nodes[name], trouble)
        self.decide()


def test_a_dead_host_is_cycled_after_its_jobs_are_requeued_and_is_verified_once_it_is_back():
    hosts = Hosts()
    hosts.running("job", gpus=8, on=["n1"], protected_for=HOUR)
    hosts.silent, since = {"n1"}, hosts.now
    hosts.wait(HOUR, until=lambda: hosts.cycled)
    assert (hosts.now - since) // MINUTE in (11, 12), "lost_after and repair_delay"
    assert (hosts.cycled, hosts.outcomes("job")) == (["n1"], ["lost", None])
    hosts.silent = set()
    hosts.wait(MINUTE)
    assert hosts.step("n1") == "power", "the power may still go"
    hosts.command_ends("n1")
    hosts.wait(MINUTE)
    hosts.does("n1", "verification")
    assert (len(hosts.in_state("ready")), hosts.calls, hosts.cycled) == (10, [], ["n1"])


@pytest.mark.parametrize("trouble", ["exited with 1: no route", None])
def test_a_person_is_called_if_the_command_fails_or_the_host_stays_dead(trouble):
    hosts = Hosts()
    hosts.silent = {"n1"}
    hosts.wait(HOUR, until=lambda: hosts.cycled)
    hosts.command_ends("n1", trouble)
    hosts.wait(2 * HOUR)
    (call,) = hosts.calls
    assert (hosts.in_state("needs_human"), hosts.cycled) == (["n1"], ["n1"])
    assert (trouble or "power got no answer") in call.text


def test_a_host_that_does_not_come_back_from_its_reboot_is_cycled():
    hosts = Hosts()
    hosts.finds("n1", MOUNT)
    hosts.wait(HOUR, until=lambda: hosts.step("n1"))
    hosts.does("n1", "reboot", None)
    hosts.silent = {"n1"}
    hosts.wait(HOUR, until=lambda: hosts.cycled)
    assert (hosts.cycled, hosts.calls) == (["n1"], [])


def test_a_host_that_answers_is_never_cycled():
    hosts = Hosts(ladder=(POWER, REBOOT))
    hosts.finds("n1", MOUNT)
    hosts.wait(HOUR, until=lambda: hosts.step("n1"))
    hosts.does("n1", "reboot", Result.FAILED)
    assert (hosts.in_state("needs_human"), hosts.cycled) == (["n1"], [])


@pytest.mark.parametrize(("nodes", "vanishing", "apart"), [(10, 3, 0), (10, 3, 4 * MINUTE), (2, 2, 0)])
def test_no_power_is_cycled_when_many_vanish_unless_an_admin_asks(nodes, vanishing, apart):
    hosts = Hosts(nodes)
    for number in range(1, vanishing + 1):
        hosts.silent.add(f"n{number}")
        hosts.wait(apart)
    hosts.wait(2 * HOUR)
    assert hosts.cycled == []
    repairs.ask_for_repair(hosts.site, hosts.site.nodes["n2"], "admin", hosts.now)
    hosts.wait(MINUTE)
    assert hosts.cycled == ["n2"]


def test_dead_hosts_keep_to_the_limit_on_repairs():
    hosts = Hosts(repair_limit=0.1)
    hosts.silent = {"n1", "n2"}
    hosts.wait(20 * MINUTE)
    assert hosts.cycled == ["n1"]


def test_a_host_is_left_alone_while_it_is_drained_or_shut_down_or_if_the_ladder_has_no_such_step():
    hosts, plain = Hosts(), Hosts(ladder=(RESET, REBOOT))
    hosts.drain("n1")
    node_lifecycle.node_reported(hosts.site, hosts.site.nodes["n2"], hosts.now, leaving=True)
    hosts.silent = plain.silent = {"n1", "n2"}
    for each in (hosts, plain):
        each.wait(HOUR)
        assert (each.cycled, each.events and each.calls, each.in_state("unreachable")) == ([], [], ["n1", "n2"])
    hosts.site.resume(hosts.site.nodes["n1"], ADMIN)
    hosts.wait(15 * MINUTE)
    assert hosts.cycled == ["n1"]
