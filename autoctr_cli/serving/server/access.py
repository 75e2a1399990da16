"""Where the server listens, and who may use it."""

import hmac
import ipaddress
import os
import re
import socket
from dataclasses import dataclass
from urllib.parse import urlsplit

from autoctr_cli.config.serving import ServeSettings
from autoctr_cli.core.errors import UserError

TOKEN = "AUTOCTR_TOKEN"  # not a key, since any user of the machine can read a command line

# The headers that proxies, tunnels and CDNs add, such as X-Forwarded-For, X-Real-IP and CF-Connecting-IP.
_PROXY_HEADER = re.compile(rb"forwarded|(real|client|connecting)-?ip$|^(via|cdn-loop)$|^x-(envoy|original)-")


@dataclass(frozen=True)
class Access:
    """A token if there is one, and otherwise this machine's programs alone, unless that was waived."""

    token: bytes
    insecure: bool

    @classmethod
    def of(cls, settings: ServeSettings) -> "Access":
        token = os.fsencode(os.environ.get(TOKEN, "").strip())
        if not (token or settings.insecure or _is_loopback(settings.host)):
            raise UserError(
                f"host={settings.host} is open to other machines. Put a secret into {TOKEN}, which clients "
                "then send as `Authorization: Bearer SECRET`, or add insecure=true."
            )
        return cls(token, settings.insecure)

    def token_refusal(self, headers: dict[bytes, bytes]) -> str | None:
        """Say what to send, if the server has a token and the request does not bear it."""
        if not self.token:
            return None
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), self.token):
            return None
        return f"Send the server's {TOKEN} as `Authorization: Bearer SECRET`."

    def locality_refusal(self, headers: dict[bytes, bytes]) -> str | None:
        """Say why a request is refused, if only this machine's programs may ask and it comes from elsewhere.

        Listening on loopback is not enough, since a browser or a proxy on this machine acts for others.
        """
        if self.token or self.insecure:
            return None
        cure = f"Start it with {TOKEN} or insecure=true."
        port = _loopback_port(b"http://" + headers.get(b"host", b"localhost"))
        if port is None:  # A web page can point a name of its own at this machine.
            return f"This server answers to localhost alone. {cure}"
        if b"origin" in headers and _loopback_port(headers[b"origin"]) != port:
            return f"This server answers no web page but its own, and the request has another Origin. {cure}"
        for name in headers:
            if _PROXY_HEADER.search(name):
                header = name[:60].decode("latin-1")
                return f"This server answers no forwarded request, and this one has `{header}`. {cure}"
        return None


def bound_socket(host: str, port: int) -> socket.socket:
    """It does not listen yet, so clients are turned away until the model is ready."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(
            "127.0.0.1" if host == "localhost" else host, port, type=socket.SOCK_STREAM
        )[0]
        bound = socket.socket(family, kind, protocol)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
        bound.bind(address)
    except (OSError, UnicodeError) as error:
        problem = getattr(error, "strerror", None) or error
        raise UserError(f"host={host} port={port} cannot be used: {problem}. Name another.") from None
    return bound


def _loopback_port(url: bytes) -> int | None:
    """Return the port of an `http://` address on this machine, and None for any other address."""
    try:
        parts = urlsplit(url.decode("latin-1"))
        is_local = parts.scheme == "http" and _is_loopback(parts.hostname or "")
        return (parts.port or 80) if is_local else None
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    """No name is looked up, since what it stands for may change."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
