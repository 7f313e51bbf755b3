import pytest

from allot_core.base.policy import Policy
from allot_protocol.files.text_files import FileError
from allot_protocol.files.yaml_files import place_of, read_file, read_yaml
from allot_protocol.jobs.spec_forms import JobFile
from allot_protocol.settings.site import BudgetsFile, SiteFile, SiteSettings
from tests.harness import REPOSITORY

SITE = """\
clusters:
  - {name: main, gpu_type: H100, nodes: 128, gpus_per_node: 8}
budgets:
  - name: no
    share: 010
    children:
      - {name: 6214e9, share: 2.5}
      - {name: équipe}
policy: {window: 3d, max_min_runtime: 8:00:00, margin: 0.1}
"""


def read(text, model=SiteFile):
    return read_yaml(text.encode() if isinstance(text, str) else text, model, "file.yaml")


def test_scalars_mean_what_their_writer_meant():
    site = read(SITE)
    (top,) = site.budgets
    assert (top.name, top.share, [child.name for child in top.children]) == ("no", 10, ["6214e9", "équipe"])
    assert site.core_policy() == Policy(window=3 * 86_400_000, margin=0.1)
    assert read(SITE, BudgetsFile).budgets == site.budgets


@pytest.mark.parametrize(
    "saved",
    [
        SITE.encode("utf-8-sig"),
        SITE.encode("utf-16"),
        SITE.encode("cp1252"),
        SITE.replace("\n", "\r\n"),
        SITE.replace("\n", "  \n\n"),
        f"---\n# a comment\n{SITE}---\n",
        SITE.replace("share", "Share").replace("gpus_per_node", "GPUs-per-node").replace("policy", "POLICY"),
        SITE + "limits:\n",
    ],
    ids=["BOM", "UTF-16", "Windows-1252", "CRLF", "blank lines", "document marks", "letter case", "empty section"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(saved):
    assert read(saved) == read(SITE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("window: 3d", "window: 3", "line 9: policy.window: 3 has no unit. Write 3s, 3m or 3h."),
        ("window: 3d", "window: 0", "line 9: policy.window: it is too short. Use 1s or more."),
        ("window: 3d", "min_step: 0", "line 9: policy.min_step: it is too short."),
        ("window", "windw", "line 9: policy.windw: unknown field. Did you mean 'window'?"),
        ("share: 010", "share: 2,5", "line 5: budgets[0].share: it is not a number."),
        ("share: 010", "share: -1", "line 5: budgets[0].share: it is too small. Use 0 or more."),
        ("équipe", "6214E9", "line 8: budgets[0].children[1]: a sibling is also named '6214E9'."),
        ("équipe", "a/b", "line 8: budgets[0].children[1].name: 'a/b' is not a name."),
        ("    share: 010", "\tshare: 010", "line 5: YAML cannot be indented with tabs."),
        ("share: 010", "share: 1\n    share: 2", "line 6: 'share' is given twice."),
        ("share: 010", "share: 1\n    Share: 2", "line 6: budgets[0].Share: given twice."),
        ("name: no", "name:\N{NO-BREAK SPACE}no", "line 5: this line or the one before holds a no-break space."),
        ("    share", "   share", "line 5: did not find expected"),
        ("share: 010", "share: \0", "line 5: it holds a control character."),
        ("policy:", "---\npolicy:", "line 10: a second document begins."),
    ],
)
def test_an_error_gives_its_line(old, new, message):
    with pytest.raises(FileError) as error:
        read(SITE.replace(old, new))
    assert str(error.value).startswith(f"file.yaml, {message}")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "the file is empty"),
        (SITE.encode() + b"# \x81\n", "file.yaml is not UTF-8"),
        (b"PK\3\4", "is a workbook or an archive"),
        ("- a list", "not a mapping"),
        ("a: &a [*a]", "contains itself"),
        ("a: " + "[" * 100_000, "nested more than 64 deep"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40)), "aliases expand"),
        ("budgets: " + "[{name: a, children: " * 17 + "[]" + "}]" * 17, "more than 16 levels deep"),
        ("#" * 5_000_000, "larger than 4 MiB"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_limits_are_named(content, words):
    with pytest.raises(FileError, match=words):
        read(content)


def test_aliases_and_merges_work():
    site = read("budgets:\n  - &a {name: a, share: 3, cap: 4}\n  - {<<: *a, name: b, cap: 5}\n")
    assert [(budget.name, budget.share, budget.cap) for budget in site.budgets] == [("a", 3, 4), ("b", 3, 5)]


def test_a_list_of_arguments_stays_text():
    assert read("command: [train, --lr, 1e-3, --seed, 007, yes]", JobFile).command[2:] == [
        "1e-3",
        "--seed",
        "007",
        "yes",
    ]


def test_stored_settings_read_back_and_leave_defaults_out():
    written = read(SITE).as_written()
    assert written["policy"] == {"window": "3d", "max_min_runtime": "8h", "margin": 0.1}
    assert SiteSettings.model_validate(written).core_policy() == read(SITE).core_policy()


def test_the_examples_are_valid():
    assert read_file(REPOSITORY / "examples/site.yaml", SiteFile).budgets
    assert read_file(REPOSITORY / "examples/job.yaml", JobFile).command


@pytest.mark.parametrize(
    ("field", "line"), [("admission", ", line 1"), ("admission[1].budget", ", line 4"), ("policy.window", "")]
)
def test_a_field_that_a_server_refused_is_found_in_its_file(tmp_path, field, line):
    (path := tmp_path / "site.yaml").write_text("admission:\n- {budget: a}\n- jobs: 1\n  budget: b\n")
    assert place_of(path, field) == f"{path}{line}"
