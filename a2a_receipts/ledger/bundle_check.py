"""Checks what an evidence file holds of a log: its checkpoint, its entries' proofs, and its growth."""

from collections.abc import Sequence
from typing import Any

from ..base.encoding import from_timestamp
from ..base.errors import Malformed
from ..format.canonical import canonical
from ..format.claims import OUTCOME, claims_of
from ..format.receipt import SHA256_HEX, Receipt
from . import merkle
from .checkpoint import read_checkpoint
from .held import Held
from .protocol import Head

_ASK_WHY = "Keep both files, and ask the agent's operator to explain"


class NeedsProof(Malformed):
    """The bundle may be honest, but cannot be compared with a held checkpoint."""


class OtherLog(Malformed):
    """A held checkpoint says nothing about this bundle's log."""


def check_shape(bundle: dict[str, Any]) -> None:
    if not all(_is_proof(each, "position", "receipt") for each in bundle["entries"]):
        raise Malformed("each entry must be exactly a receipt, its position and its inclusion path")
    if not all(_is_proof(each, "old_size") for each in bundle["consistency"]):
        raise Malformed("each consistency proof must be exactly an old_size and a path")


def check_proofs(bundle: dict[str, Any], held: Sequence[Held]) -> None:
    """For a bundle in which every signature holds. Raises Malformed."""
    head, issuer = read_checkpoint(bundle["checkpoint"]), bundle["checkpoint"]["issuer"]
    for number, entry in enumerate(bundle["entries"], 1):
        _check_entry(entry, f"entry {number}", head, issuer)
    undecided: list[Malformed] = []  # these must not hide a proof that fails
    for each in held:
        try:
            _check_growth(bundle, each, head, issuer)
        except (NeedsProof, OtherLog) as error:
            undecided.append(error)
    if undecided:
        raise undecided[0]


def _is_count(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value <= 2**53 and value == int(value)


def _is_proof(value: Any, count: str, *more: str) -> bool:
    if type(value) is not dict or value.keys() != {"path", count, *more} or type(value["path"]) is not list:
        return False
    return _is_count(value[count]) and all(type(each) is str and SHA256_HEX.fullmatch(each) for each in value["path"])


def _path(proof: dict[str, Any]) -> list[bytes]:
    return [bytes.fromhex(each) for each in proof["path"]]


def _check_entry(entry: dict[str, Any], name: str, head: Head, issuer: str) -> None:
    receipt = entry["receipt"]
    if receipt["issuer"] != issuer:
        raise Malformed(f"{name} and the checkpoint are from different issuers")
    if len(claims_of(receipt, OUTCOME)) != 1:
        raise Malformed(f"{name} is not a receipt for a task's outcome")
    leaf = merkle.leaf_hash(canonical(receipt))
    if not merkle.check_inclusion(leaf, int(entry["position"]), head.size, head.root, _path(entry)):
        raise Malformed(f"the inclusion proof of {name} does not lead to the checkpoint's root")


def _check_growth(bundle: dict[str, Any], held: Held, head: Head, issuer: str) -> None:
    old = held.head
    if (old.log_id, held.issuer) != (head.log_id, issuer):
        raise OtherLog(
            f"{held.name} is a checkpoint of another log or issuer. Give one of the bundle's log, {head.log_id}; "
            "if this agent should have only one log, ask its operator why it has another"
        )
    if old.size > head.size and _is_later(bundle["checkpoint"], held.receipt):
        raise Malformed(
            f"the bundle's checkpoint is later than {held.name}, but counts fewer entries, "
            f"so the log seems to have been shortened. {_ASK_WHY}"
        )
    if old.size > head.size:
        raise NeedsProof(f"{held.name} counts more entries than the bundle's checkpoint; ask for a new bundle")
    paths = [_path(each) for each in bundle["consistency"] if each["old_size"] == old.size]
    if not paths and 0 < old.size < head.size:
        raise NeedsProof(
            f"the bundle has no consistency proof from {held.name}; send that checkpoint to the agent's operator, "
            "and ask for a bundle made with `ledger bundle --from`"
        )
    if not merkle.check_consistency(old.size, old.root, head.size, head.root, paths[0] if paths else []):
        raise Malformed(
            f"the bundle's log does not grow from {held.name}, "
            f"so the log was rewritten or the bundle's proof was changed. {_ASK_WHY}"
        )


def _is_later(checkpoint: Receipt, other: Receipt) -> bool:
    try:
        return from_timestamp(checkpoint["issued_at"]) > from_timestamp(other["issued_at"])
    except ValueError:  # a receipt may name a day that does not exist
        return False
