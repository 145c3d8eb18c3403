"""a2a-receipts keys list, rotate, revoke and replace-update-key."""

import argparse
import json
import math
import sys

from ..base.encoding import b64url, from_timestamp, printable
from ..base.errors import ConfigError
from ..base.limits import Limits
from ..did.document import Key
from ..did.web import as_web
from ..signing.document_size import fits
from ..signing.folder import Stored, key_name
from ..signing.keystore import KeyStore, NoSuccessor
from . import ACCEPTED, FAILED, complain
from .identity_folder import (
    DEFAULT_FOLDER,
    add_folder_option,
    add_signer_option,
    add_update_key_option,
    is_in_environment,
    open_to_all,
    stored_in_environment,
    tell_of_store,
    unlocked,
)


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    def action(name: str, summary: str, function: object) -> argparse.ArgumentParser:
        command = actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.set_defaults(action=function)
        add_folder_option(command)
        return command

    listing = action("list", "show each key and its status", _list)
    listing.add_argument("--json", action="store_true", help="print JSON Lines")
    rotate = action("rotate", "sign with a new key; earlier receipts stay VALID", _rotate)
    rotate.add_argument("--alg", help="Ed25519 or ML-DSA-65 (default: that of the current key)")
    rotate.add_argument(
        "--prepare",
        action="store_true",
        help="only add the new key to did.json, for you to publish; the next rotate switches to it",
    )
    revoke = action("revoke", "disown a key; every receipt that it ever signed becomes INVALID", _revoke)
    revoke.add_argument("key", metavar="KEY", help="its name, such as key-1, or its id")
    revoke.add_argument(
        "--since", type=moment, default=math.inf, metavar="TIME", help="when it may have been stolen (default: now)"
    )
    revoke.add_argument("--yes", "-y", action="store_true", help="do not ask for confirmation")
    replace = action("replace-update-key", "hand a did:webvh's log to a new update key", _replace_update_key)
    replace.add_argument("new", metavar="NEW", help="the new key's file, or its key store URI")
    add_signer_option(rotate, "the new key, in a key store")
    add_signer_option(revoke, "the next key, in a key store")
    for command in (rotate, revoke, replace):
        add_update_key_option(command)


def moment(text: str) -> float:
    """Its name is argparse's word for a bad value."""
    return max(from_timestamp(text), 0)


def run(args: argparse.Namespace) -> int:
    args.in_environment = is_in_environment(args.dir) and not DEFAULT_FOLDER.exists()
    args.dir = args.dir or DEFAULT_FOLDER
    if args.in_environment and args.action is not _list:
        raise ConfigError(
            "a command cannot change A2A_RECEIPTS_KEY; run this on the folder that the key came from (--dir), "
            "then deploy its new key and document"
        )
    code: int = args.action(args)
    return code


def _list(args: argparse.Namespace) -> int:
    stored = stored_in_environment() if args.in_environment else KeyStore(args.dir).read()
    if not args.json:
        print(stored.did)
    for key in stored.keys:
        status = _status(stored, key)
        uri = stored.signers.get(key_name(key))
        if args.json:
            names = {"id": key.id, "name": key_name(key)} | ({"signer": uri} if uri else {})
            print(json.dumps(names | {"alg": key.alg, "status": status, "public_key": b64url(key.public_key)}))
        else:
            print(
                f"  {printable(key_name(key), 60):8} {key.alg:10} "
                + (f"{status:8} {printable(uri, 1000)}" if uri else status)
            )
    return ACCEPTED


def _status(stored: Stored, key: Key) -> str:
    if key.revoked:
        return "revoked"
    return {stored.prepared: "prepared", stored.active: "active"}.get(key_name(key), "retired")


def _rotate(args: argparse.Namespace) -> int:
    store = unlocked(args.dir, args.update_key, for_log=True)
    before = store.read()
    after = store.rotate(args.alg, prepare=args.prepare, signer=args.signer)
    if after.prepared:
        print(f"{after.prepared} is in {store.document_path.name}, and {after.active} still signs.")
        print(f"Upload {_upload(store, after)}, check it with `a2a-receipts doctor`,")
        print("then run `a2a-receipts keys rotate` to switch.")
    else:
        revoked = any(key.revoked and key_name(key) == before.active for key in before.keys)
        fate = "stays revoked" if revoked else "stays published, so its receipts stay VALID"
        print(f"{after.active} signs from now on. {before.active} {fate}.")
        if before.prepared is None:
            print(f"Unless the agent serves it, upload {_upload(store, after)} now:")
            print("until then, new receipts are INVALID. `keys rotate --prepare` avoids that gap.")
    _tell_of_key(store, after, after.prepared or after.active)
    return ACCEPTED


def _revoke(args: argparse.Namespace) -> int:
    store = KeyStore(args.dir)
    before = store.changeable()
    key = store.find(before, args.key)
    name, signs = printable(key_name(key)), key_name(key) == before.active
    print(
        f"Warning: revoking {name} makes every receipt that it ever signed INVALID, the genuine ones too.\n"
        "Do it when the key may have been stolen. To just stop using a key, use `a2a-receipts keys rotate`.\n"
        "Receipts with an earlier timestamp can still be proved. If the theft was a while ago, say when with --since.",
        file=sys.stderr,
    )
    if signs and before.prepared:
        print(f"The prepared {printable(before.prepared)} is revoked with it.", file=sys.stderr)
    if not (args.yes or _confirmed(name)):
        print("Nothing was changed.", file=sys.stderr)
        return FAILED
    writer, lacking = unlocked(args.dir, args.update_key, for_log=True) if signs or before.history else store, None
    try:
        after = writer.revoke(key.id, args.since, args.signer)
    except NoSuccessor as error:
        after, signs, lacking = store.read(), False, str(error)
    print(f"{name} is revoked." + (f" {after.active} signs from now on." if signs else ""))
    kept = {each.id for each in after.keys}
    if gone := [printable(key_name(each)) for each in before.keys if each.id not in kept]:
        full = "The document" if after.history else "did.json"
        print(f"{full} was full, so these revoked keys left it. Their receipts stay INVALID: {', '.join(gone)}")
    if not fits(after.document):
        print("Warning: did.json is larger than verifiers fetch; take out what you added to it.", file=sys.stderr)
    if (log := after.history) and (len(log.log) > Limits.did_log_bytes or len(log.versions) > Limits.did_log_entries):
        print("Warning: the log is larger than verifiers fetch, so all receipts are UNVERIFIABLE_KEY.", file=sys.stderr)
    print(f"Unless the agent serves it, upload {_upload(store, after)} now:")
    print(f"until then, {name} still verifies" + (" and new receipts are INVALID." if signs else "."))
    retired = [key_name(each) for each in after.keys if _status(after, each) == "retired"]
    if exposed := [printable(each) for each in retired if store.key_path(each).exists()]:
        print(f"Retired keys still verify. If the whole folder was taken, revoke these too: {', '.join(exposed)}")
    if in_store := [printable(each) for each in retired if each in after.signers]:
        print(f"Retired keys still verify. If the thief could use them in the store, revoke: {', '.join(in_store)}")
    if signs:
        _tell_of_key(store, after, after.active)
    if lacking:
        complain(f"no key took over, so nothing is signed until `a2a-receipts keys rotate` succeeds: {lacking}")
    return FAILED if lacking else ACCEPTED


def _replace_update_key(args: argparse.Namespace) -> int:
    store = unlocked(args.dir, args.update_key, for_log=True)
    old = args.update_key or store.read().update_signer or str(store.update_key_path)
    after = store.replace_update_key(args.new)
    advice = "Delete" if after.update_signer else "Back it up, and delete"
    print(printable(f"{after.update_signer or args.new} signs the log from now on. {advice} {old}.", 2000))
    print(f"Unless the agent serves it, upload {_upload(store, after)} now:")
    print("until then, the old update key can still add to the published log.")
    return ACCEPTED


def _confirmed(name: str) -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        raise ConfigError("nothing was changed; add --yes to revoke without a terminal")
    print(f"Revoke {name}? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _upload(store: KeyStore, stored: Stored) -> str:
    web = as_web(stored.did)
    return printable(
        f"{store.document_path} to {web.url if web and (stored.history or not web.scid) else 'where the DID resolves'}",
        4000,
    )


def _tell_of_key(store: KeyStore, stored: Stored, name: str) -> None:
    if name in stored.signers:
        tell_of_store(stored, name)
    elif warning := open_to_all(store.key_path(name)):
        print(f"Warning: {printable(warning, 4000)}", file=sys.stderr)
