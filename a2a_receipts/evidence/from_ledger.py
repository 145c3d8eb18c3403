"""Makes an evidence file from a ledger: a bundle, with the content, acknowledgements and timestamps of its task."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from ..base.errors import ConfigError, LedgerUnavailable, Malformed
from ..format import jsontext
from ..format.canonical import canonical
from ..format.receipt import SHA256_HEX, Receipt
from ..ledger import archive, keys, rounds
from ..ledger.acknowledgements import find_acknowledgements
from ..ledger.bundle import ONLY_A_REPLY, find_answer, make_bundle, received_bundle, with_keys_of
from ..ledger.held import Held
from ..ledger.lineage import find_issued, not_found
from ..ledger.merkle import leaf_hash
from ..ledger.reader import Filter, Issued, LedgerReader, Received, stored_receipt
from ..ledger.schema import reply_key
from ..ledger.stamps import Path, climb, log_path, timestamp_entry
from ..signing.identity import Identity
from .file import FORMAT, VERSION, Evidence, receipts_in
from .timestamps import MOST_TIMESTAMPS
from .transcript import read_transcript

Row = Issued | Received


async def evidence_for(
    reader: LedgerReader,
    name: str,
    signer: Callable[[], tuple[Identity, str]],
    held: Sequence[Held] = (),
    *,
    content: bool = True,
) -> Evidence:
    """`name` is a task's id or a content_id. `signer` is called only if we issued the receipt."""
    if issued := find_issued(reader, name):
        evidence, answers = await _issued(reader, name, stored_receipt(issued[-1]), signer, held, content)
    elif held:
        raise ConfigError("--from is for a receipt in this ledger's own log, and it has none for that")
    else:
        evidence, answers = _received(reader, name, content)
    if kept := {
        stored_receipt(row)["content_id"]: row for each in answers for row in find_acknowledgements(reader, each)
    }:
        evidence["acknowledgements"] = list(map(stored_receipt, kept.values()))
    rows = [row for receipt in _distinct(evidence) for row in _copies(reader, receipt)]
    evidence = with_keys_of(reader, evidence, rows)
    stamps = _timestamps(reader, evidence, rows)
    return evidence | {"timestamps": stamps} if stamps else evidence


async def _issued(
    reader: LedgerReader,
    name: str,
    latest: Receipt,
    signer: Callable[[], tuple[Identity, str]],
    held: Sequence[Held],
    content: bool,
) -> tuple[Evidence, list[Receipt]]:
    if not reply_key(latest):
        bundle = await make_bundle(reader, name, *signer(), held)
        answers = [each["receipt"] for each in bundle["entries"] if each["receipt"]["task_id"] == bundle["task_id"]]
        said = (_content(reader, each) for each in reversed(answers) if content)
        return bundle | next(filter(None, said), {}), answers
    # The log's proofs are for outcomes, so a pause or a message is shown as its caller would show it.
    if held or not (transcript := content and _content(reader, latest)):
        raise ConfigError(ONLY_A_REPLY)
    identity, _ = signer()
    evidence = {"format": FORMAT, "version": VERSION, **transcript, "did_documents": {identity.did: identity.document}}
    return evidence | ({"did_logs": {identity.did: log.published()}} if (log := identity.history) else {}), [latest]


def _received(reader: LedgerReader, name: str, content: bool) -> tuple[Evidence, list[Receipt]]:
    if (row := find_answer(reader, name)) is None:
        # A reply that was refused for want of a receipt is evidence too.
        if not (unsigned := content and _latest(archive.read(reader.database, name), lambda _: True)):
            raise not_found(name)
        return {"format": FORMAT, "version": VERSION, **unsigned}, []
    bundle, receipt = received_bundle(reader, row), stored_receipt(row)
    if transcript := content and _content(reader, receipt, was_refused=not row.accepted):
        return {name: each for name, each in bundle.items() if name not in ("task_id", "receipts")} | transcript, [
            receipt
        ]
    return bundle, [receipt]


def _content(reader: LedgerReader, receipt: Receipt, *, was_refused: bool = False) -> Evidence | None:
    """A refused reply is archived under its task alone, since the receipt does not cover it."""
    under: dict[str, Any] = {"task_id": receipt["task_id"]} if was_refused else {"content_id": receipt["content_id"]}
    return _latest(archive.read(reader.database, **under), lambda found: receipt in receipts_in(found))


def _latest(entries: Iterator[archive.Archived], fits: Callable[[Evidence], bool]) -> Evidence | None:
    latest = None
    for entry in entries:
        try:
            found = jsontext.loads(entry.content)
            transcript = {name: found[name] for name in ("request", "replies")}
        except (Malformed, KeyError, TypeError):
            raise LedgerUnavailable(f"entry {entry.number} of the archive is damaged; try --no-content") from None
        latest = transcript if fits(transcript) and _has_request(transcript) else latest
    return latest


def _has_request(transcript: Evidence) -> bool:
    """Of a request that was too large, the archive has only the envelope, which would fail the whole file."""
    with suppress(Malformed):
        request, _ = read_transcript(transcript | {"replies": []})
        return not request.read().sends or bool(request.read_whole().message)
    return False


def _distinct(evidence: Evidence) -> Iterator[Receipt]:
    return iter({repr(each): each for each in receipts_in(evidence)}.values())


def _copies(reader: LedgerReader, receipt: Receipt) -> Iterator[Row]:
    """The rows that hold exactly this receipt."""
    if SHA256_HEX.fullmatch(content_id := str(receipt.get("content_id"))):
        only = Filter(content_id=bytes.fromhex(content_id))
        with suppress(Malformed):
            text = canonical(receipt)
            yield from (row for row in reader.issued(only) if row.receipt == text)
            yield from (row for row in reader.received(only) if row.receipt == text)


def _timestamps(reader: LedgerReader, evidence: Evidence, rows: list[Row]) -> list[dict[str, Any]]:
    """The earliest for each receipt, with the key material that it covers for their issuers."""
    database = reader.database
    earliest: dict[bytes, tuple[int, Row]] = {}
    found: dict[int, rounds.Round] = {}
    for row in rows:
        first = rounds.first_for_issued if isinstance(row, Issued) else rounds.first_for_received
        if row.receipt and (done := first(database, row[0])):
            found[done.number], leaf = done, leaf_hash(row.receipt)
            if leaf not in earliest or done.number < earliest[leaf][0]:
                earliest[leaf] = done.number, row
    starts: dict[int, dict[bytes, Path]] = defaultdict(dict)  # each path as far as the round's own tree
    dids: dict[int, set[str]] = defaultdict(set)
    for leaf, (number, row) in earliest.items():
        size = found[number].log_size
        is_logged = isinstance(row, Issued)
        starts[number][leaf] = log_path(row[0], size, reader.prove_inclusion(row[0], size)) if is_logged else []
        dids[number].add(row.issuer or "")
    if checkpoint := evidence.get("checkpoint"):
        done, text = rounds.last_with_checkpoint(database, checkpoint["claims"][0]["size"]), canonical(checkpoint)
        if done and done.checkpoint == text:
            found[done.number], starts[done.number][leaf_hash(text)] = done, []
            dids[done.number].add(checkpoint["issuer"])
    return [_entry(reader, found[number], starts[number], dids[number]) for number in islice(starts, MOST_TIMESTAMPS)]


def _entry(reader: LedgerReader, done: rounds.Round, starts: dict[bytes, Path], dids: set[str]) -> dict[str, Any]:
    tree, paths = done.tree(), {}
    for leaf, path in starts.items():
        if (top := climb(leaf, path)) not in tree:
            raise done.damaged()
        paths[leaf] = path + tree.path(top)
    leaves = [leaf for did in sorted(dids) for leaf in keys.leaves_among(reader.database, did, tree)]
    return timestamp_entry(
        done.token, paths, [(keys.read_keys(reader.database, each), tree.path(each)) for each in leaves]
    )
