import pytest

from allot import AllotError
from allot.cli.sweep_tables import read_grid, read_table
from allot_protocol.text_files import FileError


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
        ("lr\n0,1\n", "line 2: its cells do not fit"),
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
    for wrong in (["lr"], ["lr=1,"], ["n=5..1"], ["a=1", "a=2"]):
        with pytest.raises(AllotError, match="--grid"):
            read_grid(wrong)
