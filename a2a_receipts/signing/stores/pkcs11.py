"""pkcs11:token=…;object=…?module-path=…&pin-source=FILE (RFC 7512): a key in an HSM.

The vendor's module runs in child processes. In ours it could not be called from two threads, since python-pkcs11
initialises it without locks. Nor could it be stopped when it hangs, or be used after a fork.

`serial`, `manufacturer`, `model` and `slot-id` can also pick the token, and `id` the key. `pin-value` is refused,
since the URI is written to the identity folder.
"""

import json
import os
import re
import secrets
import subprocess
import sys
import threading
import weakref
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote_to_bytes

from ...base.errors import ConfigError, ReceiptsError
from ...base.limits import Limits
from ..store_signer import Found

if not find_spec("pkcs11"):
    raise ConfigError('a PKCS #11 key needs the extra pkcs11: pip install "a2a-receipts[pkcs11]"')

_PATH = ("token", "serial", "manufacturer", "model", "slot-id", "object", "id", "type")
_QUERY = ("module-path", "pin-source")
_FORM = "pkcs11:token=TOKEN;object=KEY?module-path=FILE&pin-source=FILE"
_PROBLEMS = {
    "PinIncorrect": "the token refused the PIN, which is not tried again until its file changes",
    "PinLocked": "the token's PIN is locked",
    "LastTry": "one more wrong PIN would lock the token, so none is tried; log in once with its own tools",
    "NoModule": "the module at module-path does not load, or does not start with its own settings",
    "NoSuchToken": "no token fits the URI",
    "MultipleTokensReturned": "several tokens fit the URI; add serial=",
    "NoSuchKey": "the token has no such Ed25519 key pair, or needs a PIN to show it",
    "MultipleObjectsReturned": "several keys fit the URI; add id=",
    "UserNotLoggedIn": "the token needs a PIN; name its file with pin-source",
    "Ended": "the PKCS #11 module crashed, or did not answer in time",
}

_Child = subprocess.Popen[bytes]


class Pkcs11Store:
    def __init__(self, uri: str) -> None:
        path, _, query = uri.removeprefix("pkcs11:").partition("?")
        self._path, self._query = _attributes(path, ";", _PATH), _attributes(query, "&", _QUERY)
        if not (self._query.get("module-path") and (self._path.get("object") or self._path.get("id"))):
            raise ConfigError(f"a PKCS #11 key is written {_FORM}")
        for name, value in self._query.items():
            if name == "pin-source" or b"/" in value:  # the system looks for a module that has a bare name
                self._query[name] = os.path.abspath(re.sub(rb"\Afile:(//)?", b"", value))
        self._idle: list[_Child] = []
        self._turns = threading.Semaphore(Limits.pkcs11_processes)
        self._logging_in = threading.Lock()
        self._refused: tuple[str | None, int] | None = None
        weakref.finalize(self, _end_all, self._idle, os.getpid())

    def find(self, make: str | None) -> Found:
        if make not in (None, "Ed25519"):
            raise ConfigError("a PKCS #11 key must be for Ed25519")
        return Found(self._uri(self._path), "Ed25519", self._call({"make": bool(make)}))

    def sign(self, alg: str, public_key: bytes, message: bytes) -> bytes:
        return self._call({"message": message.hex()})

    def successor(self) -> str:
        return self.beside(secrets.token_hex(4))

    def beside(self, suffix: str) -> str:
        label = re.sub(rb"-[0-9a-f]{8}\Z", b"", self._path.get("object", b"a2a-receipts"))
        token = {name: value for name, value in self._path.items() if name != "id"}
        return self._uri(token | {"object": label + f"-{suffix}".encode()})

    def _uri(self, path: dict[str, bytes]) -> str:
        names = ";".join(f"{name}={quote(value, safe='')}" for name, value in path.items())
        return f"pkcs11:{names}?" + "&".join(f"{name}={quote(value)}" for name, value in self._query.items())

    def _call(self, request: dict[str, Any]) -> bytes:
        with self._turns:
            with suppress(IndexError, ReceiptsError):  # its session may have ended while it was idle
                return self._use(self._idle.pop(), request)
            return self._use(self._log_in(), request)

    def _use(self, child: _Child, request: dict[str, Any]) -> bytes:
        answer = _ask(child, request)
        self._idle.append(child)
        return answer

    def _log_in(self) -> _Child:
        """One at a time, and never twice with a wrong PIN, since a few wrong ones lock a token."""
        with self._logging_in:
            if (pin := self._pin()) == self._refused:
                raise ReceiptsError(_PROBLEMS["PinIncorrect"])
            command = [sys.executable, "-P", str(Path(__file__).with_name("pkcs11_child.py"))]
            child = subprocess.Popen(
                [*command, str(Limits.store_seconds)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
            path = {name: value.hex() for name, value in self._path.items()}
            try:
                _ask(child, {"module": os.fsdecode(self._query["module-path"]), "pin": pin[0], "path": path})
            except ReceiptsError as error:
                if str(error) == _PROBLEMS["PinIncorrect"]:
                    self._refused = pin
                raise
            return child

    def _pin(self) -> tuple[str | None, int]:
        """The PIN, and when its file was written."""
        if "pin-source" not in self._query:
            return None, 0
        path = Path(os.fsdecode(self._query["pin-source"]))
        try:
            pin, written = path.read_text("utf-8-sig").strip(), path.stat().st_mtime_ns
        except (OSError, ValueError):  # not quoted: it may be the PIN itself
            raise ReceiptsError("the file that pin-source names cannot be read") from None
        if not pin:
            raise ReceiptsError("the file that pin-source names is empty")
        return pin, written


def _attributes(text: str, separator: str, known: tuple[str, ...]) -> dict[str, bytes]:
    pairs = [each.partition("=") for each in text.split(separator) if each]
    if "pin-value" in text:
        raise ConfigError("the URI is stored, so it must not hold the PIN; put that in a file, named by pin-source")
    found = {name: unquote_to_bytes(os.fsencode(value)) for name, equals, value in pairs if equals and name in known}
    if len(found) != len(pairs):
        raise ConfigError(f"a PKCS #11 key is written {_FORM}; that part takes each of these once: {', '.join(known)}")
    return found


def _ask(child: _Child, request: dict[str, Any]) -> bytes:
    """A child that fails is ended, so that the next one starts the module afresh."""
    assert child.stdin and child.stdout
    try:
        child.stdin.write(json.dumps(request).encode() + b"\n")
        child.stdin.flush()
        answer = json.loads(child.stdout.readline())
    except (OSError, ValueError):
        answer = {"error": "Ended"}
    if problem := answer.get("error"):
        _end(child)
        raise ReceiptsError(_PROBLEMS.get(problem, f"the PKCS #11 module answered {problem}"))
    return bytes.fromhex(answer["result"])


def _end(child: _Child) -> None:
    with suppress(OSError), child:
        child.kill()


def _end_all(children: list[_Child], parent: int) -> None:
    while os.getpid() == parent and children:
        _end(children.pop())
