"""An evidence file's `timestamps`: adding one, and reading what they prove."""

import base64
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ..base.errors import Malformed
from ..format.receipt import SHA256_HEX, Receipt
from ..ledger.stamps import Keys, Tree, climb, keys_leaf, keys_of, receipt_leaf, timestamp_entry
from ..runtime.authority import Authority
from ..verify.tokens import Untrusted, check_token
from .file import Evidence, receipts_in

MOST_TIMESTAMPS = 1000
_KEYS_MEMBERS = {"did": str, "document": dict, "log": str, "witness": str, "path": list}


async def stamped(evidence: Evidence, authority: Authority) -> Evidence:
    """Raises NotStamped."""
    if not any(_receipt_leaves(evidence)):
        raise Malformed("the file holds no receipt, so there is nothing to stamp")
    tree = Tree(leaves_of(evidence))
    return with_timestamp(evidence, tree, await authority.stamp(tree.root))


def leaves_of(evidence: Evidence) -> list[bytes]:
    return [*_receipt_leaves(evidence), *map(keys_leaf, _saved_keys(evidence))]


def with_timestamp(evidence: Evidence, tree: Tree, token: bytes) -> Evidence:
    """The tree has all of the file's leaves, and perhaps those of other files."""
    paths = {leaf: tree.path(leaf) for leaf in _receipt_leaves(evidence)}
    entry = timestamp_entry(token, paths, [(each, tree.path(keys_leaf(each))) for each in _saved_keys(evidence)])
    return evidence | {"timestamps": [*evidence.get("timestamps", ()), entry]}


def needs_timestamp(evidence: Evidence) -> bool:
    """Whether it holds a receipt that no timestamp names. No token is checked."""
    named = (each.get("receipts") for each in evidence.get("timestamps", ()) if type(each) is dict)
    covered = {leaf for each in named if type(each) is dict for leaf in each}
    return any(leaf.hex() not in covered for leaf in _receipt_leaves(evidence))


def _receipt_leaves(evidence: Evidence) -> Iterator[bytes]:
    for receipt in receipts_in(evidence):
        with suppress(Malformed):  # with no canonical form, it cannot have been signed
            yield receipt_leaf(receipt)


def _saved_keys(evidence: Evidence) -> Iterator[Keys]:
    for did, document in evidence.get("did_documents", {}).items():
        log = evidence.get("did_logs", {}).get(did)
        yield keys_of(did, document, log if type(log) is dict else None)


class Stamp(NamedTuple):
    time: float
    authority: str
    documents: set[str]  # the DID documents that it covers, as JSON


class Timestamps:
    """Those of a file that the given roots vouch for. Raises Malformed if any is damaged, whoever signed it."""

    def __init__(self, evidence: Evidence, roots: Sequence[bytes]) -> None:
        entries = evidence.get("timestamps", ())
        if len(entries) > MOST_TIMESTAMPS:
            raise Malformed(f"the file holds more than {MOST_TIMESTAMPS} timestamps")
        self.keys: list[Keys] = []  # trusted or not
        self.why_not = "no timestamp in the file covers it" if entries else "the file holds no timestamp"
        self._earliest: dict[str, Stamp] = {}
        for entry in entries:
            token, root, keys = _read(entry)
            self.keys += keys
            try:
                stamp = Stamp(*check_token(token, root, roots), {json.dumps(each["document"]) for each in keys})
            except Untrusted as error:
                self.why_not = str(error)
                continue
            for leaf in entry["receipts"]:
                if leaf not in self._earliest or stamp.time < self._earliest[leaf].time:
                    self._earliest[leaf] = stamp

    def of(self, receipt: Receipt) -> Stamp | None:
        return self._earliest.get(receipt_leaf(receipt).hex())


def _read(entry: Any) -> tuple[bytes, bytes, list[Keys]]:
    """The token, the root that all its paths lead to, and its key material."""
    kinds = {name: type(each) for name, each in entry.items()} if type(entry) is dict else {}
    if kinds != {"token": str, "receipts": dict, "keys": list} or not all(map(_are_keys, entry["keys"])):
        raise Malformed("a timestamp must be exactly a token, with the paths of its receipts and of its keys")
    if not all(map(SHA256_HEX.fullmatch, entry["receipts"])):
        raise Malformed("a timestamp names each receipt by its hash")
    keys = [{name: value for name, value in each.items() if name != "path"} for each in entry["keys"]]
    roots = {climb(bytes.fromhex(leaf), path) for leaf, path in entry["receipts"].items()}
    roots |= {climb(keys_leaf(bare), each["path"]) for bare, each in zip(keys, entry["keys"], strict=True)}
    if len(roots) != 1:
        raise Malformed("a timestamp's paths do not lead to one root; what it covers was changed")
    try:
        return base64.b64decode(entry["token"], validate=True), roots.pop(), keys
    except ValueError:
        raise Malformed("a timestamp's token is not in base64") from None


def _are_keys(value: Any) -> bool:
    is_known = type(value) is dict and all(type(each) is _KEYS_MEMBERS.get(name) for name, each in value.items())
    return is_known and value.keys() >= {"did", "document", "path"}
