"""a2a-receipts init: a new identity folder."""

import argparse
import os

from ..base.encoding import printable
from ..base.errors import ConfigError
from ..did.web import as_web
from ..signing.keystore import KeyStore
from ..signing.signer import PASSPHRASE_VARIABLE
from . import ACCEPTED
from .passphrase import ask_passphrase


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--did", required=True, help="such as did:web:agent.example; a bare did:key is completed by the new key")
    add("--dir", default="identity", help="the folder to write (default: identity)")
    add("--alg", default="Ed25519", help="Ed25519 (the default), ML-DSA-65, or an installed profile")
    add("--ask-passphrase", action="store_true", help=f"encrypt the key; setting {PASSPHRASE_VARIABLE} does so too")


def run(args: argparse.Namespace) -> int:
    if not args.dir:
        raise ConfigError("--dir is empty; name a folder")
    passphrase = ask_passphrase(twice=True) if args.ask_passphrase else None
    stored = KeyStore(args.dir, passphrase).create(args.did, args.alg)
    key, document = (printable(os.path.join(args.dir, name), 1000) for name in ("key-1.pem", "did.json"))
    encrypted = passphrase or os.environ.get(PASSPHRASE_VARIABLE)
    print(f"Made {stored.did} ({stored.alg})")
    print(f"  {key}  the private key, {'encrypted' if encrypted else 'not encrypted'}; keep it secret")
    print(f"  {document}   its DID document, which is public")
    if web := as_web(stored.did):
        print(f"Publish did.json at {web.url}")
        print("The middleware and the proxy serve it there, if the agent answers at that address.")
        if web.folder[1:].partition("/")[0].isdigit():
            print(f"A colon starts a path. If you meant a port, write did:web:{web.host}%3APORT.")
        if "." not in web.host or web.host.replace(".", "").isdigit():
            print(f"Verifiers do not fetch from {web.host} unless they allow it, as with --allow-host.")
    elif stored.did.startswith("did:key:"):
        print("A did:key needs no publishing, and can never be rotated or revoked.")
    else:
        print("Publish did.json as that DID method requires, or hand it to verifiers for --did-documents.")
    return ACCEPTED
