"""The certificate that `allot up` serves the API and Redis with."""

import os
import socket
import ssl
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from allot_launcher.options import LaunchError, Options
from allot_protocol import tls


class Certificate(NamedTuple):
    path: Path
    key: Path
    authority: str
    host: str
    """A name of this machine that it is good for. The site's own processes reach each other by it."""


def certificate_of(options: Options) -> Certificate | None:
    path, key = options.tls_cert, options.tls_key or options.tls_cert
    if path is None or key is None:
        return None
    if trouble := tls.trouble_with_certificate(str(path), str(key)):
        raise LaunchError(f"{trouble} Check --tls-cert and --tls-key.")
    host = urlsplit(os.environ.get("ALLOT_PUBLIC_URL", "")).hostname or _first_name(path)
    certificate = Certificate(path, key, str(Path(tls.ca_file() or path).absolute()), host)
    _try_out(certificate)
    return certificate


def _first_name(path: Path) -> str:
    from cryptography import x509

    extensions = x509.load_pem_x509_certificates(path.read_bytes())[0].extensions
    listed = [name for each in extensions if isinstance(each.value, x509.SubjectAlternativeName) for name in each.value]
    names = [str(name.value) for name in listed if isinstance(name, x509.DNSName | x509.IPAddress)]
    if not (host := next((name for name in names if "*" not in name), None)):
        raise LaunchError(f"{path} names no one host in its subjectAltName. Add one, or set ALLOT_PUBLIC_URL.")
    return host


def _try_out(certificate: Certificate) -> None:
    """A handshake in memory, so that a mistake is named now and not after every service has waited in vain."""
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
