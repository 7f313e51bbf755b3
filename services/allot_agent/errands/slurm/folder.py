"""Fills the folder that a Slurm job has on the node's own disk, which the agent removes with the replica.

authority.pem     the site's CA certificate, if it has its own
bin               Slurm's commands
bash_env          keeps them within reach of a script that resets its PATH
hosts             the job's own /etc/hosts
slurm_script      the copy of its script, on the first node

Only the agent's account can write in it, since parts of it are mounted over the system's files.

The job's sign-in must reach no disk. It lies in a second folder, in memory, which the supervisor removes.
"""

import base64
import json
import os
import pwd
import shlex
from pathlib import Path
from typing import Any

from allot.cli.slurm.links import make_links
from allot.errors import AllotError
from allot_agent.supervisor.child import NODE_FAULT, LaunchError

_BASH_ENV = """\
case :$PATH: in *:{commands}:*) ;; *) PATH={commands}:$PATH ;; esac
command_not_found_handle() {{
    [ -n "$1" ] && [ -f {commands}/"$1" ] && exec {commands}/"$@"
    echo "$0: line ${{BASH_LINENO[0]}}: $1: command not found" >&2
    return 127
}}
"""
"""bash reads this after a login shell's profile, which sets PATH anew on Debian."""


class RunnerFolder:
    """Names the files of that folder, and writes them."""

    def __init__(self, runner: dict[str, Any], account: pwd.struct_passwd) -> None:
        self._path = path = Path(runner["folder"])
        self._account = account
        self.commands, self.bash_env, self.hosts = path / "bin", path / "bash_env", path / "hosts"
        self.credentials, self.script = Path(runner["memory_folder"], "credentials.json"), path / "slurm_script"
        self.site_url: str | None = None
        self.ca_file: str | None = None

    def fill(self, given: dict[str, Any], of_the_node: dict[str, str]) -> None:
        """Writes all but `hosts`, from the replica's variables and the node's own credentials."""
        try:
            os.umask(0o066)
            self._path.mkdir(parents=True, exist_ok=True)
            os.umask(0o022)
            self.site_url, self.ca_file = of_the_node.get("url"), self._copy_authority(of_the_node)
            if token := given["env"].get("ALLOT_TOKEN"):
                self._sign_in(token)
            make_links(self.commands, self.credentials if token else None)
            self.bash_env.write_text(_BASH_ENV.format(commands=shlex.quote(str(self.commands))))
            if given.get("script"):
                self._give_to_the_owner(self.script, base64.b64decode(given["script"]), 0o700)
        except (OSError, AllotError) as error:
            message = f"the agent cannot fill {str(self._path)!r} ({error}); check its --cache-dir"
            raise LaunchError(message, NODE_FAULT) from None

    def _sign_in(self, token: str) -> None:
        sign_in = {"url": self.site_url, "token": token, "ca_file": self.ca_file}
        try:
            self.credentials.parent.mkdir(0o711)  # Anyone may write beside it, so one that exists is not ours.
            self._give_to_the_owner(self.credentials, json.dumps(sign_in).encode(), 0o600)
        except OSError as error:
            message = f"the agent cannot write {str(self.credentials)!r} ({error.strerror}); check that file system"
            raise LaunchError(message, NODE_FAULT) from None

    def _copy_authority(self, of_the_node: dict[str, str]) -> str | None:
        """Copies the site's CA certificate, since the agent's own file is closed to other accounts."""
        if not (authority := of_the_node.get("authority")):
            return None
        from allot_protocol.base import tls  # Slow to import.

        (copy := self._path / "authority.pem").write_text(tls.certificates_in(Path(authority).read_text()))
        return str(copy)

    def _give_to_the_owner(self, path: Path, content: bytes, mode: int) -> None:
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(content)
            if os.geteuid() == 0:
                os.fchown(file.fileno(), self._account.pw_uid, self._account.pw_gid)
