"""The command."""

import argparse
import json
import re
import sys
from collections.abc import Iterator
from typing import Any, BinaryIO

from .advice import advice_on
from .basics import DID, MAX_ACTION, MAX_FILE, MAX_RECEIPT_TEXT, MAX_SEAL, NoVerdict, Stop, UsageError, matches
from .checking import FileCheck, outside_bundle
from .documents import Trust
from .jsontext import parse
from .log import head_of
from .misplaced import what_it_is
from .parts import DIALECTS
from .printing import describe, legible, without_receipts
from .receipts import check_integrity
from .request import Request, saved_request
from .seals import seal_bytes, verify_seal
from .signatures import ALGORITHMS
from .verdicts import Verdict, exit_code, no_verdict


def opened(path: str) -> BinaryIO:
    return open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-")


def read(path: str, limit: int) -> bytes:
    with opened(path) as file:
        return file.read(limit + 1)


def read_json(path: str, limit: int, option: str) -> tuple[bytes, Any]:
    data = read(path, limit)
    try:
        return data, parse(data, limit)
    except Stop as stop:
        raise wrong_file(path, data, stop.args[1], option) from None


def wrong_file(path: str, data: bytes, problem: str, option: str) -> UsageError:
    hint = what_it_is(data)
    is_news = hint != problem and not hint.startswith("not JSON") and f"with {option}" not in hint
    return UsageError(f"{path}: {problem}" + f"; {hint}" * is_news)


def read_documents(paths: list[str]) -> dict[str, Any]:
    documents: dict[str, Any] = {}
    for path in paths:
        data, content = read_json(path, MAX_FILE, "--did-documents")
        if isinstance(content, dict) and isinstance(content.get("id"), str):
            content = {content["id"]: content}
        if not (isinstance(content, dict) and all(did.startswith("did:") for did in content)):
            raise wrong_file(
                path, data, "this is neither a DID document nor a map from DID to document", "--did-documents"
            )
        if any(documents.setdefault(did, each) != each for did, each in content.items()):
            raise UsageError(f"{path} gives a second, different document for a DID; keep the newer one")
    return documents


def read_checkpoint(path: str) -> Any:
    data, receipt = read_json(path, MAX_RECEIPT_TEXT, "--checkpoint")
    try:
        check_integrity(receipt)
        head_of(receipt)
    except Stop as stop:
        raise wrong_file(path, data, f"this is not a usable checkpoint: {stop.args[1]}", "--checkpoint") from None
    return receipt


def read_sent(path: str, dialect: str | None) -> Request:
    data, body = read_json(path, MAX_FILE, "--request")
    try:
        return saved_request(body, dialect)
    except Stop as stop:
        raise wrong_file(path, data, f"this is not a usable request: {stop.args[1]}", "--request") from None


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
        if args.algorithm or args.max_age is not None or args.require_assertion_method or args.request is not None:
            raise UsageError("--algorithm, --max-age, --request and --require-assertion-method are for receipts")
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


def verify_file(path: str, action: bytes | None, check: FileCheck) -> Iterator[Verdict]:
    try:
        if action is None:
            with opened(path) as file:
                yield from check.verdicts(file)
        else:
            found = verify_seal(read(path, MAX_SEAL), action, check.trust)
            yield {"line": 1, "item": None} | outside_bundle(found, check.trust)
    except OSError as error:
        yield {"line": None, "item": None} | no_verdict(NoVerdict(error.strerror))


def show(text: str) -> None:
    print(text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding))


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add(
        "files",
        nargs="+",
        metavar="FILE",
        help="receipts, tasks, a saved reply or stream, evidence or a Seal; - is stdin",
    )
    add("--dialect", choices=DIALECTS, help="the tasks' dialect, if it cannot be told")
    add("--request", metavar="FILE", help="the request, or its message, that each receipt must answer")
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
    return parser.parse_args(
        re.sub(r"--trust-key\0(?=-[\w-]{42})", "--trust-key=", "\0".join(sys.argv)).split("\0")[1:]
    )


def main() -> int:
    args, codes, last = arguments(), set(), None
    try:
        check = FileCheck(read_trust(args), args.dialect)
        check.request = None if args.request is None else read_sent(args.request, args.dialect)
        action = read_json(args.action, MAX_ACTION, "--action")[0] if args.action else None
        for path in args.files:
            for each in verify_file(path, action, check):
                found = {"file": path} | each | {"advice": advice_on(each, check.trust)}
                codes.add(exit_code(found))
                if args.json:
                    show(json.dumps(without_receipts(found)))
                elif found["result"] or (path, found["error"]) != last:  # a foreign file of many lines is named once
                    show(describe(found))
                last = path, found.get("error")
    except (UsageError, OSError) as error:
        print(legible(str(error)), file=sys.stderr)
        if args.json:
            show(json.dumps(dict.fromkeys(("file", "line", "item")) | no_verdict(NoVerdict(error))))
        return 2
    return next((code for code in (1, 3, 4, 2) if code in codes), 0)  # anyone can add an item that gets no verdict


if __name__ == "__main__":
    sys.exit(main())
