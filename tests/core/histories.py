"""Generated sites, and things that happen to them."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from allot_core.base.policy import HOUR, MINUTE, SECOND
from allot_core.lifecycle import requests
from allot_core.model.nodes import ADMIN

SHARES = {"a": 3, "a/x": 2, "a/y": 1, "b": 2, "c": 1, "none": 0}
SITE = {
    "nodes": {"main": 3, "far": 1},
    "shares": SHARES,
    "starvation": 3 * HOUR,
    "window": 24 * HOUR,
    "window_steps": 144,
}
LEAVES = ["a/x", "a/y", "b", "c", "none"]


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))


_jobs = st.fixed_dictionaries(
    {
        "budget": st.sampled_from([*LEAVES, None]),
        "gpus": st.sampled_from([1, 1, 2, 3, 4, 8, 0]),
        "replicas": st.sampled_from([1, 1, 1, 2, 3]),
        "cpus": st.sampled_from([None, None, None, 4, 24]),
        "owner": st.sampled_from(["first", "second", "third"]),
        "priority": st.sampled_from([0, 0, 1]),
        "min_runtime": st.sampled_from([MINUTE, 15 * MINUTE, HOUR, 4 * HOUR]),
        "grace": st.sampled_from([10 * SECOND, MINUTE, 5 * MINUTE]),
        "exits_after": st.sampled_from([SECOND, 5 * MINUTE]),
        "runtime": st.sampled_from([None, None, 5 * MINUTE, 2 * HOUR]),
        "resumable": st.sampled_from([True, True, False]),
        "clusters": st.sampled_from([("main",), ("main",), ("main", "far")]),
        "nodelist": st.sampled_from([(), (), (), (), ("n2",), ("n1", "n3", "n4")]),
        "exclude": st.sampled_from([(), (), (), (), ("n1",)]),
        "one_per_node": st.sampled_from([False, False, True]),
        "exclusive": st.sampled_from([False] * 7 + [True]),
        "time_limit": st.sampled_from([None] * 4 + [10 * MINUTE, 90 * MINUTE]),
    }
)
_submit = st.tuples(st.just("submit"), _jobs, st.integers(1, 4))
_wait = st.tuples(st.just("wait"), st.sampled_from([SECOND, 20 * SECOND, 4 * MINUTE, 16 * MINUTE, 70 * MINUTE]))
_disturbances = st.one_of(
    st.tuples(st.sampled_from(["cancel", "crash", "hold", "release", "drain", "resume"]), st.integers(0, 99)),
    st.tuples(st.just("requeue"), st.integers(0, 99)),
    st.tuples(st.just("share"), st.sampled_from(list(SHARES)), st.integers(0, 5)),
    st.tuples(st.just("cap"), st.sampled_from(list(SHARES)), st.sampled_from([None, 2, 8, 12])),
)
_extend = st.tuples(st.just("extend"), st.integers(0, 99), st.sampled_from([MINUTE, HOUR, 3 * HOUR]))
_kinds = {"submit": _submit, "wait": _wait, "disturb": _disturbances, "extend": _extend}
histories = st.lists(
    st.sampled_from(["submit"] * 4 + ["wait"] * 3 + ["disturb"] * 2 + ["extend"] * 2).flatmap(_kinds.get),
    min_size=25,
    max_size=50,
)


def play(lab, history):
    for kind, *details in history:
        _HAPPENINGS[kind](lab, *details)
        lab.decide()


def _submit_copies(lab, job, copies):
    for _ in range(copies):
        lab.queue(str(len(lab.jobs) + 1), **job)


def _to_job(act):
    def happen(lab, pick):
        if live := list(lab.site.jobs.values()):
            act(lab, live[pick % len(live)])

    return happen


def _extend_one(lab, pick, length):
    if running := [job for job in lab.site.jobs.values() if job.attempt and not job.free]:
        lab.extend(running[pick % len(running)].id, length)


def _requeue_one(lab, pick):
    if running := [job for job in lab.site.jobs.values() if job.attempt and job.resumable]:
        lab.requeue(running[pick % len(running)].id)


def _node(lab, pick):
    return f"n{pick % len(lab.site.nodes) + 1}"


_HAPPENINGS = {
    "submit": _submit_copies,
    "wait": lambda lab, duration: lab.run(duration),
    "cancel": _to_job(lambda lab, job: lab.cancel(job.id)),
    "crash": _to_job(lambda lab, job: job.attempt and lab.exits(job.id, code=1)),
    "hold": _to_job(lambda lab, job: requests.set_held(lab.site, job, True, lab.now)),
    "release": _to_job(lambda lab, job: requests.set_held(lab.site, job, False, lab.now)),
    "extend": _extend_one,
    "requeue": _requeue_one,
    "drain": lambda lab, pick: lab.drain(_node(lab, pick)),
    "resume": lambda lab, pick: lab.site.resume(lab.site.nodes[_node(lab, pick)], ADMIN),
    "share": lambda lab, budget, share: lab.edit(budget, share=share),
    "cap": lambda lab, budget, cap: lab.edit(budget, cap=cap),
}
