"""This is the site's own certificate authority, which issues and renews the certificate of its API and Redis."""

import contextlib
import datetime as dt
import ipaddress
import socket
from collections.abc import Collection, Iterable
from pathlib import Path

import psutil
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from allot_protocol.base.folders import write_private

LASTS, RENEWED_BEFORE = dt.timedelta(days=90), dt.timedelta(days=30)

_AUTHORITY_LASTS = dt.timedelta(days=20 * 365)
_SLOW_CLOCK = dt.timedelta(days=1)
_PEM = serialization.Encoding.PEM


def new_authority(now: dt.datetime) -> str:
    """Makes a new authority, and returns its certificate and key in PEM."""
    key = ec.generate_private_key(ec.SECP256R1())
    identifier = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
    # A browser takes two authorities of one name for the same.
    name = _named(f"Allot site {identifier.digest.hex()[:8]}")
    unused = ("content_commitment", "key_encipherment", "data_encipherment", "key_agreement")
    uses = dict.fromkeys([*unused, "encipher_only", "decipher_only"], False)
    certificate = (
        _draft(name, name, key, now, _AUTHORITY_LASTS)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(x509.KeyUsage(digital_signature=True, key_cert_sign=True, crl_sign=True, **uses), critical=True)
        .add_extension(identifier, critical=False)
    )
    return _with_key(certificate.sign(key, hashes.SHA256()), key)


def keep_issued(authority: str, path: Path, hosts: Iterable[str], now: dt.datetime) -> None:
    """Writes a new certificate with its key, unless the file has one of this authority's that covers these hosts and is
    not due.
    """
    issuer, names = x509.load_pem_x509_certificate(authority.encode()), [*dict.fromkeys(map(_as_name, hosts))]
    if _still_serves(path, issuer, names, now):
        return
    signer = serialization.load_pem_private_key(authority.encode(), None)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    key = ec.generate_private_key(ec.SECP256R1())
    certificate = (
        _draft(_named("Allot"), issuer.subject, key, now, LASTS)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )
    write_private(path, _with_key(certificate.sign(signer, hashes.SHA256()), key))


def names_of_this_host() -> list[str]:
    """Returns this host's names, and the address of each of its interfaces."""
    interfaces = [each for addresses in psutil.net_if_addrs().values() for each in addresses]
    addresses = [each.address for each in interfaces if each.family in (socket.AF_INET, socket.AF_INET6)]
    names = [own := socket.gethostname(), own.partition(".")[0], socket.getfqdn(), "localhost"]
    # A link-local address, which has a scope, comes and goes with each container.
    return [each for each in (*names, *addresses) if "%" not in each]


def _still_serves(path: Path, issuer: x509.Certificate, names: Collection[x509.GeneralName], now: dt.datetime) -> bool:
    with contextlib.suppress(OSError, ValueError):
        certificate = x509.load_pem_x509_certificate(path.read_bytes())
        named = set(certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value)
        is_in_time = certificate.not_valid_before_utc <= now < certificate.not_valid_after_utc - RENEWED_BEFORE
        return certificate.issuer == issuer.subject and is_in_time and named.issuperset(names)
    return False


def _as_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode().lower())


def _named(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _draft(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, now: dt.datetime, lasts: dt.timedelta
) -> x509.CertificateBuilder:
    unsigned = x509.CertificateBuilder().subject_name(subject).issuer_name(issuer).public_key(key.public_key())
    return (
        unsigned.serial_number(x509.random_serial_number())
        .not_valid_before(now - _SLOW_CLOCK)
        .not_valid_after(now + lasts)
    )


def _with_key(certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> str:
    private = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return (certificate.public_bytes(_PEM) + private).decode()
