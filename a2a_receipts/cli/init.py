"""a2a-receipts init: a new identity folder."""

import argparse
import os

from ..base.encoding import printable
from ..base.environment import variable
from ..base.errors import ConfigError
from ..did.web import as_web
from ..signing.keystore import UPDATE_KEY_NAME, KeyStore
from ..signing.signer import PASSPHRASE_VARIABLE
from ..signing.store_signer import is_uri
from . import ACCEPTED
from .identity_folder import add_signer_option, add_update_key_option, tell_of_store
from .passphrase import ask_passphrase


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--did", required=True, help="did:web:HOST; or did:webvh:HOST or a bare did:key, which are completed")
    add("--dir", default="identity", help="the folder to write (default: identity)")
    add("--alg", help="Ed25519 (the default), ML-DSA-65, or an installed profile")
    add("--ask-passphrase", action="store_true", help=f"encrypt the key; setting {PASSPHRASE_VARIABLE} does so too")
    add_signer_option(parser, "keep the key in a key store")
    add_update_key_option(parser)


def run(args: argparse.Namespace) -> int:
    if not args.dir:
        raise ConfigError("--dir is empty; name a folder")
    if args.ask_passphrase and args.signer and (args.update_key is None or is_uri(args.update_key)):
        raise ConfigError("with --signer there is no key file for a passphrase to protect")
    passphrase = ask_passphrase(twice=True) if args.ask_passphrase else None
    store = KeyStore(args.dir, passphrase, update_key=args.update_key)
    stored = store.create(args.did, args.alg, args.signer)
    public = store.document_path.name
    key, document = (printable(os.path.join(args.dir, name), 1000) for name in ("key-1.pem", public))
    encrypted = passphrase or variable(PASSPHRASE_VARIABLE)
    print(f"Made {stored.did} ({stored.alg})")
    if stored.signers:
        tell_of_store(stored, stored.active)
    else:
        print(f"  {key}  the private key, {'encrypted' if encrypted else 'not encrypted'}; keep it secret")
    if stored.history:
        update_key = printable(stored.update_signer or args.update_key or os.path.join(args.dir, UPDATE_KEY_NAME), 1000)
        advice = "the agent needs no access to it" if stored.update_signer else "back it up, and keep it off the server"
        print(f"  {document}  the signed log of its DID documents, which is public")
        print(f"  {update_key}  the key that adds to the log; {advice}")
    else:
        print(f"  {document}   its DID document, which is public")
    if (web := as_web(stored.did)) and (stored.history or not web.scid):
        print(f"Publish {public} at {web.url}")
        print("The middleware and the proxy serve it there, if the agent answers at that address.")
        if web.folder[1:].partition("/")[0].isdigit():
            print(f"A colon starts a path. If you meant a port, write {web.method}:{web.host}%3APORT.")
        if "." not in web.host or web.host.replace(".", "").isdigit():
            print(f"Verifiers do not fetch from {web.host} unless they allow it, as with --allow-host.")
    elif stored.did.startswith("did:key:"):
        print("A did:key needs no publishing, and can never be rotated or revoked.")
        print("Give this DID to your callers, who name it with --issuer.")
    else:
        print("Publish did.json as that DID method requires, or hand it to verifiers for --did-documents.")
    return ACCEPTED
