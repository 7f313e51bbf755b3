import re

import pytest

from allot import AllotError
from allot.cli.jobs.sweep_tables import point_out_unused, read_grid, read_table
from allot_protocol.files.text_files import FileError
from allot_protocol.jobs.groups import Sweep
from allot_protocol.runtime.templates import filled_in


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return read_table(tmp_path / "table.csv")

    return read


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ('lr,note\n0.10,"a, é"\n', "utf-8"),
        (',lr,note\n0,0.10,"a, é"\n', "utf-8"),
        ("sep=;\r\nLR;Note;\r\n;;\r\n0.10;a, é;\r\n", "utf-8-sig"),
        ("\nlr\tnote\n 0.10 \ta, é\nlr\tnote", "utf-16"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text, encoding):
    assert read(text, encoding) == (["lr", "note"], [["0.10", "a, é"]])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("lr;seed\n0,1;1\n", "line 2, column lr: 0,1 could be a number with a decimal comma"),
        ("lr\n0,1\n", "line 2: it has 2 values, and the header names lr"),
        ("lr\tseed\n0,1\t1\n", "0,1 could be a number with a decimal comma"),
        ("0.1,1\n0.2,2\n", "line 1: '0.1' cannot name a parameter"),
        ("lr,LR\n1,2\n", "names each once"),
        ("lr\n", "has no rows"),
    ],
)
def test_a_doubtful_table_is_refused_at_its_line(read, text, words):
    with pytest.raises(FileError, match=words):
        read(text)


def test_a_grid_has_lists_ranges_and_quoted_commas():
    grid = read_grid(["lr=0.1, 1e-3", "shard=08..10,x", 'sizes="1,2",3'])
    assert grid == {"lr": ["0.1", "1e-3"], "shard": ["08", "09", "10", "x"], "sizes": ["1,2", "3"]}
    for wrong in (["lr"], ["lr=1,"], ["n=5..1"], ["a=1", "a=2"], ["n=[64,128],[32]"], ["lr=0.1..0.5"], ['a="x,y']):
        with pytest.raises(AllotError, match="--grid"):
            read_grid(wrong)


def test_a_range_may_have_a_step():
    grid = read_grid(["a=1..7:2", "b=00..10:4", "c=-2..2:2"])
    assert grid == {"a": ["1", "3", "5", "7"], "b": ["00", "04", "08"], "c": ["-2", "0", "2"]}
    assert len(read_grid(["n=0..1000000:1000"])["n"]) == 1001
    for wrong in ("1..7:0", "7..1:-2", "7..6:2", "1..7:", "1..2:0.5", "0.1..0.5:0.1", ",".join(["1..50000"] * 10_000)):
        with pytest.raises(AllotError, match="--grid"):
            read_grid([f"n={wrong}"])


@pytest.mark.parametrize(
    ("values", "hint"), [("1-4", "n=1..4."), ("0-8:2", "n=0..8:2."), ("1-4,5-8", ""), ("2026-01", ""), ('"1-4"', "")]
)
def test_a_lone_value_like_a_range_stays_one_value_and_gets_a_hint(values, hint, capsys):
    assert read_grid([f"n={values}"]) == {"n": values.strip('"').split(",")}
    assert capsys.readouterr().err.strip().rpartition(" ")[2] == hint


@pytest.mark.parametrize(
    ("job", "unused"),
    [
        ({"command": ["train", "{lr}"]}, ["lr-max"]),
        ({"command": ["train", "{{lr}}", "{LR_MAX}"], "name": "{lr}"}, ["lr"]),
        ({"command": ["sh", "-c", "train $ALLOT_PARAM_LR_MAX"]}, ["lr"]),
        ({"command": ["train", "{lr-max}"], "env": {"RATE": "{lr}"}}, []),
        ({"command": ["sh", "-c", "python one.py | tee log"]}, ["lr-max"]),
        ({"command": ["python", "all.py"]}, []),
    ],
)
def test_a_parameter_that_nothing_uses_is_pointed_out(job, unused, tmp_path, monkeypatch, capsys):
    (tmp_path / "one.py").write_text('rate = os.environ["ALLOT_PARAM_LR"]')
    (tmp_path / "all.py").write_text('values = [os.environ[f"ALLOT_PARAM_{name}"] for name in NAMES]')
    monkeypatch.chdir(tmp_path)
    point_out_unused(["lr", "lr-max"], job)
    assert re.findall(r"uses the parameter ([\w-]+)", capsys.readouterr().err) == unused


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ({"command": ["train", "{learning_rate}"]}, "there is no parameter learning_rate"),
        ({"command": ["train", "{tag:>5}"]}, "has a format"),
        ({"command": ["env", "A=1", "sh", "-c", "echo {tag}"]}, "would read 'a b' as code"),
        ({"command": ["bash", "-c", "-e", "echo {tag}"]}, "would read 'a b' as code"),
        ({"command": ["true"], "notify": ["a@lab.test"], "notify_on": ["started"]}, "only of its end"),
    ],
)
def test_a_sweep_that_would_not_do_what_was_meant_is_refused(job, words):
    with pytest.raises(ValueError, match=words):
        Sweep(job=job, grid={"tag": ["a b"]})


def test_doubled_braces_stand_for_themselves():
    (member,) = Sweep(job={"command": [word := "{{seeds}} {{seed}} {seed} ${seed}"]}, grid={"seed": [1]}).members()
    assert filled_in(word, member) == "{seeds} {seed} 1 ${seed}"
