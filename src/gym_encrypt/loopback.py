"""The one test of whether an address stays on this machine."""

import ipaddress


def is_loopback(host: str) -> bool:
    """Whether ``host`` can only mean this machine. Names are not looked up."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
