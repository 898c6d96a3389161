"""Mutual TLS in which each party is known by one pinned certificate."""

import os
import ssl
from collections.abc import Sequence
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding


class PinnedTLS:
    """The TLS contexts of party ``index``.

    There is no certificate authority, since whoever ran one could pose as enough parties to open any share.
    """

    def __init__(
        self, certificates: Sequence[str | os.PathLike[str]], index: int, key: str | os.PathLike[str]
    ) -> None:
        loaded = [_load(Path(path)) for path in certificates]
        if any(a.public_key() == b.public_key() for i, a in enumerate(loaded) for b in loaded[:i]):
            raise ValueError(
                "Two parties' certificates have the same key, so either could pose as the other. "
                "Have each party make its own."
            )
        self._pins = [certificate.public_bytes(Encoding.DER) for certificate in loaded]
        self.client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        for context in (self.client, self.server):
            context.minimum_version = ssl.TLSVersion.TLSv1_3
            context.check_hostname = False
            context.verify_mode = ssl.CERT_REQUIRED
            # Lets a certificate be trusted by itself, whoever signed it.
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
            context.load_verify_locations(cadata=b"".join(self._pins))
            try:
                context.load_cert_chain(certificates[index], key)
            except OSError as error:
                raise ValueError(
                    f"Cannot use {key} as the key of {certificates[index]} ({error}). Pass the PEM private "
                    f"key of party {index}'s certificate."
                ) from error

    def is_party(self, connection: ssl.SSLObject, index: int) -> bool:
        """Tell whether the other end of ``connection`` holds the certificate of party ``index``."""
        return connection.getpeercert(binary_form=True) == self._pins[index]


def _load(path: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} holds no PEM certificate. Pass the party's certificate file.") from error
