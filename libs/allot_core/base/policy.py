"""Every number in the policy. Each is a setting under `policy:` in site.yaml."""

from dataclasses import dataclass
from typing import Annotated

Millis = Annotated[int, "duration"]

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR


@dataclass(frozen=True, slots=True)
class Policy:
    """The numbers that govern fair share, preemption, promises and repairs."""

    window: Millis = 7 * DAY
    """Use and entitlement count towards a budget's standing for this long."""
    window_steps: int = 2016
    """Elapsed use enters the standings in steps of `window` divided by this number."""
    min_step: Millis = SECOND
    """The steps in which elapsed use enters the standings are never shorter than this."""
    head_start: float = 0.05
    """A budget's entitlement counts as at least this part of a window, so that its first job does not swamp it."""

    default_min_runtime: Millis = HOUR
    """A job that gives no `min_runtime` is protected for this long."""
    max_min_runtime: Millis = 8 * HOUR
    """A job may ask to be protected for at most this long."""
    default_grace: Millis = 30 * SECOND
    """A job that gives no `grace` has this long between its stop signal and SIGKILL."""
    max_grace: Millis = 5 * MINUTE
    """A job may ask for at most this much grace."""
    launch_timeout: Millis = 2 * MINUTE
    """An attempt that has not launched after this long is a false start, as is one lost within `lost_after`."""
    max_launch_failures: int = 3
    """A job fails after this many false starts in a row."""
    kill_timeout: Millis = MINUTE
    """If a process survives SIGKILL for this long, its attempt ends and its node is drained."""
    retry_pause: Millis = 2 * SECOND
    """A failed job waits this long before its first retry, and twice as long before each next one."""
    max_retry_pause: Millis = 5 * MINUTE
    """The pause before a retry never grows beyond this."""
    max_cpu_min_runtime: Millis = 7 * DAY
    """This replaces `max_min_runtime` in clusters without GPUs, and is the default for a session there."""
    copy_interval: Millis = 15 * MINUTE
    """A running job's files are copied off a node that shares no storage at this interval."""
    warning: Millis = 10 * MINUTE
    """An owner is warned this long before an idle session is parked or a protection ends.

    For a protection, the warning comes at most a quarter of `min_runtime` ahead.
    """

    gpu_sample: Millis = MINUTE
    """Each sample of a job's GPU use covers this long."""
    idle_after: Millis = 30 * MINUTE
    """A job's owner is warned once all its GPUs have been idle for this long."""

    max_free_grace: Millis = MINUTE
    """A free job gets at most this much grace."""
    free_turn: Millis = HOUR
    """After running for this long, a free attempt also gives way to people who hold fewer free GPUs."""

    margin: float = 0.05
    """Standings that differ by no more than this count as level, so the difference alone preempts nobody."""
    shortfall: float = 0.5
    """A budget holds far less than its share if it holds less than this part of it."""
    shortfall_gpus: int = 8
    """A budget that is below its share also counts as far below if it holds fewer GPUs than this."""
    non_resumable_cost: int = 4
    """Preempting a job that cannot resume counts as this many times more costly."""
    truce: Millis = 15 * MINUTE
    """For this long, a preempted job stops only free jobs and lower priorities, so that no chain of stops begins.

    The truce lasts at most the `min_runtime` of the job that displaced it.
    """
    notice: Millis = HOUR
    """Smaller attempts get this much notice before their GPUs go to a promised job of a whole node or more.

    The notice is at most the victim's `min_runtime`.
    """
    gang_ratio: float = 3
    """A gang is far larger than a job above this many times both the job's GPUs and what the job's leaf lacks."""
    gang_notice: Millis = 4 * HOUR
    """A far larger gang gets this much notice before it is preempted, but at most its own `min_runtime`."""

    debug_gpus: int = 2
    """A debug job has at most this many GPUs."""
    debug_min_runtime: Millis = 15 * MINUTE
    """A debug job has a `min_runtime` of at most this."""
    debug_victim_gpus: int = 8
    """A debug job may preempt attempts of up to this many GPUs."""
    debug_jobs_per_person: int = 2
    """One person may have this many jobs in the debug lane at once."""
    debug_allowance: float = 0.1
    """A leaf may take this part of its entitlement through the debug lane in one window."""

    max_promises: int = 32
    """At most this many jobs hold a promised start. The first job of the whole queue may exceed the limit."""
    promises_per_leaf: int = 1
    """At most this many jobs of one leaf hold a promised start. A gang counts only the other gangs of its leaf.

    The first job of the whole queue may exceed the limit.
    """
    starvation: Millis = 2 * DAY
    """A leaf's first job has starved once it has waited this long since the leaf's last rescue.

    It waits longer if the leaf's share needs longer to add up to the job's protection.
    """

    calendar_loan: float = 0.08
    """The rise of a share in its office hours is counted in advance for this part of a window."""
    deadline_step: Millis = HOUR
    """A job's priority rises by one when the slack before its deadline falls to 32, 16, 8, 4, 2 and 1 of these."""
    deadline_margin: Millis = 4 * HOUR
    """A job with a deadline stops waiting for better hours or a better cluster while this much is left to queue."""
    flexible_horizon: Millis = DAY
    """A flexible job without a deadline is put off for at most this long."""
    flexible_step: Millis = HOUR
    """The start times that a flexible job chooses among lie this far apart."""
    flexible_part: float = 0.75
    """Flexible jobs may plan to use at most this part of a cluster in any one step."""

    unreachable_after: Millis = 30 * SECOND
    """A node that has been silent for this long gets no new work."""
    lost_after: Millis = 10 * MINUTE
    """The jobs of a node that has been silent for this long are requeued."""

    repair_limit: float = 0.2
    """This part of a cluster's nodes may be drained for repair at once. That is at least one, unless this is 0."""
    repair_delay: Millis = 2 * MINUTE
    """The first step of a repair waits this long, during which the fault may pass or prove to be an outbreak."""
    max_repairs: int = 3
    """A node that has been repaired this often within `repair_window` needs a person at its next fault."""
    repair_window: Millis = 7 * DAY
    """A repair counts towards `max_repairs` for this long."""
    outbreak_nodes: int = 3
    """An outbreak takes at least this many nodes that begin to fail the same check."""
    outbreak_part: float = 0.1
    """An outbreak also takes at least this part of the cluster's nodes."""
    outbreak_window: Millis = 10 * MINUTE
    """The nodes of an outbreak begin to fail within this time of each other."""
    suspect_people: int = 3
    """A node is suspect only if the launches that failed on it belong to at least this many people."""
    suspect_failures: int = 6
    """A node is suspect after this many launches in a row have failed on it."""
    suspect_window: Millis = HOUR
    """The failed launches that make a node suspect lie within this time."""
    window_margin: Millis = 15 * SECOND
    """Nodes are to be empty this long before their maintenance window opens."""

    @property
    def step(self) -> int:
        """The interval at which elapsed use enters the standings."""
        return max(self.window // self.window_steps, self.min_step)

    @property
    def memory(self) -> int:
        """The age up to which a charge can still affect a standing."""
        return self.window + self.step

    @property
    def longest_hold_time(self) -> int:
        """The longest that any job with GPUs can keep them from a job that was promised them."""
        return self.launch_timeout + self.max_min_runtime + self.max_grace

    @property
    def park_after(self) -> int:
        """The time for which a session's GPUs may be idle before it is parked."""
        return self.idle_after + self.warning

    def warning_before(self, min_runtime: int) -> int:
        """Returns how long before the end of a job's protection its owner is told."""
        return min(self.warning, min_runtime // 4)

    @property
    def silence(self) -> int:
        """The time for which a node may send no report and still be given work."""
        return min(self.unreachable_after, self.lost_after)
