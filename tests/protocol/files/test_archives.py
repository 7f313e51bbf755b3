import io
import tarfile

import pytest

from allot_protocol.files.archives import ArchiveError, ChangedError, check_snapshot, list_folder, pack, unpack


def archive_of(*entries):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, kind, link in entries:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname, entry.mode = kind, link, 0o4755
            archive.addfile(entry)
    return packed.getvalue()


def test_a_folder_comes_back_as_it_was_and_a_later_part_changes_and_removes(tmp_path):
    ((source := tmp_path / "source") / "a b" / "empty").mkdir(parents=True)
    for name, content in {"a b/é\n": b"x" * 3_000_001, "script": b"", "\udcff": b"odd", "old": b""}.items():
        (source / name).write_bytes(content)
    (source / "script").chmod(0o750)
    (source / "link").symlink_to("/etc/passwd")
    before = list_folder(source)
    unpack(pack({path: source / path for path in before}), copy := tmp_path / "copy")
    assert {path: facts[:2] for path, facts in list_folder(copy).items()} == {
        path: facts[:2] for path, facts in before.items()
    }
    unpack(pack({}, removed=["old", "a b"]), copy)
    assert sorted(list_folder(copy)) == ["link", "script", "\udcff"]


@pytest.mark.parametrize(
    "entries",
    [
        [("../outside/file", tarfile.REGTYPE, "")],
        [("{}/file", tarfile.REGTYPE, "")],
        [("link", tarfile.SYMTYPE, "{}"), ("link/file", tarfile.REGTYPE, "")],
        [("link", tarfile.SYMTYPE, ".."), ("./link//outside/file", tarfile.REGTYPE, "")],
        [("hard", tarfile.LNKTYPE, "{}/kept")],
        [("device", tarfile.CHRTYPE, "")],
    ],
)
def test_an_archive_cannot_write_outside_its_folder(tmp_path, entries):
    (outside := tmp_path / "outside").mkdir()
    (outside / "kept").touch()
    packed = archive_of(*((name.format(outside), kind, link.format(outside)) for name, kind, link in entries))
    with pytest.raises(ArchiveError):
        unpack([packed], tmp_path / "inside")
    with pytest.raises(ArchiveError):
        check_snapshot(io.BytesIO(packed), 100)
    assert [path.name for path in outside.iterdir()] == ["kept"]


def test_a_file_replaces_a_link_and_is_not_written_through_it(tmp_path):
    (kept := tmp_path / "kept").write_text("kept")
    unpack([archive_of(("a", tarfile.SYMTYPE, str(kept)), ("a", tarfile.REGTYPE, ""))], tmp_path / "inside")
    assert (kept.read_text(), (tmp_path / "inside/a").stat().st_mode & 0o7000) == ("kept", 0)


def test_what_is_cut_short_or_shrinks_is_noticed(tmp_path):
    (tmp_path / "file").write_bytes(bytes(3 * 2**20))
    with pytest.raises(ArchiveError, match="cut short"):
        unpack([b"".join(pack({"file": tmp_path / "file"}))[: 2**20]], tmp_path / "copy")
    next(pieces := pack({"file": tmp_path / "file"}))
    (tmp_path / "file").write_bytes(b"")
    with pytest.raises(ChangedError):
        list(pieces)
