"""uv's environments and downloads are removed once no job needs them, by their owner's rights alone."""

import os
import pwd
import subprocess
import time

import pytest

from allot_agent import pruning
from allot_agent.errands import caches
from allot_agent.supervisor import errands
from tests.harness import needs_root

DAY = 86_400


def environment(cache, name, days_unused):
    (place := cache / "environments" / name / "lib").mkdir(parents=True)
    place.chmod(0o500)
    place.parent.with_suffix(".lock").touch()
    caches.hold(place.parent).close()
    os.utime(place.parent.with_suffix(".use"), (0, time.time() - days_unused * DAY))
    return place.parent


def downloads(cache, days_old):
    (cache / "uv").mkdir()
    (tag := cache / "uv/CACHEDIR.TAG").touch()
    os.utime(tag, (0, time.time() - days_old * DAY))
    return tag.parent


def test_a_layer_that_a_lost_attempt_left_is_removed_and_that_of_a_running_one_is_not(tmp_path):
    for name in ("lost", "running"):
        (tmp_path / "layers" / name / "upper").mkdir(parents=True)
        caches.hold(tmp_path / "layers" / name).close()
    caches.prune(tmp_path, time.time(), {tmp_path / "layers/running"})
    assert {path.stem for path in (tmp_path / "layers").iterdir()} == {"running"}


def test_only_environments_that_nobody_has_needed_for_long_are_removed(tmp_path):
    ages = {"old": 15, "recent": 13, "held": 15, "running": 15, "earlier-release": 0}
    places = {name: environment(tmp_path, name, days) for name, days in ages.items()}
    places["earlier-release"].with_suffix(".use").unlink()
    fresh = downloads(tmp_path, 13)
    with caches.hold(places["held"]):
        os.utime(places["held"].with_suffix(".use"), (0, 0))
        caches.prune(tmp_path, time.time() - 14 * DAY, {places["running"]})
    caches.prune(tmp_path, time.time() - 14 * DAY, set())  # Their time counts from when they were last seen in use.
    assert {path.stem for path in (tmp_path / "environments").iterdir()} == {"recent", "held", "running"}
    assert fresh.exists()


def test_shared_images_are_pruned_by_the_same_rule_with_the_agents_own_rights(tmp_path):
    images = tmp_path / caches.SHARED / caches.IMAGES
    for name, days in {"old": 3, "recent": 1, "running": 3}.items():
        (images / name).mkdir(parents=True)
        with caches.hold(images / name) as lock:
            os.utime(lock.fileno(), (0, time.time() - days * DAY))
            assert os.fstat(lock.fileno()).st_mode & 0o077 == 0
    assert pruning._caches_in(tmp_path) == [images.parent]
    subprocess.run(errands.command("caches", str(images.parent), 2 * DAY, images / "running"), check=True)
    assert {path.stem for path in images.iterdir()} == {"recent", "running"}


def test_old_downloads_are_removed_but_not_under_a_build(tmp_path):
    with caches.hold(old := downloads(tmp_path, 15)):
        caches.prune(tmp_path, time.time() - 14 * DAY, set())
        assert old.exists()
    caches.prune(tmp_path, time.time() - 14 * DAY, set())
    assert [path.name for path in tmp_path.iterdir()] == ["uv.use"]


@pytest.mark.parametrize("is_a_link", [False, True])
def test_root_removes_nothing_that_the_owner_could_not(folder, is_a_link):
    needs_root()
    nobody = pwd.getpwnam("nobody")
    (cache := folder / str(nobody.pw_uid)).mkdir()
    place = environment(folder / "roots" if is_a_link else cache, "old", 15)
    if is_a_link:
        (cache / "environments").symlink_to(place.parent)
    subprocess.run(["chown", "-hR", "nobody", cache], check=True)
    result = subprocess.run(errands.command("caches", str(cache), DAY), capture_output=True, text=True)
    assert (place.exists(), "Cannot prune" in result.stderr) == (is_a_link, is_a_link)
