"""Where the server listens, and who may use it."""

import hmac
import ipaddress
import os
import socket
from dataclasses import dataclass
from urllib.parse import urlsplit

from autoctr_cli.config.serving import ServeSettings
from autoctr_cli.core.errors import UserError

TOKEN = "AUTOCTR_TOKEN"  # not a key, since any user of the machine can read a command line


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

    def refusal(self, headers: dict[bytes, bytes]) -> tuple[int, str] | None:
        if self.token:
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(given.strip(), self.token):
                return 401, f"Send the server's {TOKEN} as `Authorization: Bearer SECRET`."
        elif not (self.insecure or _names_loopback(headers.get(b"host", b"localhost"))):
            # A web page can point a name of its own at this machine.
            return 403, f"This server answers to localhost alone. Start it with {TOKEN} or insecure=true."
        return None


def bound_socket(host: str, port: int) -> socket.socket:
    """It does not listen yet, so clients are turned away until the model is ready."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(
            "127.0.0.1" if host == "localhost" else host, port, type=socket.SOCK_STREAM
        )[0]
        found = socket.socket(family, kind, protocol)
        found.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
        found.bind(address)
    except (OSError, UnicodeError) as error:
        problem = getattr(error, "strerror", None) or error
        raise UserError(f"host={host} port={port} cannot be used: {problem}. Name another.") from None
    return found


def _names_loopback(header: bytes) -> bool:
    try:
        return _is_loopback(urlsplit(f"//{header.decode('latin-1')}").hostname or "")
    except ValueError:
        return False


def _is_loopback(host: str) -> bool:
    """No name is looked up, since what it stands for may change."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
