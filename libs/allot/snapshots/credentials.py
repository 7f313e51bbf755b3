"""Tells which files hold credentials, so that no snapshot takes them along by accident."""

import re
from pathlib import Path

_NAMES = re.compile(
    r"(.*/)?("
    r"\.(ssh|aws|azure|gnupg|kube|docker|kaggle|config/(gcloud|gh|allot|rclone))/.*"
    r"|\.env(\.(?!(example|sample|template|dist)$)[^/]+)?|\.envrc|[._]netrc|\.(pgpass|pypirc|npmrc|git-credentials|s3cfg)"
    r"|id_(rsa|dsa|ecdsa|ed25519)(_sk)?|[^/]+\.(p12|pfx|ppk|keytab)|(credentials|kaggle|client_secret[^/]*)\.json"
    r"|[^/]+\.(env|key|token)|\.[^/]*[_-]token|(credentials|secrets?)\.(ya?ml|toml|json|ini)|\.cache/huggingface/(token|stored_tokens)"
    r")",
    re.IGNORECASE,
)
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(\s|\\[nr])+([\w+/]{20}|Proc-Type:|Version:)")
_LARGEST_KEY = 2**14


def holds_credentials(top: Path, path: str) -> bool:
    """Tell whether a file has the name of a credentials file, or is small and holds a private key."""
    if _NAMES.fullmatch(path):
        return True
    try:
        is_small = (file := top / path).is_file() and not file.is_symlink() and file.stat().st_size <= _LARGEST_KEY
        return is_small and bool(_PRIVATE_KEY.search(file.read_bytes()))
    except OSError:
        return False
