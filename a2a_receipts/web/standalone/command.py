"""The command."""

import argparse
import codecs
import json
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO

from .basics import DID, MAX_ACTION, MAX_FILE, MAX_RECEIPT_TEXT, MAX_SEAL, Stop, UsageError, matches
from .documents import Trust
from .evidence import verify_evidence
from .file import is_evidence
from .jsontext import parse
from .log import head_of
from .parts import DIALECTS
from .printing import describe, printable, without_receipts
from .receipts import check_integrity, verify_receipt
from .saved import signs_of_traffic
from .seals import seal_bytes, verify_seal
from .signatures import ALGORITHMS
from .tasks import verify_task
from .verdicts import Verdict, refuse


def opened(path: str) -> BinaryIO:
    return open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-")


def read(path: str, limit: int) -> bytes:
    with opened(path) as file:
        return file.read(limit + 1)


def records(path: str, file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Texts and their line numbers. A file is JSON Lines if its first line is JSON by itself, and otherwise one text.

    There is always one, so that an empty file cannot pass.
    """
    is_first = True
    for number, line in enumerate(iter(lambda: file.readline(MAX_FILE + 1), b""), 1):
        if len(line) > MAX_FILE:
            raise UsageError(f"{path}:{number} is too long")
        if not line.removeprefix(codecs.BOM_UTF8).strip(b" \t\r\n"):
            continue
        if is_first:
            try:
                parse(line, MAX_FILE)
            except Stop:
                line += file.read(MAX_FILE + 1)
                if len(line) > MAX_FILE:
                    raise UsageError(f"{path}:{number} is not JSON, and the rest is too long") from None
        is_first = False
        yield number, line
    if is_first:
        yield 1, b""


def read_json(path: str, limit: int) -> tuple[bytes, Any]:
    try:
        return (data := read(path, limit)), parse(data, limit)
    except Stop as stop:
        raise UsageError(f"{path}: {stop.args[1]}") from None


def read_documents(paths: list[str]) -> dict[str, Any]:
    documents: dict[str, Any] = {}
    for path in paths:
        _, content = read_json(path, MAX_FILE)
        if isinstance(content, dict) and isinstance(content.get("id"), str):
            content = {content["id"]: content}
        if not (isinstance(content, dict) and all(did.startswith("did:") for did in content)):
            raise UsageError(f"{path} is neither a DID document nor a map from DID to document")
        if any(documents.setdefault(did, each) != each for did, each in content.items()):
            raise UsageError(f"{path} gives a second, different document for a DID; keep the newer one")
    return documents


def read_checkpoint(path: str) -> Any:
    _, receipt = read_json(path, MAX_RECEIPT_TEXT)
    try:
        check_integrity(receipt)
        head_of(receipt)
    except Stop as stop:
        raise UsageError(f"{path} is not a usable checkpoint: {stop.args[1]}") from None
    return receipt


def read_trust(args: argparse.Namespace) -> Trust:
    trust = Trust(issuers=args.trust_issuer, algorithms=args.algorithm, max_age=args.max_age)
    trust.require_assertion_method = args.require_assertion_method
    trust.documents = read_documents(args.did_documents) if args.did_documents else None
    trust.checkpoints, trust.believes_files = [*map(read_checkpoint, args.checkpoint)], args.trust_bundle_documents
    if not all(matches(DID, did) for did in trust.issuers or []):
        raise UsageError("--trust-issuer takes a DID, such as did:web:agent.example")
    if args.action:
        trust.seal_keys = [seal_bytes(key, 32) for key in args.trust_key or []]
        if not all(trust.seal_keys):
            raise UsageError("for a Seal, --trust-key takes 32 bytes in hex or base64")
        if args.algorithm or args.max_age is not None or args.require_assertion_method:
            raise UsageError("--algorithm, --max-age and --require-assertion-method are for receipts")
    elif args.trust_key:
        trust.keys = {}
        for did, _, key in (each.partition("=") for each in args.trust_key):
            spelled = [
                each.encode(raw) for each in ALGORITHMS.values() if len(raw := each.decode(key)) == each.key_size
            ]
            if not (matches(DID, did) and spelled) or args.did_documents:
                raise UsageError("for receipts, --trust-key takes DID=KEY and replaces --did-documents")
            trust.keys.setdefault(did, []).extend(spelled)
    return trust


def is_something_else(value: Any) -> bool:
    """An array or a Seal."""
    if not isinstance(value, dict):
        return isinstance(value, list)
    return "signature_ed25519" in map(str.casefold, value) and "signature" not in value


def outside_bundle(found: Verdict, trust: Trust) -> Verdict:
    """A checkpoint that could not be compared must not seem to have passed."""
    is_unproved = trust.checkpoints and found["result"] == "VALID"
    return refuse(found, "NOT_IN_BUNDLE", "only a bundle has proofs") if is_unproved else found


def verify_file(path: str, action: bytes | None, trust: Trust, dialect: str | None) -> Iterator[tuple[int, Verdict]]:
    if action is not None:
        yield 1, outside_bundle(verify_seal(read(path, MAX_SEAL), action, trust), trust)
        return
    with opened(path) as file:
        for number, data in records(path, file):
            value = None
            with suppress(Stop):
                value = parse(data, MAX_FILE)
            if is_evidence(value):
                yield number, verify_evidence(data, trust, dialect)
                continue
            if is_something_else(value):
                advice = "A Seal needs --action, and an array one item a line"
                raise UsageError(f"{path}:{number} is not a lone receipt, task, message or evidence file. {advice}")
            # A receipt may have members of any name. Passed as one, a task would seem to have been compared.
            is_traffic = isinstance(value, dict) and signs_of_traffic(value)
            found = verify_task(data, trust, dialect) if is_traffic else verify_receipt(data, trust)
            yield number, outside_bundle(found, trust)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="a receipt, task, evidence file or Seal, or JSON Lines; - is stdin")
    add("--dialect", choices=DIALECTS, help="the tasks' dialect, if it cannot be told")
    add("--action", metavar="FILE", help="the action that the Seals are for")
    add("--did-documents", action="append", metavar="FILE", help="a DID document, or a map from DID to document")
    add("--trust-key", action="append", metavar="[DID=]KEY", help="a key; for receipts, after its issuer's DID")
    add("--trust-issuer", action="append", metavar="DID", help="accept only these issuers")
    add("--algorithm", action="append", choices=list(ALGORITHMS), help="accept only these algorithms")
    add("--max-age", type=float, metavar="SECONDS", help="refuse older receipts")
    add("--require-assertion-method", action="store_true", help="the key must be listed under assertionMethod")
    add("--checkpoint", action="append", default=[], metavar="FILE", help="one that you kept, for a bundle's proofs")
    add("--trust-bundle-documents", action="store_true", help="believe the DID documents that a file carries")
    add("--json", action="store_true", help="print one JSON object for each verdict")
    # One base64url key in 64 starts with a hyphen, and would be taken for an option.
    args = parser.parse_args(
        re.sub(r"--trust-key\0(?=-[\w-]{42})", "--trust-key=", "\0".join(sys.argv)).split("\0")[1:]
    )
    codes = set()
    try:
        trust, action = read_trust(args), read_json(args.action, MAX_ACTION)[0] if args.action else None
        for path in args.files:
            for line, found in verify_file(path, action, trust, args.dialect):
                place = {"file": path, "line": line}
                text = json.dumps(place | without_receipts(found)) if args.json else describe(f"{path}:{line}", found)
                print(text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding))
                codes.add(0 if found["accepted"] else {"INVALID": 1, "VALID": 4}.get(found["result"], 3))
    except (UsageError, OSError) as error:
        print(printable(str(error)), file=sys.stderr)
        return 2
    return min(codes - {0}, default=0)


if __name__ == "__main__":
    sys.exit(main())
