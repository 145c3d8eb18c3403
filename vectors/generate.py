"""Writes the JSON files beside it: `python vectors/generate.py`. Every expected result is stated with its case.

The files come out the same, byte for byte, from public test seeds. They are signed with `cryptography`, `rfc8785` and
`json`, so nothing in them comes from our verifier. ML-DSA signing is randomised, so a signature that is already in the
file is kept as long as it fits its key and message. All cases are model-labelled.

receipts.json has the layout of the published file, in four sections:

- `cases`: Ed25519, with shape, strict JSON, the canonical form, tampering, DID documents, revocation, expiry, policy.
- `interop.cases`: ML-DSA-65, and lists of trusted keys.
- `binding.cases`: receipts by the first rules inside tasks, in four dialects.
- `replies.cases`: history, labels, exact integers, supplements, messages, unfinished tasks and unusual forms.

A case has these members:

- `id` and `what`: a unique name, and a description.
- `receipt`, or `task` with its `dialect`. They are `receipt_text` and `task_text` where parsing is the point.
- `did_documents`: a map from DID to document. Any other DID is unresolvable.
- `trusted_public_keys`: in place of that map, the keys that are trusted for the receipt's issuer.
- `policy`: optional settings of a Policy.
- `expected`: the result.
- `reason_code`, `accepted`, the sorted `refusals` and `kind`: each is compared when it is present.

In callers.json, a case of the `kind` `request` has the signed request as `body_text`, its `path`, the `agent`'s DID,
the agent's own prefix as `base` and its public URL's path as `home`. One of the kind `acknowledgement` has the
`receipt`, and the agent's as `acknowledged`. The other members are as above.

requests.json is for those who write an agent or a client; `a2a-receipts conformance` does not run it, since a saved
file holds no request. A case has the POST as `path` and `body_text`, the agent's own prefix as `base`, the object whose
digest is `address_sha256` as `address`, and the `a2a.request` claim that the agent must write as `claim`.

seals.json has the Seal and the action as JSON text, `seal_text` and `action_text`, so that reading the file respells no
number. `trusted_keys` and `trusted_issuers` are what the operator named; a missing list is empty. The first eleven
cases bear the names of the Human Seal standard's vectors and follow its descriptions. They are not its files, and we
claim no conformance level.
"""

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
    "about": "Model-labelled vectors of a2a-receipts. vectors/generate.py explains the members.",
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
