"""Addresses, sockets and TLS for the servers that we run."""

import ipaddress
import os
import socket
import ssl
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .errors import ConfigError

# Of one header. aiohttp's own 8,190 bytes are too few for many bearer tokens and cookies.
HEADER_BYTES = 64 * 1024


@dataclass(frozen=True, kw_only=True)
class Tls:
    cert_file: Path
    """The certificate chain, in PEM. It is read at start."""
    key_file: Path
    """The certificate's private key, in PEM."""

    def context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self.cert_file, self.key_file, password="")  # never a prompt
        except OSError as error:
            files = f"{self.cert_file} and {self.key_file}"
            raise ConfigError(f"{files} are not a PEM certificate and its unencrypted key: {error.strerror}") from None
        return context


def address_of(listen: str) -> tuple[str, int]:
    host, _, port = listen.rpartition(":")
    if not (host and "/" not in host and port.isascii() and port.isdigit() and len(port) < 6 and int(port) < 65536):
        raise ConfigError(f"{listen!r} is not HOST:PORT, such as 127.0.0.1:8080")
    return host.strip("[]"), int(port)


def is_wildcard(listen: str) -> bool:
    try:
        return ipaddress.ip_address(address_of(listen)[0]).is_unspecified
    except ValueError:
        return False


def url_of(listen: str, port: int, tls: Tls | None = None) -> str:
    host = address_of(listen)[0]
    return f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


def bind(listen: str) -> socket.socket:
    host, port = address_of(listen)
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "there is no such host"
        raise ConfigError(f"cannot listen on {listen}: {cause}") from None


def raise_open_file_limit() -> None:
    """Each open exchange takes two files, and the usual soft limit is 1,024."""
    # Windows has no such limit, and macOS refuses its own hard limit when that is unlimited.
    with suppress(ImportError, ValueError, OSError):
        import resource

        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
