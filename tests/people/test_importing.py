import base64
import csv
import io
import re

import pytest

from allot_protocol.files.text_files import FileError
from allot_protocol.models.people import MOST_NEW_PEOPLE, NewPerson
from allot_protocol.models.people_table import PeopleTable
from tests.console.visitor import visiting, words_of
from tests.harness import ACCOUNT, unique, wait_for

PEOPLE = [
    NewPerson(name="zoë", account="z01", admin=True, member_of=["lab/a", "lab/b"]),
    NewPerson(name="bob", manages=["lab"]),
]


def table_of(tmp_path, content):
    (path := tmp_path / "people.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return PeopleTable(path)


@pytest.mark.parametrize(
    "content",
    [
        "name,account,admin,member_of,manages\nzoë,z01,yes,lab/a lab/b,\nbob,,,,lab\n",
        "name,account,admin,member_of,manages\nzoe\N{COMBINING DIAERESIS},z01,1,lab/a|lab/b\nbob,,0,,lab",
        "Staff 2027\r\n\r\nUser Name;Unix account;Admin;Budgets;Manages\r\n"
        'zoë;z01;TRUE;"lab/a, lab/b"\r\nbob;;no;;lab'.encode("cp1252"),
        "Name\tUser\tmanages\tMember of\tadmin\taccount\nZ. Roe\tzoë\t\tlab/a;lab/b\tx\tz01\n"
        "\t\t\nB\tbob\tlab\n".encode("utf-16"),
    ],
)
def test_an_ordinary_file_reads_like_a_clean_one(tmp_path, content):
    assert table_of(tmp_path, content).people == PEOPLE


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "has no column name"),
        ("ada\nbob\n", "has no column name"),
        ("name\n", "has no people"),
        ("name,name\nada,bob\n", "line 1: there are two columns name"),
        ("name\nada\nAda Lovelace\nbob\n", "line 3, column name: 'Ada Lovelace' is not a name"),
        ("name,account\nada,a\n,b\nbob,c\n", "line 3, column name: it is missing"),
        ("name,admin\nada,perhaps\n", "line 2, column admin: 'perhaps'"),
        ("name\nada\nbob\nADA\n", "line 4: ADA is on line 2 too"),
        ("name,member_of\nada,lab/a,lab/b\n", "line 2: it has 3 cells"),
        ("name,account\nada,a\nbob,b\nTotal,2\n", "line 4: this could be a total or a person"),
        ("name\n" + "".join(f"p{n}\n" for n in range(MOST_NEW_PEOPLE + 1)), "more than 5,000 people"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_named_with_its_line(tmp_path, content, words):
    with pytest.raises(FileError, match=re.escape(words)):
        table_of(tmp_path, content)


@pytest.mark.slow
def test_people_get_their_budgets_and_tokens_and_the_file_may_grow(live, tmp_path):
    admin, team, (ada, bob, eve) = live.admin, live.new_budget("a", "b"), map(unique, ("ada", "bob", "eve"))
    text = f"name,account,member_of,manages,email\n{ada},{ACCOUNT},{team}/a {team}/b\n{bob},,,{team},b@lab.test\n"
    (file := tmp_path / "people.csv").write_text(text)
    rehearsed = admin.cli("users", "import", file, "--dry-run")
    assert "not used: 'email'" in rehearsed.stderr
    assert ("would add 2 users and 3 places" in rehearsed.stderr, rehearsed.stdout) == (True, "")
    assert admin.refused("GET", f"/users/{ada}")["status"] == 404

    tokens = {row["name"]: row["token"] for row in csv.DictReader(io.StringIO(admin.output("users", "import", file)))}
    first, second = (live.person(tokens[name], name) for name in (ada, bob))
    assert (first.get("/me")["member_of"], second.get("/me")["manages"]) == ([f"{team}/a", f"{team}/b"], [team])
    assert first.ended(first.submit(["true"], budget=f"{team}/b"))["state"] == "succeeded"

    again = admin.cli("users", "import", "-", stdin=f"name,budget\n{bob},{team}\n{eve},{team}/a\n")
    assert "Added 1 user and 1 place in budgets; 1 of the 2 had been added before." in again.stderr
    assert [line.partition(",")[0] for line in again.stdout.splitlines()] == ["name", eve]
    assert second.get("/me")["manages"] == [team]


def test_one_wrong_person_adds_nobody(live, member):
    admin, good = live.admin, {"name": unique("ada")}
    for wrong, field, words in [
        ({"name": unique("bob"), "member_of": ["nowhere"]}, "people[1].member_of", "There is no budget 'nowhere'"),
        ({"name": unique("bob"), "subject": "1"}, "people[1].subject", "no sign-in provider"),
        ({"name": member.name, "admin": True}, "people[1].name", "who is no admin"),
        ({"name": member.name, "account": "other"}, "people[1].name", f"whose account is {ACCOUNT}"),
        ({"name": member.name.upper()}, "people[1].name", "with other capitals"),
        (good, "people", "two have the name"),
    ]:
        problem = admin.refused("POST", "/users/batch", {"people": [good, wrong]})
        assert (problem["field"], words in problem["detail"]) == (field, True), problem
    assert admin.refused("GET", f"/users/{good['name']}")["status"] == 404


def test_a_jobs_sign_in_gets_no_tokens_this_way(live, folder):
    told = folder / "token"
    live.admin.submit(f"echo $ALLOT_TOKEN > {told}; sleep 3600", signed_in=True, budget=live.new_budget())
    inside = live.person(wait_for(lambda: told.exists() and told.read_text().strip()))
    problem = inside.refused("POST", "/users/batch", {"people": [{"name": unique("eve"), "admin": True}]})
    assert "ends with the job" in problem["detail"]
    live.admin.cancel_all()


def test_the_console_takes_a_file_or_pasted_rows(live, member):
    ada, zoe = unique("ada"), unique("Zoë")
    file = "data:text/csv;base64," + base64.b64encode(f"name;account\n{zoe};z01\n".encode("cp1252")).decode()
    with visiting(live.url, live.admin.token) as admin:
        page = admin.send("/people", "import", rows=f"name\tmember_of\r\n{ada}\t{member.budget}", tokens="on").text
        assert live.person(re.search(r"allot_[\w-]{43}", page)[0]).get("/me")["member_of"] == [member.budget]
        assert "Added 1 user" in admin.does("/people", "import", file=file)
        assert live.admin.get(f"/users/{zoe}/tokens")["items"] == []
        assert "The list, line 2, column name" in words_of(admin.send("/people", "import", rows="name\n<b>").text)
        assert "Paste its rows" in words_of(admin.send("/people", "import", file="people.csv").text)
    with visiting(live.url, member.token) as other:
        assert other.send("/people", "import", rows="name\neve").status_code == 403
