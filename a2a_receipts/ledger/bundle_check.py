"""Checks an evidence bundle. Nothing in it is accepted unless all of these hold:

1. It has exactly the members of its version, and at least one entry for its task
2. Its checkpoint is accepted, and is a checkpoint
3. Each entry is a task's receipt from the checkpoint's issuer, and its path leads to the checkpoint's root
4. Every other receipt is cited, at whatever remove, by an entry for the task
5. The checkpoint grows from each one that the auditor holds
6. Each receipt is accepted
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..base import plugins
from ..base.encoding import printable
from ..base.errors import Malformed
from ..base.limits import Limits
from ..format.canonical import canonical
from ..format.claims import OUTCOME, claims_of
from ..format.receipt import SHA256_HEX, Receipt
from ..format.results import Reason
from ..verify.chain import Cited, cited_by
from ..verify.trust import Trust
from ..verify.verdict import RefusalCode, Verdict
from ..verify.verifier import Verifier
from . import merkle
from .bundle import BUNDLE, VERSION
from .checkpoint import read_checkpoint
from .held import Held, verify_held, was_genuine
from .lineage import name_of
from .protocol import Head

OWN_DOCUMENTS = "the bundle's own documents"

_MEMBERS = {"format": str, "task_id": str, "checkpoint": dict, "did_documents": dict}
_MEMBERS |= {"entries": list, "upstream": list, "consistency": list}
_COMPLETENESS = "whether the log holds other receipts for this task"
_HISTORY = "whether the log was rewritten: that takes a checkpoint held beforehand (--checkpoint)"
_LINKS = "cited receipts that the bundle lacks (--tree shows them)"
_KEYS = "whether the bundle's own DID documents are genuine and current"


class Part(NamedTuple):
    role: str  # bundle, checkpoint, entry, upstream or held checkpoint
    verdict: Verdict
    in_held_checkpoint: bool | None = None  # for entries


class BundleRules(NamedTuple):
    trust: Trust  # with its documents already read
    own_documents: bool = False
    held: Sequence[Held] = ()

    @property
    def online(self) -> bool:
        trust = self.trust
        return bool(trust.resolvers or trust.allow_hosts or trust.ca_file or trust.outbound_proxy)


def is_bundle(value: Any) -> bool:
    return type(value) is dict and value.get("format") == BUNDLE


async def check_bundle(bundle: dict[str, Any], verifier: Verifier, rules: BundleRules) -> list[Part]:
    try:
        _check_shape(bundle)
    except Malformed as error:
        return [Part("bundle", Verdict(Reason.MALFORMED, str(error)))]
    verifier = _offline(verifier, rules, bundle["did_documents"])
    parts = [Part("checkpoint", await verifier.verify_value(bundle["checkpoint"]))]
    parts += [Part("entry", await verifier.verify_value(each["receipt"]), False) for each in bundle["entries"]]
    parts += [Part("upstream", await verifier.verify_value(each)) for each in bundle["upstream"]]
    if any(part.verdict.receipt is None for part in parts):  # not even a signature holds, so nothing can be read
        return _all_or_nothing(parts, [])
    held_size, notes = 0, [_COMPLETENESS, *([] if rules.held else [_HISTORY])]
    try:
        head, issuer = read_checkpoint(bundle["checkpoint"]), bundle["checkpoint"]["issuer"]  # Step 2
        for number, entry in enumerate(bundle["entries"], 1):
            _check_entry(entry, f"entry {number}", head, issuer)
        notes += [_LINKS] if _check_links(bundle) else []
        for held in rules.held:
            _check_growth(bundle, held, head, issuer)
            verdict = await verify_held(verifier, held)
            if was_genuine(verdict):
                held_size = max(held_size, held.head.size)
            else:
                parts.append(Part("held checkpoint", verdict))
    except Malformed as error:
        return _all_or_nothing([Part("bundle", Verdict(Reason.MALFORMED, str(error))), *parts], [])
    for place, entry in enumerate(bundle["entries"], 1):
        inside = entry["position"] < held_size and was_genuine(parts[place].verdict)
        parts[place] = parts[place]._replace(in_held_checkpoint=inside)
    notes += [_KEYS] if any(part.verdict.key_source == OWN_DOCUMENTS for part in parts) else []
    return _all_or_nothing(parts, notes)


def _all_or_nothing(parts: list[Part], notes: list[str]) -> list[Part]:  # Step 6
    """A script that reads one line's `accepted` must not miss a fault in another."""
    whole = all(part.verdict for part in parts)
    for part in parts:
        part.verdict.not_checked += tuple(notes)
    return [
        part._replace(
            verdict=part.verdict.refused(RefusalCode.BUNDLE_NOT_ACCEPTED, "another part of the bundle does not hold")
        )
        if part.verdict and not whole
        else part
        for part in parts
    ]


def _offline(verifier: Verifier, rules: BundleRules, documents: dict[str, Any]) -> Verifier:
    pinned: Any = rules.trust.did_documents
    if rules.online or (pinned is not None and not rules.own_documents):
        return verifier
    make = plugins.load("resolvers", "map")
    # A did:key or did:jwk is its own document, so those resolvers come before anything that the bundle says.
    resolvers: list[Any] = [make(pinned or {}), "key", "jwk"]
    if rules.own_documents:
        resolvers.append(make({did: each for did, each in documents.items() if did not in (pinned or {})}))
        resolvers[-1].name = OWN_DOCUMENTS
    return Verifier(resolvers, policy=verifier.policy, profiles=verifier.profiles.values(), limits=verifier.limits)


def _check_shape(bundle: dict[str, Any]) -> None:  # Step 1
    if not _is_count(bundle.get("version")) or bundle["version"] != VERSION:
        raise Malformed(f"the bundle is not of version {VERSION}, which this release reads")
    if strays := bundle.keys() - {"version", *_MEMBERS}:
        raise Malformed(f"a bundle has no member {printable(min(strays))}")
    for name, kind in _MEMBERS.items():
        if type(bundle.get(name)) is not kind:
            raise Malformed(f"the bundle's {name} is missing or of the wrong type")
    if not bundle["entries"]:
        raise Malformed("the bundle holds no receipts")
    if sum(len(bundle[name]) for name in ("entries", "upstream", "consistency")) > Limits.tree_receipts:
        raise Malformed(f"the bundle holds more than {Limits.tree_receipts} receipts and proofs")
    if not all(_is_proof(each, "position", "receipt") for each in bundle["entries"]):
        raise Malformed("each entry must be exactly a receipt, its position and its inclusion path")
    if not all(_is_proof(each, "old_size") for each in bundle["consistency"]):
        raise Malformed("each consistency proof must be exactly an old_size and a path")


def _is_count(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value <= 2**53 and value == int(value)


def _is_proof(value: Any, count: str, *more: str) -> bool:
    if type(value) is not dict or value.keys() != {"path", count, *more} or type(value["path"]) is not list:
        return False
    return _is_count(value[count]) and all(type(each) is str and SHA256_HEX.fullmatch(each) for each in value["path"])


def _path(proof: dict[str, Any]) -> list[bytes]:
    return [bytes.fromhex(each) for each in proof["path"]]


def _check_entry(entry: dict[str, Any], name: str, head: Head, issuer: str) -> None:  # Step 3
    receipt = entry["receipt"]
    if receipt["issuer"] != issuer:
        raise Malformed(f"{name} and the checkpoint are from different issuers")
    if len(claims_of(receipt, OUTCOME)) != 1:
        raise Malformed(f"{name} is not a receipt for a task's outcome")
    leaf = merkle.leaf_hash(canonical(receipt))
    if not merkle.check_inclusion(leaf, int(entry["position"]), head.size, head.root, _path(entry)):
        raise Malformed(f"the inclusion proof of {name} does not lead to the checkpoint's root")


def _check_links(bundle: dict[str, Any]) -> bool:  # Step 4
    """Gives whether any cited receipt is absent."""
    proven = [each["receipt"] for each in bundle["entries"]]
    receipts: dict[Cited, Receipt] = {name_of(each): each for each in (*proven, *bundle["upstream"])}
    if len(receipts) < len(proven) + len(bundle["upstream"]):
        raise Malformed("the bundle holds a receipt twice")
    ahead = [name_of(each) for each in proven if each["task_id"] == bundle["task_id"]]
    if not ahead:
        raise Malformed("no entry is for the task that the bundle names")
    reached = set(ahead)
    while ahead:
        fresh = [cited for cited in cited_by(receipts[ahead.pop()]) if cited not in reached]
        reached.update(fresh)
        ahead += [cited for cited in fresh if cited in receipts]
    if receipts.keys() - reached:
        raise Malformed("the bundle holds a receipt that is neither a proven one of its task nor cited by one")
    return bool(reached - receipts.keys())


def _check_growth(bundle: dict[str, Any], held: Held, head: Head, issuer: str) -> None:  # Step 5
    old = held.head
    if (old.log_id, held.issuer) != (head.log_id, issuer):
        raise Malformed(f"{held.name} is a checkpoint of another log or issuer")
    if old.size > head.size:
        raise Malformed(f"{held.name} is later than the bundle's checkpoint; ask for a new bundle")
    paths = [_path(each) for each in bundle["consistency"] if each["old_size"] == old.size]
    if not paths and 0 < old.size < head.size:
        raise Malformed(f"the bundle has no consistency proof from {held.name}; ask for one made with --from")
    if not merkle.check_consistency(old.size, old.root, head.size, head.root, paths[0] if paths else []):
        raise Malformed(f"the bundle's log does not grow from {held.name}")
