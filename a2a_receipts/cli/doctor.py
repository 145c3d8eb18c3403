"""a2a-receipts doctor: would others accept this identity's receipts, and find its revoked keys revoked?"""

import argparse
import asyncio
import json
from collections.abc import Iterator
from typing import NamedTuple

from ..base import plugins
from ..base.encoding import printable
from ..base.errors import ReceiptsError, Unresolvable
from ..base.limits import Limits
from ..did.document import Key, KeySet
from ..did.history import History
from ..format.receipt import Signed
from ..format.results import Reason
from ..signing.folder import Stored, key_name
from ..signing.keystore import KeyStore
from ..signing.own_document import form_fault
from ..signing.signer import Signer
from ..signing.store_signer import StoreSigner
from . import ACCEPTED, FAILED
from .identity_folder import (
    DEFAULT_FOLDER,
    add_folder_option,
    is_in_environment,
    open_to_all,
    stored_in_environment,
    unlocked,
)
from .trust_options import add_resolver_options, trust_from


class Finding(NamedTuple):
    status: str  # ok, warning or failed
    check: str
    detail: str


def configure(parser: argparse.ArgumentParser) -> None:
    add_folder_option(parser)
    parser.add_argument("--json", action="store_true", help="print JSON Lines")
    add_resolver_options(parser)


def run(args: argparse.Namespace) -> int:
    if is_in_environment(args.dir):
        store, stored = None, stored_in_environment()
        findings = [_fit(stored, KeyStore.find(stored, stored.active), "A2A_RECEIPTS_KEY")]
    else:
        store = unlocked(args.dir or DEFAULT_FOLDER)
        stored = store.read()
        findings = list(_private_key(store, stored))
    findings.append(_form(stored, _public_name(stored)))
    if stored.history:
        findings += _own_log(store, stored.history)
    try:
        served = asyncio.run(trust_from(args).verifier().resolve(stored.did))
    except Unresolvable as error:
        findings.append(Finding("failed", "resolution", f"receipts are UNVERIFIABLE_KEY: {error}"))
    else:
        findings.append(Finding("ok", "resolution", f"{stored.did} resolves ({served.source})"))
        findings += _compare(stored, served.keys, _public_name(stored))
        if stored.history and served.history:
            findings.append(_compare_logs(stored.history, served.history))
    for finding in findings:
        print(json.dumps(finding._asdict()) if args.json else f"{finding.status:8} {printable(finding.detail, 1000)}")
    return FAILED if any(finding.status == "failed" for finding in findings) else ACCEPTED


def _public_name(stored: Stored) -> str:
    return "did.jsonl" if stored.history else "did.json"


def _private_key(store: KeyStore, stored: Stored) -> Iterator[Finding]:
    try:
        if isinstance(signer := store.signer(stored), StoreSigner):
            signer.probe()
    except ReceiptsError as error:
        yield Finding("failed", "private_key", str(error))
        return
    yield _fit(stored, signer, f"the private key of {stored.active}")
    if warning := open_to_all(store.key_path(stored.active)):
        yield Finding("warning", "permissions", warning)


def _form(stored: Stored, public: str) -> Finding:
    if fault := form_fault(stored.document):
        return Finding("warning", "document", f"other DID libraries may refuse the local {public}: {fault}")
    return Finding("ok", "document", f"the local {public} holds a well-formed DID document")


def _fit(stored: Stored, signer: Signer | Key, subject: str) -> Finding:
    public = _public_name(stored)
    signed = Signed(stored.did, f"{stored.did}#{stored.active}", signer.alg, signer.public_key)
    reason, detail, key = KeySet(stored.keys, []).check(signed)
    if reason is Reason.KEY_RESOLVED and key and key.expired:
        return Finding("failed", "private_key", f"{stored.active} has expired by the local {public}; rotate the key")
    if reason is Reason.KEY_RESOLVED:
        return Finding("ok", "private_key", f"{subject} opens and fits the local {public}")
    return Finding("failed", "private_key", f"the agent cannot sign, since by the local {public} {detail}")


def _own_log(store: KeyStore | None, ours: History) -> Iterator[Finding]:
    try:
        asyncio.run(plugins.load("resolvers", "webvh")(limits=Limits()).read_history(ours.did, ours.log, ours.witness))
    except Unresolvable as error:
        yield Finding("failed", "log", f"the local did.jsonl does not pass: {error}")
    else:
        yield Finding("ok", "log", f"the local did.jsonl is sound, up to entry {len(ours.versions)}")
    if store and (key := store.update_key_path).exists():
        advice = f"{key} lies beside the signing key, so one theft takes both; the agent does not need it"
        yield Finding("warning", "update_key", open_to_all(key) or advice)


def _compare_logs(ours: History, served: History) -> Finding:
    if not ours.extends(served):
        detail = "the served log has entries that the local one lacks: this folder is old, or the update key is stolen"
        return Finding("failed", "served_log", detail)
    if not served.extends(ours):
        return Finding("failed", "served_log", f"the served log ends at entry {len(served.versions)}; upload did.jsonl")
    return Finding("ok", "served_log", "the served log is the local one")


def _compare(stored: Stored, served: KeySet, public: str) -> Iterator[Finding]:
    for key in stored.keys:
        name = key_name(key)
        reason, detail, theirs = served.check(Signed(stored.did, key.id, key.alg, key.public_key))
        if key.revoked and any(each.public_key == key.public_key and not each.revoked for each in served.keys):
            yield Finding("failed", "served_key", f"{name} is revoked here but still served as good; upload {public}")
        elif key.revoked:
            yield Finding("ok", "served_key", f"{name} is revoked, and verifiers refuse it")
        elif reason is Reason.KEY_RESOLVED and theirs:
            yield _served(name, key, theirs, public, in_use=name in (stored.active, stored.prepared))
        elif reason is Reason.KEY_REVOKED:
            yield Finding("failed", "served_key", f"{name} is served as revoked but is not revoked here")
        else:
            effect = "do not switch to it yet" if name == stored.prepared else "its receipts are INVALID"
            yield Finding("failed", "served_key", f"{name} is not served, so {effect}; upload {public} ({detail})")
    ours = {key.public_key for key in stored.keys}
    for key in served.keys:
        if key.public_key not in ours and not key.revoked:
            yield Finding("failed", "foreign_key", f"{key.id} can sign as this DID, but is not in the local {public}")


def _served(name: str, ours: Key, served: Key, public: str, *, in_use: bool) -> Finding:
    if ours.expired and served.expired:
        status = "failed" if in_use else "warning"
        return Finding(status, "served_key", f"{name} has expired, so its receipts are refused")
    if ours.expired:
        return Finding("failed", "served_key", f"{name} has expired here but is still served as good; upload {public}")
    if served.expired:
        return Finding("failed", "served_key", f"{name} is served as expired but has not expired here")
    return Finding("ok", "served_key", f"{name} is served")
