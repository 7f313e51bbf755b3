"""That a rebuilt scheduler decides alike is tested with the real database, in tests/store."""

from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from allot_core.base.policy import DAY, HOUR, MINUTE
from allot_core.base.resources import NOTHING
from allot_core.base.usage import Account, Span
from allot_core.preemption.prefilter import PreemptionPrefilter
from allot_core.schedule import schedule
from tests.core.histories import SITE, histories, play, seeded
from tests.core.lab import Lab


def play_watching(history, observer):
    lab = Lab(**SITE)
    lab.observers.append(lambda plan: observer(lab, plan))
    play(lab, history)
    lab.run(5 * HOUR)


@seeded(40)
@given(histories)
@pytest.mark.slow
def test_a_second_plan_at_the_same_instant_is_empty(history):
    def observe(lab, _):
        assert schedule(lab.site, lab.now).decisions == 0

    play_watching(history, observe)


@seeded(40)
@given(histories)
@pytest.mark.slow
def test_no_victim_strikes_back_at_the_side_that_stopped_it(history):
    def observe(lab, plan):
        for struck in plan.stops:
            if struck.stop.displacer is None or struck.job.free:
                continue
            *_, last = [None, *lab.attempts_of(struck.stop.displacer.job_id)]
            if last and last.ended_at == lab.now and last.stop and (first := last.stop.displacer):
                tree, ours = lab.site.tree, last.job.budget
                if first.budget == ours:
                    assert (struck.job.budget, struck.job.owner) != (ours, first.owner)
                else:
                    assert tree.sides(ours, first.budget)[1] not in tree.lineage[struck.job.budget]

    play_watching(history, observe)


def decisions_in(history):
    decisions = []

    def observe(lab, plan):
        decisions.append([(a.job.id, [(r.node, r.gpus) for r in a.replicas]) for a in plan.starts])
        decisions.append([(a.job.id, a.stop) for a in plan.stops])
        decisions.append([(p.job.id, p.nodes, p.start_by) for p in plan.promises])

    play_watching(history, observe)
    return decisions


@seeded(40)
@given(histories)
@pytest.mark.slow
def test_the_same_events_give_the_same_plans_as_when_no_line_is_ruled_out_early(history):
    quick = decisions_in(history)
    with mock.patch.object(PreemptionPrefilter, "lines_of", lambda self, leaf: set(self._cluster.lines[leaf].values())):
        assert decisions_in(history) == quick


@seeded(40)
@given(histories)
@pytest.mark.slow
def test_no_gpu_idles_that_a_queued_job_could_use(history):
    def could_use(lab, node, job):
        """Counts on nothing that is promised, unless the job would be gone before any promise falls due."""
        back_at = lab.now + lab.site.hold_time(job)
        room = node.idle if node.in_service and lab.may_use(job.id, node.name) else NOTHING
        for promise, need in node.promises.items():
            if promise.job is not job and (promise.firm or promise.start_by <= back_at):
                room = room.minus(need)
        return room.holds(job.shape.need(node.hardware), 1 if job.shape.one_per_node else job.shape.replicas)

    def observe(lab, _):
        for job in lab.site.jobs.values():
            if job.state == "queued" and not job.held and not (job.budget and lab.site.tree.caps[job.budget]):
                for cluster in job.clusters:
                    nodes = lab.site.clusters[cluster].nodes.values()
                    assert sum(could_use(lab, node, job) for node in nodes) < job.shape.replicas

    play_watching(history, observe)


@seeded(40)
@given(histories)
@pytest.mark.slow
def test_every_promise_is_kept_and_never_moves_later(history):
    promised = {}

    def observe(lab, plan):
        for promise, _ in plan.withdrawals:
            promised.pop(promise.job, None)
        for promise in plan.promises:
            assert promise.start_by <= promised.get(promise.job, promise.start_by)
            promised[promise.job] = promise.start_by
        for attempt in plan.starts:
            assert lab.now <= promised.pop(attempt.job, lab.now)
        assert all(start_by >= lab.now for start_by in promised.values())

    play_watching(history, observe)


@seeded(40)
@given(histories)
@pytest.mark.slow
def test_no_start_takes_a_budget_over_its_cap(history):
    def observe(lab, plan):
        tree, held = lab.site.tree, lab.held()
        for attempt in plan.starts:
            for capped, cap in tree.caps.get(attempt.job.budget, []):
                assert sum(gpus for leaf, gpus in held.items() if capped in tree.lineage.get(leaf, ())) <= cap

    play_watching(history, observe)


@seeded(15)
@given(histories)
@pytest.mark.slow
def test_no_attempt_outruns_its_time_limit_and_a_requeue_is_outranked_only_by_a_cancellation(history):
    def observe(lab, plan):
        for job in lab.site.jobs.values():
            if job.time_limit and job.attempt and job.attempt.running_at is not None and not job.attempt.stop:
                assert lab.now < job.attempt.running_at + job.time_limit
        for attempt in plan.ended:
            if attempt.requeued_by:
                assert (attempt.job.id in lab.site.jobs) != attempt.job.cancelled

    play_watching(history, observe)


def part_received(shares, demand):
    """Each budget's part of all GPU time in the last two of three windows, under constant demand."""
    lab = Lab(nodes=2, shares=shares, window=DAY, window_steps=288, age=0)
    for budget, (count, job) in demand.items():
        for number in range(count):
            lab.queue(f"{budget}{number}", budget, **job(number))
    lab.run(DAY)
    since = lab.now
    lab.run(2 * DAY)
    return {budget: lab.gpu_seconds(budget, since) / (16 * 2 * 86_400) for budget in demand}


@seeded(12)
@given(st.lists(st.tuples(st.integers(1, 6), st.sampled_from([1, 2, 4, 8])), min_size=2, max_size=4))
@pytest.mark.slow
def test_use_converges_on_the_shares(teams):
    shares = {f"team{index}-": share for index, (share, _) in enumerate(teams)}
    demand = {
        name: (16 // gpus, lambda _, gpus=gpus: {"gpus": gpus, "min_runtime": 30 * MINUTE})
        for name, (_, gpus) in zip(shares, teams, strict=True)
    }
    wanted = {name: share / sum(shares.values()) for name, share in shares.items()}
    assert part_received(shares, demand) == pytest.approx(wanted, abs=0.03)


@seeded(8)
@given(
    share=st.integers(1, 3),
    gpus=st.sampled_from([1, 2, 8]),
    min_runtime=st.sampled_from([10 * MINUTE, HOUR]),
    people=st.sampled_from([1, 16]),
    priorities=st.booleans(),
)
@pytest.mark.slow
def test_splitting_jobs_raising_priorities_and_adding_people_gain_nothing(share, gpus, min_runtime, people, priorities):
    def gamed(number):
        tricks = {"owner": f"person{number % people}", "priority": number // 400 * priorities}
        return {"gpus": gpus, "min_runtime": min_runtime, "runtime": min_runtime, **tricks}

    demand = {"honest": (4, lambda _: {"gpus": 4}), "gamer": (7200 // gpus, gamed)}
    fair = share / (share + 3)
    debug_allowance = 0.1 * fair
    received = part_received({"honest": 3, "gamer": share}, demand)["gamer"]
    assert fair - 0.03 <= received <= fair + debug_allowance


@seeded(200)
@given(
    st.lists(st.tuples(st.integers(1, 9), st.integers(0, 99), st.integers(0, 50), st.integers(0, 50))),
    st.data(),
)
def test_the_standings_and_the_ledger_count_alike(intervals, data):
    start, step = data.draw(st.integers(0, 150)), data.draw(st.sampled_from([1, 5, 30, 150]))
    account = Account(150 - start, step)
    for rate, since, granted, length in intervals:
        account.open(rate, since, since + granted)
        account.close(rate, since + granted, since + length)
    spans = [Span("main", "a", rate, since, since + length) for rate, since, _, length in intervals]
    assert account.total(start, 150) == sum(span.within(start, 150) for span in spans)


@pytest.mark.slow
def test_the_histories_hold_each_feature_that_the_properties_are_to_cover():
    seen = set()

    @seeded(15)
    @given(histories)
    def look(history):
        def observe(_, plan):
            seen.update("refused" if each.refusal else "granted" for each in plan.changes.extensions)
            seen.update("started" for each in plan.starts if each.job.shape.filters)
            seen.update("promised" for each in plan.promises if each.job.shape.filters)
            seen.update("exclusive" for each in plan.promises if each.job.shape.exclusive)
            seen.update("spread" for each in plan.promises if each.job.shape.one_per_node)
            seen.update(each.outcome.value for each in plan.ended if each.outcome in ("requeued", "timed_out"))

        play_watching(history, observe)

    look()
    assert seen == {"granted", "refused", "started", "promised", "exclusive", "spread", "requeued", "timed_out"}
