"""The one declaration of each field of a job.

The CLI's flags, the Python client's keywords, the console's form, the checks on YAML and JSON, the stored spec, the
job's view, the node's launch order and the reference all follow from it. docs/dev/adding-a-job-field.md has an example.
Rules that relate two fields are in `JobSpec`.
"""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, ParamSpec

from allot_protocol.job_fields.kinds import Flag, FormInput, JobField, Kind, Section, Stored, declared_in

if TYPE_CHECKING:
    from allot_protocol.base.units import Bytes

_Arguments = ParamSpec("_Arguments")


def _standing_for_its_value(declare: Callable[_Arguments, JobField]) -> Callable[_Arguments, Any]:
    """Lets each declaration be annotated with its value's type, which type checkers then see on every model."""
    return declare


field = _standing_for_its_value(JobField)
_MAIN, _COPIED = FormInput(section=Section.MAIN), FormInput(section=Section.COPIED)
_SHARE_OF_THE_NODE = "its GPUs' part of the node"


def _wish(label: str | None, placeholder: str | None = None, **more: Any) -> FormInput:
    return FormInput(label, placeholder, Section.WHERE_AND_WHEN, **more)


class ProgramFields:
    """What runs on the node. Each of these fields is also sent to the node, as an attribute of `Launch`."""

    command: list[str] = field(
        Kind.LIST,
        "The program and its arguments. No shell is involved.",
        default=...,
        limits={"min_length": 1, "max_length": 10_000},
        checked_as="Argument",
        flag=None,
        form=_MAIN,
        keyword=None,
        stored=Stored.ALWAYS,
        private=True,
        project_default=False,
    )
    env: dict[str, str] = field(
        Kind.PAIRS,
        "Environment variables to set for the job.",
        limits={"max_length": 1000},
        checked_as="Variables",
        flag=Flag(short="-e", is_custom=True),
        form=FormInput("Variables", section=Section.MAIN),
        stored=Stored.ALWAYS,
        private=True,
    )
    workdir: str | None = field(
        Kind.TEXT,
        "The folder to run in, as an absolute path on the nodes.",
        otherwise="an empty folder of the job's own",
        checked_as="Folder",
        flag=Flag(is_custom=True),
        form=_MAIN,
        keyword="str | Path | None",
        stored=Stored.ALWAYS,
        private=True,
    )
    snapshot: Any = field(
        Kind.SNAPSHOT,
        "Run in a copy of these files. Clients take a folder, and upload it with the git repository around it.",
        flag=Flag(is_custom=True),
        form=_COPIED,
        private=True,
        project_default=False,
    )
    environment: str | None = field(
        Kind.TEXT,
        "With uv, the project's Python environment is built on the node and comes first in PATH.",
        otherwise="host",
        choices=("host", "uv"),
        flag=Flag("--uv", is_custom=True),
        form=_COPIED,
    )
    image: str | None = field(
        Kind.TEXT,
        "Run in a container of this image, or of Apptainer's FILE.sif.",
        checked_as="Image",
        form=FormInput("Container image", "None"),
        private=True,
    )
    mounts: list[str] = field(
        Kind.LIST,
        "Folders of the node that the container sees: /folder or /folder:/inside, with :ro to only read.",
        limits={"max_length": 100},
        checked_as="WrittenMount",
        flag=Flag("--mount", metavar="/FOLDER[:/INSIDE][:ro]"),
        form=_COPIED,
        private=True,
    )
    shm_size: int | None = field(
        Kind.SIZE, "The size of the container's /dev/shm.", otherwise="half its memory", form=_COPIED
    )
    stop_signal: str | None = field(
        Kind.TEXT,
        "The signal that tells the job to stop: TERM, INT, HUP, QUIT, USR1 or USR2.",
        otherwise="TERM",
        checked_as="Signal",
        flag=Flag(metavar="SIGNAL"),
        form=FormInput(placeholder="SIGTERM"),
        class_default=True,
    )
    session: bool = field(
        Kind.SWITCH,
        "Run in a terminal that one can attach to. When it stops it is parked, with its files, until it is woken.",
        flag=None,
        form=_COPIED,
        project_default=False,
    )
    slurm: Any = field(
        Kind.SLURM,
        "What sbatch, salloc or srun asked for, in Slurm's terms. The job's clusters and size then follow from it.",
        flag=None,
        form=None,
        keyword=None,
        project_default=False,
    )


class IdentityFields:
    """What the job is called, who pays for it, and what it may know of its owner."""

    name: str | None = field(
        Kind.TEXT,
        "A name by which lists show the job.",
        flag=Flag(short="-n"),
        form=_MAIN,
        stored=Stored.ALWAYS,
        changeable=True,
    )
    budget: str | None = field(
        Kind.TEXT,
        "The path of the budget that pays. A free job needs none, nor does someone with only one budget.",
        checked_as="BudgetPath",
        flag=Flag(short="-b"),
        form=_MAIN,
        stored=Stored.ALWAYS,
        changeable=True,
    )
    job_class: str | None = field(
        Kind.TEXT,
        "A class, such as training or batch, for which the site has defaults.",
        checked_as="Name",
        alias="class",
        form=_MAIN,
    )
    inherited_env: dict[str, str] | None = field(
        Kind.PAIRS,
        "The submitting shell's variables, which `env` overrides. They are stored as secrets are, and never shown.",
        limits={"max_length": 10_000},
        checked_as="InheritedEnv",
        flag=None,
        form=None,
        keyword=None,
        stored=Stored.NEVER,
        project_default=False,
    )
    secrets: list[str] = field(
        Kind.LIST,
        "Names of the owner's secrets, each of which becomes a variable.",
        limits={"max_length": 100},
        checked_as="VariableName",
        flag=Flag("--secret", metavar="NAME", commas=True),
        form=FormInput(placeholder="Their names"),
        private=True,
    )
    signed_in: bool = field(
        Kind.SWITCH, "Give the job ALLOT_URL, and an ALLOT_TOKEN that acts as its owner until it ends.", form=_COPIED
    )
    ensemble: bool = field(
        Kind.SWITCH,
        "Give the replicas a key to share, and let them report progress. `allot ensemble` sets this.",
        flag=None,
        form=_COPIED,
        keyword=None,
    )


class ResourcesFields:
    """How much hardware the job takes."""

    gpus: int = field(
        Kind.INTEGER,
        "The number of GPUs for each replica.",
        default=1,
        limits={"ge": 0, "le": 1024},
        flag=Flag(short="-g"),
        form=_MAIN,
        stored=Stored.ALWAYS,
        class_default=True,
    )
    replicas: int = field(
        Kind.INTEGER,
        "The number of copies that start and stop together. With a range such as 2..8 it may start with 2.",
        default=1,
        limits={"ge": 1, "le": 4096},
        flag=Flag(metavar="N|N..M", as_text=True),
        form=_MAIN,
        keyword="int | str",
        stored=Stored.ALWAYS,
        class_default=True,
    )
    min_replicas: int | None = field(
        Kind.INTEGER,
        "The fewest replicas that the job may start with. `replicas: 2..8` says the same.",
        limits={"ge": 1, "le": 4096},
        flag=None,
        form=None,
        class_default=True,
    )
    cpus: float | None = field(
        Kind.NUMBER,
        "The number of CPUs for each replica.",
        otherwise=_SHARE_OF_THE_NODE,
        limits={"ge": 0.1, "le": 10_000},
        form=FormInput("CPUs", "Its GPUs' part"),
        stored=Stored.ALWAYS,
        class_default=True,
    )
    memory: "Bytes | None" = field(
        Kind.SIZE,
        "The memory for each replica, as in 64G.",
        otherwise=_SHARE_OF_THE_NODE,
        form=FormInput(placeholder="Its GPUs' part"),
        stored=Stored.ALWAYS,
        class_default=True,
    )
    mig: str | None = field(
        Kind.TEXT,
        "Give each replica one MIG instance of this profile, as in 1g.10gb, and no whole GPU.",
        checked_as="MigProfile",
        flag=Flag(metavar="PROFILE"),
        form=_wish("MIG profile", "Whole GPUs"),
        class_default=True,
    )


class PlacementFields:
    """Which clusters and nodes the job may run on."""

    clusters: list[str] = field(
        Kind.LIST,
        "The clusters in which the job may run.",
        otherwise="the site's first",
        limits={"max_length": 100},
        checked_as="Name",
        flag=Flag("--cluster"),
        stored=Stored.ALWAYS,
        changeable=True,
        class_default=True,
    )
    gpu_types: list[str] = field(
        Kind.LIST,
        "Accept any cluster that has one of these types of GPU.",
        limits={"max_length": 100},
        flag=Flag("--gpu-type", commas=True),
        form=_wish("GPU types", "With commas", with_spaces=True),
        changeable=True,
        class_default=True,
    )
    regions: list[str] = field(
        Kind.LIST,
        "Accept any cluster in these regions, and prefer the first. Neither the job nor its logs ever leave them.",
        limits={"max_length": 100},
        checked_as="Region",
        flag=Flag("--region", commas=True),
        form=_wish(None, "With commas", with_spaces=True),
        changeable=True,
        class_default=True,
    )
    datasets: list[str] = field(
        Kind.LIST,
        "Prefer the clusters that hold these datasets, and keep to their regions.",
        limits={"max_length": 100},
        checked_as="Name",
        flag=Flag("--dataset", commas=True),
        form=_wish(None, "Their names"),
        changeable=True,
        class_default=True,
    )
    labels: dict[str, str] = field(
        Kind.PAIRS,
        "Accept any cluster that has all of these labels.",
        limits={"max_length": 20},
        flag=Flag("--label"),
        form=_wish("Cluster labels", "name=value"),
        class_default=True,
    )
    near: str | None = field(
        Kind.TEXT,
        "The region that you are in, for a session to be close to.",
        flag=Flag(metavar="REGION"),
        form=_wish("Your region", "For a session"),
        class_default=True,
    )
    require_same: str | None = field(
        Kind.TEXT,
        "A label of nodes, such as rack, in which all of the job's nodes must agree.",
        checked_as="Name",
        flag=Flag(metavar="LABEL"),
        form=_wish("All in one", "rack or switch"),
        class_default=True,
    )
    prefer_same: str | None = field(
        Kind.TEXT,
        "A label of nodes, such as rack, in which all of the job's nodes agree where there is room.",
        checked_as="Name",
        flag=Flag(metavar="LABEL"),
        form=_wish("If possible in one", "rack or switch"),
        class_default=True,
    )
    one_per_node: bool = field(
        Kind.SWITCH,
        "Put each replica on a node of its own. Other jobs may still share those nodes.",
        form=_wish("One replica to a node"),
        class_default=True,
    )
    exclusive: bool = field(
        Kind.SWITCH,
        "Share no node with another job. Each replica gets all of its node's CPUs, and is charged for the whole node.",
        form=_wish("Whole nodes, shared with nobody"),
        class_default=True,
    )
    nodelist: list[str] = field(
        Kind.NODES,
        "Run only on nodes among these, written like gpu[01-16,20].",
        limits={"max_length": 10_000},
        form=_wish("Only on these nodes", "Like gpu[01-04]"),
    )
    exclude: list[str] = field(
        Kind.NODES,
        "Never run on these nodes.",
        limits={"max_length": 10_000},
        form=_wish("Never on these nodes", "Like gpu07,gpu09"),
    )


def _dependency(outcome: str, form: FormInput | None = None) -> Any:
    return field(
        Kind.LIST,
        f"Start only once these jobs or groups have {outcome}.",
        limits={"max_length": 1000},
        checked_as="JobOrGroupId",
        flag=Flag(metavar="ID", commas=True),
        form=form,
        changeable=True,
        project_default=False,
    )


class TimingFields:
    """When the job starts, and for how long it is protected from preemption."""

    min_runtime: timedelta | None = field(
        Kind.DURATION,
        "The shortest useful run, as in 30m, for which the job is protected. 0 makes it free.",
        otherwise="the site's, which is 1h unless changed",
        form=FormInput("Minimum runtime", section=Section.MAIN),
        stored=Stored.ALWAYS,
        changeable=True,
        class_default=True,
    )
    priority: int = field(
        Kind.INTEGER,
        "A job of higher priority goes first, inside its own budget only.",
        default=0,
        limits={"ge": -1_000_000, "le": 1_000_000},
        form=FormInput("Priority in its budget", "0"),
        stored=Stored.ALWAYS,
        changeable=True,
        class_default=True,
    )
    after: list[str] = _dependency("succeeded", FormInput("After these succeed", "Ids"))
    after_failure: list[str] = _dependency("failed")
    after_end: list[str] = _dependency("ended, in whatever way")
    depends_on: list[str] = field(
        Kind.LIST,
        "Start only once all these conditions hold, such as started:12+10m, succeeded:12|failed:13 or singleton.",
        limits={"max_length": 1000},
        checked_as="Conditions",
        flag=Flag(metavar="CONDITION", commas=True),
        form=FormInput("Other dependencies", "Like started:12"),
        changeable=True,
        project_default=False,
    )
    held: bool = field(
        Kind.SWITCH,
        "Hold the job from its submission on, so that it starts only once it is released.",
        form=FormInput("Submit it held"),
        stored=Stored.AS_STATE,
        project_default=False,
    )
    not_before: datetime | timedelta | None = field(
        Kind.TIME,
        "The job's earliest start: a time, or a duration from its submission.",
        form=_wish(None, hint="Like 2026-11-30 17:00, or 3d from now."),
        changeable=True,
        class_default=True,
    )
    deadline: datetime | timedelta | None = field(
        Kind.TIME,
        "When the job should have ended: a time, or a duration from its submission.",
        form=_wish(None, "None"),
        changeable=True,
        class_default=True,
    )
    estimate: timedelta | None = field(
        Kind.DURATION,
        "How long the job is expected to run in all.",
        otherwise="its timeout or time limit, or else its minimum runtime",
        checked_as="AtLeastASecond",
        form=_wish("Expected running time", "Like 6h"),
        changeable=True,
        class_default=True,
    )
    flexible: str | None = field(
        Kind.TEXT,
        "Wait for the cheapest, cleanest or quietest hours, or any of them, as far as the deadline allows.",
        choices=("no", "cheapest", "cleanest", "quietest", "any"),
        checked_as="Flexibility",
        flag=Flag(metavar="HOURS"),
        form=_wish("Wait for better hours", "Not set"),
        keyword="str | bool",
        changeable=True,
        class_default=True,
    )


class LifecycleFields:
    """How the job stops, is run again, and tells of what happens to it."""

    resumable: bool = field(
        Kind.SWITCH,
        "Whether to run the job again after it is preempted or drained.",
        default=True,
        form=_MAIN,
        stored=Stored.ALWAYS,
        class_default=True,
    )
    grace: timedelta | None = field(
        Kind.DURATION,
        "The time between the stop signal and SIGKILL.",
        otherwise="the site's, which is 30s unless changed",
        stored=Stored.ALWAYS,
        class_default=True,
    )
    timeout: timedelta | None = field(
        Kind.DURATION,
        "A limit on the job's running time, summed over all its attempts.",
        form=FormInput(placeholder="None"),
        stored=Stored.ALWAYS,
        class_default=True,
    )
    time_limit: timedelta | None = field(
        Kind.DURATION,
        "A limit on the running time of each attempt, which is then stopped as timed out.",
        checked_as="AtLeastASecond",
        form=FormInput("Time limit of an attempt", "None"),
        changeable=True,
        class_default=True,
    )
    retries: int = field(
        Kind.INTEGER,
        "How many times to run the job again after it fails.",
        default=0,
        limits={"ge": 0, "le": 100},
        form=FormInput(placeholder="0"),
        stored=Stored.ALWAYS,
        class_default=True,
    )
    on_disconnect: str | None = field(
        Kind.TEXT,
        "What the job does if its node is cut off. With stop, it is gone before its next attempt can start.",
        otherwise="its cluster's setting",
        choices=("continue", "stop"),
        form=FormInput("If its node is cut off", "As its cluster says"),
        class_default=True,
    )
    leader: bool = field(
        Kind.SWITCH,
        "When replica 0 exits, stop the others, and end the job with its exit code.",
        form=FormInput("End all replicas when replica 0 ends"),
    )
    resume_from: str | None = field(
        Kind.TEXT,
        "Start with the checkpoint and outputs of this job, which has ended and has the same owner.",
        checked_as="JobId",
        flag=Flag(metavar="JOB"),
        form=_COPIED,
        project_default=False,
    )
    notify: list[str] = field(
        Kind.LIST,
        "Mail addresses and webhooks to notify. slack: before a webhook asks for Slack's format.",
        limits={"max_length": 10},
        checked_as="Destination",
        flag=Flag(metavar="TO"),
        form=FormInput(placeholder="Mail or webhook"),
        private=True,
    )
    notify_on: list[str] = field(
        Kind.LIST,
        "The events to notify of, among started, preempted, protection_ending, failed, finished, idle and late.",
        otherwise="the last four",
        limits={"max_length": 20},
        choices=("started", "preempted", "failed", "finished", "protection_ending", "idle", "late"),
        flag=Flag(metavar="EVENTS", commas=True),
        form=_COPIED,
    )


class JobFields(ProgramFields, IdentityFields, ResourcesFields, PlacementFields, TimingFields, LifecycleFields):
    """All fields of a job. Type checkers take it for a base of the models that are built from `JOB_FIELDS`."""


JOB_FIELDS = {name: each for topic in JobFields.__bases__ for name, each in declared_in(topic).items()}
LAUNCHED_FIELDS = declared_in(ProgramFields)
