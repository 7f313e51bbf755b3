"""Gets a site's own certificate authority from the site, and trusts it only if it has the expected fingerprint."""

import ssl
from contextlib import closing
from pathlib import Path

import platformdirs

from allot.errors import AllotError, UnreachableError
from allot.transport.addresses import is_on_this_machine, is_web_address
from allot.transport.connections import Authorities, NoAnswerError, Request
from allot.transport.pools import pool_for
from allot_protocol.base import folders, tls


def authority_for(url: str, token: str, saved: str | None) -> str | None:
    """Return the authority to trust beside the system's: one that was named or saved, or else the token's."""
    fingerprint = tls.fingerprint_in(token)
    if url.lower().startswith("https"):
        return saved or tls.ca_file() or (with_fingerprint(fingerprint, url) if fingerprint else None)
    if fingerprint and not (is_on_this_machine(url) or tls.accepts_plain_http()):
        raise AllotError(f"This token is of a site that uses TLS, so it was not sent to {url}. Write https://.")
    return None


def with_fingerprint(fingerprint: str, url: str) -> str | None:
    """Return the file of the authority with this fingerprint, which is fetched from the site the first time.

    Returns None if the site has since got a certificate from elsewhere.
    """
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
    """Fetch the site's own authority in PEM, without trusting it yet. Returns None if it has none."""
    try:
        offered = _get(url, None)
        return ssl.DER_cert_to_PEM_cert(ssl.PEM_cert_to_DER_cert(offered)) if offered else None
    except NoAnswerError as error:
        raise UnreachableError(
            f"Cannot reach Allot at {url} ({error}). Check that it is running, and the address."
        ) from None
    except ValueError:
        return None


def is_distrusted(url: str, authority: str | None) -> bool:
    """Tell whether the site has a certificate that neither the system's authorities nor this one vouch for."""
    try:
        if (authorities := Authorities(url, authority)).all:
            _get(url, authorities)
    except (NoAnswerError, AllotError) as error:
        return isinstance(error, NoAnswerError) and error.is_distrust
    return False


def _get(url: str, authorities: Authorities | None) -> str | None:
    if not is_web_address(url):
        return None
    request = Request("GET", url.rstrip("/") + tls.AUTHORITY_PATH, {}, None, answer_seconds=10)
    with closing(pool_for(url, authorities)) as pool, pool.send(request) as answer:
        return b"".join(answer.pieces).decode(errors="replace") if answer.status == 200 else None


def _keep(path: Path, certificate: str) -> None:
    try:
        path.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        folders.write_private(path, certificate)
    except OSError as error:
        if not path.exists():  # Else another process has just written it.
            remedy = "Set XDG_CONFIG_HOME to a folder of yours."
            raise AllotError(f"Cannot keep the site's authority in {path}: {error.strerror}. {remedy}") from None
