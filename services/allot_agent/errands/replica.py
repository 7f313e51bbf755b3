"""Tells an errand about the replica that it works for: its folders, its Unix account and its environment."""

import contextlib
import hashlib
import os
import pwd
import subprocess
import sys
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from allot_agent.errands import caches
from allot_agent.supervisor import child, files, layout, variables
from allot_protocol.base import tls
from allot_protocol.base.folders import write_private
from allot_protocol.runtime.ensembles import KEY
from allot_protocol.wire.replicas import Kind

_SESSION = Path(__file__).with_name("session.sh").read_text()
_ENTERING = 'cd "$0" 2> /dev/null || cd "${ALLOT_CHECKPOINT_DIR%checkpoint}work" 2> /dev/null || cd "$0" && exec "$@"'
_IN_A_SESSION = 'kept=$ALLOT_CHECKPOINT_DIR/.session/env; [ ! -r "$kept" ] || . "$kept"; exec "$@"'


class Replica:
    """Reads a replica's launch record from its folder, and derives its paths, rights and variables from that."""

    def __init__(self, folder: str) -> None:
        self.folder, self.launch = Path(folder), files.read(f"{folder}/{files.LAUNCH}") or {}
        self.job_dir, self.data_dir = Path(self.launch["job_dir"]), self.folder.parent.parent
        self.job_id, self.attempt, self.number = self.launch["replica"]

    @cached_property
    def account(self) -> pwd.struct_passwd:
        return child.find_account(self.launch["account"])

    @cached_property
    def groups(self) -> list[int]:
        return os.getgrouplist(self.account.pw_name, self.account.pw_gid)

    @property
    def credentials(self) -> dict[str, str]:
        """The site's address and the node's token. They are read each time, since the token may have been replaced."""
        return files.read(str(self.data_dir / files.CREDENTIALS)) or {}

    @property
    def workdir(self) -> Path:
        return Path(layout.workdir_of(self.launch))

    @cached_property
    def folders(self) -> dict[Kind, Path]:
        return {Kind.CHECKPOINT: self.job_dir / "checkpoint", Kind.OUTPUTS: Path(layout.outputs_folder(self.launch))}

    @property
    def view(self) -> Path:
        """The path at which the job sees the folder that its snapshot was taken of.

        No job can write beside it, so root mounts on no path of a job's making.
        """
        return self.view_of(self.job_id)

    def view_of(self, job_id: object) -> Path:
        return self.job_dir.with_name(f"{job_id}.origin") / "project"

    @property
    def layer(self) -> Path:
        """The overlay's upper folder, which takes the job's writes to `view`.

        It is on a local disk, since an overlay cannot write to NFS.
        """
        return self.cache / caches.LAYERS / _short_digest(f"{self.job_dir} {self.attempt} {self.number}") / "upper"

    @property
    def cache(self) -> Path:
        return Path(self.launch["cache_dir"], str(self.account.pw_uid))

    @property
    def image_link(self) -> Path:
        """A link to the image file that it runs under Apptainer."""
        return self.folder / "image"

    @property
    def has_fixed_files(self) -> bool:
        """Whether it runs a snapshot that nobody edits, as someone may in a session or a workdir."""
        return bool(self.launch["snapshot"]) and not self.launch["session"]

    @property
    def uv_environment(self) -> Path:
        """The folder of its uv environment.

        There is one for each snapshot, which a sweep's jobs share, or for each workdir.
        """
        snapshot = self.launch["snapshot"]
        named = f"{snapshot['digest']} {snapshot['folder']}" if self.has_fixed_files else str(self.workdir)
        return self.cache / caches.ENVIRONMENTS / _short_digest(named)

    @cached_property
    def visible_origin(self) -> Path | None:
        """The folder that its snapshot was taken of, if the job can see that.

        It is cached, so read it first as the owner.
        """
        origin: str = (self.launch["snapshot"] or {}).get("origin") or ""
        is_visible = origin and not self.launch["container"] and os.access(origin, os.X_OK, effective_ids=True)
        return Path(origin) if is_visible else None

    def environment(self, secrets: dict[str, str], inherited: dict[str, str] | None = None) -> dict[str, str]:
        """Returns all of the job's variables, given those that come from the API."""
        env = child.identity_of(self.account) | variables.environment(self.launch, inherited or {})
        if self.launch["container"]:
            env["HOME"] = self.launch["env"].get("HOME", str(self.job_dir))
        if self.launch["environment"] == "uv":
            place = str(self.uv_environment)
            env |= {"PATH": f"{place}/bin:{env['PATH']}", "VIRTUAL_ENV": place, "UV_PROJECT_ENVIRONMENT": place}
            env |= {"UV_CACHE_DIR": str(self.cache / caches.DOWNLOADS)} | (
                {} if self.launch["session"] else {"UV_NO_SYNC": "1"}
            )
            env.pop("PYTHONHOME", None)
            env |= {"UV_NO_EDITABLE": "1"} if self.has_fixed_files else {}
        if (KEY in secrets or self.launch["session"]) and not self.launch["container"]:
            env["PATH"] += f":{Path(sys.executable).parent}"  # In case the job has no `allot` of its own.
        if "ALLOT_TOKEN" in secrets or KEY in secrets:
            env = self._trust_in_the_site() | env | {"ALLOT_URL": self.credentials["url"]}
        return env | secrets

    def _trust_in_the_site(self) -> dict[str, str]:
        """Gives the job a copy of the site's CA certificate.

        The agent's own file is closed to other accounts, and unseen in a container.
        """
        if not (authority := self.credentials.get("authority")):
            return {}
        certificates = tls.certificates_in(Path(authority).read_text())
        with self.as_its_owner():
            write_private(copy := self.job_dir / f".allot-authority-{self.number}.pem", certificates)
        return {"ALLOT_CA_FILE": str(copy)}

    @property
    def command(self) -> list[str]:
        return [*(["/bin/sh", "-c", _SESSION, "session"] if self.launch["session"] else []), *self.launch["command"]]

    def command_in_job(self, command: list[str]) -> list[str]:
        """Wraps a command that is to run beside the job, so that in a session it gets the session's variables."""
        return ["/bin/sh", "-c", _IN_A_SESSION, "exec", *command] if self.launch["session"] else command

    @contextlib.contextmanager
    def as_its_owner(self) -> Iterator[None]:
        """Takes on the rights of the job's owner for a block.

        The real id stays root's, so the owner cannot look into this process.
        """
        if os.geteuid() != 0:
            yield
            return
        groups, ours = self.groups, os.getgroups()
        os.setgroups(groups)
        os.setegid(self.account.pw_gid)
        os.seteuid(self.account.pw_uid)
        try:
            yield
        finally:
            os.seteuid(0)
            os.setegid(os.getgid())
            os.setgroups(ours)

    @property
    def owner_options(self) -> dict[str, Any]:
        """The options with which `subprocess` starts a program as the job's owner."""
        account = {"user": self.account.pw_uid, "group": self.account.pw_gid, "extra_groups": self.groups}
        return {"umask": 0o022} | (account if os.geteuid() == 0 else {})

    def start_as_owner(self, command: list[str], env: dict[str, str], **options: Any) -> "subprocess.Popen[bytes]":
        """Starts a command in the job's folder."""
        return subprocess.Popen(self.in_its_folder(command), env=env, **self.owner_options, **options)

    def in_its_folder(self, command: list[str]) -> list[str]:
        """Wraps a command in a shell that enters the job's folder, so that the owner's rights decide whether it may."""
        return ["/bin/sh", "-c", _ENTERING, str(self.workdir), *command]


def _short_digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:20]
