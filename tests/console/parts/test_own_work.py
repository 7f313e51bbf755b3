from types import SimpleNamespace

from sqlalchemy import Engine, event

from allot_api.console.parts.own_work import work_of
from allot_api.infra.site_cache import SiteCache
from allot_core.base.policy import HOUR, MINUTE
from allot_core.model.groups import Group
from allot_store.tables.api import GpuUseRow, JobRow, UserRow
from tests.store.stored_lab import StoredLab


def test_it_takes_as_many_queries_for_many_jobs_and_groups_as_for_few(database):
    def add_work():
        group = f"g{len(lab.jobs) + 1}"
        lab.site.groups[group] = Group(group, None)
        members = ({"group": group, "member": number} for number in range(2))
        for job in ({"runtime": MINUTE, "exit_code": 1}, {}, {"replicas": 9}, *members):
            lab.queue(str(len(lab.jobs) + 1), owner="ada", **job)
        lab.run(2 * MINUTE)

    def look():
        def record(_connection, _cursor, statement, *_):
            statements.append(statement)

        statements = []
        visit = SimpleNamespace(services=services, user=UserRow(name="ada"), now=lab.now, settings=lab.settings)
        work_of(visit)  # The first time fills the cache.
        event.listen(Engine, "before_cursor_execute", record)
        try:
            return work_of(visit), len(statements)
        finally:
            event.remove(Engine, "before_cursor_execute", record)

    lab, services = StoredLab(database), SimpleNamespace(database=database, site_cache=SiteCache())
    add_work()
    few, queries = look()
    assert [[item.id for item in items] for items in few[:4]] == [[], ["g1", "2"], ["3"], ["1"]]
    for _ in range(12):
        add_work()
    many, as_many = look()
    assert (as_many, sum(many.states.values())) == (queries, len(lab.site.jobs))


def test_members_that_are_held_or_idle_need_their_owner(database):
    lab = StoredLab(database)
    lab.site.groups["g1"] = Group("g1", None)
    for number in range(1, 5):
        lab.queue(str(number), owner="ada", group="g1", member=number, gpus=4)
    lab.run(MINUTE)
    with database.writing() as session:
        session.get_one(JobRow, 3).held_by = "ada"
        for job, since in ((1, lab.now - MINUTE), (2, lab.now - HOUR)):
            session.add(GpuUseRow(job_id=job, attempt=1, replica=0, samples=[], last_mark=0, idle_since=since))
    services = SimpleNamespace(database=database, site_cache=SiteCache())
    work = work_of(SimpleNamespace(services=services, user=UserRow(name="ada"), now=lab.now, settings=lab.settings))
    assert [[item.id for item in items] for items in work[:4]] == [["2", "3"], ["g1"], [], []]
    assert {group: job.id for group, job in work.next_up.items()} == {"g1": "4"}
    assert work.idle_since == {"2": lab.now - HOUR}
