"""Writes the JSON files beside it: `python vectors/generate.py`. Every expected result is stated with its case."""

import json

from a2a_receipts.vectors import (
    binding_cases,
    caller_cases,
    integrity_cases,
    key_cases,
    kit,
    ml_dsa_cases,
    reply_cases,
    request_cases,
    seal_cases,
)

HEADER = {
    "schema": "csoai.signed-receipts-conformance/1",
    "version": 1,
    "about": "Model-labelled vectors of a2a-receipts. docs/conformance.md explains the members.",
    "extension_uri": "https://councilof.ai/a2a/extensions/signed-receipts/v1",
    "receipt_schema": "a2a.signed-receipt/0.1",
    "license": "Apache-2.0",
    "what_pass_means": "The result equals the one stated here. That is not a certification or an endorsement.",
    "test_keys": {
        "seed": f"sha256('{kit.SEED_PREFIX}' + label)",
        "labels": ["issuer", "stranger", "ml-dsa issuer", "ml-dsa stranger"],
    },
}


def _lines(cases):
    """One case a line keeps the file small and its changes readable."""
    return "[\n" + ",\n".join(json.dumps(case, separators=(",", ":")) for case in cases) + "\n]"


def generate():
    members = [
        *(f"{json.dumps(name)}: {json.dumps(value)}" for name, value in HEADER.items()),
        f'"cases": {_lines([*integrity_cases.cases(), *key_cases.cases()])}',
        f'"interop": {{"cases": {_lines(ml_dsa_cases.cases())}}}',
        f'"binding": {{"cases": {_lines(binding_cases.cases())}}}',
        f'"replies": {{"cases": {_lines(reply_cases.cases())}}}',
    ]
    return ("{\n" + ",\n".join(members) + "\n}\n").encode()


def generate_from(source):
    members = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in source.HEADER.items()]
    return ("{\n" + ",\n".join([*members, f'"cases": {_lines(source.cases())}']) + "\n}\n").encode()


if __name__ == "__main__":
    kit.FILE.write_bytes(generate())
    for source in (seal_cases, request_cases, caller_cases):
        source.FILE.write_bytes(generate_from(source))
