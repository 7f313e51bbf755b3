"""What sbatch asks of a site for the flags, variables and scripts that people write."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

from allot.cli.slurm.allocation.exports import parse_export, passed_unsealed, without_values
from allot.cli.slurm.common.session import SlurmError
from allot.cli.slurm.sbatch.command import _wait
from tests.slurm.commands.sbatch_requests import asked


def record(*arguments, **variables):
    return asked(*arguments, **variables).job.slurm


def refusal(*arguments, **more):
    with pytest.raises(SlurmError) as caught:
        asked(*arguments, **more)
    return str(caught.value), caught.value.status


def test_directives_are_read_as_people_write_them(capsys):
    job = asked(
        "job.sh a --time=1",
        '--job-name="my #1 run"  # the name',
        "-N 2 --tasks-per-node 4\t# don't change",
        "--err logs/%x-%j.err#no space",
        "##SBATCH --time=5",
        "# SBATCH --time=6",
        "#SBATCH-t0-6:00",
        "-Hc8 --gres=gpu:a100:4 --mem=0 --comment='it is \\'so\\''",
        "--mail-type=begin",
        "--mail-type=END,fail --mail-user=",
        "--signal=B:SIGUSR1@90 --output=$HOME/o",
    ).job
    assert (job.name, job.held, job.command) == ("my #1 run", True, [str(Path("job.sh").absolute()), "a", "--time=1"])
    expected = {
        "nodes": 2,
        "ntasks_per_node": 4,
        "cpus_per_task": 8,
        "gres": "gpu:a100:4",
        "mem": 0,
        "time_seconds": 21_600,
        "error": "logs/%x-%j.err",
        "output": "$HOME/o",
        "comment": "it is 'so'",
        "mail_user": None,
        "mail_type": ["BEGIN", "END", "FAIL"],
        "signal": 10,
        "signal_seconds": 90,
        "signal_batch": True,
    }
    assert job.slurm.model_dump(include=set(expected)) == expected
    assert (job.workdir, job.snapshot, capsys.readouterr().err) == (str(Path.cwd()), None, "")


def test_flags_override_variables_and_those_the_script():
    given = record("-A flag", "-A script -p script -q script", SBATCH_ACCOUNT="variable", SBATCH_PARTITION="variable")
    assert (given.account, given.partition, given.qos) == ("flag", "variable", "script")
    assert asked("--requeue", "--no-requeue").job.resumable
    switches = {value: asked(SBATCH_NO_REQUEUE=value).job.resumable for value in ("", "yes", "1", "0", "no")}
    assert switches == {"": False, "yes": False, "1": False, "0": True, "no": True}
    memory = record("", "--mem-per-cpu=1G", SBATCH_MEM_PER_NODE="30")
    assert (memory.mem, memory.mem_per_cpu) == (None, 1024)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-N2-4", {"nodes": 2, "max_nodes": 4}),
        ("-N2-4 --use-min-nodes", {"nodes": 2, "max_nodes": None}),
        ("-N2 -B 2:3", {"ntasks": 12}),
        ("-N2 --threads-per-core=1", {"ntasks": None}),
        ("--gpus-per-socket=a100:2 --sockets-per-node=2", {"gpus_per_node": "a100:4"}),
        ("--tres-per-task=cpu=4,gres/gpu:a100=1", {"cpus_per_task": 4, "gpus_per_task": "a100:1"}),
        ("--gres=gpu:1 --gres=none", {"gres": None}),
        ("-S 4", {"exclusive": True}),
        ("-t 0", {"time_seconds": 0}),
        ("-e none", {"error": "/dev/null"}),
        ("--mail-type=ALL --mail-type=NONE", {"mail_type": []}),
        ("--wckey=x --oom-kill-step=0 --tres-bind=gres/gpu:none", {"options": {"wckey": "x", "gpu-bind": "none"}}),
        ("--cons=a100", {"constraint": "a100"}),
    ],
)
def test_options_become_the_record(flags, expected):
    assert record(flags).model_dump(include=set(expected)) == expected


def test_options_become_native_fields():
    Path("bad").write_text("gpu7 # broken\r\ngpu[8-9]\r\n", encoding="utf-8-sig")
    before = datetime.now(UTC).replace(microsecond=0)
    sent = asked(
        "--nice -D a/../b -x ./bad -w n[1-2] -b now+1hour --deadline=now+2days -t90 -a 0-2,8-12:4%2 --wrap 'echo hi'"
    )
    job = sent.job
    assert (job.priority, job.workdir, job.exclude) == (-100, str(Path("b").absolute()), ["gpu7", "gpu8", "gpu9"])
    assert before <= job.not_before - timedelta(hours=1) <= job.deadline - timedelta(days=2) <= datetime.now(UTC)
    assert (job.estimate, sent.indices, sent.array_limit) == (timedelta(minutes=90), [0, 1, 2, 8, 12], 2)
    assert (job.name, job.nodelist, sent.script.splitlines()[-1]) == ("wrap", ["n1", "n2"], b"echo hi")
    assert asked("--begin=2001-01-01").job.not_before is None


@pytest.mark.parametrize(
    ("directive", "words", "status"),
    [
        ("--foo", "unrecognized option '--foo'", 255),
        ("--mem-per=1", "'--mem-per-cpu' '--mem-per-gpu'", 255),
        ("--partition", "requires an argument", 255),
        ("--hold=1", "doesn't allow an argument", 255),
        ("-t 1h", "Invalid --time specification", 255),
        ("--mem=1.5G", "Invalid --mem specification", 255),
        ("-n $N", 'Invalid numeric value "$N" for --ntasks.', 1),
        ("-J my run", "Invalid directive found in batch script: run", 255),
        ("\N{EN DASH}-time=5", "the character '\\u2013'", 255),
        ("-J 'open", "Unmatched `'`", 1),
        ("hetjob", "heterogeneous", 1),
        ("--licenses=matlab:1", "use --array=1-N%M", 255),
        ("--exclusive=user", "leave the value out", 255),
        ("-a 0-999999999", "more than 100,000", 1),
        ("-x gpu[1-999999999]", "more than 100,000", 1),
        ("--mem=1 --mem-per-gpu=1", "mutually exclusive", 1),
        ("#PBS -l place=scatter", "--ignore-pbs", 255),
    ],
)
def test_a_wrong_directive_is_refused_with_its_line(directive, words, status):
    message, exit_code = refusal("", "# A comment.", directive)
    assert (words in message, "job.sh, line 3" in message, exit_code) == (True, True, status), message


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (b"", "is empty"),
        (b"echo\n", "must start with #!"),
        (b"#!/bin/sh\n\necho\r\n", "line 3: it ends in a carriage return"),
        (b"#!/bin/sh\recho\r", "mac2unix"),
        ("#!/bin/sh\n".encode("utf-8-sig"), "byte order mark"),
        ("#!/bin/sh\n".encode("utf-16"), "UTF-16"),
        (b"#!/bin/sh\n\0", "line 2"),
        (b"#!/bin/sh\n#SBATCH -J caf\xe9\n", "line 2: --job-name='caf\\udce9': it is not UTF-8"),
        pytest.param(b"#!/bin/sh\n" + b" " * 2**22, "larger than 4 MiB", id="large"),
        pytest.param(b"#!/bin/sh\n" + b"#SBATCH\n" * 10_001, "10,000 directives", id="many"),
    ],
)
def test_a_script_that_cannot_run_is_refused_with_the_cause(script, words):
    assert words in refusal(script=script)[0]


def test_what_slurm_skips_is_named_and_the_script_is_sent_as_it_is(capsys):
    script = (
        b"#!/bin/sh\n #SBATCH -n2\n#SBATCH --mail-type=START,END # caf\xe9\nset -e\n#SBATCH -n3\n#SBATCH -n4\n"
        b"sbatch <<E\n#SBATCH -n5\nE\n"
    )
    sent = asked(script=script)
    assert (sent.script, sent.job.slurm.ntasks, sent.job.slurm.mail_type) == (script, None, ["END"])
    assert [line.split(": ", 2)[2] for line in capsys.readouterr().err.splitlines()] == [
        "job.sh, line 2: ignored, as under Slurm, since a directive must begin its line with #SBATCH",
        "job.sh, line 5 and 1 more: ignored, as under Slurm, since it comes after the first command",
        "--mail-type knows no event 'START', so no mail is sent for it.",
    ]


def test_the_directives_of_pbs_and_lsf_count_unless_they_are_ignored():
    lines = ("#PBS -N pbs -j oe -m ae", "#PBS -l walltime=1:30:00,nodes=2:ppn=4:gpus=1,mem=2gb", "-J slurm")
    job = asked("", *lines).job
    assert (job.name, job.slurm.time_seconds, job.slurm.mail_type) == ("pbs", 5400, ["FAIL", "END"])
    assert (job.slurm.nodes, job.slurm.ntasks_per_node, job.slurm.gpus_per_node, job.slurm.mem) == (2, 4, "1", 2048)
    assert asked("", *lines, "--ignore-pbs").job.name == "slurm"
    assert record("", "#BSUB -W 1:30 -n 2").time_seconds == 5400


@pytest.fixture
def variables(monkeypatch, tmp_path):
    """Returns a function that gives the variables of a job that is submitted from a shell with a few."""
    (tmp_path / ".profile").write_text("echo Welcome; export FROM_LOGIN=1 A=login\n")
    shell = {"HOME": str(tmp_path), "SHELL": "/bin/sh", "A": "1", "HF_TOKEN": "secret", "MASTER_PORT": "29500"}
    shell |= {"BASH_FUNC_module%%": "() { :\n}", "SBATCH_QOS": "long", "SLURM_JWT": "secret", "SLURM_JOB_ID": "7"}
    shell |= {"CUDA_VISIBLE_DEVICES": "3", "ALLOT_TOKEN": "secret", "RAW": "\udce9"}
    monkeypatch.setattr("allot.cli.slurm.sbatch.environment.environment", lambda: shell)

    def of(flags):
        job = asked(flags).job
        assert "secret" not in job.env.values(), "what is in env is shown"
        return job.inherited_env | job.env

    return of


def test_the_whole_environment_goes_but_for_what_describes_the_submitting_job(variables, capsys):
    passed = variables("")
    assert passed.keys() == {"HOME", "A", "HF_TOKEN", "MASTER_PORT", "BASH_FUNC_module%%", "SBATCH_QOS"}
    assert "'RAW' is not UTF-8" in capsys.readouterr().err
    assert variables("--export=ALL,A=2,B=x=y,C=\\'1,2\\'") == passed | {"A": "2", "B": "x=y", "C": "'1,2'"}
    assert variables("--export=A=2,B=3,ALL") == passed | {"B": "3"}
    assert variables("--get-user-env").items() >= (passed | {"FROM_LOGIN": "1"}).items()


@pytest.mark.parametrize(
    ("flags", "directives"),
    [
        ("--export=ALL,SEED=hush,SLURM_JWT=hush", []),
        ("--export 'ALL,SEED=hush,SLURM_JWT=\"a,b hush\"'", []),
        ("", ["--export=ALL,SEED=hush,SLURM_JWT=hush"]),
    ],
)
def test_the_values_of_an_export_go_only_with_the_sealed_environment(flags, directives, capsys):
    job = asked(flags, *directives).job
    assert (job.slurm.export, job.inherited_env["SEED"]) == ("ALL,SEED,SLURM_JWT", "hush")
    assert "does not pass on SLURM_JWT" in capsys.readouterr().err
    assert "hush" not in str((job.slurm.model_dump(), job.env))


@pytest.mark.parametrize("name", ["SBATCH_EXPORT", "SRUN_EXPORT_ENV"])
def test_an_export_in_a_variable_is_sealed_too(name, monkeypatch):
    monkeypatch.setattr("allot.cli.slurm.sbatch.environment.environment", lambda: {name: "ALL,HF_TOKEN=hush"})
    job = asked("").job
    assert (job.inherited_env, job.env) == ({name: "ALL,HF_TOKEN=hush"}, {})


@pytest.mark.parametrize("line", ["python t.py", "srun -n2 ./t.py", "srun -l python t.py", "srun --mem 1G ./t.py"])
def test_a_programs_own_arguments_are_stored_as_they_are(line):
    line += " --exp lr=0.1,seed=3 --export=a=b"
    assert (without_values(line.split()), without_values([line])) == (line.split(), [line])


def test_no_command_line_is_stored_with_the_values_of_an_export():
    words = ["salloc", "--exp=A=hush hush,B", "/bin/srun", "-n", "2", "--expor", "A=hush", "c=d"]
    assert without_values(words) == ["salloc", "--exp=A,B", "/bin/srun", "-n", "2", "--expor", "A", "c=d"]
    wrapped = "--wrap=cd a; srun -l -n 2 $MORE \\\n --export{} a=b"
    assert without_values([wrapped.format("='A=hush hush'")]) == [wrapped.format("=A")]
    hidden = {"PATH": "/bin", "SEED": "3", "HF_TOKEN": "hush", "OTHER": "1"}
    assert passed_unsealed(parse_export("ALL,SEED=3,HF_TOKEN"), hidden) == {"PATH": "/bin", "SEED": "3"}


def test_waiting_for_an_array_fails_if_a_member_was_preempted_for_good():
    members = [SimpleNamespace(state=state, attempts=[], exit_code=0) for state in ("succeeded", "preempted")]
    client = SimpleNamespace(
        wait_for_group=lambda _: None, jobs=lambda group, states: [each for each in members if each.state in states]
    )
    assert _wait(client, SimpleNamespace(group="g1")) == 1


def test_a_list_of_variables_goes_over_those_of_a_login(variables, capsys):
    passed = variables("--export=HF_TOKEN,UNSET,DISPLAY=:1,CUDA_VISIBLE_DEVICES=0")
    assert passed.items() >= {"HF_TOKEN": "secret", "DISPLAY": ":1", "FROM_LOGIN": "1", "A": "login"}.items()
    assert not passed.keys() & {"UNSET", "MASTER_PORT", "CUDA_VISIBLE_DEVICES"}
    assert "does not pass on CUDA_VISIBLE_DEVICES" in capsys.readouterr().err
    assert (variables("--export=NONE")["A"], variables("--export=NIL")) == ("login", {})


def test_a_file_of_variables_takes_the_place_of_the_shells(variables):
    Path("variables").write_bytes(b"B=two\nlines\0C=file\0")
    assert variables("--export-file=variables --export=ALL,C=flag") == {"B": "two\nlines", "C": "flag"}
    assert variables(f"--export-file={os.open('variables', os.O_RDONLY)}")["C"] == "file"
    Path("variables").write_text("B=1\nC=2\n")
    assert "with a NUL after it" in refusal("--export-file=variables")[0]
