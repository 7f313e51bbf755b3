"""Gets the certificate with which `allot up` serves the API and Redis: the operator's, or one of the site's own."""

import datetime as dt
import os
import socket
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from allot_launcher import authority
from allot_launcher.options import LaunchError, Options
from allot_protocol.base import tls
from allot_protocol.base.folders import write_private


class Certificate(NamedTuple):
    """Names a server certificate's files, and the file of the authority that clients must trust for it."""

    path: Path
    key: Path
    authority: str
    host: str | None = None
    """The name by which the site's own processes reach each other, if the certificate does not cover the address they
    listen on.
    """
    own_authority: str | None = None
    """The certificate of the site's own authority, in PEM, if that has issued this one."""
    renew: Callable[[], None] = lambda: None


def issued_by_the_site(issuer: str, folder: Path, options: Options) -> Certificate:
    path, trusted, public = folder / "server.pem", folder / "authority.pem", tls.certificates_in(issuer)

    def renew() -> None:
        hosts = [*authority.names_of_this_host(), *options.tls_names, _public_host(), options.listen]
        named = [host for host in hosts if host and host not in ("0.0.0.0", "::")]
        authority.keep_issued(issuer, path, named, dt.datetime.now(dt.UTC))

    try:
        renew()
    except UnicodeError as error:
        raise LaunchError(f"A host's name is malformed ({error}). Check --tls-name and ALLOT_PUBLIC_URL.") from None
    # The operator may have named another authority, such as that of the mail server.
    others = tls.certificates_in(Path(named).read_text()) if (named := tls.ca_file()) else ""
    write_private(trusted, public + others)
    return Certificate(path, path, str(trusted), own_authority=public, renew=renew)


def given_by_the_operator(options: Options) -> Certificate | None:
    path, key = options.tls_cert, options.tls_key or options.tls_cert
    if path is None or key is None:
        return None
    if trouble := tls.trouble_with_certificate(str(path), str(key)):
        raise LaunchError(f"{trouble} Check --tls-cert and --tls-key.")
    host = _public_host() or _first_name(path)
    certificate = Certificate(path, key, str(Path(tls.ca_file() or path).absolute()), host)
    _try_out(certificate)
    return certificate


def _public_host() -> str | None:
    return urlsplit(os.environ.get("ALLOT_PUBLIC_URL", "")).hostname


def _first_name(path: Path) -> str:
    from cryptography import x509

    extensions = x509.load_pem_x509_certificates(path.read_bytes())[0].extensions
    listed = [name for each in extensions if isinstance(each.value, x509.SubjectAlternativeName) for name in each.value]
    names = [str(name.value) for name in listed if isinstance(name, x509.DNSName | x509.IPAddress)]
    if not (host := next((name for name in names if "*" not in name), None)):
        raise LaunchError(f"{path} names no one host in its subjectAltName. Add one, or set ALLOT_PUBLIC_URL.")
    return host


def _try_out(certificate: Certificate) -> None:
    """Does a handshake in memory, so that a mistake is named now and not after every service has waited in vain."""
    serving, asking = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), tls.context_for("https", certificate.authority)
    assert asking
    serving.load_cert_chain(certificate.path, certificate.key)
    there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = asking.wrap_bio(back, there, server_hostname=certificate.host)
    try:
        for side in (client, serving.wrap_bio(there, back, server_side=True), client):
            try:
                side.do_handshake()
            except ssl.SSLWantReadError:
                continue
        socket.getaddrinfo(certificate.host, None)
    except ssl.SSLCertVerificationError as error:
        remedy = "Renew it, or name its authority in ALLOT_CA_FILE and its host in ALLOT_PUBLIC_URL."
        raise LaunchError(
            f"{certificate.path} is not good for {certificate.host}: {error.verify_message}. {remedy}"
        ) from None
    except socket.gaierror:
        raise LaunchError(
            f"{certificate.host}, from {certificate.path}, has no address. Put it in /etc/hosts."
        ) from None
