"""A short-lived CA and server certificate, for showing and testing real TLS on loopback."""

import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ..signing.signer import to_pem


class ThrowawayTls(NamedTuple):
    ca_file: Path
    cert_file: Path
    key_file: Path

    def server_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(self.cert_file, self.key_file)
        return context

    def client_context(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self.ca_file)


def throwaway_tls(folder: Path, host: str = "localhost") -> ThrowawayTls:
    """The CA's private key is never written, so trusting this CA trusts this one certificate."""
    ca_key, key, now = (
        ec.generate_private_key(ec.SECP256R1()),
        ec.generate_private_key(ec.SECP256R1()),
        datetime.now(UTC),
    )
    ca_name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "a2a-receipts throwaway CA")])

    def certificate(name: x509.Name, subject: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType) -> bytes:
        lifetime = now - timedelta(minutes=5), now + timedelta(days=1)
        builder = x509.CertificateBuilder(ca_name, name, subject.public_key(), x509.random_serial_number(), *lifetime)
        for extension in extensions:
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return builder.sign(ca_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    ca_id = x509.SubjectKeyIdentifier.from_public_key(ca_key.public_key())
    files = ThrowawayTls(folder / "ca.pem", folder / "tls-cert.pem", folder / "tls-key.pem")
    files.ca_file.write_bytes(certificate(ca_name, ca_key, x509.BasicConstraints(True, 0), signs_certificates, ca_id))
    files.cert_file.write_bytes(
        certificate(
            x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, host)]),
            key,
            x509.SubjectAlternativeName([x509.DNSName(host)]),
            x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(ca_id),
        )
    )
    files.key_file.touch(0o600)
    files.key_file.write_bytes(to_pem(key, None))
    return files
