"""a2a-receipts resolve: the keys that a verifier finds for a DID, and what it skips."""

import argparse
import asyncio
import json
import time
from pathlib import Path
from typing import Any

from ..base import plugins
from ..base.encoding import b64url, from_timestamp, printable, timestamp
from ..base.errors import ConfigError, Unresolvable
from ..base.limits import Limits
from ..did.document import KeySet, read_keys
from ..did.history import History
from ..did.log_text import read_files
from ..did.resolver import DEACTIVATED
from ..did.web import as_web
from ..format.did_syntax import require_did
from ..verify.verifier import Verifier
from . import ACCEPTED, FAILED, UNVERIFIABLE, complain
from .trust_options import add_resolver_options, trust_from, trust_settings


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("did", metavar="DID", help="a DID, or a receipt's kid")
    add("--json", action="store_true", help="print JSON")
    add("--document", action="store_true", help="print only the DID document, as the verifier page takes it")
    add("--log", type=Path, metavar="FILE", help="read a did:webvh from this saved log, and did-witness.json beside it")
    add("--at", metavar="TIME", help="show the keys as a did:webvh's log had them then, such as 2030-01-31T12:00:00Z")
    add_resolver_options(parser)


def run(args: argparse.Namespace) -> int:
    did, at = require_did(args.did.strip().partition("#")[0]), _read_time(args.at)
    if args.log and trust_settings(args):
        raise ConfigError("with --log nothing else is consulted, so leave out the resolver settings")
    if (args.log or at is not None) and not did.startswith("did:webvh:"):
        raise ConfigError("--log and --at need a did:webvh, since other DIDs keep no log")
    web = None if args.did_documents or args.log else as_web(did)
    report: dict[str, Any] = {"did": did, "url": web.url if web else None, "source": None, "fetched_at": None}
    report |= {"keys": [], "skipped": [], "error": None}
    try:
        document, keys = asyncio.run(_find_keys(args, did, at, report))
        if args.document:
            print(json.dumps(document, indent=2))
            return ACCEPTED
    except Unresolvable as error:
        if args.document:
            complain(f"{did} could not be resolved: {error}")
            return UNVERIFIABLE
        report["error"], code = str(error), UNVERIFIABLE
    else:
        at = time.time() if at is None else at
        report["keys"] = [
            {
                "id": key.id,
                "alg": key.alg,
                "public_key": b64url(key.public_key),
                "revoked": key.revoked_from <= at,
                "expired": key.expires <= at,
                "assertion_method": key.asserts,
            }
            for key in keys.keys
        ]
        report["skipped"] = [{"id": method_id, "why": why} for method_id, why in keys.skipped]
        code = FAILED if all(key["revoked"] or key["expired"] for key in report["keys"]) else ACCEPTED
        if code == FAILED:
            report["error"] = "the document has no key that can sign"
    print(json.dumps(report) if args.json else _text(report))
    return code


async def _find_keys(
    args: argparse.Namespace, did: str, at: float | None, report: dict[str, Any]
) -> tuple[Any, KeySet]:
    """Adds to the report where they came from."""
    if args.log:
        limits = Limits()
        saved = await plugins.load("resolvers", "webvh")(limits=limits).read_history(did, *read_files(args.log, limits))
        verifier = Verifier(did_documents={did: saved})
    else:
        verifier = trust_from(args).verifier()
    found = await verifier.find(did)
    report["source"] = "saved log" if args.log else found.source
    report["fetched_at"] = None if found.fetched_at is None else timestamp(found.fetched_at)
    if found.history:
        return (document := _document(found.history, at, report)), read_keys(document, did, verifier.profiles)
    if at is not None:
        raise Unresolvable("only its document was given, and --at needs its log")
    return found.document, found.keys


def _document(history: History, at: float | None, report: dict[str, Any]) -> dict[str, Any]:
    last = history.versions[-1]
    report |= {"version_id": None, "version_time": None, "deactivated": history.is_deactivated}
    if (version := history.at(last.time if at is None else at)) is None:
        is_over = history.is_deactivated and (at is None or at >= last.time)
        raise Unresolvable(f"{DEACTIVATED}, as of {timestamp(last.time)}" if is_over else "it did not exist yet")
    report |= {"version_id": version.id, "version_time": timestamp(version.time)}
    return version.document


def _read_time(text: str | None) -> float | None:
    try:
        return None if text is None else from_timestamp(text.strip())
    except (ValueError, OverflowError):
        raise ConfigError("--at takes a time such as 2030-01-31T12:00:00Z") from None


def _text(report: dict[str, Any]) -> str:
    rows = [(label, report[label]) for label in ("did", "url", "source")]
    if report.get("version_id"):
        since = "; the DID has since been deactivated" if report["deactivated"] else ""
        rows.append(("version", f"{report['version_id']}, from {report['version_time']}{since}"))
    for key in report["keys"]:
        ended = " ".join(state.upper() for state in ("revoked", "expired") if key[state])
        note = ended or ("assertionMethod" if key["assertion_method"] else "no assertionMethod")
        rows.append(("key", f"{printable(key['id'])}  {key['alg']}  {printable(key['public_key'], 43)}  {note}"))
    rows += [("skipped", f"{printable(method['id']) or '(no id)'}: {method['why']}") for method in report["skipped"]]
    rows.append(("error", report["error"]))
    return "\n".join(f"{label:8} {printable(value, 1000)}" for label, value in rows if value)
