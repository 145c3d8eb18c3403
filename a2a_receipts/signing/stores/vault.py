"""hashivault://KEY: a key in the transit engine of HashiCorp Vault. The address and the token are never in the URI."""

import os
import re
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...base.errors import ConfigError, ReceiptsError
from ...base.limits import Limits
from ..store_signer import Found

try:
    import hvac
    import requests
except ImportError:
    raise ConfigError('a key in Vault needs the extra vault: pip install "a2a-receipts[vault]"') from None

_URI = re.compile(r"hashivault://(\w[\w.-]*)(?:\?version=([1-9][0-9]{0,8}))?", re.ASCII)
_PROBLEMS = {
    hvac.exceptions.Forbidden: "Vault refused the token; it has expired, or its policy does not allow this",
    hvac.exceptions.InvalidPath: (
        "Vault has no such transit engine; run `vault secrets enable transit`, or set TRANSIT_SECRET_ENGINE_PATH"
    ),
    hvac.exceptions.InvalidRequest: "Vault refused the request; the key or its version may be gone",
    hvac.exceptions.VaultDown: "Vault is sealed or down",
    requests.exceptions.SSLError: "TLS with Vault failed; see VAULT_CACERT",
    requests.Timeout: "Vault did not answer in time",
    requests.ConnectionError: "Vault cannot be reached at VAULT_ADDR",
}


class VaultStore:
    def __init__(self, uri: str) -> None:
        if not (match := _URI.fullmatch(uri)):
            raise ConfigError("a Vault key is written hashivault://KEY; its address goes in VAULT_ADDR")
        self._name, self._version = match[1], match[2] and int(match[2])
        self._key = {"name": self._name, "mount_point": os.environ.get("TRANSIT_SECRET_ENGINE_PATH") or "transit"}
        self._idle: list[Any] = []  # a client serves one thread at a time

    def find(self, make: str | None) -> Found:
        with self._transit() as transit:
            try:
                key = transit.read_key(**self._key)["data"]
            except hvac.exceptions.InvalidPath:
                if make != "Ed25519":
                    raise ConfigError(
                        "a key in Vault must be for Ed25519" if make else "Vault has no such key"
                    ) from None
                transit.create_key(**self._key, key_type="ed25519")
                key = transit.read_key(**self._key)["data"]
        if key["type"] != "ed25519" or key["derived"]:
            raise ConfigError("the key in Vault must have the type ed25519, without derivation")
        # The version is fixed, so that a rotation inside Vault cannot make us sign with an unpublished key.
        if (version := str(self._version or key["latest_version"])) not in key["keys"]:
            raise ConfigError(f"the key in Vault has no version {version}")
        public_key = b64decode(key["keys"][version]["public_key"])
        return Found(f"hashivault://{self._name}?version={version}", "Ed25519", public_key)

    def sign(self, alg: str, public_key: bytes, message: bytes) -> bytes:
        with self._transit() as transit:
            answer = transit.sign_data(**self._key, hash_input=b64encode(message).decode(), key_version=self._version)
        return b64decode(answer["data"]["signature"].rpartition(":")[2])

    def successor(self) -> str:
        with self._transit() as transit:
            transit.rotate_key(**self._key)
        return f"hashivault://{self._name}"

    def beside(self, suffix: str) -> str:
        return f"hashivault://{self._name}-{suffix}"

    @contextmanager
    def _transit(self) -> Iterator[Any]:
        if not (address := os.environ.get("VAULT_ADDR", "").strip()):
            raise ReceiptsError("VAULT_ADDR is not set")
        token = _token()
        try:
            client = self._idle.pop()
        except IndexError:
            namespace = os.environ.get("VAULT_NAMESPACE") or None
            client = hvac.Client(address, token, timeout=Limits.store_seconds, namespace=namespace)
        client.token = token
        try:
            yield client.secrets.transit
        except tuple(_PROBLEMS) as error:
            raise ReceiptsError(next(text for kind, text in _PROBLEMS.items() if isinstance(error, kind))) from None
        finally:
            self._idle.append(client)


def _token() -> str:
    """A file is read for each request, so that a new token takes effect at once."""
    path = os.environ.get("VAULT_TOKEN_FILE")
    if not path and (token := os.environ.get("VAULT_TOKEN", "").strip()):
        return token
    try:
        return Path(path or "~/.vault-token").expanduser().read_text("utf-8-sig").strip()
    except (OSError, UnicodeError):
        raise ReceiptsError("no token for Vault can be read; set VAULT_TOKEN_FILE or VAULT_TOKEN") from None
