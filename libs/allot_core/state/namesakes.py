"""Finds the jobs that share an owner and a name, for which a singleton waits."""

from collections.abc import Mapping

from allot_core.model.jobs import Job

_BySubject = dict[str, dict[Job, None]]
"""Jobs by the id of their group or, if they have none, by their own."""


class Namesakes:
    """Indexes the live jobs by owner and name. Most sites have no singleton, so it stays empty until it is asked."""

    def __init__(self, jobs: Mapping[str, Job]) -> None:
        self._jobs = jobs
        self._index: dict[tuple[str, str], _BySubject] | None = None

    def add(self, job: Job) -> None:
        if self._index is not None and job.name:
            self._index.setdefault((job.owner, job.name), {}).setdefault(job.group or job.id, {})[job] = None

    def remove(self, job: Job) -> None:
        if self._index is None or not job.name:
            return
        subjects = self._index[job.owner, job.name]
        del subjects[subject := job.group or job.id][job]
        if not subjects[subject]:
            del subjects[subject]
        if not subjects:
            del self._index[job.owner, job.name]

    def ahead_of(self, job: Job) -> str | None:
        """Returns the id of another job or group of this job's owner and name that is older or runs, if any.

        It prefers the newest, so that in a chain of singletons each waits only for the one before it.
        """
        if self._index is None:
            self._index = {}
            for each in self._jobs.values():
                self.add(each)
        for subject, jobs in reversed(self._index.get((job.owner, job.name), {}).items()):
            first = next(iter(jobs))
            if subject != (job.group or job.id) and (first.serial < job.serial or first.attempt):
                return subject
        return None
