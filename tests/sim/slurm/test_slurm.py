import pytest

from allot_protocol.files.text_files import FileError
from allot_protocol.files.yaml_files import read_file
from allot_protocol.settings.site import SiteFile
from allot_sim.scenario.files import write_scenario
from allot_sim.slurm.importer import import_sacct

SACCT = """\
JobID|JobIDRaw|JobName|User|Account|State|Submit|Start|End|Elapsed|Timelimit|AllocTRES
9|9|live|u2|lab|RUNNING|2026-03-01T10:30:00|2026-03-01T10:40:00|Unknown|00:20:00|UNLIMITED|gres/gpu=1,node=1
5|5|a|b|u1|speech|PREEMPTED|2026-03-01T10:00:00|2026-03-01T10:00:00|2026-03-01T10:10:00|00:10:00|2-00:00:00|gres/gpu:h100=16,gres/gpu=16,node=2
5.batch|5.batch|batch||speech|CANCELLED|2026-03-01T10:00:00|2026-03-01T10:00:00|2026-03-01T10:10:00|00:10:00||gres/gpu=8,node=1
6_0|7|task|u1|text|CANCELLED by 1001|2026-03-01T10:01:00|2026-03-01T10:02:00|2026-03-01T10:02:30|00:00:30|00:15:00|gres/gpu:a=1,gres/gpu:b=1,gres/gpumem=80G,node=1
5|5|a|b|u1|speech|COMPLETED|2026-03-01T10:10:00|2026-03-01T10:55:00|2026-03-01T11:00:00|00:05:00|2-00:00:00|gres/gpu=16,node=2
6_[1-99]|6|task|u1|text|PENDING|2026-03-01T10:01:00|Unknown|Unknown|00:00:00|00:15:00|
8|8|never|u1|text|CANCELLED|2026-03-01T10:05:00|None|2026-03-01T10:06:00|00:00:00|00:15:00|
10|10|cpu|u3|other|COMPLETED|2026-03-01T10:05:00|2026-03-01T10:05:00|2026-03-01T10:06:00|00:01:00|00:15:00|cpu=4,node=1
"""
DUMP = """\
# a comment
Cluster - 'here':Fairshare=1
Parent - 'root'
Account - 'lab':Description='the lab: all of it':Fairshare=70
Account - 'idle':Fairshare=30
Parent - 'lab'
User - 'u2':DefaultAccount='lab':Fairshare=5
Account - 'speech':Fairshare=20
Account - 'text':FairShare=10:GrpTRES=gres/gpu=8
"""


@pytest.fixture
def imported(tmp_path):
    def run(sacct=SACCT, dump=None, time_format=None):
        (tmp_path / "sacct").write_bytes(sacct.encode() if isinstance(sacct, str) else sacct)
        (tmp_path / "dump").write_text(dump or "")
        return import_sacct(tmp_path / "sacct", dump and tmp_path / "dump", 4, 8, time_format)

    return run


def with_columns(*names):
    """SACCT with other columns, or another order."""
    header, *rows = (line.replace("a|b", "ab").split("|") for line in SACCT.splitlines())
    return "\n".join("|".join(row[header.index(name)] for name in names) for row in [header, *rows])


def test_one_job_for_each_slurm_job_that_held_gpus(imported):
    scenario, skipped, _ = imported()
    assert [(*job.request[:7], job.runtime) for job in scenario.jobs] == [
        ("5", 0, "u1", "speech", 8, 2, 8 * 3_600_000, 900_000),
        ("6_0", 60_000, "u1", "text", 2, 1, 900_000, 30_000),
        ("9", 1_800_000, "u2", "lab", 1, 1, 8 * 3_600_000, 1_200_000),
    ]
    assert (skipped, set(scenario.shares.values())) == ([], {32 / 3})


def test_a_dump_gives_the_tree_and_the_site_can_go_live(imported, tmp_path):
    scenario, _, notes = imported(dump=DUMP)
    assert scenario.shares == pytest.approx({"lab/speech": 12.8, "lab/text": 6.4, "lab/lab": 3.2, "idle": 9.6})
    assert "Account lab has jobs and children, so its jobs go to a leaf, lab/lab." in notes
    write_scenario(tmp_path, scenario)
    site = read_file(tmp_path / "site.yaml", SiteFile)
    assert site.budgets[0].children[0].members == ["u1"]
    assert (site.slurm.cluster_name, site.slurm.accounts["lab"]) == ("here", "lab/lab")


def test_the_partitions_and_qos_that_jobs_had_go_on_working(imported):
    header, *rows = with_columns("JobID", "User", "Account", "Submit", "Start", "Elapsed", "AllocTRES").splitlines()
    slurm = imported("\n".join([f"{header}|Partition|QOS", *(f"{row}|gpu|high" for row in rows)])).scenario.site.slurm
    assert (slurm.partitions["gpu"].clusters, slurm.qos) == (["main"], {"high": None})


@pytest.mark.parametrize(
    "saved",
    [
        SACCT.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        SACCT.replace("\n", "|\n"),
        SACCT.replace("JobID", "JOBID").replace("AllocTRES", "alloctres"),
        SACCT.replace("live", "caf\xe9").encode("latin-1"),
        SACCT + SACCT,
        SACCT.replace("|", ";"),
        SACCT.replace("2026-03-01T", "2026/03/01 "),
        with_columns("AllocTRES", "End", "Start", "Submit", "Timelimit", "Account", "User", "JobID"),
    ],
    ids=[
        "BOM and CRLF",
        "--parsable",
        "letter case",
        "latin-1",
        "joined twice",
        "--delimiter",
        "other times",
        "other columns",
    ],
)
def test_other_forms_read_the_same(imported, saved):
    assert imported(saved).scenario == imported().scenario


def test_an_ambiguous_date_needs_its_format(imported):
    american = SACCT.replace("2026-03-01T", "03/01/2026 ")
    with pytest.raises(FileError, match="--time-format"):
        imported(american)
    assert imported(american, time_format="%m/%d/%Y %H:%M:%S").scenario == imported().scenario


def test_a_row_that_cannot_be_read_is_named_and_skipped(imported):
    scenario, skipped, _ = imported(SACCT.replace("00:00:30", "soon") + "11|11|cut short\n")
    assert ([row.line for row in skipped], len(scenario.jobs)) == ([5, 10], 2)


def test_output_without_times_and_gpus_is_answered_with_the_command_to_run(imported):
    with pytest.raises(FileError, match=r"lacks the columns .* Make it with: sacct -a -X -D"):
        imported(with_columns("JobID", "JobName", "Account", "State"))


def test_a_row_from_1970_is_skipped_and_named(imported):
    damaged = SACCT.replace("COMPLETED|2026-03-01T10:10:00", "COMPLETED|1970-01-01T00:00:00")
    scenario, skipped, _ = imported(damaged)
    assert ([row.line for row in skipped], len(scenario.jobs)) == ([6], 3)


def test_a_file_with_every_cell_quoted_reads_alike(imported):
    plain = SACCT.replace("a|b", "ab")
    quoted = "\n".join(";".join(f'"{cell}"' for cell in line.split("|")) for line in plain.splitlines())
    assert imported(quoted).scenario.jobs == imported(plain).scenario.jobs


def test_a_job_that_still_runs_has_run_until_the_latest_submission(imported):
    scenario = imported(
        "JobID|User|Account|Submit|Start|End|AllocTRES\n"
        "1|u|a|2026-03-01T10:00:00|2026-03-01T10:00:00|Unknown|gres/gpu=1\n"
        "2|u|a|2026-03-01T12:00:00|Unknown|Unknown|\n"
    ).scenario
    assert [job.runtime for job in scenario.jobs] == [7_200_000]
