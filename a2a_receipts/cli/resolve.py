"""a2a-receipts resolve: the keys that a verifier finds for a DID, and what it skips."""

import argparse
import asyncio
import json
from typing import Any

from ..base.encoding import b64url, printable, timestamp
from ..base.errors import Unresolvable
from ..did.web import as_web
from ..format.did_syntax import require_did
from . import ACCEPTED, FAILED, UNVERIFIABLE
from .trust_options import add_resolver_options, trust_from


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("did", metavar="DID", help="a DID, or a receipt's kid")
    parser.add_argument("--json", action="store_true", help="print one object")
    add_resolver_options(parser)


def run(args: argparse.Namespace) -> int:
    did = require_did(args.did.strip().partition("#")[0])
    web = None if args.did_documents else as_web(did)
    report: dict[str, Any] = {"did": did, "url": web.url if web else None, "source": None, "fetched_at": None}
    report |= {"keys": [], "skipped": [], "error": None}
    try:
        found = asyncio.run(trust_from(args).verifier().resolve(did))
    except Unresolvable as error:
        report["error"], code = str(error), UNVERIFIABLE
    else:
        report["source"] = found.source
        report["fetched_at"] = None if found.fetched_at is None else timestamp(found.fetched_at)
        report["keys"] = [
            {
                "id": key.id,
                "alg": key.alg,
                "public_key": b64url(key.public_key),
                "revoked": key.revoked,
                "expired": key.expired,
                "assertion_method": key.asserts,
            }
            for key in found.keys.keys
        ]
        report["skipped"] = [{"id": method_id, "why": why} for method_id, why in found.keys.skipped]
        code = FAILED if all(key.revoked or key.expired for key in found.keys.keys) else ACCEPTED
        if code == FAILED:
            report["error"] = "the document has no key that can sign"
    print(json.dumps(report) if args.json else _text(report))
    return code


def _text(report: dict[str, Any]) -> str:
    rows = [(label, report[label]) for label in ("did", "url", "source")]
    for key in report["keys"]:
        ended = " ".join(state.upper() for state in ("revoked", "expired") if key[state])
        note = ended or ("assertionMethod" if key["assertion_method"] else "no assertionMethod")
        rows.append(("key", f"{printable(key['id'])}  {key['alg']}  {printable(key['public_key'], 43)}  {note}"))
    rows += [("skipped", f"{printable(method['id']) or '(no id)'}: {method['why']}") for method in report["skipped"]]
    rows.append(("error", report["error"]))
    return "\n".join(f"{label:8} {printable(value, 1000)}" for label, value in rows if value)
