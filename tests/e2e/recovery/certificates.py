"""A throwaway authority, and a certificate for loopback that it signed."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from harness.ports import LOOPBACK


class Certificates(NamedTuple):
    authority: Path
    certificate: Path
    key: Path


def make_certificates(folder: Path) -> Certificates:
    authority_key, server_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    now, pem = datetime.now(UTC), serialization.Encoding.PEM

    def signed(name: str, key: ec.EllipticCurvePrivateKey, extension: x509.ExtensionType) -> bytes:
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={common}") for common in ("authority", name))
        valid = (now - timedelta(days=1), now + timedelta(days=1))
        builder = x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number(), *valid)
        return builder.add_extension(extension, critical=False).sign(authority_key, hashes.SHA256()).public_bytes(pem)

    files = Certificates(folder / "authority.pem", folder / "server.crt", folder / "server.key")
    files.authority.write_bytes(signed("authority", authority_key, x509.BasicConstraints(ca=True, path_length=None)))
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ip_address(LOOPBACK))])
    files.certificate.write_bytes(signed("server", server_key, loopback))
    files.key.write_bytes(
        server_key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    files.key.chmod(0o600)
    return files
