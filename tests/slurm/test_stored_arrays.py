"""An array and its script in each kind of database, under the real scheduler."""

import pytest
from sqlmodel import select

from allot_api.admission.environments import KEPT_FOR
from allot_api.admission.slurm import scripts
from allot_api.jobs.arrays import store_array
from allot_api.jobs.retrying import Retry
from allot_protocol.base.problems import ProblemError
from allot_protocol.jobs.control import JobRetry
from allot_protocol.jobs.slurm import SlurmSubmission
from allot_store.repositories import job_named
from allot_store.snapshot import explain_set_aside
from allot_store.tables import SetAsideRow
from allot_store.tables.api import ScriptRow, UserRow
from tests.scheduler.test_shared_lists import SweepRig

SCRIPT = b"#!/bin/sh\n\xff"


def test_a_script_is_kept_until_a_month_after_its_last_job_has_ended(database):
    rig = SweepRig(database)
    job = {"command": ["job.sh"], "held": True, "slurm": {"script": scripts.id_of("admin", SCRIPT)}}
    array = SlurmSubmission(job=job, script=SCRIPT, array=[(5, 9, 4)])
    with database.writing() as session:
        first = store_array(rig.services, session, session.get(UserRow, "admin"), array, None, rig.now).id
        last = job_named(session, f"{first}_9").id
    rig.exchange(rung=True)

    def left_after(time):
        with database.writing() as session:
            scripts.remove_unused(session, rig.now + time)
            return session.exec(select(ScriptRow.content)).all()

    rig.end(first)
    assert left_after(2 * KEPT_FOR) == [SCRIPT]
    rig.end(last)
    assert (left_after(KEPT_FOR // 2), left_after(2 * KEPT_FOR)) == ([SCRIPT], [])
    with database.writing() as session, pytest.raises(ProblemError, match="time to be kept is over"):
        Retry(rig.services, session, "admin", None, rig.now).job(job_named(session, f"{first}_9"), JobRetry())


def test_the_advice_about_a_first_member_that_is_set_aside_spares_its_array(database):
    rig = SweepRig(database)
    job = {"command": ["job.sh"], "slurm": {"script": scripts.id_of("admin", SCRIPT)}}
    array = SlurmSubmission(job=job, script=SCRIPT, array=[(0, 1, 1)])
    with database.writing() as session:
        first = store_array(rig.services, session, session.get(UserRow, "admin"), array, None, rig.now).id
        for number, written in ((first, f"{first}_0"), (first + 1, first + 1)):
            row = SetAsideRow(kind="job", name=str(number), since=0, error="KeyError")
            assert explain_set_aside(row, session)[1].startswith(f"`allot cancel {written}` ends it")
