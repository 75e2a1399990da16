"""Decide who may use the server, and bind the socket on which it listens."""

import hmac
import ipaddress
import os
import re
import socket
from dataclasses import dataclass
from urllib.parse import urlsplit

from autoctr_cli.config.serving import ServeSettings
from autoctr_cli.core.errors import UserError

# The environment variable that holds the secret. It is no setting, since any user can read a command line.
TOKEN = "AUTOCTR_TOKEN"

_HTTP_PORT = 80  # of an address that names none
_QUOTED_BYTES = 60  # of a header's name in a refusal, since the client decides how long that is

# The headers that proxies, tunnels and CDNs add, such as X-Forwarded-For, X-Real-IP and CF-Connecting-IP.
_PROXY_HEADER = re.compile(rb"forwarded|(real|client|connecting)-?ip$|^(via|cdn-loop)$|^x-(envoy|original)-")


@dataclass(frozen=True)
class Access:
    """The rule for who may use the server.

    If there is a token, every client must send it. Otherwise only programs on this machine are answered,
    unless `insecure` lets anyone in. The methods take a request's headers as ASGI gives them, with the names
    in lower case.

    >>> access = Access(token=b"secret", insecure=False)
    >>> access.token_refusal({b"authorization": b"Bearer secret"}) is None
    True
    >>> access.token_refusal({})
    "Send the server's AUTOCTR_TOKEN as `Authorization: Bearer SECRET`."
    """

    token: bytes  # empty if there is none
    insecure: bool

    @classmethod
    def of(cls, settings: ServeSettings) -> "Access":
        """Read the token from the environment, and refuse a host that would be open to others by mistake."""
        token = os.fsencode(os.environ.get(TOKEN, "").strip())
        if not (token or settings.insecure or _is_loopback(settings.host)):
            raise UserError(
                f"host={settings.host} is open to other machines. Put a secret into {TOKEN}, which clients "
                "then send as `Authorization: Bearer SECRET`, or add insecure=true."
            )
        return cls(token, settings.insecure)

    def token_refusal(self, headers: dict[bytes, bytes]) -> str | None:
        """Return a message if the server has a token that the request lacks, and otherwise None."""
        if not self.token:
            return None
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), self.token):
            return None
        return f"Send the server's {TOKEN} as `Authorization: Bearer SECRET`."

    def locality_refusal(self, headers: dict[bytes, bytes]) -> str | None:
        """Return a message if the request comes from elsewhere and only local ones are allowed, or None.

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
                header = name[:_QUOTED_BYTES].decode("latin-1")
                return f"This server answers no forwarded request, and this one has `{header}`. {cure}"
        return None


def bound_socket(host: str, port: int) -> socket.socket:
    """Return a socket that is bound to the address, or raise `UserError`. Port 0 takes any free port.

    The socket does not listen yet, so clients are turned away until the model is ready.
    """
    bind_host = "127.0.0.1" if host == "localhost" else host
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(bind_host, port, type=socket.SOCK_STREAM)[0]
        bound = socket.socket(family, kind, protocol)
        # A restart can then take the port at once. On Windows, the option would let two servers share it.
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
        return (parts.port or _HTTP_PORT) if is_local else None
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    """Say whether `host` is localhost or a loopback address. No name is resolved, since DNS may change."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
