"""A live site's site.yaml, drafted from what sacctmgr and sinfo say."""

import pytest

from allot_protocol.files.text_files import FileError
from allot_protocol.files.yaml_files import read_file, write_yaml
from allot_protocol.settings.site import SiteFile
from allot_sim.slurm.site_draft import draft_site

DUMP = """\
QOS - 'spare':Description='no charge: none':UsageFactor=0.0000
Cluster - 'here':Fairshare=1:QOS='normal'
Parent - 'root'
User - 'root':DefaultAccount='root':AdminLevel='Administrator':Fairshare=1
Account - 'lab':Description='all:Fairshare=9':Fairshare=70:GrpTRES=cpu=9,gres/gpu=16
Parent - 'lab'
User - 'ann':DefaultAccount='text':Fairshare=5:QOS='+urgent,spare'
Account - 'text':Fairshare=10
Parent - 'text'
User - 'ann':DefaultAccount='text':Fairshare=1
User - 'bob':DefaultAccount='text':Fairshare=1
"""
SINFO = """\
NODELIST|PARTITION|GRES|AVAIL_FEATURES|TIMELIMIT|DEFAULTTIME
g1|debug|gpu:h100:8(S:0,1),scratch:100G|ib,rack1|30:00|n/a
g1|gpu*|gpu:h100:8(S:0,1),scratch:100G|ib,rack1|2-00:00:00|1:00:00
g2|gpu*|gpu:h100:8(S:0,1),scratch:100G|ib,rack2|2-00:00:00|1:00:00
old1|gpu*|gpu:a100:3,gpu:a100_3g.20gb:2|(null)|2-00:00:00|1:00:00
c1|cpu|(null)|(null)|infinite|n/a
"""


@pytest.fixture
def drafted(tmp_path):
    def run(dump=DUMP, sinfo=SINFO):
        for name, text in (("dump", dump), ("sinfo", sinfo)):
            (tmp_path / name).write_bytes(text.encode())
        return draft_site(tmp_path / "dump", tmp_path / "sinfo" if sinfo else None)

    return run


def test_the_draft_keeps_every_name_and_says_what_it_assumed(drafted, tmp_path):
    written, notes = drafted()
    (tmp_path / "site.yaml").write_text(write_yaml(written))
    site = read_file(tmp_path / "site.yaml", SiteFile)
    assert [(each.name, each.nodes, each.gpus_per_node) for each in site.clusters] == [
        ("h100", 2, 8),
        ("a100", 1, 3),
        ("cpu", 1, 0),
    ]
    (lab,) = site.budgets
    assert (lab.share, lab.cap, [each.members for each in lab.children]) == (70, 16, [["ann", "bob"], ["ann"]])
    assert site.as_written()["slurm"] == {
        "cluster_name": "here",
        "accounts": {"text": "lab/text", "lab": "lab/lab"},
        "default_accounts": {"ann": "text"},
        "partitions": {
            "debug": {"clusters": ["h100"], "max_time": "30m"},
            "gpu": {"clusters": ["h100", "a100"], "default_time": "1h", "max_time": "2d"},
            "cpu": {"clusters": ["cpu"]},
        },
        "default_partition": "gpu",
        "qos": {"spare": "spare", "urgent": None},
        "features": {"ib": {"clusters": ["h100"]}},
        "ignored_gres": ["scratch"],
    }
    assert not site.classes["spare"].min_runtime
    for words in ("class: urgent", "h100 is for g[1-2]", "debug had only some nodes of h100", "features rack1, rack2"):
        assert words in " ".join(notes)


def test_the_files_read_alike_however_they_were_saved(drafted):
    printed = "".join(f"sacctmgr: {line}\n" for line in DUMP.splitlines())
    saved = ("\ufeff" + text.replace("\n", "\r\n\r\n") for text in (DUMP, SINFO))
    assert drafted(*saved) == drafted(printed, SINFO.replace("|", " | ")) == drafted()
    assert drafted(sinfo="").written["clusters"] == [{"name": "main"}]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"dump": "# nothing\n"}, "has no account"),
        ({"dump": "Account|User\n"}, "line 1: this is not from `sacctmgr dump"),
        ({"sinfo": "PARTITION AVAIL NODES\ngpu up 2\n"}, "lacks the columns NODELIST"),
        ({"sinfo": SINFO.replace("30:00", "soon")}, "line 2: 'soon' is not like"),
        ({"sinfo": SINFO.replace("|ib,rack2", "")}, "line 4: it has 5 cells"),
    ],
)
def test_another_file_is_refused_with_the_command_that_makes_the_right_one(drafted, files, words):
    with pytest.raises(FileError, match=words):
        drafted(**files)
