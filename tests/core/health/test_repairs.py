import pytest

from allot_core.base.policy import HOUR, MINUTE, SECOND
from allot_core.health import health_checks, repairs, rollouts
from allot_core.lifecycle import node_lifecycle
from allot_core.model.endings import EndingKind
from allot_core.model.faults import Cure, Fault, GpuHistory, GpuState, Harm, diagnose
from allot_core.model.health_records import Action, Ladder, Result, Rollout, Step
from allot_core.model.nodes import ADMIN
from allot_core.model.xids import XIDS
from tests.core.lab import START, Lab

RESET, REBOOT = Step("reset_gpu", Action.RESET_GPU, MINUTE), Step("reboot", Action.REBOOT, 10 * MINUTE)
TICKET = Step("ticket", Action.COMMAND, MINUTE, ("open-ticket",), only_for=("row_remap",))
XID = Fault("xid", "GPU 0 reported Xid 48", Cure.RESET, Harm.CERTAIN, (0,))
REMAP = Fault("row_remap", "GPU 1 has a row to remap", Cure.RESET, gpus=(1,))
MOUNT = Fault("mount", "/data is gone")


class Fleet(Lab):
    def __init__(self, nodes=10, ladder=(RESET, REBOOT), **policy):
        self.events = []
        super().__init__(nodes=nodes, **policy)
        self.site.ladder = Ladder(ladder)
        self.observers.append(lambda plan: self.events.extend(plan.changes.events))

    def finds(self, name, *faults, foreign=()):
        health_checks.node_checked(self.site, self.site.nodes[name], faults, foreign, self.now)
        return self.decide()

    def step(self, name):
        repair = self.site.nodes[name].health.repair
        return repair and repair.task and repair.task.step.name

    def does(self, name, step, result=Result.SUCCEEDED, *, cures=False):
        assert self.step(name) == step
        node = self.site.nodes[name]
        if cures:
            health_checks.node_checked(self.site, node, (), (), self.now)
        repairs.task_reported(self.site, node, node.health.repair.task.id, result, "")
        return self.decide()

    def mends(self, name):
        self.does(name, "reset_gpu", cures=True)
        self.does(name, "verification")

    def in_state(self, state):
        return [node.name for node in self.site.nodes.values() if node.state == state]

    @property
    def calls(self):
        return [event for event in self.events if event.calls_a_person]


def test_a_sick_node_empties_as_protections_end_and_climbs_until_it_is_verified():
    fleet = Fleet()
    fleet.running("protected", gpus=2, on=["n1"], protected_for=HOUR)
    fleet.running("open", gpus=2, on=["n1"])
    assert fleet.finds("n1", REMAP).stopped == {"open"}
    fleet.run(2 * HOUR, until=lambda: fleet.step("n1"))
    assert (fleet.now, fleet.in_state("repairing")) == (START + HOUR + SECOND, ["n1"])

    fleet.does("n1", "reset_gpu")
    fleet.does("n1", "verification", Result.FAILED)
    fleet.does("n1", "reboot", cures=True)
    assert fleet.in_state("repairing") == ["n1"]
    fleet.does("n1", "verification")
    assert (len(fleet.in_state("ready")), fleet.calls) == (10, [])


def test_a_fatal_fault_stops_only_the_work_on_that_gpu_which_keeps_its_age_and_retries():
    fleet = Fleet(nodes=2)
    hit = fleet.running("hit", gpus=4, on=["n1"], protected_for=HOUR, retries=1)
    fleet.running("beside", gpus=4, on=["n1"], protected_for=HOUR)
    assert fleet.finds("n1", XID).stopped == {"hit"}
    fleet.run(5 * SECOND)
    assert fleet.outcomes("hit") == ["lost", None]
    assert "Xid 48. That is the node's fault, not the job's" in fleet.attempts_of("hit")[0].end_reason
    assert (hit.retries_used, hit.submitted_at, hit.attempt.replicas[0].node) == (0, START - HOUR, "n2")


def test_a_gang_whose_healthy_replica_dies_first_is_not_blamed():
    fleet = Fleet(nodes=3)
    fleet.running("gang", gpus=8, replicas=2, on=["n1", "n2"], protected_for=HOUR)
    fleet.exits("gang", replica=0, code=1)
    fleet.finds("n2", XID)
    fleet.exits("gang", replica=1, code=1)
    assert fleet.outcomes("gang")[0] == "lost"
    assert "Replica 1 was hit on n2" in fleet.attempts_of("gang")[0].end_reason


@pytest.mark.parametrize(("fault", "outcome"), [(REMAP, "failed"), (Fault("ib", "down", harm=Harm.POSSIBLE), "lost")])
def test_only_a_fault_that_harms_jobs_excuses_a_failure(fault, outcome):
    fleet = Fleet()
    fleet.running("job", gpus=8, on=["n1"], protected_for=HOUR)
    assert fleet.finds("n1", fault).stops == []
    fleet.exits("job", code=1)
    assert fleet.outcomes("job")[0] == outcome


@pytest.mark.parametrize(
    ("fault", "ladder", "tried"),
    [
        (XID, (), []),
        (XID, (RESET, REBOOT, TICKET), ["reset_gpu", "reboot"]),
        (MOUNT, (RESET, REBOOT), ["reboot"]),
        (Fault("row_remap", "it failed", Cure.PERSON), (RESET, REBOOT, TICKET), ["ticket"]),
    ],
)
def test_when_the_ladder_runs_out_one_call_says_what_was_tried(fault, ladder, tried):
    fleet = Fleet(ladder=ladder)
    fleet.finds("n1", fault)
    fleet.run(2 * MINUTE)
    for step in tried:
        fleet.does("n1", step, Result.FAILED)
    fleet.run(24 * HOUR)
    (call,) = fleet.calls
    assert fleet.in_state("needs_human") == ["n1"]
    assert fault.detail in call.text
    assert f"Tried: {'; '.join(f'{step} failed' for step in tried) or 'nothing'}." in call.text


def test_a_node_that_never_comes_back_needs_a_person_but_an_outage_of_the_site_is_not_its_fault():
    fleet = Fleet(ladder=(REBOOT,))
    fleet.finds("n1", MOUNT)
    fleet.run(2 * MINUTE)
    fleet.now = fleet.site.listening_since = fleet.now + HOUR
    fleet.run(12 * MINUTE - 1)
    assert fleet.in_state("repairing") == ["n1"]
    fleet.run(1)
    assert "did not answer within 10m" in fleet.calls[0].text


def test_a_node_that_keeps_coming_back_needs_a_person():
    fleet = Fleet()
    for _ in range(3):
        fleet.finds("n1", XID)
        fleet.run(2 * MINUTE)
        fleet.mends("n1")
    fleet.finds("n1", XID)
    fleet.run(2 * MINUTE)
    assert "already come back from 3 faults within 7d" in fleet.calls[0].text

    repairs.resume_by_admin(fleet.site, node := fleet.site.nodes["n1"], "root", fleet.now)
    fleet.decide()
    assert (node.state, node.health.slate, node.idle.gpus) == ("ready", 1, 8)


def test_only_a_part_of_a_cluster_is_drained_and_the_rest_keep_their_broken_gpus_out_of_use():
    fleet = Fleet(ladder=(Step("reset_gpu", Action.RESET_GPU, HOUR),))
    for name in ("n1", "n2", "n3"):
        fleet.finds(name, XID)
        fleet.run(11 * MINUTE)
    third = fleet.site.nodes["n3"]
    assert (third.state, third.health.is_over_limit, third.idle_devices()) == ("ready", True, [1, 2, 3, 4, 5, 6, 7])
    fleet.mends("n1")
    assert (third.state, third.health.is_over_limit) == ("drained", False)


def test_many_nodes_failing_one_check_raise_one_alert_and_none_stays_drained():
    fleet = Fleet()
    for number in range(1, 9):
        fleet.finds(f"n{number}", MOUNT)
        fleet.run(10 * SECOND)
    fleet.finds("n9", XID)
    fleet.run(2 * MINUTE)
    assert fleet.in_state("repairing") == ["n9"]
    fleet.mends("n9")
    for number in range(1, 8):
        fleet.finds(f"n{number}")
        fleet.run(10 * SECOND)
    assert len(fleet.in_state("ready")) == 10, "the last to recover is given time"
    (call,) = fleet.calls
    assert "3 nodes of main began to fail the check mount" in call.text
    fleet.run(10 * MINUTE)
    assert fleet.in_state("drained") == ["n8"]


def test_an_operators_drain_holds_the_repair_and_outlasts_it():
    fleet = Fleet()
    fleet.drain("n1", ADMIN, "new fans")
    fleet.finds("n1", XID)
    fleet.run(HOUR)
    node = fleet.site.nodes["n1"]
    assert (fleet.step("n1"), len(node.drains)) == (None, 2)
    repairs.ask_for_repair(fleet.site, node, "root", fleet.now)
    fleet.decide()
    fleet.does("n1", "verification", Result.FAILED)
    fleet.mends("n1")
    assert (node.state, node.drains) == ("drained", {"admin": "new fans"})


def test_a_fault_that_passes_lifts_its_drain_before_any_step():
    fleet = Fleet()
    fleet.finds("n1", MOUNT)
    fleet.run(MINUTE)
    fleet.finds("n1")
    assert [event.kind for event in fleet.events] == ["fault", "drained", "returned"]


def test_a_foreign_process_keeps_one_gpu_out_of_use():
    fleet = Fleet(nodes=1)
    fleet.finds("n1", foreign=[0])
    assert fleet.submit("all", gpus=8).starts == []
    fleet.submit("one")
    assert (fleet.jobs["one"].attempt.replicas[0].gpus, fleet.in_state("ready")) == ((1,), ["n1"])
    fleet.cancel("one")
    fleet.run(5 * SECOND)
    assert fleet.finds("n1").starts == ["all"]


@pytest.mark.parametrize(("owners", "is_suspect"), [("aabbcc", True), ("aaaaaaaaab", False), ("aab!bcc", False)])
def test_a_node_is_suspect_when_different_peoples_jobs_keep_failing_to_launch(owners, is_suspect):
    fleet = Fleet(nodes=1)
    for number, owner in enumerate(owners):
        fleet.submit(str(number), owner=owner, hangs=() if owner == "!" else (0,))
        fleet.exits(str(number), code=126, kind=EndingKind.EXITED if owner == "!" else EndingKind.NOT_LAUNCHED)
    assert fleet.in_state("drained") == ["n1"] * is_suspect


def test_typos_make_no_node_suspect():
    fleet = Fleet(nodes=1)
    for number, owner in enumerate("aabbcc"):
        fleet.submit(str(number), owner=owner, hangs=(0,))
        fleet.exits(str(number), code=127, kind=EndingKind.NOT_LAUNCHED)
    assert fleet.in_state("ready") == ["n1"]


def test_an_outbreak_excuses_a_latecomer_and_holds_a_repair_that_is_under_way():
    fleet = Fleet()
    fleet.finds("n1", XID)
    fleet.run(2 * MINUTE)
    for number in range(2, 6):
        fleet.finds(f"n{number}", MOUNT)
    fleet.finds("n1", MOUNT)
    fleet.does("n1", "reset_gpu")
    fleet.run(HOUR)
    fleet.finds("n6", MOUNT)
    fleet.run(HOUR)
    assert (fleet.in_state("drained"), len(fleet.in_state("ready"))) == (["n1"], 9)
    fleet.finds("n1")
    fleet.does("n1", "verification")


def test_a_node_that_nothing_was_tried_on_is_verified_when_its_fault_goes():
    fleet = Fleet(nodes=1, ladder=())
    fleet.finds("n1", MOUNT)
    fleet.run(HOUR)
    assert fleet.in_state("needs_human") == ["n1"]
    fleet.finds("n1")
    fleet.does("n1", "verification")
    assert fleet.in_state("ready") == ["n1"]


def test_a_step_that_has_not_been_accepted_gives_way_to_an_operator():
    fleet = Fleet()
    fleet.finds("n1", XID)
    fleet.run(2 * MINUTE)
    assert fleet.step("n1") == "reset_gpu"
    fleet.drain("n1")
    assert fleet.step("n1") is None


def test_a_stuck_process_does_not_keep_its_node_from_a_reboot():
    fleet = Fleet(unreachable_after=HOUR, lost_after=HOUR)
    node_lifecycle.node_reported(fleet.site, fleet.site.nodes["n1"], fleet.now, leftovers=[0], stuck=True)
    fleet.run(2 * MINUTE)
    fleet.does("n1", "reboot")
    fleet.does("n1", "verification")
    assert "verification failed (a process survived SIGKILL)" in fleet.calls[0].text


def roll(fleet, nodes, at_once, **rest):
    rollout = Rollout("1", "root", nodes, at_once, Step("command", Action.COMMAND, MINUTE, ("upgrade",)), **rest)
    rollouts.add_rollout(fleet.site, rollout)
    fleet.decide()
    return rollout


def test_a_rollout_takes_a_few_nodes_at_a_time_and_the_emptiest_first():
    fleet = Fleet(nodes=3)
    fleet.running("protected", gpus=8, on=["n1"], protected_for=HOUR)
    rollout = roll(fleet, ("n1", "n2", "n3"), at_once=2)
    assert fleet.in_state("repairing") == ["n2", "n3"]
    for name in ("n2", "n3", "n1"):
        fleet.run(2 * HOUR, until=lambda name=name: fleet.step(name))
        fleet.does(name, "command")
        fleet.does(name, "verification")
    assert (rollout.state, rollout.done, fleet.site.rollouts) == ("succeeded", ["n2", "n3", "n1"], {})
    assert fleet.now == START + HOUR + SECOND


@pytest.mark.parametrize("failing", ["command", "verification"])
def test_a_rollout_halts_at_the_first_failure(failing):
    fleet = Fleet(nodes=3)
    fleet.running("a", gpus=8, on=["n2"], protected_for=HOUR)
    fleet.running("b", gpus=8, on=["n3"], protected_for=2 * HOUR)
    rollout = roll(fleet, ("n1", "n2", "n3"), at_once=2)
    if failing == "verification":
        fleet.does("n1", "command")
    fleet.does("n1", failing, Result.FAILED)
    assert (rollout.state, rollout.message) == ("halted", f"On n1, {failing} failed.")
    assert fleet.run(3 * HOUR).stops == []
    assert (fleet.in_state("needs_human"), fleet.in_state("ready")) == (["n1"], ["n2", "n3"])


@pytest.mark.parametrize("takes_drained", [False, True])
def test_a_rollout_takes_a_node_that_an_admin_has_drained_only_if_told_to(takes_drained):
    fleet = Fleet()
    fleet.drain("n1")
    rollout = roll(fleet, ("n1",), 1, takes_drained=takes_drained)
    assert (rollout.state, fleet.step("n1")) == (("running", "command") if takes_drained else ("halted", None))
    assert takes_drained or "n1: drained by an admin" in rollout.message


def test_a_fault_during_its_turn_is_repaired_before_a_node_is_rolled():
    fleet = Fleet()
    fleet.running("job", gpus=8, on=["n1"], protected_for=HOUR)
    rollout = roll(fleet, ("n1",), 1)
    fleet.finds("n1", XID)
    fleet.run(2 * MINUTE)
    fleet.mends("n1")
    fleet.does("n1", "command")
    fleet.does("n1", "verification")
    assert (rollout.state, fleet.calls) == ("succeeded", [])


def verdicts(*states, now=10):
    history = GpuHistory()
    for state in states:
        history.add(state, 0)
    return [(fault.check, fault.cure) for fault in diagnose(0, states[-1], history, XIDS, now - 5)]


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        ([GpuState(xids=[13, 31, 43, 45, 63, 68, 94, 145, 154, 999], fatal_xids=[13])], []),
        ([GpuState(xids=[46, 109, 110, 136, 143, 155, 156, 158])], [("xid", "reset")] * 8),
        ([GpuState(xids=[145]), GpuState(xids=[145, 149], fatal_xids=[149]), GpuState()], [("xid", "reset")]),
        ([GpuState(recovery=Cure.REBOOT)], [("xid", "reboot")]),
        ([GpuState(recovery=Cure.RESET, error="Unknown Error"), GpuState()], []),
        ([GpuState(has_joined_fabric=False, error="Unknown Error")], [("driver", "reset"), ("nvlink", "reboot")]),
        ([GpuState(xids=[48]), GpuState()], [("xid", "reset")]),
        ([GpuState(xids=[79], is_present=False)], [("xid", "reboot"), ("gpu_missing", "reboot")]),
        ([GpuState(ecc_errors=1, is_remap_pending=True)], [("ecc", "reset"), ("row_remap", "reset")]),
        ([GpuState(has_remap_failed=True)], [("row_remap", "person")]),
        ([GpuState(links=0), GpuState(links=0)], []),
        ([GpuState(links=18), GpuState(links=17)], [("nvlink", "reset")]),
        ([GpuState(is_slowed=True)], [("throttling", "reboot")]),
        ([GpuState(is_slowed=True), GpuState()], []),
    ],
)
def test_readings_become_faults(states, expected):
    assert verdicts(*states) == expected


def test_a_brief_slowdown_is_no_fault_and_a_reset_cures_only_what_it_can():
    assert verdicts(GpuState(is_slowed=True), now=4) == []
    history = GpuHistory(xids=[48, 79, 149], fatal_xids=[149])
    history.cure(Cure.RESET, XIDS)
    assert history.xids == [79]
