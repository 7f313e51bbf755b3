"""site.yaml: clusters, budgets, policy and limits."""

import dataclasses
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, create_model, field_validator, model_validator

from allot_core.faults import BUILT_IN_CHECKS
from allot_core.policy import Millis, Policy
from allot_protocol.allowances import Containers, Destinations
from allot_protocol.budgets import Forest, TreeFile
from allot_protocol.fields import Account, Input, Integer, Label, Name, Number, OnDisconnect, about_field, did_you_mean
from allot_protocol.sign_in import SignInSettings
from allot_protocol.units import AtLeastASecond, Bytes, Duration, Size, millis
from allot_protocol.upkeep import HealthSettings, RepairSettings, Retention

_AT_LEAST_A_SECOND = (
    "window",
    "min_step",
    "launch_timeout",
    "kill_timeout",
    "unreachable_after",
    "lost_after",
    "free_turn",
    "copy_interval",
    "gpu_sample",
    "idle_after",
)
_AT_LEAST_ONE = (
    *("window_steps", "max_launch_failures", "non_resumable_cost"),
    *("max_repairs", "outbreak_nodes", "suspect_people", "suspect_failures"),
)
_AT_MOST_ONE = ("repair_limit", "outbreak_part")


def _setting(setting: dataclasses.Field[Any]) -> Any:
    if setting.name in _AT_LEAST_A_SECOND:
        return AtLeastASecond | None, None
    if setting.type == Millis:
        return Duration | None, None
    lowest, highest = int(setting.name in _AT_LEAST_ONE), 1 if setting.name in _AT_MOST_ONE else 1_000_000
    return Annotated[Integer if setting.type is int else Number, Field(ge=lowest, le=highest)] | None, None


if TYPE_CHECKING:

    class PolicySettings(Input): ...

else:
    # Derived, so that a number added to the policy is a setting at once.
    PolicySettings = create_model(
        "PolicySettings",
        __base__=Input,
        **{field.name: _setting(field) for field in dataclasses.fields(Policy)},
    )


class ClusterSpec(Input):
    name: Name
    gpu_type: Label | None = None
    region: Label | None = None
    nodes: Integer = Field(0, ge=0, le=100_000)
    """How many are planned. Jobs that fit the plan are accepted before the nodes have joined."""
    gpus_per_node: Integer = Field(8, ge=0, le=1024)
    on_disconnect: OnDisconnect = "continue"
    """For jobs that do not say."""


class Limits(Input):
    jobs_per_person: Integer = Field(50_000, ge=1, le=10_000_000)
    """Queued or running."""
    log_size: Size = Bytes(256 * 2**20)
    """For each replica of each attempt."""
    snapshot_size: Size = Bytes(512 * 2**20)
    """Of its files, unpacked."""
    output_size: Size = Bytes(20 * 2**30)
    checkpoint_size: Size = Bytes(200 * 2**30)
    """For each node's part, where nodes share no storage."""

    @field_validator("log_size")
    @classmethod
    def _holds_a_head_and_a_tail(cls, size: Bytes) -> Bytes:
        if size < 4096:
            raise ValueError("it is too small: use 4K or more")
        return size


class SiteSettings(Input):
    """All of site.yaml but the budgets, which have their own history."""

    clusters: list[ClusterSpec] = Field([ClusterSpec(name="main")], min_length=1, max_length=100)
    policy: PolicySettings = PolicySettings()
    limits: Limits = Limits()
    containers: Containers = Containers()
    notifications: Destinations = Destinations()
    health: HealthSettings = HealthSettings()
    repair: RepairSettings = RepairSettings()
    retention: Retention = Retention()
    sign_in: SignInSettings | None = None
    shared_account: Account | None = None
    """The Unix account for the jobs of people who are mapped to none."""

    @field_validator("clusters")
    @classmethod
    def _distinct(cls, clusters: list[ClusterSpec]) -> list[ClusterSpec]:
        for index, cluster in enumerate(clusters):
            if any(other.name == cluster.name for other in clusters[:index]):
                raise about_field(index, f"another cluster is also named '{cluster.name}'", "Rename one.")
        return clusters

    @model_validator(mode="after")
    def _steps_name_known_checks(self) -> Self:
        known = [*BUILT_IN_CHECKS, *(check.name for check in self.health.checks)]
        for index, step in enumerate(self.repair.ladder):
            for name in sorted(set(step.only_for).difference(known)):
                remedy = f"{did_you_mean(name, known)}The checks are {', '.join(known)}."
                raise about_field(("repair", "ladder", index, "only_for"), f"there is no check '{name}'", remedy)
        return self

    @property
    def cluster_names(self) -> list[str]:
        return [cluster.name for cluster in self.clusters]

    def core_policy(self) -> Policy:
        given: dict[str, Any] = {
            name: millis(value) if isinstance(value, timedelta) else value
            for name, value in self.policy
            if value is not None
        }
        return Policy(**given)

    def as_written(self) -> dict[str, Any]:
        """Without defaults, so that a site follows them when a later release improves one."""
        written = self.model_dump(mode="json", exclude_defaults=True, include=set(SiteSettings.model_fields))
        return {"clusters": [cluster.model_dump(exclude_defaults=True) for cluster in self.clusters]} | written


class SiteFile(SiteSettings):
    budgets: Forest = []
    simulation: dict[str, Any] = {}
    """Means nothing to a live site."""


class BudgetsFile(TreeFile, SiteFile):
    """An exported tree, or a whole site.yaml of which only the budgets are wanted."""

    budgets: Forest
