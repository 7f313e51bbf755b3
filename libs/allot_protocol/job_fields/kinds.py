"""The vocabulary in which `declarations.py` describes a job's fields."""

import enum
from collections.abc import Mapping
from typing import Any, NamedTuple


class Kind(enum.Enum):
    """The sort of value that a field holds, which decides how it is written, checked and stored."""

    TEXT = "text"
    INTEGER = "integer"
    NUMBER = "number"
    SWITCH = "true or false"
    DURATION = "duration"
    SIZE = "size"
    TIME = "time"
    LIST = "list of text"
    PAIRS = "names with values"
    NODES = "list of nodes"
    SNAPSHOT = "snapshot"
    SLURM = "Slurm record"


class Stored(enum.Enum):
    """Says when a field is written into a job's stored spec."""

    WHEN_SET = enum.auto()
    """It is stored where it differs from its default. Every new field is of this sort, since old jobs lack it."""
    ALWAYS = enum.auto()
    """It is in every spec, and a spec without it counts as damaged."""
    AS_STATE = enum.auto()
    """It is not in the spec. It sets a state that the job begins in, which its view shows under the same name."""
    NEVER = enum.auto()


class Flag(NamedTuple):
    """Says how a field is written on the command line. By default `--its-name` takes one value of its kind."""

    long: str | None = None
    short: str | None = None
    metavar: str | None = None
    commas: bool = False
    """One value of a list may hold several entries, with commas between them."""
    as_text: bool = False
    """The value goes to the server as it was typed, because it has forms that its kind lacks."""
    is_custom: bool = False
    """`JobFlags` in the CLI defines and reads this flag itself."""


class Section(enum.Enum):
    """The part of the console's form for a new job in which a field stands."""

    MAIN = "main"
    """The template lays this part out itself, since what it offers depends on the site and the person."""
    WHERE_AND_WHEN = "wishes"
    MORE = "more"
    COPIED = "copied"
    """The form has no input for the field, but keeps its value when a job is run again."""


class FormInput(NamedTuple):
    """Says how a field appears in the console's form. By default it stands under "More", labelled with its name."""

    label: str | None = None
    placeholder: str | None = None
    section: Section = Section.MORE
    hint: str = ""
    with_spaces: bool = False
    """The entries of a list may hold spaces, so only commas separate them."""


class JobField(NamedTuple):
    """Everything that Allot knows about one field of a job."""

    kind: Kind
    help: str
    """Whole sentences for users. They appear in `--help`, the API's schema and the reference."""
    default: Any = None
    """`...` makes the field required. None means false for a switch, and empty for a collection."""
    otherwise: str | None = None
    """What applies when the field is left out, in words, where `default` does not tell."""
    limits: Mapping[str, float] = {}
    """Any of pydantic's `ge`, `le`, `min_length` and `max_length`."""
    choices: tuple[str, ...] = ()
    checked_as: str | None = None
    """The name of a type in `jobs/field_types.py`, which then parses the value, or each entry of a list."""
    alias: str | None = None
    """Its name in YAML and JSON, where Python has reserved that word."""
    flag: Flag | None = Flag()
    form: FormInput | None = FormInput()
    keyword: str | None = ""
    """The type of the Python client's keyword, where it is not the kind's usual one. None means it has no keyword."""
    stored: Stored = Stored.WHEN_SET
    private: bool = False
    """Only the job's owner and admins see it."""
    changeable: bool = False
    """`allot change` and the console may set it while the job waits."""
    class_default: bool = False
    """A class of jobs in the site's settings may give it a default."""
    project_default: bool = True
    """`[tool.allot]` in a project's pyproject.toml may give it a default."""
    name: str = ""
    """Its name in Python. This and `topic` are filled in from the class that declares it."""
    topic: str = ""

    @property
    def written_name(self) -> str:
        return self.alias or self.name

    @property
    def title(self) -> str:
        return self.written_name.replace("_", " ").capitalize()

    @property
    def flag_names(self) -> tuple[str, ...]:
        if self.flag is None:
            return ()
        long = self.flag.long or f"--{self.written_name.replace('_', '-')}"
        return (long, self.flag.short) if self.flag.short else (long,)

    @property
    def type_in_words(self) -> str:
        if not self.choices:
            return self.kind.value
        return f"{'any' if self.kind is Kind.LIST else 'one'} of {', '.join(self.choices)}"

    @property
    def default_in_words(self) -> str:
        if self.otherwise or self.default is ...:
            return self.otherwise or "required"
        if self.kind is Kind.SWITCH:
            return "yes" if self.default else "no"
        return "none" if self.default in (None, [], {}) else str(self.default)

    @property
    def description(self) -> str:
        """Its help, followed by its default if that is worth saying."""
        default = self.default_in_words
        return self.help if default in ("none", "no", "required") else f"{self.help} Default: {default}."


def declared_in(topic: type) -> dict[str, JobField]:
    """Returns the fields that a class declares, each completed with its name and the default of its kind."""
    empty = {Kind.SWITCH: False, Kind.LIST: [], Kind.NODES: [], Kind.PAIRS: {}}
    return {
        name: field._replace(
            name=name,
            topic=topic.__name__.removesuffix("Fields"),
            default=empty.get(field.kind) if field.default is None else field.default,
        )
        for name, field in vars(topic).items()
        if isinstance(field, JobField)
    }
