"""Decides which certificate authorities to trust: the system's, and the site's own if ALLOT_CA_FILE names one."""

import os
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ssl


AUTHORITY_PATH = "/authority.pem"


class TlsError(Exception):
    """A certificate cannot be used. The message gives the cause and the remedy."""


def ca_file() -> str | None:
    return os.environ.get("ALLOT_CA_FILE") or None


def accepts_plain_http() -> bool:
    """Returns whether ALLOT_PLAIN_HTTP says that the network, or a proxy, keeps tokens safe."""
    return os.environ.get("ALLOT_PLAIN_HTTP", "").strip().lower() in ("1", "true", "yes", "on")


def certificates_in(pem: str) -> str:
    """Returns the certificates in a PEM text, without any private key that stands beside them."""
    return "".join(re.findall(r"-+BEGIN CERTIFICATE-+.*?-+END CERTIFICATE-+\s*", pem, re.DOTALL))


def fingerprint_of(certificate: str) -> str:
    """Returns a certificate's SHA-256 digest, which browsers show too."""
    import hashlib
    import ssl

    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate)).hexdigest()


def with_fingerprint(secret: str, authority: str | None) -> str:
    """Returns a token that ends in the fingerprint of the site's authority, so that its holder knows whom to trust."""
    return f"{secret}.{fingerprint_of(authority)}" if authority else secret


def fingerprint_in(token: str) -> str | None:
    found = re.fullmatch(r"allot_[\w-]+\.([0-9a-f]{64})", token.strip())
    return found[1] if found else None


def context_for(url: str, authority: str | None = None, *, with_public: bool = True) -> "ssl.SSLContext | None":
    """Returns the TLS context for a URL. Unless `with_public`, it trusts only the site's authority, if there is one.

    It is None for plain HTTP, since loading certificates takes longer than a request.
    """
    if not url.lower().startswith("https"):
        return None
    import ssl

    authority = authority or ca_file()
    try:
        context = ssl.create_default_context(cafile=authority)  # Without a file, it loads the system's authorities.
    except OSError as error:
        cause = "it holds no certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise TlsError(f"Cannot trust {authority}: {cause}. Name the site's certificate, in PEM.") from None
    if with_public and authority:
        context.load_default_certs()
    if with_public and not (os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")):
        import certifi

        context.load_verify_locations(certifi.where())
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
