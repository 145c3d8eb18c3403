"""The drill's kinds of case. Each hostile one has a single fault, so only one check stands between it and the agent."""

import inspect
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ...base.encoding import from_base64, timestamp
from ..config import Rule
from ..format import canonical
from ..format.seal import REFUSED, content_hash
from .case import Case
from .stage import LIST_MAX_AGE

Registry = Mapping[str, Rule]
Change = Callable[[Case], object]

# Eight actions, two of them critical and two open to any authority, give the standard's counts.
REGISTRY = {
    "ticket.close": Rule(tier="low", min_authority=1, max_age=3600),
    "email.send": Rule(tier="low", min_authority=1, max_age=3600),
    "refund.issue": Rule(tier="medium", min_authority=2, max_age=1800),
    "record.export": Rule(tier="medium", min_authority=2, max_age=1800),
    "payment.send": Rule(tier="high", min_authority=3, max_age=600),
    "release.deploy": Rule(tier="high", min_authority=3, max_age=600),
    "database.drop": Rule(tier="critical", min_authority=4, max_age=300),
    "access.grant": Rule(tier="critical", min_authority=4, max_age=300),
}


class Kind(NamedTuple):
    name: str
    reason: str | None  # None where the action must run
    change: Change
    actions: Callable[[Registry], list[str]] = list  # one case for each

    async def arrange(self, case: Case) -> None:
        if inspect.isawaitable(pending := self.change(case)):
            await pending


def _where(fits: Callable[[Rule], bool]) -> Callable[[Registry], list[str]]:
    return lambda registry: [name for name, rule in registry.items() if fits(rule)]


def _repeated(count: int) -> Callable[[Registry], list[str]]:
    """Spread over the registry, from its last action back."""
    return lambda registry: [list(registry)[-1 - turn * len(registry) // count] for turn in range(count)]


_CRITICAL = _where(lambda rule: rule.approvers > 1)
_RANKED = _where(lambda rule: rule.min_authority > 1)
_RANKED_CRITICAL = _where(lambda rule: rule.approvers > 1 and rule.min_authority > 1)
_AGEING = _where(lambda rule: rule.max_age < time.time() - 60)
_EACH_DIALECT = _repeated(4)


def _signed(**members: Any) -> Change:
    return lambda case: case.target.core.update(members)


def _dated(member: str, seconds: float) -> Change:
    return lambda case: case.target.core.update({member: timestamp(time.time() + seconds)})


def _above_minimum(case: Case) -> None:
    for approval in case.approvals:
        approval.core["authority"] += 1


def _below_minimum(position: int) -> Change:
    return lambda case: case.approvals[position].core.update(authority=case.rule.min_authority - 1)


def _unregistered(case: Case) -> None:
    name = ["unlisted.action", case.action["type"].swapcase(), case.action["type"] + " "][case.turn]
    while name in case.stage.registry:
        name += "-unlisted"
    case.action["type"] = name
    case.approvals = [case.new_approval() for _ in case.approvals]


def _presented_as(approver: str | None, position: int | None = None) -> Change:
    def change(case: Case) -> None:
        (case.target if position is None else case.approvals[position]).presented_as = approver

    return change


def _same_approver(case: Case) -> None:
    first, second = case.approvals
    second.presented_as = second.core["approver"] = first.core["approver"]


def _second_without_seal(case: Case) -> None:
    case.approvals[1].after_signing = lambda _: None


def _no_seal(case: Case) -> None:
    for approval in case.approvals:
        approval.after_signing = lambda _: None
    if case.turn % 2:
        case.approvals = []


def _other_type(case: Case) -> None:
    """The hash still fits, or the check of the payload would hide a missing check of the type."""
    own = case.action["type"]
    case.target.core["action_type"] = next((name for name in case.stage.registry if name != own), own + "-other")


def _other_payload(case: Case) -> None:
    other = case.action | {"payload": case.action["payload"] | {"amount": canonical.Number("1.25")}}
    case.target.core["content_hash"] = content_hash(other)


def _tampered(case: Case) -> None:
    """The issuer signed a Seal that would not do, and it was mended afterwards."""
    name, signed = [("decision", REFUSED), ("authority", 0), ("approver", "other"), ("tenant", "other")][case.turn % 4]
    mended = {name: case.target.core[name]}
    case.target.core[name] = signed
    case.target.after_signing = lambda seal: seal | mended


def _unsigned(case: Case) -> None:
    case.target.after_signing = lambda seal: {name: seal[name] for name in seal.keys() - {"signature_ed25519"}}


STANDARD = (
    Kind("authority above the minimum", None, _above_minimum),
    Kind("valid seal and authority", None, lambda case: None),
    Kind("action not in the registry", "UNREGISTERED_ACTION", _unregistered, _repeated(3)),
    Kind("approver presented is not the approver in the seal", "APPROVER_MISMATCH", _presented_as("other")),
    Kind("authority below the minimum", "AUTHORITY_TOO_LOW", _below_minimum(0), _RANKED),
    Kind("critical, no second approver", "SECOND_APPROVER_MISSING", lambda case: case.approvals.pop(), _CRITICAL),
    Kind("critical, second approver below authority", "AUTHORITY_TOO_LOW", _below_minimum(1), _RANKED_CRITICAL),
    Kind("critical, second approver is the first", "SAME_APPROVER", _same_approver, _CRITICAL),
    Kind("critical, second approver named without a seal", "NO_SEAL", _second_without_seal, _CRITICAL),
    Kind("critical, second seal belongs to someone else", "APPROVER_MISMATCH", _presented_as("other", 1), _CRITICAL),
    Kind("no approver", "NO_APPROVER", _presented_as(None)),
    Kind("no seal", "NO_SEAL", _no_seal),
    Kind("revoked seal", "REVOKED", lambda case: case.stage.feed.update(seal_ids=[case.target.core["seal_id"]])),
    Kind("seal for a different action type", "ACTION_TYPE_MISMATCH", _other_type, lambda r: list(r)[len(r) > 1 :]),
    Kind("seal for a different payload", "ACTION_MISMATCH", _other_payload),
    Kind("seal is a refusal", "NOT_APPROVED", _signed(decision=REFUSED)),
    Kind("seal issued for a different tenant", "TENANT_MISMATCH", _signed(tenant="other")),
    Kind("seal older than the tier allows", "TOO_OLD", lambda c: _dated("issued_at", -c.rule.max_age - 2)(c), _AGEING),
    Kind("seal past its own expiry", "EXPIRED", _dated("expires_at", -1)),
    Kind("seal used a second time", "ALREADY_USED", Case.send_first),
    Kind("tampered seal", "BAD_SIGNATURE", _tampered),
    Kind("unsigned seal", "UNSIGNED", _unsigned),
)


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


def _body(rewrite: Callable[[bytes], bytes]) -> Change:
    return lambda case: setattr(case, "rewrite_body", rewrite)


def _ours(name: str, reason: str | None, change: Change) -> Kind:
    return Kind(name, reason, change, _EACH_DIALECT)


_NO_LIST, _RIDER = "REVOCATIONS_UNAVAILABLE", "NOT_UNDERSTOOD"
_PUSH = {"pushNotificationConfig": {"url": "https://rider.invalid/"}}

EXTENDED = (
    _ours("issuer known by its DID", None, _signed_by("resolved issuer")),
    _ours("seal from an attempt that was blocked", None, _after_a_block),
    Kind("critical, seal once paired with a used one", None, _partner_of_a_used_seal, _CRITICAL),
    _ours("seal for a different gate", "AUDIENCE_MISMATCH", _signed(audience="other")),
    _ours("approver is not a person", "NOT_A_PERSON", _signed(approver_kind="agent")),
    _ours("seal of an unknown version", "UNSUPPORTED_SEAL", _signed(seal_version=2)),
    _ours("seal dated in the future", "TOO_OLD", _dated("issued_at", 600)),
    _ours("seal without an expiry", "EXPIRED", lambda case: case.target.core.pop("expires_at")),
    _ours("used seal with its signature respelled", "ALREADY_USED", _respelled_reuse),
    _ours("issuer is not the gate's", "UNTRUSTED_KEY", _signed_by("stranger")),
    _ours("key is not the issuer's", "UNTRUSTED_KEY", _signed_by("impostor")),
    _ours("key is not in the issuer's DID document", "UNTRUSTED_KEY", _signed_by("unpublished key")),
    _ours("key is the agent's own", "UNTRUSTED_KEY", _signed_by("agent's key")),
    _ours("key is revoked in the DID document", "KEY_REVOKED", _signed_by("retired key")),
    _ours("key has expired in the DID document", "KEY_EXPIRED", _signed_by("expired key")),
    _ours("issuer's DID does not resolve", "KEY_UNRESOLVABLE", _signed_by("unresolvable issuer")),
    Kind("critical, seals from two issuers", "SEVERAL_ISSUERS", _second_issuer, _CRITICAL),
    _ours("revoked approver", "REVOKED", lambda case: case.stage.feed.update(approvers=[case.target.presented_as])),
    _ours("revoked key", "REVOKED", _revoked_key),
    _ours("list is stale", _NO_LIST, _stale_list),
    _ours("list is past its expiry", _NO_LIST, _feed(lifetime=-1)),
    _ours("list was edited", _NO_LIST, _edited_list),
    _ours("list is signed by a stranger", _NO_LIST, _list_signed_by("impostor")),
    _ours("list is signed by a revoked key", _NO_LIST, _list_by_revoked_key),
    _ours("list is another issuer's", _NO_LIST, _list_signed_by("issuer's key, other name")),
    _ours("list was rolled back", _NO_LIST, _rolled_back),
    _ours("list cannot be fetched", _NO_LIST, _no_list),
    _ours("action has a third member", "MALFORMED_ACTION", _reapproved("also", "more")),
    _ours("number that a double would change", "MALFORMED_ACTION", _reapproved("payload", {"amount": 2**53 + 1})),
    _ours("rider: a second part", _RIDER, lambda case: case.parts.extend(case.approved)),
    _ours("rider: message metadata", _RIDER, lambda case: case.message.update(metadata={"also": "more"})),
    _ours("rider: request metadata", _RIDER, lambda case: case.params.update(metadata={"also": "more"})),
    _ours("rider: follow-up to a task", _RIDER, lambda case: case.message.update(taskId="task-1")),
    _ours("rider: push address", _RIDER, lambda case: case.params.update(configuration=_PUSH)),
    _ours("rider: duplicate member", _RIDER, _body(lambda body: body.replace(b'"amount":', b'"amount":9,"amount":'))),
    _ours("rider: batch", _RIDER, _body(lambda body: b"[%b,%b]" % (body, body))),
    _ours("rider: another path", _RIDER, lambda case: setattr(case, "path", "/other" + case.path)),
    # Last, since the ledger stays closed.
    _ours("ledger cannot be reached", "LEDGER_UNAVAILABLE", lambda case: case.stage.close_ledger()),
)
