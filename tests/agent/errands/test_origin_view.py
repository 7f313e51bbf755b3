"""The overlay on a snapshot's origin, under an agent that is not root."""

import subprocess
import sys

from tests.harness import needs_root

AS_NOBODY = """
import ctypes, os, pathlib, pwd, sys, types
from allot_agent.errands.workspace import origin_view as view

account, top = pwd.getpwnam("nobody"), pathlib.Path(sys.argv[1])
os.setgroups([]), os.setgid(account.pw_gid), os.setuid(account.pw_uid)
ctypes.CDLL(None).prctl(4, 1)  # Dumpable again, as a process is that began under its account.
replica = types.SimpleNamespace(account=account, view=top / "1.origin/project", layer=top / "layer/upper")
view.open_read_only(replica, top / "origin")
assert not view.open_overlay(replica, top / "origin", ["way-out"])
assert view.open_overlay(replica, top / "origin", [])
os.execv("/bin/sh", ["sh", "-c", 'echo job >> "$0"; cat "$0"; id -un', replica.view / "data"])
"""


def test_a_write_goes_to_the_layer_and_nothing_is_mounted_outside_the_view(folder):
    needs_root()
    for name in ("origin", "layer/upper", "layer/work", "outside"):
        (folder / name).mkdir(parents=True)
    (folder / "origin/data").write_text("mine\n")
    (folder / "origin/way-out").symlink_to(folder / "outside")
    subprocess.run(["chown", "-R", "nobody:", folder], check=True)
    assert subprocess.check_output([sys.executable, "-c", AS_NOBODY, folder], text=True) == "mine\njob\nnobody\n"
    assert [(folder / name / "data").read_text() for name in ("origin", "layer/upper")] == ["mine\n", "mine\njob\n"]
