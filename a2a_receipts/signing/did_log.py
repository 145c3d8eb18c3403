"""Writes the log of our own did:webvh. It needs the extra `webvh`. Only the update key can add an entry.

Every entry repeats the whole document. We write no witnesses, pre-rotation, moves or deactivation, although the
resolver reads them all.
"""

import json
import time
from collections.abc import Callable
from typing import Any

from aries_askar import Key
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from did_webvh.askar import AskarSigningKey
from did_webvh.core.state import DocumentState

from ..base.errors import ConfigError, Unresolvable
from ..base.limits import Limits
from ..did.history import History
from ..did.log_check import LogCheck
from ..did.log_text import OWN_LIMITS
from .store_signer import StoreSigner


class DidLog:
    """A log that is whole, and a key that may add to it."""

    def __init__(self, text: str, last: DocumentState, key: AskarSigningKey) -> None:
        self.text, self._last, self._key = text, last, key

    @classmethod
    def begin(cls, document: dict[str, Any], update_key: Any) -> "DidLog":
        """The DID in `document` has {SCID} where the hash of this first entry will stand."""
        key = _signing_key(update_key)
        first = DocumentState.initial({"updateKeys": [str(key.multikey)], "portable": False}, document)
        return cls(_signed_line(first, key), first, key)

    @classmethod
    def resume(cls, history: History, update_key: Any) -> "DidLog":
        """Checks the log first, since our signature on a new entry vouches for all before it."""
        key, check = _signing_key(update_key), LogCheck(history.log, OWN_LIMITS)
        try:
            all(check.entries())
        except Unresolvable as error:
            raise ConfigError(f"{error}; restore the log from a backup or from where it is published") from None
        if check.last.deactivated:
            raise ConfigError("the DID is deactivated, so its log takes no more entries")
        if check.last.witness_rule or check.last.next_key_hashes:
            raise ConfigError("the log uses witnesses or pre-rotation; add to it with the tool that set those up")
        if key.multikey not in check.last.update_keys:
            raise ConfigError("that is not the log's update key; name the right one with --update-key")
        return cls(history.log.rstrip() + "\n", check.last, key)

    @property
    def did(self) -> str:
        return str(self._last.document_id)

    def is_update_key(self, public_key: bytes) -> bool:
        return bool(public_key == self._key.public_key_bytes)

    def has_room_to_spare(self) -> bool:
        """Half of what verifiers fetch is kept for revocations."""
        return len(self.text) < Limits.did_log_bytes / 2 and self._last.version_number < Limits.did_log_entries / 2

    def append(self, document: dict[str, Any], parameters: dict[str, Any] | None = None) -> None:
        if document == self._last.document and not parameters:
            return
        # Entries need different seconds. One dated ahead would keep a revoked key live for that long.
        if 0 < (wait := self._last.timestamp.timestamp() + 1 - time.time()) <= 1:
            time.sleep(wait)
        self._last = self._last.create_next(document, parameters)
        self.text += _signed_line(self._last, self._key)

    def hand_over(self, update_key: Any) -> None:
        successor = _signing_key(update_key)
        self.append(self._last.document, {"updateKeys": [str(successor.multikey)]})
        self._key = successor


class _KeyInStore(AskarSigningKey):  # type: ignore[misc]
    def __init__(self, signer: StoreSigner) -> None:
        super().__init__(Key.from_public_bytes("ed25519", signer.public_key))
        self.sign_message: Callable[[bytes], bytes] = signer.sign_now


def _signing_key(private_key: Any) -> AskarSigningKey:
    if isinstance(private_key, StoreSigner) and private_key.alg == "Ed25519":
        return _KeyInStore(private_key)
    if not isinstance(private_key, Ed25519PrivateKey):
        raise ConfigError("the update key is not an Ed25519 key")
    return AskarSigningKey.from_secret_bytes("ed25519", private_key.private_bytes_raw())


def _signed_line(state: DocumentState, key: AskarSigningKey) -> str:
    state.sign(key, timestamp=state.timestamp)
    return json.dumps(state.history_line(), separators=(",", ":")) + "\n"
