"""The client's methods for a user's secrets."""

from typing import TYPE_CHECKING

from allot.methods.specs import SpecMethods
from allot.transport.encoding import segment
from allot.transport.listing import Listing

if TYPE_CHECKING:
    from allot_protocol.jobs.secrets import Secret


class SecretMethods(SpecMethods):
    """Stores and removes secrets. A value can be read only by a job that names it."""

    async def set_secret(self, name: str, value: str) -> None:
        """Store a secret, or replace its value."""
        await self._link.request("PUT", f"/secrets/{segment(name)}", {"value": value})

    async def remove_secret(self, name: str) -> None:
        """Remove a secret."""
        await self._link.request("DELETE", f"/secrets/{segment(name)}")

    async def secrets(self) -> list[str]:
        """Return the names of your secrets."""
        return [secret.name for secret in await self.secret_details()]

    async def secret_details(self) -> "Listing[Secret]":
        """Return the name of each of your secrets, and when it was set."""
        from allot_protocol.jobs.secrets import Secret

        return await self._link.page(Secret, "/secrets")
