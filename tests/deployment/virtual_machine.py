"""Debian 13 with systemd and cgroups v2 under QEMU's emulation, with Allot's base install."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from allot_protocol.base.sockets import free_port
from tests.harness import REPOSITORY, wait_for
from tests.programs import from_the_system

HOST = "10.0.2.2"
"""At which the guest reaches this machine's loopback."""

_PACKAGES = "systemd-sysv,dbus,libpam-systemd,udev,linux-image-cloud-amd64,openssh-server,iproute2,procps,python3"
_LONGEST_LIFE_SECONDS = 1500
_NETWORK = "[Match]\nType=ether\n[Network]\nAddress=10.0.2.15/24\n"


def _debian():
    """Made once, which takes two minutes."""
    tree = Path("/var/cache/allot-tests/debian-13")
    if not (tree / ".complete").exists():
        shutil.rmtree(tree, ignore_errors=True)
        command = [from_the_system("debootstrap"), "--variant=minbase", f"--include={_PACKAGES}", "trixie", tree]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        (tree / ".complete").touch()
    return tree


def _make_disk(folder):
    subprocess.run(["cp", "-a", _debian(), tree := folder / "tree"], check=True)
    install = ["pip", "install", "--quiet", "--python-version=3.13", f"--python={sys.executable}", REPOSITORY]
    packages = "/usr/local/lib/python3.13/dist-packages"
    subprocess.run([sys.executable, "-m", "uv", *install, f"--target={tree}{packages}"], check=True)
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True)
    (tree / "etc/systemd/network/guest.network").write_text(_NETWORK)
    (tree / "etc/hostname").write_text("guest\n")
    (tree / "etc/hosts").write_text("127.0.0.1 localhost guest\n")
    shutil.copy(folder / "key.pub", tree / "etc/ssh/authorized_keys")
    (tree / "etc/ssh/sshd_config.d/test.conf").write_text("AuthorizedKeysFile /etc/ssh/authorized_keys\n")
    inside = f"useradd -m -p '*' researcher; systemctl -q enable systemd-networkd; python3 -m compileall -q {packages}"
    subprocess.run(["chroot", tree, "sh", "-ec", inside], check=True, env={"PATH": os.defpath + ":/usr/sbin"})
    subprocess.run(["mke2fs", "-q", "-t", "ext4", "-d", tree, folder / "disk", "4G"], check=True)
    shutil.rmtree(tree)


class Guest:
    def __init__(self, folder):
        self._folder, self.port = folder, free_port()

    def run(self, script, account="root", *, check=True):
        options = [
            "-oStrictHostKeyChecking=no",
            "-oUserKnownHostsFile=/dev/null",
            "-oConnectTimeout=20",
            "-oBatchMode=yes",
        ]
        ssh = ["ssh", "-qF", os.devnull, *options, "-i", self._folder / "key", f"-p{self.port}", f"{account}@127.0.0.1"]
        result = subprocess.run([*ssh, script], capture_output=True, text=True, timeout=300, stdin=subprocess.DEVNULL)
        assert not (check and result.returncode), result.stdout + result.stderr
        return result.stdout.strip()

    def boot_id(self):
        """Empty while it does not answer."""
        return self.run("cat /proc/sys/kernel/random/boot_id", check=False)


@contextlib.contextmanager
def running_guest(folder):
    """Its memory and its time are capped, and it has no route beyond this machine."""
    _make_disk(folder)
    guest, boot = Guest(folder), _debian() / "boot"
    command = [
        *("timeout", "--signal=KILL", str(_LONGEST_LIFE_SECONDS), from_the_system("qemu-system-x86_64")),
        *(
            "-accel",
            "tcg,tb-size=256",
            "-m",
            "1536",
            "-smp",
            "2",
            "-display",
            "none",
            "-serial",
            f"file:{folder}/console",
        ),
        *("-kernel", *boot.glob("vmlinuz-*"), "-initrd", *boot.glob("initrd.img-*")),
        *("-append", "root=/dev/vda rw console=ttyS0 quiet", "-drive", f"file={folder}/disk,format=raw,if=virtio"),
        *("-nic", f"user,model=virtio-net-pci,ipv6=off,hostfwd=tcp:127.0.0.1:{guest.port}-:22"),
    ]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0) as machine:
        try:
            wait_for(lambda: machine.poll() is not None or guest.boot_id(), "the guest", 300)
            yield guest
        finally:
            os.killpg(machine.pid, 9)
