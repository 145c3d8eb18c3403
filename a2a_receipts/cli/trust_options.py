"""The flags that build a verifier, for every command that checks something."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import Any

from ..verify.trust import Trust


def add_resolver_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("key options").add_argument
    add(
        "--did-documents",
        type=Path,
        metavar="MAP",
        help="take keys only from this DID document, did.jsonl, map from DID to document, or folder of them",
    )
    add(
        "--resolver",
        dest="resolvers",
        action="append",
        metavar="NAME",
        help="use this resolver instead of web, webvh, key and jwk; repeatable",
    )
    add(
        "--allow-host",
        dest="allow_hosts",
        action="append",
        metavar="HOST",
        help="let a DID name this internal host; repeatable",
    )
    add("--ca-file", type=Path, metavar="PEM", help="also trust this CA for did:web and did:webvh")
    add("--outbound-proxy", metavar="URL", help="fetch DID documents and logs through this proxy")


def add_policy_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("policy options").add_argument
    add(
        "--trust-issuer",
        dest="trusted_issuers",
        action="append",
        metavar="DID",
        help="accept only this issuer, instead of anyone; repeatable",
    )
    add("--algorithm", dest="algorithms", action="append", metavar="ALG", help="accept only this algorithm; repeatable")
    add("--max-age", type=float, metavar="SECONDS", help="refuse older receipts")
    add(
        "--require-assertion-method",
        action="store_true",
        default=None,
        help="accept only keys listed under assertionMethod",
    )


def trust_settings(args: argparse.Namespace) -> dict[str, Any]:
    """Those that were given."""
    return {field.name: value for field in fields(Trust) if (value := getattr(args, field.name, None)) is not None}


def trust_from(args: argparse.Namespace) -> Trust:
    return Trust(**trust_settings(args))
