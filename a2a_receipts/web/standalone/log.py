"""What an evidence file holds of its issuer's log: RFC 9162 proofs."""

from dataclasses import replace
from hashlib import sha256
from typing import Any, NamedTuple

from .basics import Object, Stop, matches, moment, need
from .documents import Trust
from .jsontext import Number, canonical
from .receipts import check_receipt, claims_of, signer_of
from .signatures import from_hex
from .verdicts import Verdict

OTHER_LOG = (
    "a checkpoint that you hold is of another log or issuer. Give one of the bundle's log; "
    "if this agent should have only one log, ask its operator why it has another"
)
LATER_CHECKPOINT = "a checkpoint that you hold counts more entries than the bundle's; ask for a new bundle"
SHORTENED = (
    "the bundle's checkpoint is later than yours, but counts fewer entries, so the log seems to have been shortened. "
    "Keep both files, and ask the agent's operator to explain"
)
REWRITTEN = (
    "the bundle's log does not grow from your checkpoint, so the log was rewritten or the bundle's proof was changed. "
    "Keep both files, and ask the agent's operator to explain"
)
LACKS_PROOF = (
    "the bundle has no consistency proof from your checkpoint; send that checkpoint to the agent's operator, "
    "and ask for a bundle made with `ledger bundle --from`"
)


class Undecided(Stop):
    """The bundle may be honest, but cannot be compared with a held checkpoint."""


class Head(NamedTuple):
    issuer: str
    log_id: str
    size: int
    root: bytes


def has_exactly(value: Any, *names: str) -> bool:
    return type(value) is dict and value.keys() == {*names}


def count_in(value: Any) -> int | None:
    number = float(value.text) if isinstance(value, Number) else -1.0
    return int(number) if 0 <= number <= 2**53 and number.is_integer() else None


def is_proof(proof: Any, count: str, *more: str) -> bool:
    has_members = has_exactly(proof, "path", count, *more) and count_in(proof[count]) is not None
    return has_members and type(proof["path"]) is list and all(matches("[0-9a-f]{64}", each) for each in proof["path"])


def head_of(receipt: Object) -> Head:
    claim = receipt["claims"][0] if len(receipt["claims"]) == 1 else {}
    log_id, size, root = claim.get("log_id"), count_in(claim.get("size")), claim.get("root")
    is_one = claim.get("type") == "ledger.checkpoint" and count_in(claim.get("version")) == 1 and size is not None
    fits = (
        matches("[0-9a-f]{32}", log_id) and matches("[0-9a-f]{64}", root) and receipt["task_id"] == f"ledger:{log_id}"
    )
    need(is_one and fits, "a checkpoint does not have the form of one")
    return Head(receipt["issuer"], str(log_id), size or 0, from_hex(str(root)))


def climb(index: int, last: int, start: bytes, path: list[bytes]) -> tuple[bytes, bytes]:
    """The roots of the tree that ends at `start`, and of the whole. Both are empty if the path has a wrong length."""
    before = after = start
    for sibling in path:
        if not last:
            return b"", b""
        if index % 2 or index == last:
            before, after = (sha256(b"\1" + sibling + each).digest() for each in (before, after))
            while index and not index % 2:
                index, last = index // 2, last // 2
        else:
            after = sha256(b"\1" + after + sibling).digest()
        index, last = index // 2, last // 2
    return (b"", b"") if last else (before, after)


def demand_inclusion(entry: Object, head: Head) -> None:
    receipt, position = entry["receipt"], count_in(entry["position"]) or 0
    leaf, path = sha256(b"\0" + canonical(receipt)).digest(), [*map(from_hex, entry["path"])]
    is_outcome = receipt["issuer"] == head.issuer and len(claims_of(receipt, "a2a.outcome")) == 1
    is_proved = position < head.size and climb(position, head.size - 1, leaf, path)[1] == head.root
    need(is_outcome and is_proved, f"the entry at position {position} is not proved to be in the log")


def grows_from(old: Head, path: list[bytes], head: Head) -> bool:
    if old.size > head.size or (not old.size and old.root != sha256().digest()):
        return False
    if old.size in (0, head.size) or not path:
        return not path and (old.root == head.root if old.size == head.size else not old.size)
    start, *rest = path if old.size & (old.size - 1) else [old.root, *path]
    index, last = old.size - 1, head.size - 1
    while index % 2:
        index, last = index // 2, last // 2
    return climb(index, last, start, rest) == (old.root, head.root)


def was_genuine(found: Verdict) -> bool:
    """The issuer publishes this key, even if revoked or expired, and the policy has nothing against the receipt."""
    is_published = found["reason"] in ("KEY_RESOLVED", "KEY_REVOKED")
    return is_published and all(each["code"] == "KEY_EXPIRED" for each in found["refusals"])


def demand_growth(file: Object, held: Object, head: Head) -> str | None:
    """Gives the reason, if the two cannot be compared."""
    old = head_of(held)
    paths = [each["path"] for each in file["consistency"] if count_in(each["old_size"]) == old.size]
    if (signer_of(held), old.log_id) != head[:2]:
        return OTHER_LOG
    is_later = moment(file["checkpoint"]["issued_at"]) > moment(held["issued_at"])
    need(not (is_later and old.size > head.size), SHORTENED)
    if old.size > head.size or (0 < old.size < head.size and not paths):
        return LATER_CHECKPOINT if old.size > head.size else LACKS_PROOF
    path = [*map(from_hex, paths[0])] if paths else []
    need(grows_from(old, path, head), REWRITTEN)
    return None


def check_log(file: Object, parts: list[Verdict], trust: Trust) -> None:
    """`parts` begins with the entries' verdicts. It gains those on held checkpoints that have no weight."""
    head, held_size = head_of(file["checkpoint"]), 0
    for entry in file["entries"]:
        demand_inclusion(entry, head)
    # One that cannot be compared must not hide another whose proof fails.
    if reasons := [why for held in trust.checkpoints if (why := demand_growth(file, held, head))]:
        raise Undecided("MALFORMED", reasons[0])
    for held in trust.checkpoints:
        if was_genuine(found := check_receipt(held.copy, replace(trust, max_age=None))):  # it is meant to be old
            held_size = max(held_size, head_of(held).size)
        else:
            parts.append(found | {"part": "held checkpoint"})
    for entry, found in zip(file["entries"], parts, strict=False):
        found["in_held_checkpoint"] = (count_in(entry["position"]) or 0) < held_size and was_genuine(found)
