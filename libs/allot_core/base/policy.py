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
    window: Millis = 7 * DAY
    window_steps: int = 2016
    min_step: Millis = SECOND
    head_start: float = 0.05

    default_min_runtime: Millis = HOUR
    max_min_runtime: Millis = 8 * HOUR
    default_grace: Millis = 30 * SECOND
    max_grace: Millis = 5 * MINUTE
    launch_timeout: Millis = 2 * MINUTE
    max_launch_failures: int = 3
    kill_timeout: Millis = MINUTE
    retry_pause: Millis = 2 * SECOND
    max_retry_pause: Millis = 5 * MINUTE
    max_cpu_min_runtime: Millis = 7 * DAY
    copy_interval: Millis = 15 * MINUTE
    warning: Millis = 10 * MINUTE

    gpu_sample: Millis = MINUTE
    idle_after: Millis = 30 * MINUTE

    max_free_grace: Millis = MINUTE
    free_turn: Millis = HOUR

    margin: float = 0.05
    shortfall: float = 0.5
    shortfall_gpus: int = 8
    non_resumable_cost: int = 4
    truce: Millis = 15 * MINUTE
    notice: Millis = HOUR
    gang_ratio: float = 3
    gang_notice: Millis = 4 * HOUR

    debug_gpus: int = 2
    debug_min_runtime: Millis = 15 * MINUTE
    debug_victim_gpus: int = 8
    debug_jobs_per_person: int = 2
    debug_allowance: float = 0.1

    max_promises: int = 32
    promises_per_leaf: int = 1
    starvation: Millis = 2 * DAY

    calendar_loan: float = 0.08
    deadline_step: Millis = HOUR
    deadline_margin: Millis = 4 * HOUR
    flexible_horizon: Millis = DAY
    flexible_step: Millis = HOUR
    flexible_part: float = 0.75

    unreachable_after: Millis = 30 * SECOND
    lost_after: Millis = 10 * MINUTE

    repair_limit: float = 0.2
    repair_delay: Millis = 2 * MINUTE
    max_repairs: int = 3
    repair_window: Millis = 7 * DAY
    outbreak_nodes: int = 3
    outbreak_part: float = 0.1
    outbreak_window: Millis = 10 * MINUTE
    suspect_people: int = 3
    suspect_failures: int = 6
    suspect_window: Millis = HOUR
    window_margin: Millis = 15 * SECOND

    @property
    def step(self) -> int:
        """How often elapsed use enters the standings."""
        return max(self.window // self.window_steps, self.min_step)

    @property
    def memory(self) -> int:
        """How far back a charge can still affect a standing."""
        return self.window + self.step

    @property
    def longest_tenure(self) -> int:
        """That any job with GPUs can keep them from someone who was promised them."""
        return self.launch_timeout + self.max_min_runtime + self.max_grace

    @property
    def park_after(self) -> int:
        return self.idle_after + self.warning

    def warning_before(self, min_runtime: int) -> int:
        """How long before the end of a protection its owner is told."""
        return min(self.warning, min_runtime // 4)

    @property
    def silence(self) -> int:
        """How long a node may say nothing and still be given work."""
        return min(self.unreachable_after, self.lost_after)
