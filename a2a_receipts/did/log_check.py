"""Checks a did:webvh log, by version 1.0 of the method. It needs the extra `webvh`, and no network.

The did-webvh library checks the hash chain, the SCID, the parameters, pre-rotation and each signature. The walk
through the log is ours, since the library's refuses hosts such as x.com and leaves out these rules:

1. Nothing follows a deactivation.
2. A proof is an eddsa-jcs-2022 assertion, and a time is in UTC.
3. The entry that first names witnesses needs their approval, and no witness counts twice.
4. Whatever is decoded from base58, which takes quadratic time, has its proper length.
5. No step takes long, since strangers' logs share a thread with everyone else's.

One bad entry spoils the whole log, or damaging a revocation would bring the key back.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from aries_askar import AskarError
from did_webvh.core.date_utils import make_timestamp
from did_webvh.core.proof import di_jcs_verify, resolve_did_key
from did_webvh.core.state import DocumentState, InvalidDocumentState, check_version_time, verify_state_proofs

from ..base.encoding import printable
from ..base.errors import Malformed, Unresolvable
from ..base.limits import Limits
from ..format import jsontext
from .history import History, Version
from .log_text import WITNESS_NAME, entries, require_size
from .web import SCID, WebDid

METHOD = "did:webvh:1.0"
_MOST_KEYS = 16  # in each list of update keys, of their hashes, or of proofs
_MOST_VALUES = 20_000  # in the witness file, or in an entry, which is hashed again for each of its proofs
_KEY = "z6Mk[1-9A-HJ-NP-Za-km-z]{44}"
_VERSION_ID = re.compile(f"[1-9][0-9]{{0,8}}-{SCID.pattern}")
_WITNESS = re.compile(f"did:key:{_KEY}")
_PROOF = {
    "cryptosuite": re.compile("eddsa-jcs-2022"),
    "proofPurpose": re.compile("assertionMethod"),
    "verificationMethod": re.compile(f"did:key:{_KEY}#{_KEY}"),
    "proofValue": re.compile("z[1-9A-HJ-NP-Za-km-z]{64,88}"),
}
# The library takes the shape of much that it reads for granted.
_FAULTS = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, AskarError)


class LogCheck:
    """Run `entries`, then `witnesses`, then take `history`. Each yields between steps, and raises Unresolvable."""

    def __init__(self, log: str, limits: Limits) -> None:
        self._log, self._limits = log, limits
        self._witness: str | None = None
        self._versions: list[Version] = []
        self._unapproved: dict[int, Any] = {}  # the witness rule for each version's number
        self.last: DocumentState = None

    @property
    def needs_witnesses(self) -> bool:
        return bool(self._unapproved)

    def entries(self) -> Iterator[bool]:
        for number, entry in enumerate(entries(self._log, self._limits), 1):
            try:
                state = _next_state(entry, self.last)
                rule = (self.last and _witness_rule(self.last)) or _witness_rule(state)
            except (*_FAULTS, Unresolvable) as error:
                raise Unresolvable(f"entry {number} of the log is refused: {_cause(error)}") from None
            if rule:
                self._unapproved[number] = rule
            self._versions.append(Version(state.version_id, state.timestamp.timestamp(), state.document))
            self.last = state
            yield True

    def witnesses(self, text: str | None) -> Iterator[bool]:
        if text is None or not self.needs_witnesses:
            return
        wanted = {each.id for rule in self._unapproved.values() for each in rule.witnesses}
        numbers = {version.id: number for number, version in enumerate(self._versions, 1)}
        approved = dict.fromkeys(wanted, 0)  # approving a version approves all before it
        for version_id, proof in reversed(_witness_proofs(text, self._limits)):
            witness = str(proof.get("verificationMethod")).partition("#")[0]
            if witness in wanted and numbers.get(version_id, 0) > approved[witness]:
                with suppress(*_FAULTS):  # a bad proof only does not count
                    _check_form(proof)
                    di_jcs_verify({"versionId": version_id}, proof, resolve_did_key(proof["verificationMethod"]))
                    approved[witness] = numbers[version_id]
                yield True
        for number, rule in list(self._unapproved.items()):
            if (count := sum(approved[each.id] >= number for each in rule.witnesses)) < rule.threshold:
                raise Unresolvable(f"entry {number} of the log has {count} of the {rule.threshold} witnesses it needs")
            del self._unapproved[number]
        self._witness = text

    def history(self, did: str | None) -> History:
        if self.needs_witnesses:
            raise Unresolvable(f"the log needs its witnesses' proofs, and there is no {WITNESS_NAME}")
        # Anyone can begin a log under any host's name and then move it, so only the last name counts.
        if did not in (None, found := self.last.document_id):
            moved = any(version.document["id"] == did for version in self._versions)
            raise Unresolvable(f"the DID has moved to {found}" if moved else f"the log is that of another DID, {found}")
        return History(found, self._versions, self.last.deactivated, self._log, self._witness)


def check_log(did: str | None, log: str, witness: str | None, limits: Limits) -> History:
    """All steps at once. Without `did`, the log may be anyone's."""
    check = LogCheck(log, limits)
    all(check.entries())
    all(check.witnesses(witness))
    return check.history(did)


def _next_state(entry: dict[str, Any], last: DocumentState | None) -> DocumentState:
    if last and last.deactivated:
        raise ValueError("it follows the DID's deactivation")
    _check_shape(entry, is_first=last is None)
    state = DocumentState.load_history_line(entry, last)
    state.check_version_id()
    check_version_time(state, last, enforce_future_skew=True)
    verify_state_proofs(state, last)
    if not (isinstance(state.document_id, str) and WebDid(state.document_id).scid == state.scid):
        raise ValueError("its document's id is not a did:webvh with the log's SCID")
    if last and last.document_id != state.document_id:
        if not (last.portable and state.portable):
            raise ValueError("it moves a DID that is not portable")
        if last.document_id not in _as_list(state.document.get("alsoKnownAs")):
            raise ValueError("it moves the DID without keeping the earlier one under alsoKnownAs")
    if last and last.next_key_hashes and "nextKeyHashes" not in state.params_update:
        raise ValueError("it lacks nextKeyHashes, which pre-rotation demands")
    _witness_rule(state)
    return state


def _check_shape(entry: dict[str, Any], *, is_first: bool) -> None:
    parameters, time = entry["parameters"], entry.get("versionTime")
    if parameters.get("method", None if is_first else METHOD) != METHOD:
        raise ValueError(f"its method is not {METHOD}")
    if not _matches(_VERSION_ID, entry.get("versionId")) or (is_first and not _matches(SCID, parameters.get("scid"))):
        raise ValueError("its versionId or its SCID is not a SHA-256 multihash")
    # The library hashes its own spelling of the time, so it cannot check another.
    if not (isinstance(time, str) and time.endswith("Z") and make_timestamp(time)[1] == time):
        raise ValueError("its versionTime is not written like 2030-01-31T12:00:00Z")
    proofs, hashes = _as_list(entry.get("proof")), _as_list(parameters.get("nextKeyHashes"))
    if max(map(len, (proofs, hashes, _as_list(parameters.get("updateKeys"))))) > _MOST_KEYS:
        raise ValueError(f"it has more than {_MOST_KEYS} proofs, update keys or next key hashes")
    if not all(_matches(SCID, each) for each in hashes):
        raise ValueError("one of its nextKeyHashes is not a SHA-256 multihash")
    if _has_more_values(entry, _MOST_VALUES // max(1, len(proofs))):
        raise ValueError(f"it has more than {_MOST_VALUES} JSON values, counted once for each proof")
    for proof in proofs:
        _check_form(proof)


def _check_form(proof: Any) -> None:
    for name, pattern in _PROOF.items():
        if not (isinstance(proof, dict) and _matches(pattern, proof.get(name))):
            raise ValueError(f"a proof's {name} is missing, or is not what {METHOD} allows")


def _witness_rule(state: DocumentState) -> Any:
    if (rule := state.witness_rule) is None:
        return None
    ids = {each.id for each in rule.witnesses}
    if not 0 < len(ids) == len(rule.witnesses) <= 4 * _MOST_KEYS or not all(map(_WITNESS.fullmatch, ids)):
        raise ValueError(f"its witnesses are not from 1 to {4 * _MOST_KEYS} different did:key of Ed25519")
    return rule


def _witness_proofs(text: str, limits: Limits) -> list[tuple[str, dict[str, Any]]]:
    require_size(text, WITNESS_NAME, limits.document_bytes)
    try:
        listed = jsontext.loads(text)
    except Malformed as error:
        raise Unresolvable(f"{WITNESS_NAME} is unreadable: {error}") from None
    if not isinstance(listed, list):
        raise Unresolvable(f"{WITNESS_NAME} is not a JSON array")
    if _has_more_values(listed, _MOST_VALUES):
        raise Unresolvable(f"{WITNESS_NAME} has more than {_MOST_VALUES} JSON values")
    return [
        (each["versionId"], proof)
        for each in listed
        if isinstance(each, dict) and isinstance(each.get("versionId"), str)
        for proof in _as_list(each.get("proof"))
        if isinstance(proof, dict)
    ]


def _has_more_values(value: Any, most: int) -> bool:
    values = [value]
    for each in values:
        values += each.values() if isinstance(each, dict) else each if isinstance(each, list) else ()
        if len(values) > most:
            return True
    return False


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _matches(pattern: re.Pattern[str], value: Any) -> bool:
    return isinstance(value, str) and bool(pattern.fullmatch(value))


def _cause(error: Exception) -> str:
    if isinstance(error, InvalidDocumentState):
        problem = error.problem_details
        return printable(": ".join(part.rstrip(".") for part in (problem.title, problem.detail) if part), 300)
    return printable(str(error), 300) if isinstance(error, ValueError | Unresolvable) else "it is malformed"
