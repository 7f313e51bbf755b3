import signal

import pytest

from allot import ThisJob


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.setenv("ALLOT_CHECKPOINT_DIR", str(tmp_path))
    before = signal.getsignal(signal.SIGTERM)
    yield ThisJob()
    signal.signal(signal.SIGTERM, before)


def test_a_folder_replaces_the_one_before(job, tmp_path):
    for name in ("first", "second"):
        with job.saving("model") as path:
            path.mkdir()
            (path / name).write_text(name)
    assert [path.relative_to(tmp_path).as_posix() for path in sorted(tmp_path.rglob("*"))] == ["model", "model/second"]


def test_ranks_that_save_one_name_do_not_share_a_draft(job, tmp_path, monkeypatch):
    with job.saving("state") as slow:
        slow.write_text("half")
        monkeypatch.setenv("RANK", "1")
        with job.saving("state") as quick:
            quick.write_text("whole")
        assert (tmp_path / "state").read_text() == "whole"
