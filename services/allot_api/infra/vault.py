"""Encrypts users' secrets, with a key that the database does not hold."""

import base64
import hmac
import json
import secrets

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from allot_protocol.base.problems import ProblemError
from allot_store.tables import SecretRow

_FORMAT, _NONCE = b"\1", 12


class Vault:
    """Encrypts and decrypts with the site's ALLOT_SECRETS_KEY. Without one it refuses."""

    def __init__(self, key: str | None) -> None:
        self._key = key

    @property
    def is_open(self) -> bool:
        return self._key is not None

    def check_is_open(self, field: str | None = None) -> None:
        if not self.is_open:
            raise ProblemError(
                409, "This site keeps no secrets.", "An admin gives the API an ALLOT_SECRETS_KEY.", field
            )

    def seal(self, owner: str, name: str, value: str) -> bytes:
        """Encrypts a value, bound to its owner and name so that it is of no use in another row."""
        nonce = secrets.token_bytes(_NONCE)
        return _FORMAT + nonce + self._cipher.encrypt(nonce, value.encode(), json.dumps([owner, name]).encode())

    def unseal(self, row: SecretRow) -> str:
        return self.unseal_bytes(row.owner, row.name, row.sealed, f"The secret {row.name}", "Set it again")

    def unseal_bytes(self, owner: str, name: str, sealed: bytes, what: str, remedy: str) -> str:
        nonce, encrypted = sealed[1 : 1 + _NONCE], sealed[1 + _NONCE :]
        try:
            return self._cipher.decrypt(nonce, encrypted, json.dumps([owner, name]).encode()).decode()
        except InvalidTag:
            cause = f"{what} was stored under another ALLOT_SECRETS_KEY."
            raise ProblemError(409, cause, f"{remedy}, or have an admin bring back that key.") from None

    def digest(self, owner: str, value: str) -> str:
        """Returns a keyed digest, which is equal for equal values of one owner and of no help in guessing them."""
        return hmac.new(self._derived("digests"), json.dumps([owner, value]).encode(), "sha256").hexdigest()

    def token_of(self, job_id: int, scope: str | None, revoked: int) -> str:
        """Derives a job's token.

        It stays the same until one more has been `revoked`, so only its digest need be stored.
        """
        purpose = f"token of job {job_id}{f' for {scope}' if scope else ''}"
        derived = self._derived(f"{purpose} after {revoked}" if revoked else purpose)
        return f"allot_{base64.urlsafe_b64encode(derived).decode().rstrip('=')}"

    @property
    def _cipher(self) -> AESGCM:
        return AESGCM(self._derived("secrets"))

    def _derived(self, purpose: str) -> bytes:
        self.check_is_open()
        return hmac.digest((self._key or "").encode(), purpose.encode(), "sha256")
