"""A Seal: issuing one, and the offline check. See docs/reference/seal-format.md.

The check's steps, of which the first to fail decides:

1. The shape: JSON with a key, a signature and a hash    MALFORMED, UNSIGNED
2. The signature fits the core and the carried key       BAD_SIGNATURE
3. content_hash is that of the action presented          ACTION_MISMATCH
4. The key is one that the operator named                UNTRUSTED_KEY, KEY_REVOKED; KEY_UNRESOLVABLE

KEY_UNRESOLVABLE is UNVERIFIABLE_KEY, and every other failure is INVALID. A key that has expired leaves the Seal VALID,
and refused as KEY_EXPIRED.
"""

import re
import secrets
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, NamedTuple

from ...base.encoding import b64url, from_timestamp, printable, timestamp
from ...base.errors import ConfigError, Malformed, ReceiptsError
from ...base.limits import Limits
from ...did.document import Wanted
from ...format.did_syntax import require_did
from ...format.results import INVALID, UNVERIFIABLE_KEY, VALID, Reason
from ...signing.identity import Identity
from ...verify.verdict import Refusal, RefusalCode
from ...verify.verifier import Verifier
from . import canonical
from .keys import ALG, KEY_BYTES, SIGNATURE_BYTES, named_keys, read_bytes, sealing_key, signature_holds

SLOT = "human-seal/v0.1"
VERSION = 1
APPROVED, REFUSED, PERSON = "approved", "refused", "person"

_OUTSIDE_THE_CORE = ("signature_ed25519", "public_key")
_TIME = re.compile(r"\d{4}-\d\d-\d\dT([01]\d|2[0-3]):\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:[0-5]\d)", re.ASCII)
_YEAR_10000 = 253_402_300_800
_KEY_FAILURES = {
    Reason.DID_UNRESOLVABLE: "KEY_UNRESOLVABLE",
    Reason.KEY_NOT_IN_DID_DOCUMENT: "UNTRUSTED_KEY",
    Reason.KEY_REVOKED: "KEY_REVOKED",
}
_NOT_CHECKED = ("single use and revocation, which take a gate", "the approver, tenant, audience and authority")


class Blocked(ReceiptsError):
    """`code` names the check that failed. docs/reference/reasons.md lists them."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.code}: {self.detail}"


class Seal(NamedTuple):
    """Read, but not yet checked."""

    members: dict[str, Any]
    core: bytes
    public_key: bytes
    signature: bytes

    def text(self, name: str) -> str | None:
        value = self.members.get(name)
        return value if isinstance(value, str) and value else None

    def time(self, name: str) -> float | None:
        try:
            return read_time(self.text(name) or "")
        except ValueError:
            return None


def read_time(text: str) -> float:
    """RFC 3339 alone, since languages differ on ISO 8601's other forms. Raises ValueError."""
    if not _TIME.fullmatch(text):
        raise ValueError("not an RFC 3339 time")
    return from_timestamp(text)


def content_hash(action: Any) -> str:
    return "sha256:" + sha256(canonical.dumps(action)).hexdigest()


def as_action(action: Any) -> Any:
    """JSON text keeps its numbers as written. Python values are copied, with their numbers as Python writes them."""
    return canonical.loads(action if isinstance(action, str | bytes) else canonical.dumps(action))


async def issue_seal(
    identity: Identity,
    action: Any,
    *,
    audience: str,
    tenant: str,
    approver: str,
    authority: int,
    approved: bool = True,
    lifetime: float = 900,
    oversight: dict[str, Any] | None = None,
) -> str:
    """The Seal as JSON text. Call this only for a decision that a signed-in person has made."""
    action, now = as_action(action), time.time()
    if not (isinstance(action, dict) and action.keys() == {"type", "payload"} and isinstance(action["type"], str)):
        raise ConfigError("an action has exactly a type, which is text, and a payload")
    if not all(isinstance(each, str) and each for each in (audience, tenant, approver)):
        raise ConfigError("audience, tenant and approver must each be text, and not empty")
    if type(authority) is not int or not 0 <= authority < 10**15 or type(approved) is not bool:
        raise ConfigError("authority must be a whole number of up to 15 digits, and approved True or False")
    if not -now < lifetime < _YEAR_10000 - now:
        raise ConfigError("lifetime must be a number of seconds that ends at a real date")
    core = {
        "seal_version": VERSION,
        "seal_id": secrets.token_hex(16),
        "issuer": identity.did,
        "audience": audience,
        "tenant": tenant,
        "action_type": action["type"],
        "content_hash": content_hash(action),
        "decision": APPROVED if approved else REFUSED,
        "approver": approver,
        "approver_kind": PERSON,
        "authority": authority,
        "issued_at": timestamp(now),
        "expires_at": timestamp(now + lifetime),
        "oversight": oversight or {},
    }
    if len(seal := await sign_core(identity, core)) > Limits.seal_bytes:
        raise ConfigError(f"the Seal would be larger than {Limits.seal_bytes} bytes")
    return seal


async def sign_core(identity: Identity, core: dict[str, Any]) -> str:
    key = sealing_key(identity)
    signature = await key.sign(canonical.dumps(core))
    return canonical.dumps(
        core | {"public_key": b64url(key.signer.public_key), "signature_ed25519": b64url(signature)}
    ).decode()


def read_seal(text: str | bytes) -> Seal:
    """Step 1."""
    try:
        members = canonical.loads(text, Limits.seal_bytes)
    except Malformed as error:
        raise Blocked("MALFORMED", f"the Seal is unreadable: {error}") from None
    if not isinstance(members, dict):
        raise Blocked("MALFORMED", "a Seal is a JSON object")
    if members.get("signature_ed25519") in (None, ""):
        raise Blocked("UNSIGNED", "the Seal has no signature")
    public_key = read_bytes(members.get("public_key"), KEY_BYTES)
    signature = read_bytes(members["signature_ed25519"], SIGNATURE_BYTES)
    if public_key is None or signature is None or not isinstance(members.get("content_hash"), str):
        raise Blocked("MALFORMED", "the Seal lacks a proper public_key, signature_ed25519 or content_hash")
    core = {name: value for name, value in members.items() if name not in _OUTSIDE_THE_CORE}
    return Seal(members, canonical.dumps(core), public_key, signature)


async def check_issuers_key(verifier: Verifier, did: str, public_key: bytes) -> None:
    """Step 4, for an issuer that the operator named by its DID alone. A key that has expired is blocked too."""
    verdict, _ = await verifier.check_key(Wanted(did, None, ALG, public_key))
    if verdict.reason is not Reason.KEY_RESOLVED:
        raise Blocked(_KEY_FAILURES[verdict.reason], verdict.detail)
    if verdict.refusals:
        raise Blocked(str(verdict.refusals[0].code), verdict.refusals[0].detail)


async def _publishers(
    verifier: Verifier, issuers: Collection[str], public_key: bytes
) -> tuple[set[str], list[Refusal]]:
    """The named issuers that publish the key, and any refusal of it. All are asked: the Seal's word decides nothing."""
    found, failures = set(), {}
    for did in issuers:
        try:
            await check_issuers_key(verifier, did, public_key)
        except Blocked as failure:
            failures[failure.code] = failure
            if failure.code != RefusalCode.KEY_EXPIRED:
                continue
        found.add(did)
    if "KEY_REVOKED" in failures:
        raise failures["KEY_REVOKED"]
    if not found:
        raise failures.get("KEY_UNRESOLVABLE", Blocked("UNTRUSTED_KEY", "the signing key is not among those named"))
    expired = failures.get(RefusalCode.KEY_EXPIRED)
    return found, [Refusal(RefusalCode.KEY_EXPIRED, expired.detail)] if expired else []


@dataclass(frozen=True)
class SealVerdict:
    """Truthy only when accepted. Acceptance offline is not leave to act: only a gate makes a Seal single-use."""

    reason: str
    detail: str
    refusals: tuple[Refusal, ...] = ()
    not_checked: tuple[str, ...] = _NOT_CHECKED

    @property
    def result(self) -> str:
        return {"KEY_TRUSTED": VALID, "KEY_UNRESOLVABLE": UNVERIFIABLE_KEY}.get(self.reason, INVALID)

    @property
    def accepted(self) -> bool:
        return self.result == VALID and not self.refusals

    def __bool__(self) -> bool:
        return self.accepted

    def to_json(self) -> dict[str, Any]:
        refusals = [each.to_json() for each in self.refusals]
        facts = {"result": self.result, "reason": self.reason, "accepted": self.accepted, "detail": self.detail}
        return facts | {"refusals": refusals, "not_checked": list(self.not_checked)}


async def verify_seal(
    seal: str | bytes,
    action: Any,
    *,
    trusted_keys: Iterable[str] = (),
    trusted_issuers: Collection[str] = (),
    verifier: Verifier | None = None,
) -> SealVerdict:
    """`seal` is JSON text. `verifier` resolves `trusted_issuers`; no other DID is ever fetched."""
    keys, issuers = named_keys(trusted_keys), [trusted_issuers] if isinstance(trusted_issuers, str) else trusted_issuers
    for did in issuers:
        require_did(did)
    refusals: list[Refusal] = []
    try:
        read = read_seal(seal)
        if not signature_holds(read.public_key, read.core, read.signature):  # Step 2
            raise Blocked("BAD_SIGNATURE", "the signature does not fit this Seal and key")
        if read.members["content_hash"] != content_hash(as_action(action)):  # Step 3
            raise Blocked("ACTION_MISMATCH", "this is not the action that was decided on")
        if not (keys or issuers):  # Step 4
            raise Blocked("KEY_UNRESOLVABLE", "no key or issuer was named, so whose key this is cannot be told")
        if read.public_key not in keys:
            publishers, refusals = await _publishers(verifier or Verifier(), issuers, read.public_key)
            if "issuer" in read.members and read.text("issuer") not in publishers:
                refusals.append(
                    Refusal(RefusalCode.ISSUER_MISMATCH, "the Seal names another issuer than the key's owner")
                )
    except Blocked as failure:
        return SealVerdict(failure.code, failure.detail)
    except Malformed as error:
        return SealVerdict("MALFORMED", f"the action is unreadable: {error}")
    if (decision := read.text("decision")) != APPROVED:
        refusals.append(Refusal(RefusalCode.NOT_APPROVED, f"the decision is {printable(decision or 'not stated')}"))
    if "expires_at" in read.members and not time.time() < (read.time("expires_at") or 0):
        refusals.append(Refusal(RefusalCode.EXPIRED, "the Seal is past its expiry"))
    return SealVerdict("KEY_TRUSTED", "a named key signed this decision on exactly this action", tuple(refusals))
