import pytest

from allot_protocol.files.text_files import FileError
from allot_sim.scenario.files import read_scenario, write_scenario
from allot_sim.scenario.generate import generate
from allot_sim.scenario.model import JobRequest

CLEAN = """\
id,submit,user,budget,class,gpus,replicas,runtime,min_runtime,resumable,cancel_at,priority
j1,0,zoë,a,small,2,1,90.5,3600,true,,2
j2,7,other,b,free,8,2,600,0,false,900,0
"""


@pytest.fixture
def read(scenario_folder):
    def read(content, overrides=()):
        folder = scenario_folder()
        (folder / "jobs.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_scenario(folder, overrides).jobs

    return read


def test_the_values_are_right(read):
    first, second = read(CLEAN)
    assert first == (JobRequest("j1", 0, "zoë", "a", 2, 1, 3_600_000, True, 2), "small", 90_500, None)
    assert second == (JobRequest("j2", 7000, "other", "b", 8, 2, 0, False, 0), "free", 600_000, 900_000)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n\n,,,,,,,,,,,\n"),
        CLEAN.replace(",", ";").replace("90.5", "90,5"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        f"Jobs of the week, all users\n\n{CLEAN}",
        CLEAN.replace("min_runtime", "Min Runtime")
        .replace("gpus", "GPUs")
        .replace("small", "Small")
        .replace("true", "TRUE")
        .replace(",a,", ",A,"),
        "\n".join(",".join(line.split(",")[::-1]) for line in CLEAN.splitlines()),
        CLEAN.replace("\n", ",remark\n"),
    ],
    ids=["BOM", "UTF-16", "CRLF", "blank", "semicolons", "tabs", "spaces", "title", "case", "order", "extra"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, saved):
    assert read(saved) == read(CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("j2", "j1", "line 3, column id: 'j1' is also the id on line 2"),
        (",b,", ",c,", "line 3, column budget: there is no budget 'c'"),
        (",600,", ",10m,", "line 3, column runtime: '10m' is not a plain number"),
        (",600,", ',"1,500",', "line 3, column runtime: 1,500 could be a fraction or thousands"),
        (",600,", ",nan,", "line 3, column runtime"),
        (",7,", ",-7,", "line 3, column submit: it is below zero"),
        (",8,2,", ",8,0,", "line 3, column replicas"),
        (",900,", ",3,", "line 3, column cancel_at: it is before the submission"),
        ("false", "maybe", "line 3, column resumable"),
        (",900,0", "", "line 3: it has 10 cells, and the header 12"),
        ("min_runtime", "min_runtim", "line 1, column min_runtim: unknown column. Did you mean 'min_runtime'?"),
        (",gpus,", ",cards,", "line 1: there is no column gpus"),
    ],
)
def test_a_bad_row_is_refused_with_its_place(read, old, new, message):
    with pytest.raises(FileError) as error:
        read(CLEAN.replace(old, new))
    assert f"jobs.csv, {message}" in str(error.value)


def test_a_setting_can_be_overridden(read):
    assert read(CLEAN, ["policy.max_min_runtime=10m"])[0].request.min_runtime == 600_000
    with pytest.raises(FileError, match=r"The setting policy.windw=3d: unknown field. Did you mean 'window'"):
        read(CLEAN, ["policy.windw=3d"])


def test_a_scenario_reads_back_as_it_was_written(tmp_path):
    institute = generate(seed=1, nodes=20, days=4)
    write_scenario(tmp_path, institute)
    assert read_scenario(tmp_path) == institute == generate(seed=1, nodes=20, days=4) != generate(2, 20, 4)
