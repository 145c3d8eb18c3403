"""Signs with a key that stays in a key store. Threads, time limits and checks are here, not in its plug-in."""

import asyncio
import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple, Protocol, Self

from ..base import plugins
from ..base.errors import ConfigError, ReceiptsError, cause_of
from ..base.limits import Limits
from ..format.profile import load_profiles

# It is not JSON and has no dot, so its signature fits no receipt, Seal or card.
_PROBE = b"a2a-receipts checks that this key signs"


class Found(NamedTuple):
    uri: str  # names this key for good, and from any working directory
    alg: str
    public_key: bytes


class Store(Protocol):
    """One key in a store. Its class takes the URI, and checks it without any I/O.

    The methods block, for `Limits.store_seconds` at most, and `sign` is called from several threads.
    The text of a ReceiptsError is shown, so it must hold no credential. Of any other error only the type is shown.
    """

    def find(self, make: str | None) -> Found:
        """If there is no such key and `make` names an algorithm, it makes one where it can."""

    def sign(self, alg: str, public_key: bytes, message: bytes) -> bytes: ...

    def successor(self) -> str:
        """The URI of a key that has never been used, for a rotation."""

    def beside(self, suffix: str) -> str:
        """The URI of a separate key, whose name is this one's with the suffix."""


def is_uri(text: object) -> bool:
    return isinstance(text, str) and re.match(r"\s*(pkcs11:|[a-z][a-z0-9-]+://)", text) is not None


def _open(uri: str) -> Store:
    if not is_uri(uri):  # not quoted: it may be a secret in the wrong place
        raise ConfigError("a key store's URI starts with pkcs11:, hashivault:// or awskms:///")
    store: Store = plugins.load("signers", uri.strip().partition(":")[0])(uri.strip())
    return store


@contextmanager
def _without_secrets() -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(str(error)) from None
    except Exception as error:
        raise ReceiptsError(f"the key store failed: {cause_of(error)}") from None


def successor_of(uri: str) -> str:
    with _without_secrets():
        return _open(uri).successor()


def uri_beside(uri: str, suffix: str) -> str:
    with _without_secrets():
        return _open(uri).beside(suffix)


class StoreSigner:
    """It asks the store nothing until it signs, so an agent can start while the store is down."""

    def __init__(self, uri: str, alg: str, public_key: bytes) -> None:
        self.uri, self.alg, self.public_key = uri, alg, public_key
        self.failing = False  # the store failed the last time that it was asked
        self._profile = load_profiles([alg])[alg]
        self._stalled = False
        self._start()

    @classmethod
    def find(cls, uri: str, alg: str | None, *, make: bool = True) -> Self:
        """Finds or makes the key, and shows that it signs."""
        with _without_secrets():
            found = _open(uri).find((alg or "Ed25519") if make else None)
        if alg not in (None, found.alg):
            raise ConfigError(f"the key in the store is for {found.alg}, not {alg}")
        signer = cls(*found)
        signer.probe()
        return signer

    def probe(self) -> None:
        self.sign_now(_PROBE)

    async def sign(self, message: bytes) -> bytes:
        if self._process != os.getpid():  # no thread or connection survives a fork
            self._start()
        # Callers do not each wait out a stalled store. Any signature ends the stall, even one that came too late.
        seconds = Limits.stalled_store_seconds if self._stalled else Limits.store_seconds
        try:
            async with asyncio.timeout(seconds):
                return await asyncio.get_running_loop().run_in_executor(self._threads, self.sign_now, message)
        except TimeoutError:
            self.failing = self._stalled = True
            raise ReceiptsError(f"the key store failed: it did not sign within {seconds:g} s") from None

    def sign_now(self, message: bytes) -> bytes:
        try:
            with _without_secrets():
                signature = self._store.sign(self.alg, self.public_key, message)
                # A store can be given another key under the same name. Its receipts would look like forgeries.
                if not self._profile.verify(self.public_key, message, signature):
                    raise ReceiptsError("its signature does not fit the published key")
        except ReceiptsError:
            self.failing = True
            raise
        self.failing = self._stalled = False
        return signature

    def _start(self) -> None:
        # Threads of its own, so that a stalled store cannot take those which read bodies and resolve names.
        self._store, self._threads = _open(self.uri), ThreadPoolExecutor(Limits.store_calls, "a2a-receipts-signer")
        self._process = os.getpid()
