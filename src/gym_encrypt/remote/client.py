"""The owner's way to a provider."""

import contextlib
import socket
import ssl
import time
from http import HTTPStatus

from websockets.client import ClientProtocol
from websockets.exceptions import InvalidURI
from websockets.http11 import Response
from websockets.uri import parse_uri

from gym_encrypt.errors import ProtocolError
from gym_encrypt.loopback import is_loopback
from gym_encrypt.protocol import MAX_MESSAGE_BYTES
from gym_encrypt.remote.link import SocketLink
from gym_encrypt.remote.security import TOKEN_VARIABLE, TRANSPORT_LOG, Security

TIMEOUT = 60.0
RECONNECT = 60.0


def connect(url: str, security: Security | None = None, timeout: float = TIMEOUT) -> SocketLink:
    """Open a link to a provider. It uses no proxy, and follows no redirect.

    Args:
        url: The provider, as ws://HOST:PORT on loopback or as wss://HOST:PORT.
        security: The token, and the authority to trust.
        timeout: Seconds to wait for any one message.

    Raises:
        ConnectionError: The provider cannot be reached now.
        ProtocolError: Trying again would not help, as when a token or a certificate is refused.
    """
    security = security or Security()
    try:
        address = parse_uri(url)
    except (InvalidURI, ValueError):
        raise ValueError(f"{url!r} is no provider's URL. Pass ws://HOST:PORT or wss://HOST:PORT.") from None
    if not address.secure and (security.authority or not is_loopback(address.host)):
        raise ValueError(f"{url} has no TLS, so the provider cannot be verified. Use wss://.")
    tls = security.client_context() if address.secure else None
    protocol = ClientProtocol(address, max_size=MAX_MESSAGE_BYTES, logger=TRANSPORT_LOG)
    request = protocol.connect()
    authorization = security.authorization()
    if authorization:
        request.headers["Authorization"] = authorization
    protocol.send_request(request)

    with contextlib.ExitStack() as on_failure:
        try:
            connection = on_failure.enter_context(
                socket.create_connection((address.host, address.port), timeout)
            )
            if tls:
                connection = on_failure.enter_context(
                    tls.wrap_socket(connection, server_hostname=address.host)
                )
            link = SocketLink(connection, protocol, url, timeout)
            link.flush()
            response = link.next_event(time.monotonic() + timeout)
        except ssl.SSLCertVerificationError as error:
            raise ProtocolError(
                f"The certificate of {url} is refused: {error.verify_message}. Check the host's name, and "
                "pass the certificate of the authority that signed it."
            ) from None
        except OSError as error:
            raise ConnectionError(
                f"Cannot reach {url}: {error}. Check that the provider runs, and whether it uses ws or wss."
            ) from None
        if protocol.handshake_exc:
            assert isinstance(response, Response)
            raise _refusal(url, response.status_code)
        on_failure.pop_all()
    return link


def _refusal(url: str, status: int) -> Exception:
    if status == HTTPStatus.UNAUTHORIZED:
        return ProtocolError(
            f"{url} refused the token. Pass the provider's token in a file or in {TOKEN_VARIABLE}."
        )
    if HTTPStatus.MULTIPLE_CHOICES <= status < HTTPStatus.BAD_REQUEST:
        return ProtocolError(f"{url} redirects, and owners never follow. Pass the provider's own URL.")
    if status == HTTPStatus.SERVICE_UNAVAILABLE:
        return ConnectionError(f"{url} is at its limit of connections.")
    return ConnectionError(f"{url} answered with HTTP {status}, and not as a provider does.")
