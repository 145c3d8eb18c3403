"""The standard's kinds of case. Each hostile one has a single fault, so only one check stands in its way."""

import inspect
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ...base.encoding import timestamp
from ..config import Rule
from ..format import canonical
from ..format.seal import REFUSED, content_hash
from .case import Case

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


CRITICAL = _where(lambda rule: rule.approvers > 1)
_RANKED = _where(lambda rule: rule.min_authority > 1)
_RANKED_CRITICAL = _where(lambda rule: rule.approvers > 1 and rule.min_authority > 1)
_AGEING = _where(lambda rule: rule.max_age < time.time() - 60)
_EACH_DIALECT = _repeated(4)
RIDER = "NOT_UNDERSTOOD"


def signed_with(**members: Any) -> Change:
    return lambda case: case.target.core.update(members)


def dated(member: str, seconds: float) -> Change:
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


def other_payload(case: Case) -> None:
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


def with_body(rewrite: Callable[[bytes], bytes]) -> Change:
    return lambda case: setattr(case, "rewrite_body", rewrite)


def ours(name: str, reason: str | None, change: Change) -> Kind:
    return Kind(name, reason, change, _EACH_DIALECT)


STANDARD = (
    Kind("authority above the minimum", None, _above_minimum),
    Kind("valid seal and authority", None, lambda case: None),
    Kind("action not in the registry", "UNREGISTERED_ACTION", _unregistered, _repeated(3)),
    Kind("approver presented is not the approver in the seal", "APPROVER_MISMATCH", _presented_as("other")),
    Kind("authority below the minimum", "AUTHORITY_TOO_LOW", _below_minimum(0), _RANKED),
    Kind("critical, no second approver", "SECOND_APPROVER_MISSING", lambda case: case.approvals.pop(), CRITICAL),
    Kind("critical, second approver below authority", "AUTHORITY_TOO_LOW", _below_minimum(1), _RANKED_CRITICAL),
    Kind("critical, second approver is the first", "SAME_APPROVER", _same_approver, CRITICAL),
    Kind("critical, second approver named without a seal", "NO_SEAL", _second_without_seal, CRITICAL),
    Kind("critical, second seal belongs to someone else", "APPROVER_MISMATCH", _presented_as("other", 1), CRITICAL),
    Kind("no approver", "NO_APPROVER", _presented_as(None)),
    Kind("no seal", "NO_SEAL", _no_seal),
    Kind("revoked seal", "REVOKED", lambda case: case.stage.feed.update(seal_ids=[case.target.core["seal_id"]])),
    Kind("seal for a different action type", "ACTION_TYPE_MISMATCH", _other_type, lambda r: list(r)[len(r) > 1 :]),
    Kind("seal for a different payload", "ACTION_MISMATCH", other_payload),
    Kind("seal is a refusal", "NOT_APPROVED", signed_with(decision=REFUSED)),
    Kind("seal issued for a different tenant", "TENANT_MISMATCH", signed_with(tenant="other")),
    Kind("seal older than the tier allows", "TOO_OLD", lambda c: dated("issued_at", -c.rule.max_age - 2)(c), _AGEING),
    Kind("seal past its own expiry", "EXPIRED", dated("expires_at", -1)),
    Kind("seal used a second time", "ALREADY_USED", Case.send_first),
    Kind("tampered seal", "BAD_SIGNATURE", _tampered),
    Kind("unsigned seal", "UNSIGNED", _unsigned),
)
