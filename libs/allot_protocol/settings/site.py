"""Defines site.yaml as a whole, and checks its sections against one another."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import AfterValidator, Field, ValidationInfo, create_model, field_validator, model_validator

from allot_core.api.admission import rules_for
from allot_core.api.model import (
    BUILT_IN_CHECKS,
    CONTAINERS,
    INFINIBAND,
    NO_WISHES,
    BudgetTree,
    Dataset,
    Geography,
    Millis,
    Policy,
    Weights,
)
from allot_core.api.units import duration, listed
from allot_protocol.base.fields import Account, Input, Integer, Name, Number, Region, about_field, did_you_mean
from allot_protocol.base.problems import FieldError
from allot_protocol.base.units import AtLeastASecond, Bytes, Duration, Size, millis
from allot_protocol.jobs.allowlists import Containers, Destinations
from allot_protocol.jobs.classes import AdmissionLimit, ClassSpec, class_names
from allot_protocol.jobs.forecasts import LearningSettings
from allot_protocol.models.budget_files import NewForest, TreeFile, flatten
from allot_protocol.models.health import HealthSettings, RepairSettings, Retention
from allot_protocol.models.sign_in import SignInSettings
from allot_protocol.settings.clusters import (
    ClusterSpec,
    DatasetSpec,
    PlacementSettings,
    RegionSpec,
    with_bounded_topology,
    with_stores_apart,
)
from allot_protocol.settings.slurm import USUAL_QOS, ClusterChoice, SlurmSettings
from allot_protocol.wire.messages import USUAL_PROCESSES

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
    "flexible_step",
    "deadline_step",
)
_AT_LEAST_ONE = (
    *("window_steps", "max_launch_failures", "non_resumable_cost"),
    *("max_repairs", "outbreak_nodes", "suspect_people", "suspect_failures"),
)
_AT_MOST_ONE = ("repair_limit", "outbreak_part", "calendar_loan", "flexible_part")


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
        __doc__="The figures of the scheduling policy, any of which may be left out for its default.",
        __base__=Input,
        **{field.name: _setting(field) for field in dataclasses.fields(Policy)},
    )


def how_to_name(kind: str, name: str, known: Collection[str]) -> str:
    """Returns the remedy for a name that the site does not have."""
    choices = f"The site has {listed(list(known))}." if known else f"The site has no {kind}s: they go in site.yaml."
    return f"{did_you_mean(name, known)}{choices}"


def check_known(kind: str, names: Iterable[str], known: Collection[str], field: tuple[str | int, ...]) -> None:
    for name in names:
        if name not in known:
            raise about_field(field, f"there is no {kind} '{name}'", how_to_name(kind, name, known))


def region_clash(tree: BudgetTree, budget: str) -> str | None:
    """Returns the cause in words if a budget's regions and those above it have none in common."""
    rules = rules_for(Geography(), tree, budget, NO_WISHES)
    if not rules or set.intersection(*(set(rule.regions) for rule in rules)):
        return None
    return f"No region is left for {tree.path(budget)}: {', and '.join(map(str, rules))}"


class Limits(Input):
    """The limits on what one user or one job may take."""

    jobs_per_person: Integer = Field(50_000, ge=1, le=10_000_000)
    """The most jobs that one user may have queued or running."""
    log_size: Size = Bytes(256 * 2**20)
    """The largest log of one replica in one attempt."""
    snapshot_size: Size = Bytes(512 * 2**20)
    """The most that a snapshot's files may take, unpacked."""
    output_size: Size = Bytes(20 * 2**30)
    """The most that one node may upload of a job's outputs."""
    checkpoint_size: Size = Bytes(200 * 2**30)
    """The most that one node may upload of a checkpoint, where nodes share no storage."""
    processes: Integer = Field(USUAL_PROCESSES, ge=32, le=4_194_304)
    """The most processes that one replica may have at once, counting threads."""

    @field_validator("log_size")
    @classmethod
    def _holds_a_head_and_a_tail(cls, size: Bytes) -> Bytes:
        if size < 4096:
            raise ValueError("it is too small: use 4K or more")
        return size


class SiteSettings(Input):
    """All of site.yaml but the budgets, which have their own history."""

    clusters: list[ClusterSpec] = Field([ClusterSpec(name="main")], min_length=1, max_length=100)
    """The site's clusters. The first is the default."""
    regions: Annotated[list[RegionSpec], AfterValidator(with_stores_apart)] = Field([], max_length=100)
    """The regions that have a position or a store of their own."""
    store_region: Region | None = None
    """The region in which the site's own blob store lies."""
    datasets: list[DatasetSpec] = Field([], max_length=10_000)
    """The datasets that jobs can name."""
    placement: PlacementSettings | None = None
    """How a job chooses among the clusters that it accepts."""
    classes: dict[Name, ClassSpec] = Field({}, max_length=100)
    """The defaults for each class of jobs."""
    admission: list[AdmissionLimit] = Field([], max_length=1000)
    """The limits on how many jobs of a class or a budget are admitted."""
    learning: LearningSettings = LearningSettings()
    """The settings for forecasts."""
    policy: PolicySettings = PolicySettings()
    """The figures of the scheduling policy. One that is null has its default."""
    limits: Limits = Limits()
    """The limits on what one user or one job may take."""
    containers: Containers = Containers()
    """The images that jobs may run and the folders that they may mount."""
    notifications: Destinations = Destinations()
    """The places to which jobs may send notifications."""
    health: HealthSettings = HealthSettings()
    """The health checks on nodes."""
    repair: RepairSettings = RepairSettings()
    """The automatic repair of nodes."""
    retention: Retention = Retention()
    """How long a job's files are kept."""
    sign_in: SignInSettings | None = None
    """The OpenID Connect provider at which users sign in."""
    slurm: SlurmSettings = SlurmSettings()
    """The names by which Slurm's commands know the site."""
    shared_account: Account | None = None
    """The Unix account for the jobs of users who are mapped to none."""

    _bound_topology = field_validator("clusters", mode="before")(with_bounded_topology)

    @field_validator("clusters", "regions", "datasets")
    @classmethod
    def _distinct(cls, entries: list[Any], info: ValidationInfo) -> list[Any]:
        first: dict[str, int] = {}
        for index, entry in enumerate(entries):
            if first.setdefault(entry.name, index) != index:
                kind = (info.field_name or "").removesuffix("s")
                raise about_field(index, f"another {kind} is also named '{entry.name}'", "Rename one.")
        return entries

    @model_validator(mode="after")
    def _places_are_known(self) -> Self:
        regions, datasets = self.region_names, {dataset.name: dataset for dataset in self.datasets}
        check_known("region", filter(None, [self.store_region]), regions, ("store_region",))
        for index, dataset in enumerate(self.datasets):
            check_known("region", dataset.regions, regions, ("datasets", index, "regions"))
        for index, cluster in enumerate(self.clusters):
            check_known("dataset", cluster.datasets, datasets, field := ("clusters", index, "datasets"))
            for name in cluster.datasets:
                if (allowed := datasets[name].regions) and cluster.region not in allowed:
                    cause = f"{name} must stay in {' or '.join(allowed)}, and {cluster.name} lies elsewhere"
                    raise about_field(field, cause, "Correct one of the two.")
        return self

    @model_validator(mode="after")
    def _classes_name_what_is_known(self) -> Self:
        for index, limit in enumerate(self.admission):
            check_known(
                "class", filter(None, [limit.job_class]), class_names(self.classes), ("admission", index, "class")
            )
        node_labels = [*dict.fromkeys(label for each in self.clusters for label in each.topology)]
        for name, defaults in ((name, each.defaults()) for name, each in self.classes.items()):
            for field, kind, known in (
                ("clusters", "cluster", self.cluster_names),
                ("regions", "region", self.region_names),
                ("gpu_types", "GPU type", [each.gpu_type for each in self.clusters if each.gpu_type]),
                ("datasets", "dataset", [each.name for each in self.datasets]),
                ("near", "region", self.region_names),
                ("labels", "cluster label", [*dict.fromkeys(label for each in self.clusters for label in each.labels)]),
                ("require_same", "node label", node_labels),
                ("prefer_same", "node label", node_labels),
            ):
                given = defaults.get(field, ())
                check_known(kind, [given] if isinstance(given, str) else given, known, ("classes", name, field))
        return self

    @model_validator(mode="after")
    def _slurms_names_stand_for_what_is_known(self) -> Self:
        slurm, classes = self.slurm, class_names(self.classes)
        for section in ("partitions", "features", "gres_types"):
            for name, choice in getattr(slurm, section).items():
                self._check_chooses_a_cluster(choice, ("slurm", section, name))
        for name, job_class in slurm.qos.items():
            check_known("class", filter(None, [job_class]), classes, ("slurm", "qos", name))
        for name, qos in ((name, each.qos) for name, each in slurm.partitions.items() if each.qos):
            known = dict.fromkeys([*slurm.qos, USUAL_QOS, *classes])
            check_known("QOS", [qos], known, ("slurm", "partitions", name, "qos"))
        partitions = dict.fromkeys([*slurm.partitions, *self.cluster_names])
        check_known("partition", filter(None, [slurm.default_partition]), partitions, ("slurm", "default_partition"))
        if slurm.mail_domain and slurm.mail_domain.lower() not in map(str.lower, self.notifications.mail_domains):
            remedy = "Add it to notifications.mail_domains."
            raise about_field(("slurm", "mail_domain"), "no mail may be sent there", remedy)
        return self

    def _check_chooses_a_cluster(self, choice: ClusterChoice, field: tuple[str, ...]) -> None:
        check_known("cluster", choice.clusters, self.cluster_names, field)
        check_known("GPU type", choice.gpu_types, [each.gpu_type for each in self.clusters if each.gpu_type], field)
        if not choice.among(self.clusters):
            raise about_field(field, "no cluster has all of that", "Compare it with the entries of `clusters`.")

    @model_validator(mode="after")
    def _steps_name_known_checks(self) -> Self:
        known = [*BUILT_IN_CHECKS, INFINIBAND, CONTAINERS, *(check.name for check in self.health.checks)]
        for index, step in enumerate(self.repair.ladder):
            for name in sorted(set(step.only_for).difference(known)):
                remedy = f"{did_you_mean(name, known)}The checks are {', '.join(known)}."
                raise about_field(("repair", "ladder", index, "only_for"), f"there is no check '{name}'", remedy)
        return self

    def mistakes(self) -> Iterator[FieldError]:
        """Yields the mistakes for which new settings are refused.

        They are no validators, since stored settings must still be read.
        """
        inhabited = [*dict.fromkeys(cluster.region for cluster in self.clusters if cluster.region)]
        for index, region in enumerate(self.regions):
            # The site's own store may lie where no cluster does, and so may people, but no attempt would use this one.
            if region.store and region.name not in inhabited:
                cause = f"no cluster is in region '{region.name}', so its store would never be used"
                remedy = f"{did_you_mean(region.name, inhabited)}Correct the name, or give a cluster this `region`."
                yield FieldError(("regions", index, "name"), cause, remedy)
        policy = self.core_policy()
        for name, each in self.classes.items():
            longest = "max_cpu_min_runtime" if each.may_be_far_from_gpus() else "max_min_runtime"
            for field, setting in (("min_runtime", longest), ("grace", "max_grace")):
                if (asked := getattr(each, field)) and millis(asked) > (most := getattr(policy, setting)):
                    cause = f"it is {duration(millis(asked))}, and this site allows a job at most {duration(most)}"
                    yield FieldError(("classes", name, field), cause, f"Lower it, or raise `{setting}` under `policy`.")

    @property
    def cluster_names(self) -> list[str]:
        return [cluster.name for cluster in self.clusters]

    @property
    def region_names(self) -> list[str]:
        named = (*(cluster.region for cluster in self.clusters), *(region.name for region in self.regions))
        return [*dict.fromkeys(filter(None, named))]

    def geography(self) -> Geography:
        placement, own_stores = self.placement or PlacementSettings(), {r.name for r in self.regions if r.store}
        return Geography(
            {
                c.name: c.as_cluster_info(c.region if c.region in own_stores else self.store_region)
                for c in self.clusters
            },
            {each.name: Dataset(each.size or 0, tuple(each.regions)) for each in self.datasets},
            {
                r.name: (r.latitude, r.longitude)
                for r in self.regions
                if r.latitude is not None and r.longitude is not None
            },
            Weights(**dict(placement.weights)),
            self.placement is not None,
            placement.anywhere,
            placement.bandwidth,
            placement.transfer_price,
        )

    def core_policy(self) -> Policy:
        given: dict[str, Any] = {
            name: millis(value) if isinstance(value, timedelta) else value
            for name, value in self.policy
            if value is not None
        }
        return Policy(**given)

    def as_written(self) -> dict[str, Any]:
        """Returns the settings without their defaults, so that a site follows a later release that improves one."""
        written = self.model_dump(mode="json", exclude_defaults=True, include=set(SiteSettings.model_fields))
        return {
            "clusters": [cluster.model_dump(mode="json", exclude_defaults=True) for cluster in self.clusters]
        } | written


class SiteFile(SiteSettings):
    """A whole site.yaml, with the budgets that a new site starts with."""

    budgets: NewForest = []
    """The budget tree that a new site starts with."""
    simulation: dict[str, Any] = {}
    """The simulator's own settings, which a live site ignores."""

    @model_validator(mode="after")
    def _has_no_mistakes(self) -> Self:
        for mistake in self.mistakes():
            raise about_field(*mistake)
        return self

    @model_validator(mode="after")
    def _budgets_name_known_regions(self) -> Self:
        tree = BudgetTree(spec.as_budget(path, path.rpartition("/")[0] or None) for path, spec in flatten(self.budgets))
        for path, budget in tree.budgets.items():
            check_known("region", budget.regions, self.region_names, ("budgets",))
            if budget.regions and (clash := region_clash(tree, path)):
                raise about_field("budgets", clash, "Change one of them.")
        for index, limit in enumerate(self.admission if self.budgets else ()):
            check_known("budget", filter(None, [limit.budget]), tree.budgets, ("admission", index, "budget"))
        for name, path in self.slurm.accounts.items() if self.budgets else ():
            check_known("budget", [path.strip("/")], tree.budgets, ("slurm", "accounts", name))
        return self


class BudgetsFile(TreeFile, SiteFile):
    """An exported tree, or a whole site.yaml of which only the budgets are wanted."""

    budgets: NewForest

    @model_validator(mode="after")
    def _budgets_name_known_regions(self) -> Self:
        """Skips that check, since only the site knows its regions."""
        return self

    def mistakes(self) -> Iterator[FieldError]:
        """Yields none, since this file's settings are not applied."""
        return iter(())
