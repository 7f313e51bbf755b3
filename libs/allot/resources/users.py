"""`client.users`, which adds and changes the site's users."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, Unpack

from allot.resources.base import AsyncResource, Resource
from allot.transport.blocking import blocking
from allot.transport.encoding import segment
from allot.transport.listing import Listing
from allot_protocol.models.people import AddedPeople, SignInLink
from allot_protocol.views.users import ChangedUser, User


class UserChanges(TypedDict, total=False):
    """What may be changed about a user."""

    account: str | None
    admin: bool
    disabled: bool
    """Disabling revokes their tokens for good, and holds their jobs."""
    subject: str | None
    """Who they are at the site's sign-in provider."""
    stop: bool
    """End what a disabled user runs."""
    release: bool
    """Let the jobs start that were held when the user was disabled."""


class AsyncUsers(AsyncResource):
    """Adds and changes the site's users."""

    async def list(self) -> Listing[User]:
        """Return all users, with their roles and budgets."""
        return await self._link.page(User, "/users")

    async def add(self, name: str, *, account: str | None = None, admin: bool = False) -> User:
        """Add a user, whose jobs run as the Unix `account`. They have no token yet."""
        return await self._link.call(User, "POST", "/users", {"name": name, "account": account, "admin": admin})

    async def add_many(
        self, people: Sequence[Mapping[str, Any]], *, tokens: bool = True, dry_run: bool = False
    ) -> AddedPeople:
        """Add all these people or none. Each has a name, and any of account, admin, member_of, manages and subject."""
        body = {"people": people, "tokens": tokens}
        return await self._link.call(AddedPeople, "POST", "/users/batch", body, dry_run=dry_run)

    async def change(self, name: str, **changes: Unpack[UserChanges]) -> ChangedUser:
        """Change the fields of a user that are given."""
        return await self._link.call(ChangedUser, "PATCH", f"/users/{segment(name)}", changes)

    async def sign_in_link(self, name: str) -> SignInLink:
        """Return a path that signs a user in to the web console, once."""
        return await self._link.call(SignInLink, "POST", f"/users/{segment(name)}/sign-in-links")


class Users(Resource):
    """Adds and changes the site's users."""

    list = blocking(AsyncUsers.list)
    add = blocking(AsyncUsers.add)
    add_many = blocking(AsyncUsers.add_many)
    change = blocking(AsyncUsers.change)
    sign_in_link = blocking(AsyncUsers.sign_in_link)
