from allot_api.console.parts import demand_summary
from allot_core.base.policy import HOUR, MINUTE
from allot_core.lifecycle import requests
from tests.core.lab import START
from tests.store.stored_lab import StoredLab


def test_the_longest_wait_outlasts_a_hold_and_a_restart_but_not_an_attempt(database):
    def oldest():
        lab.run(MINUTE)
        with database.reading() as session:
            return demand_summary.queue(session, "main", lab.now).oldest

    lab = StoredLab(database)
    lab.running("1", gpus=8, protected_for=HOUR, runtime=2 * HOUR)
    job = lab.queue("2", gpus=8, runtime=MINUTE, exit_code=1, retries=1)
    assert oldest() == START
    for held in (True, False):
        requests.set_held(lab.site, job, held, lab.now)
        assert oldest() == START
    assert lab.rebuilt().jobs["2"].waiting_since == START

    lab.run(2 * HOUR, until=lambda: job.attempt)
    lab.submit("3", gpus=8)
    lab.run(HOUR, until=lambda: job.retries_used and not job.gate)
    assert oldest() >= lab.attempts_of("2")[0].ended_at
