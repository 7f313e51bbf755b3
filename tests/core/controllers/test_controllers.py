from allot_core.base.policy import HOUR, MINUTE
from allot_core.controllers.base import Controller
from allot_core.controllers.registry import CONTROLLERS
from allot_core.explain.sentences import why_gated


class Hourly(Controller):
    kind = "hourly"
    extension_refusal = "It repeats.", "Wait for its next run."

    def runs_again(self, site, attempt):
        attempt.job.retry_at = attempt.started_at + HOUR
        return attempt.job.attempts < 3

    def why_gated(self, job):
        return "It waits for the next hour."


def test_a_new_kind_of_job_needs_only_its_controller(site, monkeypatch):
    monkeypatch.setitem(CONTROLLERS, Hourly.kind, Hourly())
    job, began = site.queue("job", kind=Hourly.kind, runtime=MINUTE), site.now
    site.decide()
    assert site.extend("job", 2 * HOUR).refusal == "It repeats."
    site.run(2 * MINUTE)
    assert why_gated(site.site, job) == "It waits for the next hour."
    site.run(5 * HOUR)
    assert [attempt.started_at - began for attempt in site.attempts_of("job")] == [0, HOUR, 2 * HOUR]
    assert job.state == "succeeded"
