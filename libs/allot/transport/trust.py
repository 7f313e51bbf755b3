"""Gets a site's own certificate authority from the site, and trusts it only if it has the expected fingerprint."""

import ssl
from pathlib import Path

import httpx
import platformdirs

from allot.errors import AllotError, UnreachableError
from allot_protocol.base import folders, tls
from allot_protocol.base.sockets import is_loopback


def authority_for(url: str, token: str, saved: str | None) -> str | None:
    """The file to trust beside the system's: one that was named or saved, or else the one that the token names."""
    fingerprint, address = tls.fingerprint_in(token), httpx.URL(url)
    if address.scheme == "https":
        return saved or tls.ca_file() or (with_fingerprint(fingerprint, url) if fingerprint else None)
    if fingerprint and not (is_loopback(address.host) or tls.accepts_plain_http()):
        raise AllotError(f"This token is of a site that uses TLS, so it was not sent to {url}. Write https://.")
    return None


def with_fingerprint(fingerprint: str, url: str) -> str | None:
    """The site is asked only the first time. None if it has since got a certificate from elsewhere."""
    path = platformdirs.user_config_path("allot") / "authorities" / f"{fingerprint}.pem"
    if not path.exists():
        if not (offered := offered_by(url)):
            return None
        if tls.fingerprint_of(offered) != fingerprint:
            raise AllotError(
                f"{url} does not have the authority with the fingerprint {fingerprint}, so no token was sent to it. "
                "Check the address, and that the token or fingerprint is this site's and was copied whole."
            )
        _keep(path, offered)
    return str(path)


def offered_by(url: str) -> str | None:
    """In PEM, and not yet to be trusted. None if the site has no authority of its own."""
    try:
        answer = _get(url, verify=False)
        return ssl.DER_cert_to_PEM_cert(ssl.PEM_cert_to_DER_cert(answer.text)) if answer.is_success else None
    except httpx.TransportError as error:
        raise UnreachableError(
            f"Cannot reach Allot at {url} ({error}). Check that it is running, and the address."
        ) from None
    except (ValueError, httpx.InvalidURL):
        return None


def is_distrusted(url: str, authority: str | None) -> bool:
    """Whether it answers with a certificate that neither the system's authorities nor this one vouch for."""
    try:
        if context := tls.context_for(url, authority):
            _get(url, verify=context)
    except (httpx.TransportError, httpx.InvalidURL, tls.TlsError) as error:
        return "CERTIFICATE_VERIFY_FAILED" in str(error)
    return False


def _get(url: str, *, verify: ssl.SSLContext | bool) -> httpx.Response:
    address = httpx.URL(url.rstrip("/") + tls.AUTHORITY_PATH)
    return httpx.get(address, verify=verify, trust_env=not is_loopback(address.host), timeout=10)


def _keep(path: Path, certificate: str) -> None:
    try:
        path.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        folders.write_private(path, certificate)
    except OSError as error:
        if not path.exists():  # Else another process has just written it.
            remedy = "Set XDG_CONFIG_HOME to a folder of yours."
            raise AllotError(f"Cannot keep the site's authority in {path}: {error.strerror}. {remedy}") from None
