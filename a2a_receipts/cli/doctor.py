"""a2a-receipts doctor: would others accept this identity's receipts, and find its revoked keys revoked?"""

import argparse
import asyncio
import json
from collections.abc import Iterator
from typing import NamedTuple

from ..base.encoding import printable
from ..base.errors import ConfigError, Unresolvable
from ..did.document import Key, KeySet
from ..format.receipt import Signed
from ..format.results import Reason
from ..signing.keystore import KeyStore, Stored, key_name
from . import ACCEPTED, FAILED
from .identity_folder import add_folder_option, open_to_all, unlocked
from .trust_options import add_resolver_options, trust_from


class Finding(NamedTuple):
    status: str  # ok, warning or failed
    check: str
    detail: str


def configure(parser: argparse.ArgumentParser) -> None:
    add_folder_option(parser)
    parser.add_argument("--json", action="store_true", help="print one object for each check")
    add_resolver_options(parser)


def run(args: argparse.Namespace) -> int:
    store = unlocked(args.dir)
    stored = store.read()
    findings = list(_private_key(store, stored))
    try:
        served = asyncio.run(trust_from(args).verifier().resolve(stored.did))
    except Unresolvable as error:
        findings.append(Finding("failed", "resolution", f"receipts are UNVERIFIABLE_KEY: {error}"))
    else:
        findings.append(Finding("ok", "resolution", f"{stored.did} resolves ({served.source})"))
        findings += _compare(stored, served.keys)
    for finding in findings:
        print(json.dumps(finding._asdict()) if args.json else f"{finding.status:8} {printable(finding.detail, 1000)}")
    return FAILED if any(finding.status == "failed" for finding in findings) else ACCEPTED


def _private_key(store: KeyStore, stored: Stored) -> Iterator[Finding]:
    try:
        signer = store.signer(stored)
    except ConfigError as error:
        yield Finding("failed", "private_key", str(error))
        return
    signed = Signed(stored.did, f"{stored.did}#{stored.active}", signer.alg, signer.public_key)
    reason, detail, key = KeySet(stored.keys, []).check(signed)
    if reason is Reason.KEY_RESOLVED and key and key.expired:
        yield Finding("failed", "private_key", f"{stored.active} has expired by the local did.json; rotate the key")
    elif reason is Reason.KEY_RESOLVED:
        yield Finding("ok", "private_key", f"the private key of {stored.active} opens and fits the local did.json")
    else:
        yield Finding("failed", "private_key", f"the agent cannot sign, since by the local did.json {detail}")
    if warning := open_to_all(store.key_path(stored.active)):
        yield Finding("warning", "permissions", warning)


def _compare(stored: Stored, served: KeySet) -> Iterator[Finding]:
    for key in stored.keys:
        name = key_name(key)
        reason, detail, theirs = served.check(Signed(stored.did, key.id, key.alg, key.public_key))
        if key.revoked and any(each.public_key == key.public_key and not each.revoked for each in served.keys):
            yield Finding("failed", "served_key", f"{name} is revoked here but still served as good; upload did.json")
        elif key.revoked:
            yield Finding("ok", "served_key", f"{name} is revoked, and verifiers refuse it")
        elif reason is Reason.KEY_RESOLVED and theirs:
            yield _served(name, key, theirs, in_use=name in (stored.active, stored.prepared))
        elif reason is Reason.KEY_REVOKED:
            yield Finding("failed", "served_key", f"{name} is served as revoked but is not revoked here")
        else:
            effect = "do not switch to it yet" if name == stored.prepared else "its receipts are INVALID"
            yield Finding("failed", "served_key", f"{name} is not served, so {effect}; upload did.json ({detail})")
    ours = {key.public_key for key in stored.keys}
    for key in served.keys:
        if key.public_key not in ours and not key.revoked:
            yield Finding("failed", "foreign_key", f"{key.id} can sign as this DID, but is not in the local did.json")


def _served(name: str, ours: Key, served: Key, *, in_use: bool) -> Finding:
    if ours.expired and served.expired:
        status = "failed" if in_use else "warning"
        return Finding(status, "served_key", f"{name} has expired, so its receipts are refused")
    if ours.expired:
        return Finding("failed", "served_key", f"{name} has expired here but is still served as good; upload did.json")
    if served.expired:
        return Finding("failed", "served_key", f"{name} is served as expired but has not expired here")
    return Finding("ok", "served_key", f"{name} is served")
