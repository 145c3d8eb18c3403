"""What is known of one DID's keys at an earlier time, and on whose word.

1. A signed log is the issuer's own word, wherever it comes from. The longest counts, and they must not contradict.
   A user who pinned documents or keys wants no others, so the file's log then counts only for a pinned DID.
2. Without a log, the document that the verifier resolves today, or that its user pinned, must list the key.
3. A saved document is only its holder's word. It vouches if the user believes it, and a timestamp covers it.
4. The earliest revocation that any of these states is the one that counts.
"""

import json
import math
from collections.abc import Container
from typing import Any, NamedTuple

from ..base import plugins
from ..base.encoding import timestamp
from ..base.errors import ConfigError, Unresolvable
from ..did.document import Key, KeySet, Wanted, read_keys
from ..did.history import History
from ..format.receipt import Signed
from ..verify.verdict import Verdict
from ..verify.verifier import Verifier

SIGNED_LOG, HOLDER = "the issuer's signed log", "the file's holder, whom you chose to believe"

_WORDS: dict[str | None, str] = dict.fromkeys(("did:key", "did:jwk"), "the DID, which is that key")
_WORDS["pinned documents"] = "the DID document that you pinned"
_MOST_COPIES = 16  # of one DID's log, and of its document
_ONLY_THE_HOLDER = (
    "only the file's own copy of the DID document lists the key, and that is just its holder's word: {}. "
    "If you know that copy to be genuine, pin it with --did-documents"
)


class Past(NamedTuple):
    key: Key | None  # None if it was not the issuer's then
    word: str
    revoked_from: float = math.inf
    gone: str = ""  # how the issuer has since ended the key, if not by revoking it
    known_until: float = math.inf  # what the issuer did after this time is not known
    unfetched: str = ""  # why today's log could not be had


class KeyPast:
    """`saved` are the file's documents for the DID, and `logs` its logs."""

    def __init__(self, did: str, verifier: Verifier, saved: list[Any], logs: list[Any], *, believed: bool) -> None:
        self._did, self._verifier, self._believed = did, verifier, believed
        self._documents, self._logs = saved, logs
        self._saved: dict[str, KeySet] = {}  # by their JSON
        self._fault: str | None = None
        self._history: History | None = None
        self._versions: list[KeySet] | None = None
        self._is_todays, self._unfetched = False, ""

    async def at(self, time: float, signed: Signed, today: Verdict, stamped: Container[str] | None) -> Past | None:
        """None if today's verdict is all that is known. Raises Unresolvable.

        `stamped` are the documents under the receipt's timestamp, as JSON, or None if it has none.
        """
        if self._versions is None:
            await self._read()
        if self._fault:
            raise Unresolvable(self._fault)
        todays = [self._keys(today.did_document)] if today.did_document else []
        saved = self._saved.values()
        revoked_from = self._revoked_from(signed, [*todays, *(saved if self._believed else ())])
        if self._history:  # Rule 1
            return self._by_log(self._history, time, signed, todays)._replace(revoked_from=revoked_from)
        if todays and (key := todays[0].find(signed)):  # Rule 2
            return Past(key, _WORDS.get(today.key_source, "the issuer's present DID document"), revoked_from)
        vouching = (keys for text, keys in self._saved.items() if stamped is None or text in stamped)
        if self._believed and not todays and (key := next(filter(None, (e.find(signed) for e in vouching)), None)):
            return Past(key, HOLDER, revoked_from, known_until=-math.inf)  # Rule 3
        if not (today.issuer or self._did.startswith(("did:key:", "did:jwk:"))) and any(
            each.find(signed) for each in saved
        ):
            raise Unresolvable(_ONLY_THE_HOLDER.format(today.detail))
        return None

    async def _read(self) -> None:
        """Once, even if it fails, and within bounds: each of the file's receipts is then compared with all of it."""
        try:
            documents, most_bytes = {json.dumps(e): e for e in self._documents}, self._verifier.limits.document_bytes
            if len(documents) > _MOST_COPIES:
                raise Unresolvable(f"the file holds more than {_MOST_COPIES} documents of this DID")
            # The spaces and escapes of this JSON can make it several times as long as what was served.
            self._saved = {text: self._keys(each) for text, each in documents.items() if len(text) <= 4 * most_bytes}
            self._history = await self._longest_history()
        except Unresolvable as error:
            self._fault = str(error)
        self._versions = [self._keys(each.document) for each in self._history.versions] if self._history else []

    def _revoked_from(self, signed: Signed, others: list[KeySet]) -> float:  # Rule 4
        """A revocation without a date is dated by the log that first shows it. Otherwise it holds for all time."""
        same, logged = Wanted(self._did, None, signed.alg, signed.public_key), math.inf
        for version, keys in zip(self._history.versions if self._history else (), self._versions or (), strict=True):
            if key := keys.find(same):
                logged = min(logged, version.time if key.disowned_from == -math.inf else key.disowned_from)
        stated = [key.disowned_from for each in others if (key := each.find(same))]
        return min([logged, *(each for each in stated if each != -math.inf or logged == math.inf)])

    def _by_log(self, history: History, time: float, signed: Signed, todays: list[KeySet]) -> Past:
        assert self._versions
        count, last = sum(each.time <= time for each in history.versions), history.versions[-1]
        ends_before = count == len(history.versions)
        if history.is_deactivated and ends_before:
            raise Unresolvable(f"its log says that it was deactivated at {timestamp(last.time)}")
        key = self._versions[count - 1].find(signed) if count else None
        if key and ends_before and not all(each.find(signed) for each in todays):
            raise Unresolvable("today's document lacks the key, and the file's log does not say since when")
        later = zip(history.versions[count:], self._versions[count:], strict=True)
        dropped = next((version for version, keys in later if not keys.find(signed)), None)
        gone = f"removed the key, at {timestamp(dropped.time)}" if dropped else ""
        if history.is_deactivated and dropped in (None, last):
            gone = f"deactivated its DID, at {timestamp(last.time)}"
        known_until = math.inf if self._is_todays else last.time
        return Past(key, SIGNED_LOG, gone=gone, known_until=known_until, unfetched=self._unfetched)

    async def _longest_history(self) -> History | None:
        try:
            todays = await self._verifier.history(self._did)
        except Unresolvable as error:
            if self._verifier._is_pinned:  # noqa: SLF001
                return None
            todays, self._unfetched = None, str(error)
        self._is_todays, found = todays is not None, [todays] if todays else []
        logs = dict.fromkeys(map(_published, self._logs))
        if len(logs) > _MOST_COPIES:
            raise Unresolvable(f"the file holds more than {_MOST_COPIES} logs of this DID")
        for log, witness in logs:
            try:
                reader = plugins.load("resolvers", "webvh")(limits=self._verifier.limits)
                found.append(await reader.read_history(self._did, log, witness))
            except (ConfigError, Unresolvable) as error:
                raise Unresolvable(f"the file's log cannot be used: {error}") from None
        longest = max(found, key=lambda each: len(each.versions), default=None)
        if longest and not all(map(longest.extends, found)):
            raise Unresolvable("its update key has signed two logs that contradict each other")
        return longest

    def _keys(self, document: Any) -> KeySet:
        try:
            return read_keys(document, self._did, self._verifier.profiles)
        except Unresolvable:
            return KeySet([], [])


def _published(saved: Any) -> tuple[str, str | None]:
    log, witness = (saved.get("log"), saved.get("witness")) if type(saved) is dict else (None, None)
    if type(log) is not str or not isinstance(witness, str | None):
        raise Unresolvable("the file's log is not text")
    return log, witness
