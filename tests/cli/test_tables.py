import sys

from allot.cli.common.tables import GREEN, Styled, print_table

ROWS = [["7", "模型", "a note that is rather long"], ["812", "e\u0301\x1b", None], ["9", Styled("ok", GREEN), ""]]


def test_columns_line_up_in_a_pipe_whatever_the_script(capsys):
    print_table(["ID>", "NAME", "NOTE"], ROWS)
    assert capsys.readouterr().out.splitlines() == [
        " ID  NAME   NOTE",
        "  7  模型   a note that is rather long",
        "812  e\u0301\\x1b  -",
        "  9  ok     -",
    ]


def test_a_terminal_gets_colour_and_lines_that_fit(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    for name, value in {"COLUMNS": "26", "TERM": "xterm", "NO_COLOR": ""}.items():
        monkeypatch.setenv(name, value)
    print_table(["ID>", "NAME", "NOTE"], ROWS)
    lines = capsys.readouterr().out.splitlines()
    assert lines[1:3] == ["  7  模型   a note that is", "            rather long"]
    assert lines[-1] == "  9  \x1b[32mok\x1b[0m     -"
