import io

import pytest
from pydantic import ValidationError

from allot_api.storage.log_store import LogStore
from allot_api.storage.stores import Stores
from allot_api.storage.uploaded_files import Parts, Source
from allot_protocol.base.problems import ProblemError
from allot_protocol.settings.site import SiteSettings
from allot_protocol.wire.replicas import Kind
from allot_store.blobs.stores import FolderStore, StoreUnavailableError
from tests.programs import s3_bucket

CLUSTERS = [{"name": name, "region": name} for name in ("eu", "us", "asia")]


@pytest.fixture
def stores(tmp_path):
    for name in ("site", "eu", "us"):
        (tmp_path / name).mkdir()
    regions = [{"name": name, "store": str(tmp_path / name)} for name in ("eu", "us")]
    return Stores(FolderStore(tmp_path / "site"), SiteSettings(clusters=CLUSTERS, regions=regions))


def left_by(stores, *attempts):
    """Each is a cluster, its number of replicas, and those that have uploaded a part."""
    parts = Parts(stores.site, 7, {n: Source(size, stores.of(at)) for n, (at, size, _) in enumerate(attempts, 1)})
    for number, (_, _, uploaded) in enumerate(attempts, 1):
        for replica in uploaded:
            parts.stores_of(number)[0].write(parts.key(Kind.CHECKPOINT, number, replica), io.BytesIO(b"x"))
    return parts


def unmount(stores, region):
    (folder := stores.regional[region].folder).rename(folder.with_suffix(".away"))


@pytest.mark.parametrize(
    ("before", "size", "uploaded", "newest"),
    [(4, 2, [0, 1], 2), (4, 1, [0], 2), (4, 2, [0], 1), (2, 4, [0, 1], 1), (2, 4, [0, 1, 2, 3], 2)],
)
def test_a_gang_of_another_size_replaces_a_checkpoint_once_it_is_whole(stores, before, size, uploaded, newest):
    parts = left_by(stores, ("eu", before, range(before)), ("us", size, uploaded))
    parts.finish(2, 0, "")
    assert parts.newest(Kind.CHECKPOINT).attempt == newest
    assert len(list(stores.regional["eu"].below("files"))) == (before if newest == 1 else 0)
    assert list(stores.site.folder.iterdir()) == []


def test_a_missing_store_matters_only_while_it_may_hold_the_newest(stores):
    moved_on, came_back = left_by(stores, ("eu", 1, [0]), ("us", 1, [0])), ("eu", 1, [0])
    returned = left_by(stores, ("eu", 1, []), ("us", 1, [0]), came_back)
    unmount(stores, "eu")
    moved_on.finish(2, 0, "")
    assert moved_on.newest(Kind.CHECKPOINT).attempt == 2
    with pytest.raises(StoreUnavailableError, match="The store of eu is not available: there is no folder"):
        returned.newest(Kind.CHECKPOINT)
    assert returned.without("eu").newest(Kind.CHECKPOINT).attempt == 2


def test_a_missing_folder_is_not_made(stores):
    unmount(stores, "eu")
    for write in (
        lambda: LogStore(*stores.of("eu")).append(("7", 1, 0), 0, b"x"),
        lambda: left_by(stores, ("eu", 1, [0])),
    ):
        with pytest.raises(StoreUnavailableError):
            write()
    assert (stores.regional["eu"].folder.exists(), list(stores.site.folder.iterdir())) == (False, [])


def test_what_was_stored_under_earlier_settings_is_still_read(stores):
    left_by(stores, ("asia", 1, [0]))
    LogStore(*stores.of("asia")).append(("7", 1, 0), 0, b"before eu had a store")
    LogStore(*stores.of("us")).append(("8", 1, 0), 0, b"of a cluster that is gone")
    assert left_by(stores, ("eu", 1, [])).newest(Kind.CHECKPOINT).attempt == 1
    assert LogStore(*stores.of("eu")).read(("7", 1, 0), 0, 99) == b"before eu had a store"
    assert LogStore(*stores.of("gone")).read(("8", 1, 0), 0, 99) == b"of a cluster that is gone"


@pytest.mark.parametrize(
    ("store", "said"),
    [
        ({"store": "s3://bucket"}, "not an absolute path"),
        ({"store": "/mnt/eu/us"}, "overlaps that of eu"),
        ({"bucket": "s3://bucket"}, "must gather somewhere"),
        ({"store": "/mnt/us", "bucket": "s3://key:secret@bucket"}, "not like s3://BUCKET/PREFIX"),
    ],
)
def test_a_bad_store_is_refused(store, said):
    with pytest.raises(ValidationError, match=said):
        SiteSettings(regions=[{"name": "eu", "store": "/mnt/eu"}, {"name": "us", **store}])


def test_a_new_store_must_be_there_and_apart_from_the_sites(stores, tmp_path):
    (tmp_path / "site/asia").mkdir()
    for folder, said in (("asia", "there is no folder"), ("site/asia", "overlaps the site's own store")):
        with pytest.raises(ProblemError, match=said):
            stores.check_replacement(SiteSettings(regions=[{"name": "asia", "store": str(tmp_path / folder)}]))


@pytest.mark.slow
def test_a_regions_bucket_takes_parts_through_its_own_folder(tmp_path, monkeypatch):
    (folder := tmp_path / "eu").mkdir()
    regions = [{"name": "eu", "store": str(folder), "bucket": "s3://lab/eu"}]
    with s3_bucket() as (env, server):
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        stores = Stores(FolderStore(tmp_path / "site"), SiteSettings(clusters=CLUSTERS, regions=regions))
        parts = left_by(stores, ("eu", 1, [0]))
        assert parts.newest(Kind.CHECKPOINT).size == 1
        assert [path.name for path in tmp_path.glob("**/*")] == ["eu", "files", "7"]
        server.kill()
        server.wait()
        with pytest.raises(StoreUnavailableError, match="the `bucket` of eu"):
            parts.newest(Kind.CHECKPOINT)
