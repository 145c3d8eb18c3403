"""What a gate demands of each Seal and of the Seals together, before it asks anyone else. Pure."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ...base.limits import Limits
from ..config import Rule
from ..format.canonical import whole_number
from ..format.keys import signature_holds
from ..format.seal import APPROVED, PERSON, VERSION, Blocked, Seal, read_seal

Presented = list[tuple[Seal, str]]  # each with its approver

# A Seal dated further ahead than this would outlive its tier's maximum age.
_CLOCK_SKEW_SECONDS = 60


class Attempt(NamedTuple):
    """What is about to run, and where. Nothing in it is the caller's word but the action itself."""

    action_type: str
    content_hash: str
    rule: Rule
    tenant: str
    audience: str
    now: float


class Check(NamedTuple):
    failure: str
    holds: Callable[[Seal, str, Attempt], bool]  # takes the Seal, the approver presented with it, and the attempt


def _age_fits(seal: Seal, attempt: Attempt) -> bool:
    issued_at = seal.time("issued_at")
    return issued_at is not None and -_CLOCK_SKEW_SECONDS <= attempt.now - issued_at <= attempt.rule.max_age


# These need no trust in the key, and so come before it is looked up.
INTEGRITY = {
    "BAD_SIGNATURE": Check(
        "the signature does not fit the Seal",
        lambda seal, _, __: signature_holds(seal.public_key, seal.core, seal.signature),
    ),
    "ACTION_TYPE_MISMATCH": Check(
        "the Seal is for another type of action",
        lambda seal, _, attempt: seal.text("action_type") == attempt.action_type,
    ),
    "ACTION_MISMATCH": Check(
        "this is not the action that was decided on",
        lambda seal, _, attempt: seal.text("content_hash") == attempt.content_hash,
    ),
}

TERMS = {
    "UNSUPPORTED_SEAL": Check(
        f"the Seal is not of version {VERSION}, or has no seal_id",
        lambda seal, _, __: whole_number(seal.members.get("seal_version")) == VERSION and bool(seal.text("seal_id")),
    ),
    "NOT_APPROVED": Check("the Seal is not an approval", lambda seal, _, __: seal.text("decision") == APPROVED),
    "NOT_A_PERSON": Check("the approver is not a person", lambda seal, _, __: seal.text("approver_kind") == PERSON),
    "APPROVER_MISMATCH": Check(
        "the approver presented is not the one in the Seal",
        lambda seal, presented, _: seal.text("approver") == presented,
    ),
    "TENANT_MISMATCH": Check(
        "the Seal is for another tenant", lambda seal, _, attempt: seal.text("tenant") == attempt.tenant
    ),
    "AUDIENCE_MISMATCH": Check(
        "the Seal is for another gate", lambda seal, _, attempt: seal.text("audience") == attempt.audience
    ),
    "AUTHORITY_TOO_LOW": Check(
        "the approver's authority is below this action's minimum",
        lambda seal, _, attempt: (whole_number(seal.members.get("authority")) or 0) >= attempt.rule.min_authority,
    ),
    "EXPIRED": Check(
        "the Seal is past its expiry", lambda seal, _, attempt: attempt.now < (seal.time("expires_at") or 0)
    ),
    "TOO_OLD": Check("the Seal is older than this action allows", lambda seal, _, attempt: _age_fits(seal, attempt)),
}

# Two issuers could each know the same person by another reference, so approvers are told apart within one issuer.
TOGETHER: dict[str, tuple[str, Callable[[list[Seal], Rule], bool]]] = {
    "SECOND_APPROVER_MISSING": (
        "a critical action needs two approvers",
        lambda seals, rule: len(seals) >= rule.approvers,
    ),
    "SAME_APPROVER": (
        "the Seals are from the same approver",
        lambda seals, _: len({seal.text("approver") for seal in seals}) == len(seals),
    ),
    "SEVERAL_ISSUERS": (
        "the Seals must come from one issuer",
        lambda seals, _: len({seal.text("issuer") for seal in seals}) <= 1,
    ),
}


def read_seals(entries: Any) -> Presented:
    """Step 2."""
    if not entries:
        raise Blocked("NO_SEAL", "this action needs a person's Seal")
    if not (isinstance(entries, list) and len(entries) <= Limits.seals_per_action):
        raise Blocked("MALFORMED", f"the Seals must be a list of at most {Limits.seals_per_action}")
    presented = []
    for entry in entries:
        if not (isinstance(entry, dict) and entry.keys() <= {"approver", "seal"}):
            raise Blocked("MALFORMED", "each entry holds an approver and a seal, and nothing else")
        if not entry.get("seal"):
            raise Blocked("NO_SEAL", "an approver is named without a Seal")
        if not (isinstance(entry.get("approver"), str) and entry["approver"]):
            raise Blocked("NO_APPROVER", "a Seal is presented without its approver")
        if not isinstance(entry["seal"], str):
            raise Blocked("MALFORMED", "a Seal travels as JSON text, since protobuf would respell its numbers")
        presented.append((read_seal(entry["seal"]), entry["approver"]))
    return presented


def demand(table: dict[str, Check], presented: Presented, attempt: Attempt) -> None:
    for code, (failure, holds) in table.items():
        if not all(holds(seal, approver, attempt) for seal, approver in presented):
            raise Blocked(code, failure)
