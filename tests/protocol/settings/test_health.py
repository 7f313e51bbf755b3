import pytest
from hypothesis import given
from hypothesis import strategies as st

from allot_protocol.base.node_ranges import expand, fold
from allot_protocol.files.text_files import FileError
from allot_protocol.files.yaml_files import read_yaml
from allot_protocol.settings.site import SiteFile
from allot_protocol.wire.messages import NodeReport


@pytest.mark.parametrize(
    ("written", "names"),
    [
        ("gpu[08-10]", "gpu08 gpu09 gpu10"),
        ("gpu[9-10, 3],login gpu9", "gpu9 gpu10 gpu3 login"),
        ("r[1-2]-n[1,3].lab", "r1-n1.lab r1-n3.lab r2-n1.lab r2-n3.lab"),
    ],
)
def test_a_range_names_its_nodes(written, names):
    assert expand([written]) == names.split()


@pytest.mark.parametrize("written", ["gpu[1-", "gpu]", "gpu[3-1]", "gpu[a-b]", "gpu[]", "", "n[0-999999999]", "a/b"])
def test_a_bad_range_is_refused_with_a_remedy(written):
    with pytest.raises(ValueError, match=r": (write|check|use) "):
        expand([written])


@given(st.sets(st.from_regex(r"(n|gpu|r1-)(0?[0-9]|1[0-2]|099|100)?(\.lab)?", fullmatch=True), min_size=1))
def test_folding_loses_nothing(names):
    assert sorted(expand([fold(names)])) == sorted(names)


def test_folding_is_short():
    assert fold(expand(["gpu[01-16,20],login"])) == "gpu[01-16,20],login"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("repair:\n  ladder:\n    - action: restart\n", r"line 3: repair.ladder\[0\].action"),
        ("repair:\n  ladder:\n    - {name: ticket}\n", r"line 3: repair.ladder\[0\].command: it is missing"),
        ("repair:\n  ladder:\n    - action: reboot\n      only_for: [disks]\n", r"line 4: .*Did you mean 'disk'"),
        ("health:\n  checks:\n    - {name: ib, command: a}\n    - {name: ib, command: b}\n", r"line 4: .*is taken"),
        ("health:\n  xids:\n    109: restart\n", r"line 3: health.xids"),
        ("policy:\n  repair_limit: 20\n", r"line 2: policy.repair_limit: it is too large"),
        ("retention:\n  logs: 30\n", r"line 2: retention.logs: 30 has no unit"),
        ("sign_in:\n  client_id: a\n  issuer: http://id.example\n", r"line 3: sign_in.issuer: it is not an https"),
    ],
)
def test_a_bad_setting_is_refused_with_its_name_and_line(text, complaint):
    with pytest.raises(FileError, match=complaint):
        read_yaml(text.encode(), SiteFile, "site.yaml")


def test_the_report_of_an_agent_that_knows_no_checks_is_still_read():
    report = NodeReport.model_validate_json('{"version":1,"seen":[5,2],"leaving":false,"replicas":[],"clock":null}')
    assert (report.seen, report.health, report.task) == ((5, 2), None, None)
