"""Tokens, TLS, and the rule that only loopback may do without them."""

import logging
import os
import ssl
from dataclasses import dataclass
from pathlib import Path

from gym_encrypt.container import StrPath

TOKEN_VARIABLE = "GYM_ENCRYPT_TOKEN"
# Outside the tree of loggers and silent, as websockets would log the token at debug level.
TRANSPORT_LOG = logging.Logger("gym_encrypt.remote.transport", logging.CRITICAL)

_MIN_TOKEN, _MAX_TOKEN = 16, 1024


@dataclass(frozen=True)
class Security:
    """How one side proves itself and checks the other.

    Attributes:
        token_file: A file that holds the shared token. Without it, ``GYM_ENCRYPT_TOKEN`` is read.
        certificate: The provider's certificate chain, in PEM.
        private_key: That certificate's key, if it is in a file of its own.
        authority: For an owner, the PEM certificate to trust in place of the system's authorities.
    """

    token_file: StrPath | None = None
    certificate: StrPath | None = None
    private_key: StrPath | None = None
    authority: StrPath | None = None

    def authorization(self) -> str | None:
        """The value of the Authorization header, if there is a token."""
        if self.token_file is not None:
            token = Path(self.token_file).read_text(encoding="utf-8-sig", errors="replace").strip()
        elif not (token := os.environ.get(TOKEN_VARIABLE, "").strip()):
            return None
        if not (_MIN_TOKEN <= len(token) <= _MAX_TOKEN and token.isascii() and token.isprintable()):
            raise ValueError(
                f"The token in {self.token_file or TOKEN_VARIABLE} must be one line of {_MIN_TOKEN} to "
                f"{_MAX_TOKEN} ASCII characters. `openssl rand -hex 32` makes one."
            )
        return f"Bearer {token}"

    def server_context(self) -> ssl.SSLContext | None:
        """The provider's TLS, if it has a certificate."""
        if self.certificate is None:
            if self.private_key is not None:
                raise ValueError("There is a private key but no certificate. Pass both.")
            return None
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        # No owner resumes a session, and a ticket can break the handshake of a client that reads in a thread.
        context.num_tickets = 0
        try:
            context.load_cert_chain(self.certificate, self.private_key)
        except OSError as error:
            raise ValueError(
                f"Cannot load the certificate {self.certificate} and its key ({error}). "
                "Pass PEM files that belong together."
            ) from None
        return context

    def client_context(self) -> ssl.SSLContext:
        """The owner's TLS, which always verifies the certificate and its name."""
        try:
            return ssl.create_default_context(cafile=self.authority)
        except OSError as error:
            raise ValueError(f"Cannot load {self.authority} ({error}). Pass a PEM certificate.") from None
