"""What squeue, sacct, sinfo, sshare, sacctmgr and scontrol show of states that the real Slurm's record cannot hold."""

import contextlib
import csv
import io
import random
import re
import shutil

import pytest
from click.testing import CliRunner
from sqlmodel import update

from allot.cli.main import app
from allot.cli.parsing.to_click import to_click
from allot.cli.slurm import main
from allot.cli.slurm.common import session
from allot.cli.slurm.queries import sacct_fields, sinfo_fields, squeue_fields
from allot.cli.slurm.reports.cells import moment, size, unix_user
from allot_api.slurm_reports import job_search
from allot_protocol.views.jobs import WAITS
from allot_store.db.database import Database
from allot_store.tables import AuditRow, ChargeRow, JobMoveRow, JobRow, PromiseRow, WaitRow
from tests.slurm.commands.stored_site import MINUTE, NOW, StoredSite, run

RECENT = ("-S", f"uts{NOW // 1000 - 3600}")


@pytest.fixture(scope="module")
def empty_site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    with contextlib.closing(Database(f"sqlite:///{folder}/db")) as database:
        StoredSite(database).set_up()
    return folder / "db"


@pytest.fixture
def site_on(monkeypatch, capsys):
    class Site(StoredSite):
        def __call__(self, name, *words):
            monkeypatch.setattr(main.module_of(name), "connect", lambda: contextlib.nullcontext(self))
            session.begin(name)
            moment.cache_clear()
            self.status = main._run_and_report(name, list(map(str, words)))
            printed, errors = capsys.readouterr()
            return printed.splitlines() + [f"! {line}" for line in errors.splitlines()]

    return Site


@pytest.fixture
def site(site_on, empty_site, tmp_path):
    """`site("squeue", "-h")` returns the lines that a command prints, with those of its errors marked."""
    with contextlib.closing(Database(f"sqlite:///{shutil.copy(empty_site, tmp_path)}")) as database:
        yield site_on(database)


def test_each_way_to_end_has_slurms_state_reason_and_exit_codes(site):
    endings = {
        ("succeeded", "finished", 0, ()): "COMPLETED None; COMPLETED|0:0; COMPLETED|0:0",
        ("failed", "failed", 137, ()): "FAILED NonZeroExitCode; FAILED|137:0; FAILED|137:0",
        ("failed", "failed", 137, (("signal", 9),)): "FAILED JobLaunchFailure; FAILED|0:9; CANCELLED|0:9",
        ("failed", "failed", 127, (("kind", "not_launched"),)): "FAILED JobLaunchFailure; FAILED|0:53; CANCELLED|0:53",
        ("failed", "failed", 1, (("out_of_memory", True),)): (
            "OUT_OF_MEMORY OutOfMemory; OUT_OF_MEMORY|0:125; OUT_OF_MEMORY|0:125"
        ),
        ("failed", "timed_out", 143, (("signal", 15),)): "TIMEOUT TimeLimit; TIMEOUT|0:0; CANCELLED|0:15",
        ("failed", "preempted", 0, ()): "TIMEOUT TimeLimit; TIMEOUT|0:0; COMPLETED|0:0",
        ("failed", "lost", None, (("kind", "lost"),)): "NODE_FAIL NodeDown; NODE_FAIL|0:0; CANCELLED|0:0",
        ("preempted", "drained", 143, (("signal", 15),)): "PREEMPTED None; PREEMPTED|0:0; CANCELLED|0:15",
        ("cancelled", "cancelled", 3, ()): "CANCELLED None; CANCELLED|0:0; FAILED|3:0",
    }
    for (state, outcome, code, ending), expected in endings.items():
        job = site.job(state, run(outcome, code, until=-1, **dict(ending)))
        shown = site("squeue", "-h", "-tall", f"-j{job}", "-o", "%T %r") + site(
            "sacct", "-nPj", job, "-ostate,exitcode"
        )
        assert "; ".join(shown) == expected


def test_every_reason_to_wait_has_one_of_slurms_and_a_promise_is_the_start(site):
    for reason in WAITS.keys() - {"held", "service"}:
        site.add(WaitRow(line=reason, reason=reason, message=""))
        site.job(spec={"name": reason}, status={"line": reason})
    site.job(spec={"name": "service"}, status={"gate": "service"})
    for holder in ("ann", "boss"):
        site.job(spec={"name": holder}, row={"held_by": holder})
    reasons = dict(line.split(" ", 1) for line in site("squeue", "-ho", "%j %r"))
    assert {name for name, reason in reasons.items() if reason == "None"} == {"new", "unexplained"}
    assert [reasons.get(each) for each in ("ann", "boss", "service", "standing", "cap")] == [
        *("JobHeldUser", "JobHeldAdmin", None, "Priority", "AssocGrpGRES")
    ]
    words = dict.fromkeys(("lane", "basis", "message"), "") | {"reason": "protected", "cluster": "big", "firm": False}
    job = site.job(time_seconds=60)
    site.add(PromiseRow(job_id=job, nodes=["g1", "g2"], start_by=NOW + MINUTE, made_at=NOW, **words))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_TIME_FORMAT", "%s")
        first = site("squeue", "--start", "-ho", "%i %S %e %Y %R")[0]
    assert first == f"{job} {NOW // 1000 + 60} {NOW // 1000 + 120} g[1-2] (Resources)"


def test_earlier_runs_show_with_duplicates_and_by_their_states(site):
    runs = run("preempted", 0, since=-25, until=-20), run("lost", since=-19, until=-15), run("requeued", 0, since=-14)
    job, dropped = (
        site.job("running", *runs, run(since=-5)),
        site.job("cancelled", runs[0], row={"cancelled_by": "boss"}),
    )
    with site.database.writing() as session:
        session.exec(update(JobRow).where(JobRow.id == dropped).values(submitted_at=NOW - 29 * MINUTE))
    sacct = ("sacct", "-nPX", "-o", "state,elapsedraw", "-j", job)
    assert site(*sacct, "-D") == ["PREEMPTED|300", "NODE_FAIL|240", "REQUEUED|240", "RUNNING|300"]
    assert (site(*sacct), site(*sacct, "-s", "NF")) == (["RUNNING|300"], ["NODE_FAIL|240"])
    assert site("sacct", "-nPX", "-s", "R", "-o", "jobid") == [str(job)]
    assert site("sacct", "-nPXj", dropped, "-o", "state") == [f"CANCELLED by {unix_user('boss').uid}"]
    window = ("-S", f"uts{NOW // 1000 - 22 * 60}", "-E", f"uts{NOW // 1000 - 18 * 60}")
    assert site(*sacct, "-DT", *window) == ["PREEMPTED|120", "NODE_FAIL|60"]
    assert site("squeue", "-hj", job, "-O", "restartcnt:") == ["3"]


def test_an_arrays_waiting_members_share_a_line(site, monkeypatch):
    members = {0: ("running", run()), 1: ("queued", run("preempted")), 2: ("cancelled",), 3: ("cancelled",)}
    array = site.array(members | dict.fromkeys([*range(10, 100, 3), 200], ("queued",)), limit=2)
    waiting = "10,13,16,19,22,25,28,31,34,37,40,43,46,49,52,55,58,61,64,67,7...%2"
    assert site("squeue", "-ho", "%i %t") == [f"{array}_1 PD", f"{array}_[{waiting}] PD", f"{array}_0 R"]
    assert len(site("squeue", "-hr")) == 33
    monkeypatch.setenv("SLURM_BITSTR_LEN", "0")
    ids = [line.removeprefix(f"{array}_") for line in site("sacct", "-nPXj", array, "-o", "jobid")]
    assert (ids[:2], ids[2][-12:], ids[3:]) == (["0", "[2-3%2]"], "94,97,200%2]", ["1"])
    assert site("sacct", "-nPj", f"{array}_0.batch", "-o", "jobid,jobidraw") == [f"{array}_0.batch|{array}.batch"]


def test_an_arrays_waiting_members_are_found_by_their_indices(site):
    array = site.array(dict.fromkeys((1, 10, 13, 16, 40), ("queued",)), limit=2)
    for chosen, shown in {"13": "13", "[9-16]": "10,13,16", "[2-39]": "10,13,16", "*": "1,10,13,16,40%2"}.items():
        assert site("squeue", "-hj", f"{array}_{chosen}", "-o%K") == [shown]


def test_pages_of_any_size_give_each_job_once(site):
    for number in range(12):
        owner, name = ("ann", "bob")[number % 2], "ab"[number % 3 > 0]
        runs = [run("finished", 0, until=-number // 4 - 1)] * (number % 4 > 0)
        site.job("succeeded" if runs else "queued", *runs, owner=owner, spec={"name": name}, account="vision")
    filters = {"-a": range(1, 13), "-ubob": range(2, 13, 2), "--name=a": (1, 7), "-j2,3,5,99": (2, 3, 5)}
    for site.page_size in (1, 2, 3, 5000):
        for option, ids in filters.items():
            assert site("sacct", "-nPX", *RECENT, option, "-o", "jobid") == list(map(str, ids)), site.page_size
    assert site("sacct", "-nPXa", "-S", "2020-01-01", "-E", RECENT[1]) == []


def test_only_its_owner_and_admins_see_a_jobs_paths_and_comment(site):
    private = {"comment": "secret", "output": "secret-%j", "submit_line": "secret", "submit_host": "secret"}
    spec = {"command": ["secret.sh"], "workdir": "/secret", "env": {"A": "secret"}}
    job = site.job("running", run(), spec=spec, mail_type=["END"], options={"wckey": "secret"}, **private)
    site.job(spec=spec | {"slurm": None, "name": "native", "image": "secret", "workdir": None})
    names = ",".join(f"{name}:" for name in squeue_fields.job_fields(str, None).by_name)
    fields = ",".join(field.header for field in sacct_fields.every_field(sacct_fields.Style()))
    commands = [("squeue", "-O", names), ("sacct", "-aP", *RECENT, "-o", fields), ("scontrol", "-d", "show", "job")]
    for site.reader, may_see in (("ann", True), ("boss", True), ("bob", False)):
        for command in commands:
            printed = "\n".join(site(*command))
            assert (f"/secret/secret-{job}" in printed, "secret" in printed, site.status) == (may_see, may_see, 0)
            assert ("native" in printed, "!" in printed) == (True, False)
    assert "secret" not in repr(list(site.slurm_jobs([], details=True)))


def test_text_cannot_steer_a_terminal_or_forge_a_line(site):
    job = site.job(row={"name": "a\x1b[2J\n7 \x9b\u202eb"}, comment="\x07x")
    for command in (
        ("squeue", "-o%j%k"),
        ("sacct", "-Pj", job, "-ojobname,comment"),
        ("scontrol", "-o", "show", "job"),
    ):
        (line,) = site(*command)[-1:]
        assert (line.isprintable(), r"a\x1b[2J\n7 \x9b\u202eb" in line, r"\x07x" in line) == (True, True, True)


def test_a_native_job_a_moved_one_and_a_damaged_one_are_listed(site):
    native = {"slurm": None, "gpus": 2, "replicas": 2, "timeout": "2h", "class": "long", "memory": "1536M"}
    site.job(spec=native)
    site.job("running", run(nodes=("g1", "g1")), spec=native)
    with site.database.reading() as session:
        speech = site.cache.budgets(session).by_path["lab/speech"]
    site.add(JobMoveRow(job_id=site.job(ntasks=3), budget_id=speech))
    site.job(row={"spec": {"replicas": "many", "slurm": 3}})
    assert site("squeue", "-hS", "i", "-o", "%P %a %q %D %b %m %l %N") == [
        "big vision long 2 gres:gpu:2 1.50G 2:00:00 ",
        "big vision long 1 gres:gpu:2 1.50G 2:00:00 g1",
        "big speech normal 1 N/A 2G UNLIMITED ",
        "big vision normal 1 N/A 0 UNLIMITED ",
    ]
    assert site("squeue", "-ho%i", "-A", "SPEECH") == ["3"]


def test_a_user_is_known_by_name_or_account_and_a_shared_account_means_oneself(site):
    for owner in ("ann", "bob", "cat"):
        site.job(owner=owner, spec={"min_runtime": "0", "slurm": None})
    for site.reader, user, shown in (
        ("bob", "ann", ["ann1"]),
        ("bob", "ann1,cat", ["ann1", "cat"]),
        ("bob", "shared", ["bob"]),
        ("ann", "shared", ["bob", "cat"]),
        ("ann", "dan", ["! squeue: error: Invalid user: dan"]),
    ):
        assert site("squeue", "-ho%u", "-u", user) == shown


def test_what_is_still_awaited_is_written_with_slurms_ids(site):
    array = site.array({4: ("queued",), 5: ("queued",)})
    awaited = [["g1", "success"], [str(array + 1), "end", 1], ["77", "start", 1, 10 * MINUTE], ["9", "singleton"]]
    job = site.job(status={"gate": "dependency", "gate_details": {"awaited": awaited}})
    (shown,) = site("squeue", "-hj", job, "-o%E")
    assert shown.replace("(unfulfilled)", "!") == f"afterok:{array}_*!,afterany:{array}_5!?after:77+10!,singleton!"


def test_the_simulator_imports_what_sacct_prints(site, tmp_path):
    site.job("succeeded", run("preempted", 0, since=-25, until=-20), run("finished", 0, since=-15), gres="gpu:2")
    site.array({0: ("failed", run("timed_out", nodes=("g1", "g2"))), 1: ("queued",), 2: ("queued",)})
    fields = "JobID,JobIDRaw,User,Account,Submit,Start,End,ElapsedRaw,Timelimit,AllocTRES"
    (tmp_path / "jobs.txt").write_text("\n".join(site("sacct", "-aDP", *RECENT, "-o", fields)))
    result = CliRunner().invoke(
        to_click(app, "allot"), ["sim", "import", "sacct", "jobs.txt", "--nodes", "2", "--out", "history"]
    )
    assert result.exit_code == 0, result.output
    jobs = csv.DictReader((tmp_path / "history/jobs.csv").read_text().splitlines())
    assert [[job[name] for name in ("id", "user", "budget", "gpus", "replicas", "runtime")] for job in jobs] == [
        ["1", "ann1", "vision", "2", "1", "600"],
        ["2_0", "ann1", "vision", "2", "2", "600"],
    ]


def test_nodes_are_grouped_by_what_is_shown_of_them(site):
    site.job("running", run(nodes=("g1", "g3")))
    site.add_node("g3", state="draining", drains={"admin": "fan (boss)"})
    site.add(AuditRow(at=NOW, actor="boss", action="node.drain", subject="nodes/g3", details={}))
    site.add_node("g4", state="drained", drains={"maintenance": "window"})
    site.add_node("g5", state="unreachable", mig=[{"profile": "3g.40gb", "part": 429}] * 2)
    assert site("sinfo", "-ho", "%P %t %T %c %N %F %C") == [
        "big* down* down* 64 g5 0/0/1/1 0/0/64/64",
        "big* maint maint 64 g4 0/0/1/1 0/0/64/64",
        "big* drng draining 64 g3 1/0/0/1 1/0/63/64",
        "big* mix mixed 64 g1 1/0/0/1 1/63/0/64",
        "big* idle idle 32+ g[2,10] 0/2/0/2 0/96/0/96",
        "small n/a n/a 0  0/0/0/0 0/0/0/0",
    ]
    assert site("sinfo", "-het", "idle&~maint", "-S", "c", "-o", "%c %N") == ["32 g2", "64 g10"]
    assert site("sinfo", "-hRo", "%N %E %u") == ["g3 fan boss", "g4 window Unknown", "g5 Not responding Unknown"][::-1]
    assert site("sinfo", "-hNn", "g1,g5", "-O", "gres:|,gresused:|,features:") == [
        "gpu:h100:8|gpu:h100:2(IDX:0-1)|h100,ib",
        "gpu:h100:8,gpu:3g.40gb:2|gpu:h100:0(IDX:N/A),gpu:3g.40gb:0(IDX:N/A)|h100,ib",
    ]
    assert "State=MIXED+DRAIN" in site("scontrol", "-o", "show", "node", "g3")[0]
    assert len(site("sinfo", "-O", ",".join(sinfo_fields.node_fields(site.slurm_names).by_name))) == 8


def test_a_standing_is_slurms_classic_fair_share_over_all_clusters(site):
    def cluster(name, gpus, **standings):
        rest = {"id": "", "leaf": True, "share": 1, "cap": None, "held_gpus": 0, "members": [], "managers": []}
        items = [
            {"path": f"lab/{leaf}".removesuffix("/lab"), "gpus": gpus, "standing": standing, **rest}
            | {"used_gpu_seconds": 1200 * standing}
            for leaf, standing in standings.items()
        ]
        return {"items": items, "version": 1, "cluster": name, "window": "1h"}

    site.standings = cluster("big", 30, lab=4, vision=3, speech=1) | {
        "other_clusters": [cluster("small", 15, vision=0)]
    }
    job = site.job("succeeded", run("finished", 0))
    with site.database.reading() as session:
        charge = {"job_id": job, "attempt": 1, "part": 0, "cluster": "big", "owner": "ann", "lane": "", "rate": 2000}
        charge |= {"budget_id": session.get(JobRow, job).budget_id, "granted_until": 0}
    site.add(ChargeRow(**charge, since=NOW - 70 * MINUTE, until=NOW - 30 * MINUTE))
    assert site(
        "sshare", "-anP", "-A", "lab,vision", "-o", "account,user,normshares,rawusage,effectv,fairshare,level"
    ) == [
        "lab||0.750000|4800|1.000000||0.250000",
        " vision||0.250000|3600|0.750000||0.500000",
        "  vision|ann1|0.500000|3600|1.000000|0.250000|0.500000",
        "  vision|bob|0.500000|0|0.000000|0.250000|0.500000",
    ]


def test_sacctmgr_filters_the_tree_and_changes_nothing(site, monkeypatch):
    def show(words):
        return site("sacctmgr", "-nP", "show", *words.split())

    assert show("assoc where account=lab withsub format=account,user,grptres,parentname") == [
        *("lab|||root", "speech|||lab", "speech|bob||", "vision||gres/gpu=8|lab", "vision|ann1||", "vision|bob||")
    ]
    assert show("user ann,bob withcoord") == ["ann1|vision|None|", "bob|speech|None|lab"]
    assert show("user adminlevel=admin format=user") == ["admin", "boss"]
    assert show("assoc onlydefaults user=bob format=account") == ["speech"]
    assert ("`allot budgets`" in site("sacctmgr", "-i", "add", "account", "x")[0], site.status) == (True, 1)
    monkeypatch.setattr("sys.stdin", io.StringIO("parsable2\nnoheader\nshow cluster format=cluster\nquit\n"))
    assert site("sacctmgr") == ["sacctmgr: " * 3 + "old", "sacctmgr: "]


def test_sizes_are_written_as_slurm_rounds_them():
    sizes = [size(4000), size(1536), size(256_000), size(100, "M", "G"), size(2048, "M", "M"), size(3072, "K"), size(0)]
    assert sizes == ["4000M", "1.50G", "250G", "0.10G", "2048M", "3M", "0"]


def test_no_format_or_filter_ends_in_a_traceback(site):
    site.array({0: ("running", run()), 1: ("queued",)})
    pieces = [*"%.,:-+_[]*=&~#19 ijPNtS", "9" * 12, "all", "jobid", "state", "\x1b", "é", "²"]
    options = {"squeue": "oOSjtuw", "sacct": "ojsuSiNk", "sinfo": "oOStn"}
    chance = random.Random(19)
    for _ in range(200):
        name, value = chance.choice(list(options)), "".join(chance.choices(pieces, k=chance.randint(0, 5)))
        printed = site(name, f"-{chance.choice(options[name])}", value)
        assert site.status == 0 or re.match("! ", printed[-1]), (name, value)
        assert "\x1b" not in "".join(line for line in printed if line.startswith("!")), (name, value)


def test_each_kind_of_query_runs_on_postgresql(site_on, new_postgresql_database):
    with contextlib.closing(Database(new_postgresql_database())) as database:
        (site := site_on(database)).set_up()
        for check in (
            test_pages_of_any_size_give_each_job_once,
            test_what_is_still_awaited_is_written_with_slurms_ids,
            test_an_arrays_waiting_members_are_found_by_their_indices,
            test_nodes_are_grouped_by_what_is_shown_of_them,
            test_a_standing_is_slurms_classic_fair_share_over_all_clusters,
        ):
            check(site)


@pytest.mark.parametrize(("page_size", "passed_over"), [(1, 1), (5000, 1), (5000, 100)])
def test_an_old_period_has_the_jobs_that_outlived_it_however_it_is_paged(site, monkeypatch, page_size, passed_over):
    def job(submitted, ended):
        times = {"since": submitted * day, "until": ended * day}
        return site.job("succeeded", run("finished", 0, **times), row={"submitted_at": NOW + submitted * day * MINUTE})

    day, site.page_size = 24 * 60, page_size
    monkeypatch.setattr(job_search, "_MOST_PASSED_OVER", passed_over)
    job(-30, -25)
    wanted = [job(-22, -19), job(-21, -1), job(-19, -10)]
    for submitted in range(-17, -11):
        job(submitted, submitted + 1)
    start, end = (f"uts{NOW // 1000 - days * 86400}" for days in (20, 18))
    assert site("sacct", "-nPXo", "jobid", "-S", start, "-E", end) == list(map(str, wanted))
