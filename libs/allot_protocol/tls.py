"""Whom to trust: the system's authorities, and the site's own if ALLOT_CA_FILE names one."""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ssl


class TlsError(Exception):
    pass


def ca_file() -> str | None:
    return os.environ.get("ALLOT_CA_FILE") or None


def context_for(url: str, authority: str | None = None) -> "ssl.SSLContext | None":
    """None for plain HTTP, since loading certificates takes longer than a request."""
    if not url.lower().startswith("https"):
        return None
    import ssl

    import httpx

    context = httpx.create_ssl_context()
    context.load_default_certs()
    if authority := authority or ca_file():
        try:
            context.load_verify_locations(authority)
        except OSError as error:
            cause = "it holds no certificate" if isinstance(error, ssl.SSLError) else error.strerror
            raise TlsError(f"Cannot trust {authority}: {cause}. Name the site's certificate, in PEM.") from None
    return context


def redis_options(url: str) -> dict[str, str]:
    return {"ssl_ca_certs": authority} if url.startswith("rediss:") and (authority := ca_file()) else {}


def trouble_with_certificate(certificate: str, key: str | None) -> str | None:
    import ssl

    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except ssl.SSLError:
        return f"{certificate} and {key or 'its key'} are not a certificate and its key, in PEM and with no password."
    except OSError as error:
        return f"Cannot read the certificate {certificate} or the key {key}: {error.strerror}."
    return None
