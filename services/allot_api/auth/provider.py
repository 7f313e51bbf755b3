"""Talks to the site's OpenID Connect provider, as one of its clients."""

import logging
import os
import re
from functools import cached_property
from typing import Any
from urllib.parse import urljoin, urlsplit

import httpx
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client.sync_openid import OpenIDMixin
from authlib.oauth2.rfc6749.parameters import prepare_grant_uri
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from joserfc.errors import JoseError
from pydantic import ValidationError

from allot_api.auth.claims import Claims, are_groups_left_out
from allot_protocol.base import tls
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.sockets import LOOPBACK
from allot_protocol.models.sign_in import DeviceCode, SignInSettings

_BASIC, _POST = "client_secret_basic", "client_secret_post"
_OBJECT_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_log = logging.getLogger(__name__)


class NotYetError(Exception):
    """The user has not yet approved a sign-in from `allot login`."""

    def __init__(self, *, slow_down: bool) -> None:
        self.slow_down = slow_down


class Provider(OpenIDMixin):
    """A client of the provider. Authlib checks the ID token's signature, issuer, audience, expiry and nonce."""

    def __init__(self, settings: SignInSettings, *, for_a_device: bool = False) -> None:
        self._settings, self.client_id, self._secret_variable = settings, settings.client_id, "ALLOT_OIDC_SECRET"
        if for_a_device and settings.device_client_id:
            self.client_id, self._secret_variable = settings.device_client_id, "ALLOT_OIDC_DEVICE_SECRET"

    def authorization_url(self, redirect_uri: str, state: str, nonce: str, verifier: str) -> str:
        proof = {"code_challenge": create_s256_code_challenge(verifier), "code_challenge_method": "S256"}
        asked = (self._settings.client_id, "code", redirect_uri, self._scope, state)
        return str(prepare_grant_uri(self._endpoint("authorization_endpoint"), *asked, nonce=nonce, **proof))

    def redeem_code(self, code: str, redirect_uri: str, nonce: str, verifier: str) -> Claims:
        grant = {"grant_type": "authorization_code", "code": code, "redirect_uri": redirect_uri}
        return self._claims(self._post("token_endpoint", grant | {"code_verifier": verifier}), nonce)

    def device_code(self) -> DeviceCode:
        try:
            return DeviceCode.model_validate(self._post("device_authorization_endpoint", {"scope": self._scope}))
        except ValidationError:
            raise self._unusable("it gave no device code") from None

    def redeem_device_code(self, code: str) -> Claims:
        grant = {"grant_type": "urn:ietf:params:oauth:grant-type:device_code", "device_code": code}
        return self._claims(self._post("token_endpoint", grant), None)

    def load_server_metadata(self) -> dict[str, Any]:
        return self._metadata

    def fetch_jwk_set(self, force: bool = False) -> Any:
        return self._request("GET", self._endpoint("jwks_uri"))

    @cached_property
    def _metadata(self) -> dict[str, Any]:
        issuer = self._settings.issuer
        metadata = self._request("GET", f"{issuer.rstrip('/')}/.well-known/openid-configuration")
        if str(metadata.get("issuer")).rstrip("/") != issuer.rstrip("/"):
            raise self._unusable(f"it calls itself {metadata.get('issuer')!r}")
        return metadata

    @property
    def _scope(self) -> str:
        # Google says whether an account is verified only with its address.
        email = ["email"] if self._settings.hosted_domains else []
        return " ".join(dict.fromkeys(["openid", *self._settings.scopes, *email]))

    def _endpoint(self, name: str) -> str:
        if not isinstance(url := self._metadata.get(name), str):
            raise self._unusable(f"it has no {name}")
        return url

    def _claims(self, tokens: dict[str, Any], nonce: str | None) -> Claims:
        audience: Any = {"aud": {"essential": True, "value": self.client_id}}
        try:
            claims = dict(self.parse_id_token(tokens, nonce, audience) or {})
        except (AuthlibBaseError, JoseError, ValueError) as error:
            raise ProblemError(401, f"The provider's ID token is not valid ({error}).", "Tell an admin.") from None
        if not claims:
            raise self._unusable("it gave no ID token")
        settings, url = self._settings, self._metadata.get("userinfo_endpoint")
        bearer = {"Authorization": f"Bearer {tokens.get('access_token')}"}
        # Some providers put a person's name and groups only here.
        if url and {settings.name_claim, settings.groups_claim, settings.account_claim} - {None, *claims}:
            more = self._request("GET", url, headers=bearer)
            claims = more | claims if more.get("sub") == claims["sub"] else claims
        if url and are_groups_left_out(claims, settings) and all(map(_OBJECT_ID.fullmatch, settings.groups)):
            claims |= self._groups_from_graph(url, bearer)
        return claims

    def _groups_from_graph(self, userinfo: str, bearer: dict[str, str]) -> Claims:
        """Asks Microsoft Graph, which serves Entra's userinfo, for the user's groups.

        It lists them by their object ids alone.
        """
        url, asked = urljoin(userinfo, "/v1.0/me/getMemberObjects"), {"securityEnabledOnly": False}
        try:
            return {self._settings.groups_claim: self._request("POST", url, headers=bearer, json=asked)["value"]}
        except (ProblemError, KeyError) as error:
            _log.warning("Microsoft Graph does not list someone's groups. Add User.Read to sign_in.scopes. %s", error)
            return {}

    def _post(self, endpoint: str, form: dict[str, str]) -> dict[str, Any]:
        """Posts a form to the provider. The client names itself in one way only, since Okta refuses two."""
        url, secret = self._endpoint(endpoint), os.environ.get(self._secret_variable)
        offered = self._metadata.get("token_endpoint_auth_methods_supported") or ()
        preferred = next((each for each in offered if each in (_BASIC, _POST)), _BASIC)
        if secret and (self._settings.client_auth or preferred) == _BASIC:
            return self._request("POST", url, data=form, auth=(self.client_id, secret))
        client = {"client_id": self.client_id} | ({"client_secret": secret} if secret else {})
        return self._request("POST", url, data=form | client)

    def _request(self, method: str, url: str, **request: Any) -> dict[str, Any]:
        options: dict[str, Any] = {"verify": tls.context_for(url) or False, "timeout": 10}
        try:
            answer = httpx.request(method, url, trust_env=urlsplit(url).hostname not in LOOPBACK, **options, **request)
            body = dict(answer.json())
        except httpx.HTTPError as error:
            raise self._unusable(str(error) or type(error).__name__) from None
        except (ValueError, TypeError):
            raise self._unusable(f"it answered {answer.status_code}, and not in JSON") from None
        if (refusal := body.get("error")) in ("authorization_pending", "slow_down"):
            raise NotYetError(slow_down=refusal == "slow_down")
        if refusal in ("invalid_client", "unauthorized_client") or (refusal is None and not answer.is_success):
            raise self._unusable(f"it answered {refusal or answer.status_code}")
        if refusal:
            raise ProblemError(401, f"The provider refused the sign-in: {str(refusal)[:100]}.", "Sign in again.")
        return body

    def _unusable(self, why: str) -> ProblemError:
        remedy = f"An admin should check `sign_in` in site.yaml, and {self._secret_variable}."
        return ProblemError(424, f"The sign-in provider {self._settings.issuer} cannot be used ({why}).", remedy)
