"""`client.tokens`, which issues and revokes the tokens with which users and programs sign in."""

import time

from allot.resources.base import AsyncResource, Duration, Resource
from allot.transport.blocking import blocking
from allot.transport.encoding import not_none, segment
from allot.transport.listing import Listing
from allot_protocol.models.people import IssuedToken, Token
from allot_protocol.models.sign_in import DeviceAnswer, DeviceCode

_SLOWER_SECONDS = 5


class AsyncTokens(AsyncResource):
    """Issues and revokes the tokens with which users and programs sign in."""

    async def list(self, user: str) -> Listing[Token]:
        """Return a user's tokens, without their secrets."""
        return await self._link.page(Token, _path(user))

    async def add(
        self, user: str, *, label: str = "", scope: str | None = None, lasts: Duration | None = None
    ) -> IssuedToken:
        """Issue a token. With a `scope` it may do less, and lasts 90 days by default."""
        body = not_none({"label": label, "scope": scope, "lasts": lasts})
        return await self._link.call(IssuedToken, "POST", _path(user), body)

    async def revoke(self, user: str, token_id: str) -> None:
        """Make a token stop working."""
        await self._link.request("DELETE", f"{_path(user)}/{segment(token_id)}")

    async def start_sign_in(self) -> DeviceCode:
        """Get a code for a person to approve at the site's sign-in provider. The client's own token is not checked."""
        return await self._link.call(DeviceCode, "POST", "/sign-in/device")

    async def wait_for_sign_in(self, code: DeviceCode) -> IssuedToken | None:
        """Return the person's token once they have approved the code, or None if it has expired."""
        # The provider sets the pace, as RFC 8628 requires.
        deadline, interval = time.monotonic() + code.expires_in, max(1, code.interval)
        while time.monotonic() < deadline:
            await self._link.sleep(interval)
            answer = await self._link.call(
                DeviceAnswer, "POST", "/sign-in/device/token", {"device_code": code.device_code}
            )
            if answer.token:
                return answer.token
            interval += _SLOWER_SECONDS * answer.slow_down
        return None


class Tokens(Resource):
    """Issues and revokes the tokens with which users and programs sign in."""

    list = blocking(AsyncTokens.list)
    add = blocking(AsyncTokens.add)
    revoke = blocking(AsyncTokens.revoke)
    start_sign_in = blocking(AsyncTokens.start_sign_in)
    wait_for_sign_in = blocking(AsyncTokens.wait_for_sign_in)


def _path(user: str) -> str:
    return f"/users/{segment(user)}/tokens"
