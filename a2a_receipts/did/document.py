"""The signing keys in a DID document, and steps 5 and 6 of the checks listed in verifier.py.

General DID libraries refuse real documents, and let a duplicate id hide a revocation, so we read the keys ourselves.

Entries stand in `verificationMethod`, `publicKey`, `keyAgreement` and the four signing relationships:
`assertionMethod`, `authentication`, `capabilityInvocation` and `capabilityDelegation`. A value that is not an array
counts as an array of one. An object is a method; a string refers to one by id. An id that starts with `#` is appended
to the DID, and one that is missing or not a string is `""`. An id is in every list that embeds it or refers to it.
`controller` and `@context` are not read.

A method is skipped, without harm to the others, when:

- its id does not start with the DID and `#`;
- its `type` contains, in any case, `x25519|x448|keyagreement` or `secp|ecdsa|schnorr|rsa|bls|ed448|p-?(256|384|521)`;
- its id is in `keyAgreement` and in no signing relationship;
- it has no key, a key member that cannot be decoded, a key of another algorithm, or key members that differ;
- its JWK has `d` or `priv`, a `use` other than `sig`, or a `key_ops` that is not an array with `sign` or `verify`. Here
  null is not absent.

A did:key is `z` or `u` and at least 46 digits of that base. Its document has one method, named by that text, which is
also its `publicKeyMultibase`. A did:jwk is a JSON object in base64url, without `d`, `k` or `priv`; its one method is
`#0`. Both methods are in all four signing relationships.

A method is live when `revoked` is absent, null, `false` or a real date in the future: `YYYY-MM-DD`
(midnight UTC), or TIME, whose zone may be left out for UTC. Any other value revokes its id. Every key that any method
holds under a revoked id is revoked under all its ids; skipped methods count too. `issued_at` never excuses a
revocation, since a thief can backdate.

A method's `expires` is read exactly as `revoked` is. Absent, null, `false` and a real date in the future leave
the method live. Any other value, an unreadable one included, makes its id expired, and with it every key under that id,
under all the key's ids. The draft knows no expiry, so the result stays `VALID`, and the receipt is refused as
`KEY_EXPIRED`. The verifier's clock decides at each check, whatever `issued_at` says. A key that is both revoked and
expired gives `KEY_REVOKED`, without that refusal.
"""

import marshal
import math
import re
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from operator import methodcaller
from typing import Any, NamedTuple

from ..base.encoding import from_timestamp, printable
from ..base.errors import Unresolvable
from ..base.limits import KIB
from ..format.did_syntax import MAX_KID_CHARS
from ..format.profile import Profile
from ..format.receipt import Signed
from ..format.results import Reason
from .material import Material, read_material

_KEY_LISTS = ("verificationMethod", "publicKey")
SIGNING_USES = ("assertionMethod", "authentication", "capabilityInvocation", "capabilityDelegation")
_LISTS = frozenset((*_KEY_LISTS, *SIGNING_USES, "keyAgreement"))
_AGREEMENT_TYPE = re.compile("x25519|x448|keyagreement", re.IGNORECASE)
_FOREIGN_TYPE = re.compile("secp|ecdsa|schnorr|rsa|bls|ed448|p-?(256|384|521)", re.IGNORECASE)
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[Tt]\d\d:\d\d:\d\d(?:\.\d+)?(?:[Zz]|[+-]\d\d:\d\d)?)?", re.ASCII)
_NEVER = math.inf
_CLOCK_SKEW_SECONDS = 300
_REMEMBERED_DOCUMENTS = 128
_REMEMBERED_DOCUMENT_BYTES = 8 * KIB
_REMEMBERED_DID_CHARS = 256  # each relative id grows by the length of the DID

_Method = tuple[str, dict[str, Any], list[Material]]  # its absolute id, its members and its keys


@dataclass(frozen=True, slots=True)
class Key:
    id: str
    alg: str
    public_key: bytes
    revoked_from: float  # seconds since the epoch
    asserts: bool  # it is an assertionMethod
    expires: float = _NEVER
    disowned_from: float = _NEVER  # as `revoked_from`, but with the date that may stand beside "revoked": true

    @property
    def revoked(self) -> bool:
        return self.revoked_from != _NEVER and self.revoked_from <= time.time()

    @property
    def expired(self) -> bool:
        return self.expires != _NEVER and self.expires <= time.time()


class Wanted(NamedTuple):
    """A key that is only partly named: a card gives its id alone, and a Seal all but its id. None matches any."""

    did: str
    kid: str | None = None
    alg: str | None = None
    public_key: bytes | None = None


class KeySet(NamedTuple):
    keys: list[Key]
    skipped: list[tuple[str, str]]  # a method's id, and why it cannot sign

    def find(self, wanted: Signed | Wanted) -> Key | None:
        kid, alg, public_key = wanted.kid, wanted.alg, wanted.public_key
        for key in self.keys:
            if kid in (key.id, None) and alg in (key.alg, None) and public_key in (key.public_key, None):
                return key
        return None

    def check(self, wanted: Signed | Wanted) -> tuple[Reason, str, Key | None]:
        if (key := self.find(wanted)) is None:  # Step 5
            return Reason.KEY_NOT_IN_DID_DOCUMENT, self._why_not_found(wanted), None
        if key.revoked:  # Step 6
            return Reason.KEY_REVOKED, f"{wanted.did} has revoked the key {printable(key.id, MAX_KID_CHARS)}", key
        return Reason.KEY_RESOLVED, f"{wanted.did} publishes the signing key", key

    def _why_not_found(self, wanted: Signed | Wanted) -> str:
        did, kid = wanted.did, wanted.kid
        if kid is None:
            return f"{did} does not publish the signing key"
        if wanted.public_key and (elsewhere := self.find(Wanted(did, None, wanted.alg, wanted.public_key))):
            return f"the signing key is listed as {printable(elsewhere.id)}, not as {kid}"
        if self.find(Wanted(did, kid)):
            return f"{kid} is another key than the one that signed"
        if why := dict(self.skipped).get(kid):
            return f"{kid} cannot sign: {why}"
        return f"the DID document has no key {kid}"


def read_keys(document: Any, did: str, profiles: Mapping[str, Profile]) -> KeySet:
    """Raises Unresolvable unless this is the document of `did`. An unreadable method spoils only itself."""
    if not isinstance(document, dict):
        raise Unresolvable("the DID document is not a JSON object")
    if document.get("id") != did:
        if "didDocument" in document:
            raise Unresolvable("this is a resolution result; the document inside it must be served by itself")
        raise Unresolvable(f"the document's id is {printable(str(document.get('id')))}, not this DID")

    # Reading is remembered by the document's exact content, so any change to it is seen at once. Unlike JSON,
    # marshal tells every type apart. Whether a key is revoked or expired by now is still asked at each check.
    try:
        if (
            len(did) <= _REMEMBERED_DID_CHARS
            and len(content := marshal.dumps(document, 2)) <= _REMEMBERED_DOCUMENT_BYTES
        ):
            return _read_remembered(content, *profiles.values())  # type: ignore[arg-type]
    except (ValueError, TypeError):  # a subclass in the document, or a profile that cannot be hashed
        pass
    return _read(document, did, profiles)


@lru_cache(_REMEMBERED_DOCUMENTS)
def _read_remembered(content: bytes, *profiles: Profile) -> KeySet:
    document = marshal.loads(content)
    return _read(document, document["id"], {profile.alg: profile for profile in profiles})


def _read(document: dict[str, Any], did: str, profiles: Mapping[str, Profile]) -> KeySet:
    uses: dict[str, set[str]] = {}
    for use, method_id, _ in _entries(document, did):
        uses.setdefault(method_id, set()).add(use)
    methods = methods_in(document, did, profiles)
    revoked, expires = _ends(methods, methodcaller("get", "revoked")), _ends(methods, methodcaller("get", "expires"))
    disowned = _ends(methods, _disowned_from)

    keys, skipped = [], []
    for method_id, method, materials in methods:
        if why := _why_it_cannot_sign(did, method_id, str(method.get("type")), materials, uses[method_id]):
            skipped.append((method_id, why))
        else:
            alg, public_key, _ = materials[0]
            asserts = "assertionMethod" in uses[method_id]
            ends = revoked[public_key], asserts, expires[public_key], disowned[public_key]
            keys.append(Key(method_id, alg, public_key, *ends))
    return KeySet(list(dict.fromkeys(keys)), skipped)


def methods_in(document: dict[str, Any], did: str, profiles: Mapping[str, Profile]) -> list[_Method]:
    embedded = ((method_id, method) for _, method_id, method in _entries(document, did) if method is not None)
    return [(method_id, method, read_material(method, profiles)) for method_id, method in embedded]


def _ends(methods: list[_Method], date_of: Callable[[dict[str, Any]], Any]) -> dict[bytes, float]:
    """When each key ends: the earliest time under any id that holds it. Entries that cannot sign count."""
    ids: dict[str, float] = {}
    for method_id, method, _ in methods:
        ids[method_id] = min(_end(date_of(method)), ids.get(method_id, _NEVER))
    keys: dict[bytes, float] = {}
    for method_id, _, materials in methods:
        for _, public_key, _ in materials:
            keys[public_key] = min(ids[method_id], keys.get(public_key, _NEVER))
    return keys


def _disowned_from(method: dict[str, Any]) -> Any:
    """A revoked key is revoked by now, so a date that is still to come says nothing."""
    revoked, since = method.get("revoked"), method.get("revokedFrom")
    return since if revoked is True and _end(since) <= time.time() + _CLOCK_SKEW_SECONDS else revoked


def _entries(document: dict[str, Any], did: str) -> Iterator[tuple[str, str, dict[str, Any] | None]]:
    """For each method, and each reference to one: the list it is in, its absolute id, and the method if embedded."""
    for use, entries in document.items():
        if use in _LISTS:
            for entry in entries if isinstance(entries, list) else [entries]:
                method = entry if isinstance(entry, dict) else None
                name = entry if method is None else method.get("id")
                name = name if isinstance(name, str) else ""
                yield use, did + name if name.startswith("#") else name, method


def _end(value: Any) -> float:
    """A value that cannot be read is a time long past."""
    if value is None or value is False:
        return _NEVER
    try:
        return from_timestamp(value) if isinstance(value, str) and _DATE.fullmatch(value) else -math.inf
    except ValueError:
        return -math.inf


def _why_it_cannot_sign(did: str, method_id: str, kind: str, materials: list[Material], uses: set[str]) -> str | None:
    if not method_id.startswith(did + "#"):
        return "its id is not a fragment of this DID"
    if _AGREEMENT_TYPE.search(kind) or ("keyAgreement" in uses and uses.isdisjoint(SIGNING_USES)):
        return "it is a key-agreement key"
    if _FOREIGN_TYPE.search(kind):
        return "its type names an algorithm that is not supported"
    if not materials:
        return "it holds no public key"
    if len(set(materials)) > 1:
        return "it holds several keys that differ"
    return materials[0].fault
