"""Lets SSH into a job: each connection runs its own sshd there, as the job's account and on no port."""

import shlex
import subprocess
import sys
from pathlib import Path

from allot.cli.common.options import tell
from allot.cli.sessions.ssh_config import POINTER, appended_config, host_section, put_first
from allot.client import Client
from allot.errors import AllotError
from allot.transport import credentials

_SERVER = r"""
PATH=$PATH:/usr/sbin
if ! sshd=$(command -v sshd); then
    echo "allot: the job has no sshd. Install openssh-server on the node, or in the image." >&2
    exit 127
fi
own=$(mktemp -d) && trap 'rm -rf "$own"' EXIT && trap exit HUP INT TERM || exit
[ "$(id -u)" != 0 ] || mkdir -p /run/sshd
ssh-keygen -q -t ed25519 -N '' -f "$own/host" < /dev/null
printf '%s\n' "$1" > "$own/keys"
# sshd clears the environment, so the job's is read back from this process.
echo "exec 9< /proc/$$/environ" > "$own/enter"
cat >> "$own/enter" <<'END'
while IFS= read -rd '' -u 9 each; do case $each in TERM=*) ;; *) export "$each" ;; esac; done
exec 9<&-
cd "$PWD"
[ -z "$SSH_ORIGINAL_COMMAND" ] || exec bash -c "$SSH_ORIGINAL_COMMAND"
[ ! -r "$ALLOT_CHECKPOINT_DIR/.session/bashrc" ] || exec bash --rcfile "$ALLOT_CHECKPOINT_DIR/.session/bashrc"
exec bash
END
sftp=$(ls /usr/lib/openssh/sftp-server /usr/libexec/openssh/sftp-server /usr/lib/ssh/sftp-server 2> /dev/null | head -1)
"$sshd" -i -e -f /dev/null -h "$own/host" -o "AuthorizedKeysFile $own/keys" -o "ForceCommand bash $own/enter" \
    -o "Subsystem sftp ${sftp:-false}" -o StrictModes=no -o PidFile=none -o LogLevel=FATAL \
    -o PasswordAuthentication=no -o KbdInteractiveAuthentication=no -o MaxAuthTries=100
"""


def configuration(client: Client) -> str:
    """Return the text to print. If it is being appended to an ssh configuration, put the settings at the top."""
    account = client.me().account or client.site.settings().shared_account
    if not account:
        raise AllotError("You have no Unix account for jobs to run as. Ask an admin to map one.")
    section = host_section(
        {
            "User": account,
            "ProxyCommand": f"{shlex.quote(sys.executable).replace('%', '%%')} -P -m allot ssh-proxy %h",
            "IdentityFile": f'"{str(_key()).replace("%", "%%")}"',
        }
    )
    if not (path := appended_config()):
        return section
    put_first(path, section)
    tell(f"Put Allot's settings at the top of {path}, since ssh takes the first value that it meets.")
    return POINTER


def server_command() -> list[str]:
    return ["sh", "-c", _SERVER, "sshd", _key().with_suffix(".pub").read_text().strip()]


def _key() -> Path:
    if not (path := credentials.saved_path().with_name("ssh_key")).with_suffix(".pub").exists():
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        try:
            subprocess.run(
                ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], stdin=subprocess.DEVNULL, check=True
            )
        except (OSError, subprocess.CalledProcessError) as error:
            raise AllotError(f"Cannot make the key {path} ({error}). Install OpenSSH's client.") from None
    return path
