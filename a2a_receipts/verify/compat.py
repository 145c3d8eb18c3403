"""The reference interceptor's synchronous functions. Users import them from `a2a_receipts.interceptor`.

Our checks are stricter than the reference's about the schema, shape and spellings, the document's `id`, the key
standing under `kid`, a revocation in any entry, and key-agreement and small-order keys. Unlike it, they take ML-DSA-65,
prefixed multibase, `publicKeyBase58`, embedded and legacy methods, a document with other methods that are unreadable,
and a `revoked` date that is still in the future. Reasons are worded differently.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from ..base.encoding import printable
from ..base.errors import ConfigError, Unresolvable
from ..did.document import read_keys
from ..format.did_syntax import KID, MAX_KID_CHARS
from ..format.profile import load_profiles
from ..format.receipt import CheckFailed, Receipt, check_integrity, draft, signature_member
from ..format.results import INVALID, RESULTS, UNVERIFIABLE_KEY, VALID, Reason
from ..signing.signer import bind_key

ResolveDid = Callable[[str], dict[str, Any] | None]

_profiles = cache(load_profiles)


def issue_receipt(
    key: Any, kid: str, issuer_did: str, task_id: str, subject_card: str, claims: list[dict[str, Any]]
) -> Receipt:
    """Signs with `key`, a `cryptography` private key."""
    if not (isinstance(kid, str) and len(kid) <= MAX_KID_CHARS and KID.fullmatch(kid)):
        raise ConfigError("kid must be a DID followed by #fragment")
    profile, public_key, sign = bind_key(key, _profiles())
    receipt, message = draft(issuer_did, subject_card, task_id, claims)
    receipt["signature"] = signature_member(profile, kid, public_key, sign(message))
    return receipt


def verify_receipt_result(receipt: Any, resolve_did: ResolveDid | None = None) -> tuple[str, str]:
    """The draft's result and a reason that starts with its code. Never raises.

    No policy applies: VALID does not mean that `issuer` is who signed, or that the key has not expired.
    `Verifier` decides those too.
    """
    try:
        signed = check_integrity(receipt, _profiles())
    except CheckFailed as failure:
        return INVALID, f"{failure.reason}: {failure.detail}"
    try:
        if resolve_did is None or (document := resolve_did(signed.did)) is None:
            raise Unresolvable("no resolver gave a document")
        keys = read_keys(document, signed.did, _profiles())
    except Exception as error:
        cause = printable(str(error) or type(error).__name__)
        return UNVERIFIABLE_KEY, f"{Reason.DID_UNRESOLVABLE}: {signed.did} could not be resolved: {cause}"
    reason, detail, _ = keys.check(signed)
    return RESULTS[reason], f"{reason}: {detail}"


def verify_receipt(receipt: Any, resolve_did: ResolveDid | None = None) -> tuple[bool, str]:
    """True only for VALID. The reason starts with the result."""
    result, reason = verify_receipt_result(receipt, resolve_did)
    return result == VALID, f"{result} - {reason}"
