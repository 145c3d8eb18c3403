"""The claims that we put in receipts, and the rule for an agent's own."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any

from ..base.errors import ConfigError
from ..base.limits import Limits
from .canonical import canonical
from .receipt import SHA256_HEX, Receipt

OUTCOME = "a2a.outcome"
REQUEST = "a2a.request"
UPSTREAM = "a2a.upstream"
SUPERSEDES = "a2a.supersedes"
SEAL = "a2a.seal"
RULES = "a2a.rules"
MESSAGES = "a2a.messages"
DETAILS = "a2a.details"
MESSAGE_REPLY = "a2a.message"
PAUSE = "a2a.pause"
PROGRESS = "a2a.progress"
SUPPLEMENTS = "a2a.supplements"
CALLER = "a2a.caller"  # an agent's, which cites a caller's signature
ASKS = "a2a.asks"  # the one claim of that signature
ACKNOWLEDGES = "a2a.acknowledges"
# A receipt for a reply has exactly one of these, which tells the kind of reply.
STATEMENTS = {OUTCOME: "task", MESSAGE_REPLY: "message", PAUSE: "pause", PROGRESS: "progress"}
ABOUT_THE_REPLY = (OUTCOME, RULES, MESSAGES, DETAILS)
RESERVED = ("a2a.", "ledger.")


Claim = dict[str, Any]


def claim(kind: str, detail: str, evidence_sha256: str) -> Claim:
    return {"type": kind, "detail": detail, "evidence_sha256": evidence_sha256}


def own_claim(given: Any) -> Claim:
    """Checks a claim that an agent makes for itself, and returns a copy."""
    if not (isinstance(given, dict) and isinstance(given.get("type"), str) and isinstance(given.get("detail"), str)):
        raise ConfigError("a claim needs a type and a detail, both strings")
    if given["type"].startswith(RESERVED):
        raise ConfigError("claim types that start with 'a2a.' or 'ledger.' are reserved")
    if "evidence_sha256" in given:
        evidence = given["evidence_sha256"]
        if not (isinstance(evidence, str) and SHA256_HEX.fullmatch(evidence)):
            raise ConfigError("evidence_sha256 must be 64 lowercase hex digits")
    if len(canonical(given)) > Limits.own_claim_bytes:
        raise ConfigError(f"a claim holds hashes, not content, and may take {Limits.own_claim_bytes} bytes at most")
    return deepcopy(given)


def claims_of(receipt: Receipt, kind: str) -> list[Claim]:
    return [each for each in receipt["claims"] if each.get("type") == kind]


def request_digests(claims: Iterable[Claim]) -> list[str]:
    return [str(each.get("evidence_sha256")) for each in claims if each.get("type") == REQUEST]


def merge(earlier: Iterable[Claim], later: Iterable[Claim], cap: int) -> list[Claim]:
    """Joins claims without repeats, keeping `cap` of each reserved type and `cap` of the agent's own.

    Past the cap the newest takes the last place, so the first request and the one that ended the task both stay.
    """
    groups: dict[str, list[Claim]] = {}
    for each in (*earlier, *later):
        group = groups.setdefault(each["type"] if each["type"].startswith(RESERVED) else "", [])
        if each not in group:
            del group[cap - 1 :]
            group.append(each)
    return [each for group in groups.values() for each in group]
