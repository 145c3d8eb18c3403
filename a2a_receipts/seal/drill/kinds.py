"""The drill's kinds of case: the standard's, and our own, which `--extended` adds."""

import time
from typing import Any

from ...base.encoding import from_base64
from .case import Case
from .stage import LIST_MAX_AGE
from .standard_kinds import CRITICAL, REGISTRY, RIDER, STANDARD, Change, Kind, dated, ours, signed_with, with_body
from .unsealed_kinds import UNSEALED
from .waiting_kinds import WAITING

__all__ = ["EXTENDED", "REGISTRY", "STANDARD"]


def _signed_by(role: str) -> Change:
    def change(case: Case) -> None:
        for approval in case.approvals:
            approval.signer = case.stage.cast[role]
            approval.core["issuer"] = approval.signer.did

    return change


def _second_issuer(case: Case) -> None:
    second = case.approvals[1]
    second.signer = case.stage.cast["resolved issuer"]
    second.core["issuer"] = second.signer.did


def _feed(**settings: Any) -> Change:
    return lambda case: case.stage.feed.update(settings)


def _list_signed_by(role: str) -> Change:
    return lambda case: case.stage.feed.update(identity=case.stage.cast[role])


def _revoked_key(case: Case) -> None:
    case.target.signer = case.stage.cast["stolen key"]
    case.stage.feed["keys"] = [case.target.signer.signing_key().signer.public_key]


async def _list_by_revoked_key(case: Case) -> None:
    thief = case.stage.cast["stolen key"]
    case.stage.feed["keys"] = [thief.signing_key().signer.public_key]
    await _with_new_seals(case)
    case.stage.reset_feed()
    case.stage.feed["identity"] = thief


async def _rolled_back(case: Case) -> None:
    await _with_new_seals(case)
    case.stage.feed["sequence"] -= 1


async def _with_new_seals(case: Case) -> None:
    await case.send_first()
    case.approvals = [case.new_approval() for _ in case.approvals]


def _stale_list(case: Case) -> None:
    case.stage.feed.update(issued_at=time.time() - 2 * LIST_MAX_AGE, lifetime=4 * LIST_MAX_AGE)


def _edited_list(case: Case) -> None:
    seal_id = case.target.core["seal_id"]
    case.stage.feed["seal_ids"] = [seal_id]
    case.stage.serve_list = lambda signed: signed.replace(seal_id.encode(), b"other")


def _no_list(case: Case) -> None:
    case.stage.serve_list = lambda _: None


async def _respelled_reuse(case: Case) -> None:
    await case.send_first()
    for approval in case.approvals:
        approval.after_signing = lambda seal: seal | {"signature_ed25519": from_base64(seal["signature_ed25519"]).hex()}


async def _after_a_block(case: Case) -> None:
    case.stage.feed["approvers"] = [case.target.core["approver"]]
    await case.send_first("REVOKED")
    case.stage.reset_feed()


async def _partner_of_a_used_seal(case: Case) -> None:
    await case.send_first()
    case.approvals[case.turn % 2] = case.new_approval()
    await case.send_first("ALREADY_USED")
    case.approvals[1 - case.turn % 2] = case.new_approval()


def _reapproved(member: str, value: Any) -> Change:
    def change(case: Case) -> None:
        case.action[member] = value
        case.approvals = [case.new_approval() for _ in case.approvals]

    return change


_NO_LIST = "REVOCATIONS_UNAVAILABLE"
_PUSH = {"pushNotificationConfig": {"url": "https://rider.invalid/"}}

EXTENDED = (
    ours("issuer known by its DID", None, _signed_by("resolved issuer")),
    ours("seal from an attempt that was blocked", None, _after_a_block),
    Kind("critical, seal once paired with a used one", None, _partner_of_a_used_seal, CRITICAL),
    ours("seal for a different gate", "AUDIENCE_MISMATCH", signed_with(audience="other")),
    ours("approver is not a person", "NOT_A_PERSON", signed_with(approver_kind="agent")),
    ours("seal of an unknown version", "UNSUPPORTED_SEAL", signed_with(seal_version=2)),
    ours("seal dated in the future", "TOO_OLD", dated("issued_at", 600)),
    ours("seal without an expiry", "EXPIRED", lambda case: case.target.core.pop("expires_at")),
    ours("used seal with its signature respelled", "ALREADY_USED", _respelled_reuse),
    ours("issuer is not the gate's", "UNTRUSTED_KEY", _signed_by("stranger")),
    ours("key is not the issuer's", "UNTRUSTED_KEY", _signed_by("impostor")),
    ours("key is not in the issuer's DID document", "UNTRUSTED_KEY", _signed_by("unpublished key")),
    ours("key is the agent's own", "UNTRUSTED_KEY", _signed_by("agent's key")),
    ours("key is revoked in the DID document", "KEY_REVOKED", _signed_by("retired key")),
    ours("key has expired in the DID document", "KEY_EXPIRED", _signed_by("expired key")),
    ours("issuer's DID does not resolve", "KEY_UNRESOLVABLE", _signed_by("unresolvable issuer")),
    Kind("critical, seals from two issuers", "SEVERAL_ISSUERS", _second_issuer, CRITICAL),
    ours("revoked approver", "REVOKED", lambda case: case.stage.feed.update(approvers=[case.target.presented_as])),
    ours("revoked key", "REVOKED", _revoked_key),
    ours("list is stale", _NO_LIST, _stale_list),
    ours("list is past its expiry", _NO_LIST, _feed(lifetime=-1)),
    ours("list was edited", _NO_LIST, _edited_list),
    ours("list is signed by a stranger", _NO_LIST, _list_signed_by("impostor")),
    ours("list is signed by a revoked key", _NO_LIST, _list_by_revoked_key),
    ours("list is another issuer's", _NO_LIST, _list_signed_by("issuer's key, other name")),
    ours("list was rolled back", _NO_LIST, _rolled_back),
    ours("list cannot be fetched", _NO_LIST, _no_list),
    ours("action has a third member", "MALFORMED_ACTION", _reapproved("also", "more")),
    ours("number that a double would change", "MALFORMED_ACTION", _reapproved("payload", {"amount": 2**53 + 1})),
    ours("rider: a second part", RIDER, lambda case: case.parts.extend(case.approved)),
    ours("rider: message metadata", RIDER, lambda case: case.message.update(metadata={"also": "more"})),
    ours("rider: request metadata", RIDER, lambda case: case.params.update(metadata={"also": "more"})),
    ours("rider: follow-up to a task", RIDER, lambda case: case.message.update(taskId="task-1")),
    ours("rider: push address", RIDER, lambda case: case.params.update(configuration=_PUSH)),
    ours("rider: duplicate member", RIDER, with_body(lambda body: body.replace(b'"amount":', b'"amount":9,"amount":'))),
    ours("rider: batch", RIDER, with_body(lambda body: b"[%b,%b]" % (body, body))),
    ours("rider: another path", RIDER, lambda case: setattr(case, "path", "/other" + case.path)),
    *UNSEALED,
    *WAITING,
    # Last, since the ledger stays closed.
    ours("ledger cannot be reached", "LEDGER_UNAVAILABLE", lambda case: case.stage.close_ledger()),
)
