"""Small inputs that stand for huge ones. Each is refused before it is expanded, so little memory is needed."""

import importlib
import pkgutil
import resource
import typing
from pathlib import Path

import psutil
import pytest
from pydantic import ValidationError

import allot_protocol
from allot import AllotError
from allot.cli.jobs.sweep_tables import read_grid, read_table
from allot_ensemble.task_files import TaskFile
from allot_protocol.base.fields import Input
from allot_protocol.files.tables import read_rows
from allot_protocol.files.text_files import FileError
from allot_protocol.files.yaml_files import read_file, read_yaml
from allot_protocol.jobs.groups import Sweep
from allot_protocol.jobs.spec_forms import JobFile
from allot_protocol.jobs.specs import JobSpec
from allot_protocol.settings.series_files import SeriesFile, read_series
from allot_protocol.settings.site import BudgetsFile, SiteFile, SiteSettings
from allot_sim.slurm.sacct import Clock, read_sacct

LONG, TEMPLATE = "x" * 10_000, ["echo", *["{a}" * 18_500] * 4]
READERS = {
    "tasks": TaskFile,
    "task table": lambda path: TaskFile(path, ["echo", "{a}"]),
    "sweep": read_table,
    "prices": lambda path: read_series(Path(), SeriesFile(file=str(path)), "price"),
    "trace": lambda path: list(read_rows(path, ["id"])),
    "sacct": lambda path: list(read_sacct(path, Clock())),
    "job": lambda path: read_file(path, JobFile),
    "budgets": lambda path: read_file(path, BudgetsFile),
}


@pytest.fixture(autouse=True)
def _with_little_memory():
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 200 * 2**20, hard))
    yield
    resource.setrlimit(resource.RLIMIT_AS, (soft, hard))


@pytest.mark.parametrize("reader", READERS)
def test_an_endless_or_huge_file_is_not_read_to_its_end(reader, tmp_path):
    with (huge := tmp_path / "huge").open("wb") as file:
        file.truncate(3 * 2**30)
    for path in (Path("/dev/zero"), huge):
        with pytest.raises(FileError, match=r"(is larger than|has a line of over) [0-9,]+ MiB"):
            READERS[reader](path)


@pytest.mark.parametrize(
    ("sweep", "words"),
    [
        ({"job": {"command": TEMPLATE}, "grid": {"a": [LONG]}}, "takes 740,010,004 characters"),
        ({"job": {"command": TEMPLATE}, "columns": ["a"], "rows": [["x"], [LONG]]}, "takes 740,010,004 characters"),
        ({"job": {"command": ["a"], "env": {"A": TEMPLATE[1]}}, "grid": {"a": [LONG]}}, "takes 185,010,001"),
        ({"job": {"command": ["a", LONG]}, "grid": {"a": [*range(50_000)]}}, "take over 128 MiB"),
        ({"job": {"command": ["a"], "workdir": f"/{LONG[:3000]}"}, "grid": {"a": [*range(50_000)]}}, "over 128 MiB"),
        ({"job": {"command": ["a"]}, "grid": {name: [*range(1000)] for name in "abcdef"}}, "it makes 1,000,000,000,"),
    ],
)
def test_a_sweep_is_measured_before_it_is_filled_in(sweep, words):
    with pytest.raises(ValidationError, match=words):
        Sweep.model_validate(sweep)


def test_a_grid_is_measured_as_it_is_read():
    with pytest.raises(AllotError, match="over 50,000 members"):
        read_grid(["a=" + ",".join(["1..49999"] * 10_000)])


@pytest.mark.parametrize(
    ("rows", "template", "words"),
    [([LONG], TEMPLATE, "line 2: .* takes 740,010,004"), (range(30_000), [LONG * 9, "{a}"], "take over 2 GiB")],
)
def test_a_task_table_is_measured_before_it_is_filled_in(tmp_path, rows, template, words):
    (path := tmp_path / "tasks.csv").write_text("\n".join(map(str, ["a", *rows])))
    with pytest.raises(FileError, match=words):
        TaskFile(path, template)


def test_a_table_is_no_wider_than_a_sheet(tmp_path):
    (path := tmp_path / "wide.csv").write_text("id," + ",".join(f"c{number}" for number in range(20_000)))
    with pytest.raises(FileError, match="line 1: it has more than 16,384 columns"):
        READERS["trace"](path)


@pytest.mark.parametrize("nodes", [["n[1-50000]"] * 10_000, ["n" + "[1-99999]" * 10_000]])
def test_ranges_of_nodes_are_counted_before_they_are_expanded(nodes):
    with pytest.raises(ValidationError, match="more than 100,000 nodes"):
        JobSpec.model_validate({"command": ["true"], "nodelist": nodes})


def test_all_the_ranges_of_a_topology_are_counted_together():
    racks = {f"r{number}": f"r{number}-[1-99999]" for number in range(10_000)}
    with pytest.raises(ValidationError, match="topologies name more than 500,000 nodes"):
        SiteSettings.model_validate({"clusters": [{"name": "main", "topology": {"rack": racks}}]})


def test_the_values_of_a_yaml_file_are_counted_before_they_are_built():
    with pytest.raises(FileError, match="line 1: it has more than 500,000 values"):
        read_yaml(b"budgets: [" + b"a," * 2_000_000 + b"]", SiteFile, "site.yaml")


def test_of_merged_yaml_mappings_the_first_wins():
    job = read_yaml(b"command: [a]\nenv: {<<: [{A: 1}, {A: 2, B: 2, C: 2}], C: 3}", JobFile, "job.yaml")
    assert job.env == {"A": "1", "B": "2", "C": "3"}


def models(base=Input):
    return {each for model in base.__subclasses__() for each in (model, *models(model))}


def test_no_long_list_or_mapping_of_a_request_makes_an_error_for_each_entry():
    for module in pkgutil.walk_packages(allot_protocol.__path__, "allot_protocol."):
        importlib.import_module(module.name)
    bad = {list: [[[]]] * 3000, dict: {f"!{number}": [[]] for number in range(3000)}}
    errors = {}
    for model, name, field in ((each, *entry) for each in models() for entry in each.model_fields.items()):
        for kind in bad.keys() & map(typing.get_origin, (field.annotation, *typing.get_args(field.annotation))):
            try:
                model.model_validate({name: bad[kind]})
            except ValidationError as refusal:
                errors[model.__name__, name] = sum(each["type"] != "missing" for each in refusal.errors())
    assert len(errors) > 50
    assert {field: count for field, count in errors.items() if count > 10} == {}
