"""Certificates and MSP folders for the gRPC double, made afresh."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


def key_pem(key):
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


class Authority:
    def __init__(self, folder):
        self.folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.certificate = self._certify("ca", self._key, x509.BasicConstraints(ca=True, path_length=0))
        self.path = folder / "ca.pem"
        folder.mkdir(exist_ok=True)
        self.path.write_bytes(self.certificate.public_bytes(Encoding.PEM))

    def enrol(self, name, key=None):
        """Write the MSP folder `name`, and return its certificate and key files. They serve for TLS too."""
        key = key or ec.generate_private_key(ec.SECP256R1())
        hosts = x509.SubjectAlternativeName([x509.DNSName(name), x509.IPAddress(ip_address("127.0.0.1"))])
        files = {
            self.folder / name / "signcerts" / "cert.pem": self._certify(name, key, hosts).public_bytes(
                Encoding.PEM
            ),
            self.folder / name / "keystore" / "priv_sk": key_pem(key),
        }
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return tuple(files)

    def _certify(self, name, key, extension):
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string("CN=ca"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(hours=1),
            not_valid_after=now + timedelta(days=1),
        )
        return builder.add_extension(extension, critical=False).sign(self._key, hashes.SHA256())
