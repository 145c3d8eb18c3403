"""ledger checkpoint, prove, bundle, stamp and copy."""

import argparse
import asyncio
import json
from contextlib import closing
from functools import partial

from ..base.encoding import printable
from ..base.errors import ConfigError, LedgerUnavailable
from ..base.limits import Limits
from ..evidence.from_ledger import evidence_for
from ..ledger.checkpoint import sign_checkpoint
from ..ledger.copy import copy_ledger
from ..ledger.held import load_held
from ..ledger.lineage import find_issued, not_found
from ..ledger.proofs import consistency_proof, head_of, inclusion_proof
from ..ledger.reader import Filter, LedgerReader, stored_receipt
from ..ledger.sql import SqlLedger
from ..runtime.authority import Authority, NotStamped
from ..runtime.stamping import LedgerStamps
from ..signing.identity import Identity
from . import ACCEPTED, FAILED, complain
from .identity_folder import DEFAULT_FOLDER, is_in_environment, open_identity
from .progress import print_lines


def checkpoint(reader: LedgerReader, args: argparse.Namespace) -> int:
    print(json.dumps(asyncio.run(sign_checkpoint(*_signer(reader, args), reader.head()))))
    return ACCEPTED


def prove(reader: LedgerReader, args: argparse.Namespace) -> int:
    if args.name is None and not args.held:
        raise ConfigError("give a task's id or a content_id to prove inclusion, or --from CHECKPOINT for consistency")
    rows = [] if args.name is None else find_issued(reader, args.name)
    if args.name is not None and not rows:
        raise not_found(args.name)
    earlier = [head_of(reader, load_held(path)) for path in args.held]
    head = head_of(reader, load_held(args.to)) if args.to else reader.head()
    covered = [row for row in rows if row.position < head.size] or rows
    proofs = [inclusion_proof(reader, row, head) for row in covered]
    print_lines(map(json.dumps, proofs + [consistency_proof(reader, old, head) for old in earlier]))
    return ACCEPTED


def bundle(reader: LedgerReader, args: argparse.Namespace) -> int:
    held = [load_held(path) for path in args.held]
    signer = partial(_signer, reader, args)
    text = json.dumps(asyncio.run(evidence_for(reader, args.name, signer, held, content=not args.no_content)))
    if len(text) >= Limits.body_bytes:
        raise ConfigError(f"the bundle would be larger than {Limits.body_bytes} bytes, which verify does not read")
    print(text)
    return ACCEPTED


def stamp(reader: LedgerReader, args: argparse.Namespace) -> int:
    authority, has_log = Authority(args.tsa), reader.size() > 0
    has_identity = args.identity or is_in_environment(None) or DEFAULT_FOLDER.exists()
    signer = _signer(reader, args) if has_log and has_identity else ()
    with closing(SqlLedger(args.ledger)) as ledger:
        try:
            count = asyncio.run(LedgerStamps(ledger, *signer).stamp(authority))
        except NotStamped as error:
            complain(f"{error}. Nothing is lost; run this again later")
            return FAILED
    if count and has_log and not signer:
        complain(f"there is no identity at {args.identity}, so the timestamp covers no signed checkpoint")
    words = f"Stamped {count} receipt{'' if count == 1 else 's'}." if count else "No receipt needs a timestamp."
    print(json.dumps({"stamped": count}) if args.json else words)
    return ACCEPTED


def copy(reader: LedgerReader, args: argparse.Namespace) -> int:
    try:
        counts = copy_ledger(reader.database, args.to)
    except LedgerUnavailable as error:
        advice = "The copy failed and may have left an empty ledger, into which you can copy again"
        raise LedgerUnavailable(f"{str(error).rstrip('.')}. {advice}") from None
    words = f"Copied the log {reader.log_id}: {counts['a2a_issued']} issued, {counts['a2a_received']} received."
    print(json.dumps({"log_id": reader.log_id, "rows": counts}) if args.json else printable(words))
    return ACCEPTED


def _signer(reader: LedgerReader, args: argparse.Namespace) -> tuple[Identity, str]:
    """Who signs a checkpoint, and its subject_card."""
    identity = open_identity(args.identity)
    size = reader.size()
    own = next(reader.issued(Filter(issuer=identity.did)), None)
    if own is None and size:
        raise ConfigError(f"{identity.did} issued nothing in this log; give its issuer's folder with --identity")
    if own is None or args.public_url:
        return identity, identity.card_url(args.public_url)
    return identity, str(stored_receipt(own).get("subject_card"))
