"""Defines the device flow of `allot login`.

The API stands between the CLI and the provider, so that only it needs the client's secret.
"""

from fastapi import APIRouter

from allot_api.auth import user_provisioning
from allot_api.context import Services
from allot_api.routes.site.people import token_view
from allot_protocol.models.people import IssuedToken
from allot_protocol.models.sign_in import DeviceAnswer, DeviceCode, DevicePoll

router = APIRouter(prefix="/sign-in", tags=["people"])


@router.post("/device")
def begin_device_sign_in(services: Services) -> DeviceCode:
    """Begin a sign-in that you approve in a browser. It needs no token, and answers 404 if the site has no provider."""
    return user_provisioning.provider_of(services, for_a_device=True)[0].device_code()


@router.post("/device/token")
def finish_device_sign_in(services: Services, poll: DevicePoll) -> DeviceAnswer:
    """Ask whether a sign-in was approved. Repeat this every `interval` seconds, until it gives a token."""
    provider, settings = user_provisioning.provider_of(services, for_a_device=True)
    from allot_api.auth.provider import NotYetError

    try:
        claims = provider.redeem_device_code(poll.device_code)
    except NotYetError as not_yet:
        return DeviceAnswer(slow_down=not_yet.slow_down)
    token = user_provisioning.admit(services, settings, claims, secret := services.new_token(), "allot login")
    return DeviceAnswer(token=IssuedToken(**token_view(token).model_dump(), token=secret))
