"""People's secrets, sealed with a key that the database does not hold."""

import base64
import hmac
import json
import secrets

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from allot_protocol.problems import ProblemError
from allot_store.tables.api import SecretRow

_FORMAT, _NONCE = b"\1", 12


class Vault:
    def __init__(self, key: str | None) -> None:
        self._key = key

    def check_is_open(self, field: str | None = None) -> None:
        if self._key is None:
            raise ProblemError(
                409, "This site keeps no secrets.", "An admin gives the API an ALLOT_SECRETS_KEY.", field
            )

    def seal(self, owner: str, name: str, value: str) -> bytes:
        """Bound to its owner and name, so that it is of no use in another row."""
        nonce = secrets.token_bytes(_NONCE)
        return _FORMAT + nonce + self._cipher.encrypt(nonce, value.encode(), json.dumps([owner, name]).encode())

    def unseal(self, row: SecretRow) -> str:
        nonce, sealed = row.sealed[1 : 1 + _NONCE], row.sealed[1 + _NONCE :]
        try:
            return self._cipher.decrypt(nonce, sealed, json.dumps([row.owner, row.name]).encode()).decode()
        except InvalidTag:
            cause = f"The secret {row.name} was stored under another ALLOT_SECRETS_KEY."
            raise ProblemError(409, cause, "Set it again, or have an admin bring back that key.") from None

    def token_of(self, job_id: int, scope: str | None = None) -> str:
        """The same each time, so that only its digest need be stored."""
        derived = self._derived(f"token of job {job_id}{f' for {scope}' if scope else ''}")
        return f"allot_{base64.urlsafe_b64encode(derived).decode().rstrip('=')}"

    @property
    def _cipher(self) -> AESGCM:
        return AESGCM(self._derived("secrets"))

    def _derived(self, purpose: str) -> bytes:
        self.check_is_open()
        return hmac.digest((self._key or "").encode(), purpose.encode(), "sha256")
