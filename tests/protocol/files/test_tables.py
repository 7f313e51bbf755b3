import csv
import io
import random

import pytest

from allot_protocol.files.parameter_tables import ParameterTable
from allot_protocol.files.tables import read_rows
from allot_protocol.files.text_files import FileError, decode_file

MARK = "\N{BYTE ORDER MARK}"
ROWS = [["small", "1"], ["large", "2"]]


@pytest.fixture
def table(tmp_path):
    def table(text, encoding="utf-8", command=("run", "{a}", "{b}")):
        (tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return ParameterTable(tmp_path / "table.csv", 2**20, "job", command)

    return table


def values(table):
    return [row for _, row in table.rows()]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_short_texts_are_decoded_as_they_were_written(encoding):
    rng, letters = random.Random(1), bytes(range(32, 255)).decode("cp1252", "ignore") + "\n\t"
    texts = ["São", "ñ", "x\n€\n", "£0.12", "“x”", "# coding: cp1252\né", ""]
    texts += ["".join(rng.choices(letters, k=rng.choice([1, 3, 20]))) + " é" for _ in range(300)]
    # Those whose bytes spell a UTF-8 character too are ambiguous.
    texts = [text for text in texts if encoding != "cp1252" or text.encode(encoding).decode(errors="ignore").isascii()]
    assert len(texts) > 200
    assert [decode_file(text.encode(encoding), "file") for text in texts] == texts


@pytest.mark.parametrize("accented", ["São", "ł", "€", "Омск", "東京", "e\N{COMBINING ACUTE ACCENT}", "Á", MARK])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_stray_byte_in_utf8_is_named_and_garbles_nothing(accented, newline):
    content = f"{accented}{newline}plain{newline}caf".encode() + b"\xe9"
    with pytest.raises(FileError, match="line 3 has the byte 0xe9, though line 1 has a character in UTF-8"):
        decode_file(content, "file")


def test_ordinary_windows_1252_is_not_taken_for_a_mixture():
    text = "„Gruß“, “CAFÉ”, «\N{NO-BREAK SPACE}été\N{NO-BREAK SPACE}», SÃO, £0.12"
    assert decode_file(text.encode("cp1252"), "file") == text


@pytest.mark.parametrize("separator", ",;\t|")
def test_every_value_that_a_csv_writer_quotes_is_read_back(table, separator):
    rng = random.Random(2)
    rows = [[f"r{n}", *("".join(rng.choices(' ,;\t|"\nxé', k=rng.randrange(6))) for _ in "bc")] for n in range(300)]
    csv.writer(written := io.StringIO(), delimiter=separator, quoting=csv.QUOTE_ALL).writerows([[*"abc"], *rows])
    assert values(table(written.getvalue())) == rows


def test_spaces_count_only_inside_quotes(table):
    assert values(table('a, b\n"Answer: ", 1 \n x , " ""y"" "\n')) == [["Answer: ", "1"], ["x", ' "y" ']]


@pytest.mark.parametrize(
    ("text", "left_out"),
    [
        ("a,b\nsmall,1\nlarge,2\nTotal,3\n", ["line 4 is a total"]),
        ("a;b\r\nsmall;1\r\nlarge;2\r\n;\r\nGrand total:;3\r\n", ["line 5 is a total"]),
        ("a,b\n,[s]\nsmall,1\nlarge,2\n", ["line 2 is a row of units"]),
        ("a,b\n-,GB\nsmall,1\nlarge,2\n", ["line 2 is a row of units"]),
        (f"{MARK}a,b\nsmall,1\n{MARK}a,b\nlarge,2\n", []),
        (f'{MARK}"a","b"\nsmall,1\n{MARK}"a","b"\nlarge,2\n', []),
        ("Sizes to try, March\n\na,b\nsmall,1\nlarge,2\n", []),
        ("a,b\n,-\nsmall,1\nlarge,2\n", ["line 2 is a row of units"]),
        ('a       , b\n"small" , 1\n"large" , "2"  \n', []),
        ("```csv\na,b\nsmall,1\nlarge,2\n```\n", []),
        ("a|b\nsmall|1\nlarge|2\n", []),
    ],
)
def test_what_people_add_to_a_table_makes_no_job(table, text, left_out):
    found = table(text)
    assert (found.columns, values(found)) == (["a", "b"], ROWS)
    assert [note.split(", ")[1] for note in found.notes] == left_out


def test_each_of_several_joined_files_may_have_units_and_a_total(table):
    rows = [[f"n{number}", str(number)] for number in range(250)]
    part = "a,b\n,[s]\n" + "".join(f"{a},{b}\n" for a, b in rows) + f"Total,{sum(range(250))}\n"
    found = table(part * 3)
    assert (values(found), len(found.notes)) == (rows * 3, 6)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a,b\nsmall,1\nlarge,2\nTotal,7\n", "line 4: 'Total,7' could be a total or a job"),
        ("a,b\nsmall,1\nlarge,2\n,3\n", "line 4: ',3' could be a total or a job"),
        ("a,b\n1,1\n2,2\nTotal,3\nMean,1.5\n", "line 4: 'Total,3' could be a total or a job"),
        ("a,b\n1,1 GB\n2,2 GB\nTotal,3 GB\n", "line 4: 'Total,3 GB' could be a total or a job"),
        ("a,b\n1,1\n2,2\nSubtotal,3\n4,4\n", "line 4: 'Subtotal,3' could be a total or a job"),
        ("a,b\nsmall,1\nlarge,2\nTotal,7\nhuge,4\n", "line 4: 'Total,7' could be a total or a job"),
        ("a,b\nsmall,1\nlarge,2\ntotal,3\nhuge,4\n", "line 4: 'total,3' could be a total or a job"),
        ("a,b\nsmall,1\nlarge,2\nSum,3\nhuge,4\n", "line 4: 'Sum,3' could be a total or a job"),
        ("a,b\nsmall,1\nlarge,2\n,3\nhuge,4\n", "line 4: ',3' could be a total or a job"),
        ("a,b\nsmall,1 GB\nTotal,1 GB\nhuge,4 GB\n", "line 3: 'Total,1 GB' could be a total or a job"),
        ("a,b,c\nx,y,1\n,Subtotal,1\nx,z,4\n", "line 3: ',Subtotal,1' could be a total or a job"),
        ("a,b\n1,1\n2,3\nMean,2\n4,4\n", "line 4: 'Mean,2' could be a total or a job"),
        ('"a","b"\n"x",1\n"Total",1\n"y",4\n', "line 3: .* in quotes, and none of the header"),
        ("a,b\n" + "x,1\n" * 300 + "total,300\ny,1\n", "line 302: 'total,300' could be a total or a job"),
        ("a,b\n1,1\n2,3\nMean,2\n", "line 4: 'Mean,2' could be a total or a job"),
        ("a,b\nname,tokens\nsmall,1\nlarge,2\n", "line 2: 'name,tokens' could be a row of units or a job"),
        ("a,b\n-,-\nsmall,1\nlarge,2\n", "line 2: '-,-' could be a row of units or a job"),
        ("a,b\nsmall,1\nlarge,2\nMade in March,\n", "line 4: 'Made in March,' could be a note or a job"),
        ("a,b\nsmall,#DIV/0!\nlarge,2\n", "line 2, column b: #DIV/0! is a formula's error"),
        ("a,b\nsmall,1\nb,a\n2,large\n", "line 3: this is the header again, in another order"),
        ('a,b\nsmall,1\n"large,2\nhuge,3\n', "line 3: a quote is left open"),
        ('a,b\nsmall,1\n"large"r,2\n', "line 3: .* text follows a closing one"),
    ],
)
def test_an_ambiguous_row_is_named(table, text, words):
    with pytest.raises(FileError, match=words):
        values(table(text))


@pytest.mark.parametrize(
    "rows",
    [
        [["mean", "1"], ["max", "1"], ["sum", "1"]],
        [["x", "auto"], ["y", "16"], ["z", "32"]],
        [["each", "1"], ["total", "1"], ["none", "2"]],
        [["x", "1"], ["y", '"#N/A"'], ["#3", "2"]],
        [["0", "1"], ["mean", "1"], ["1", "2"]],
        [["x", "1"], ['"Subtotal"', "1"], ["y", "2"]],
        [["x", "1"], ["y", "2"], ["z", "3"]],
        [["x", "1"], ["y", "2"], ['"Total"', "3"]],
        [["x", '"s"'], ["y", "2"], ["z", "3"]],
    ],
)
def test_rows_that_are_meant_are_kept(table, rows):
    found = table("a,b\n" + "".join(f"{a},{b}\n" for a, b in rows))
    assert (values(found), found.notes) == ([[cell.strip('"') for cell in row] for row in rows], [])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('a\nx\n""\n\ny\n', ["x", "", "y"]),
        ("a\nb\na\nA\n", ["b", "a", "A"]),
        (f"a\nx\n{MARK}a\ny\n", ["x", "y"]),
        ("a\n1\na\n2\n", ["1", "2"]),
        ('a\n1\n"a"\n2\n', ["1", "a", "2"]),
        ("```\na\nx\n```\n", ["x"]),
        ("a\nx;y\nx|y\n", ["x;y", "x|y"]),
    ],
)
def test_a_table_of_one_column_loses_no_value(table, text, expected):
    assert values(table(text, command=["{a}"])) == [[value] for value in expected]


def test_tables_with_known_columns_are_read_by_the_same_rules(tmp_path):
    text = f"Runs\n\nname;time\n;[s]\nSão;1\n{MARK}name;time\nb;2\nc;3\nTotal;5\n"
    (path := tmp_path / "runs.csv").write_text(text, "utf-16")
    rows = [(row.text("name"), row.time("time")) for row in read_rows(path, ["name", "time"])]
    assert rows == [("São", 1000), ("b", 2000), ("c", 3000)]
