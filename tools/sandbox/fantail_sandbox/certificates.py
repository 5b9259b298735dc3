"""Certificate authorities, and the keys and certificate of one API server."""

import datetime
import ipaddress
from collections.abc import Iterable
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID


class Authority:
    def __init__(self, role: str = "authority") -> None:
        self._role, self._key = role, ec.generate_private_key(ec.SECP256R1())
        signing = x509.KeyUsage(True, False, False, False, False, True, True, False, False)  # Data, certificates, CRLs.
        self.certificate = self._sign(
            self._draft(role, self._key.public_key())
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(signing, critical=True)
        )

    def issue(self, key: CertificatePublicKeyTypes, hosts: Iterable[str]) -> bytes:
        """A server's certificate, as PEM."""
        return self._sign(
            self._draft("server", key)
            .add_extension(x509.SubjectAlternativeName([_host(host) for host in dict.fromkeys(hosts)]), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        )

    def _draft(self, role: str, key: CertificatePublicKeyTypes) -> x509.CertificateBuilder:
        now = datetime.datetime.now(datetime.UTC)
        return (
            x509.CertificateBuilder()
            .subject_name(_name(role))
            .issuer_name(_name(self._role))
            .public_key(key)
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - datetime.timedelta(hours=1))
            .not_valid_after(now + datetime.timedelta(days=365))
            # Python 3.13 refuses certificates without key identifiers.
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), critical=False)
        )

    def _sign(self, draft: x509.CertificateBuilder) -> bytes:
        return draft.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def write_certificates(folder: Path, hosts: Iterable[str]) -> None:
    """Write `ca.crt`, `server.crt`, `server.key` and `accounts.key`, which signs ServiceAccount tokens."""
    authority = Authority()
    server, accounts = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    (folder / "ca.crt").write_bytes(authority.certificate)
    (folder / "server.crt").write_bytes(authority.issue(server.public_key(), hosts))
    pem = serialization.Encoding.PEM
    for name, key in (("server.key", server), ("accounts.key", accounts)):
        text = key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
        (folder / name).write_bytes(text)


def _name(role: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"Fantail sandbox {role}")])


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
