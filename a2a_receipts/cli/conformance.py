"""Runs files of vectors through our verifier. docs/conformance.md gives their layout."""

import argparse
import asyncio
import json
from importlib import metadata, resources
from pathlib import Path
from typing import Any

from ..base.encoding import printable
from ..base.errors import ConfigError
from ..format import jsontext
from ..format.did_syntax import DID
from ..format.results import INVALID, UNVERIFIABLE_KEY, VALID
from ..seal.format.seal import SealVerdict, verify_seal
from ..verify.policy import Policy
from ..verify.verdict import Verdict
from ..verify.verifier import Verifier
from . import ACCEPTED, FAILED

Case = dict[str, Any]

_BUILT_IN = ("receipts.json", "seals.json")
# What a case may state, and the member of our answer that must equal it.
_STATED = {
    "expected": "result",
    "reason_code": "reason",
    "accepted": "accepted",
    "refusals": "refusals",
    "kind": "kind",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("vectors", nargs="?", type=Path, metavar="VECTORS", help="a vectors file (default: our own)")
    parser.add_argument("--out", type=Path, metavar="FILE", help="write results as the published runners read them")
    parser.add_argument("--json", action="store_true", help="print one JSON object for each case")


def run(args: argparse.Namespace) -> int:
    if args.vectors is None:
        folder = resources.files("a2a_receipts.vectors")
        cases = [case for name in _BUILT_IN for case in _cases(jsontext.loads((folder / name).read_bytes()), name)]
    else:
        cases = _cases(jsontext.load_file(args.vectors), str(args.vectors))
        if args.out and args.out.exists() and args.out.samefile(args.vectors):
            raise ConfigError("--out names the vectors file, which would be overwritten")
    rows = asyncio.run(_run_all(cases))
    if args.out:
        results = {row["id"]: row["result"] for row in rows}
        report = {"implementation": f"a2a-receipts {metadata.version('a2a-receipts')}", "results": results}
        args.out.write_text(json.dumps(report, indent=2) + "\n")
    for row in rows:
        print(json.dumps(row) if args.json else _line(row))
    passed = sum(row["pass"] for row in rows)
    if not args.json:
        print(f"{passed} of {len(rows)} cases match. That is not a certification.")
    return ACCEPTED if passed == len(rows) else FAILED


def _cases(vectors: Any, origin: str) -> list[Case]:
    """The file's own `cases`, then those of each section, such as `interop`."""
    sections = [vectors, *vectors.values()] if isinstance(vectors, dict) else []
    lists = [section["cases"] for section in sections if isinstance(section, dict) and "cases" in section]
    if not (any(lists) and all(isinstance(each, list) for each in lists)):
        raise ConfigError(f"{origin} is not a vectors file: it needs a list named cases")
    found: dict[str, Case] = {}
    for number, case in enumerate((case for each in lists for case in each), 1):
        if not (isinstance(case, dict) and isinstance(case.get("id"), str)) or case["id"] in found:
            raise ConfigError(f"{origin}: case {number} needs an id of its own")
        if case.get("expected") not in (VALID, INVALID, UNVERIFIABLE_KEY):
            raise ConfigError(f"{origin}: {case['id']} must expect {VALID}, {INVALID} or {UNVERIFIABLE_KEY}")
        found[case["id"]] = case
    return list(found.values())


async def _run_all(cases: list[Case]) -> list[dict[str, Any]]:
    rows = []
    for case in cases:
        try:
            verdict = await _verify(case)
        except ConfigError as error:
            raise ConfigError(f"case {case['id']}: {error}") from None
        answer = {
            "result": verdict.result,
            "reason": str(verdict.reason),
            "accepted": verdict.accepted,
            "refusals": sorted({refusal.code for refusal in verdict.refusals}),
            "kind": verdict.kind if isinstance(verdict, Verdict) else None,
        }
        expected = {ours: case[stated] for stated, ours in _STATED.items() if stated in case}
        matches = all(answer[name] == value for name, value in expected.items())
        rows.append({"id": case["id"], "pass": matches, **answer, "detail": verdict.detail, "expected": expected})
    return rows


async def _verify(case: Case) -> Verdict | SealVerdict:
    if "seal_text" in case:
        return await _verify_seal(case)
    if isinstance(case.get("receipt_text"), str):
        return await _verifier(case).verify(case["receipt_text"])
    if "receipt" in case:
        return await _verifier(case).verify_value(case["receipt"])
    if ("task" in case or "task_text" in case) and isinstance(dialect := case.get("dialect"), str | None):
        return await _verifier(case).verify_task(case.get("task_text", case.get("task")), dialect=dialect)
    raise ConfigError("it needs a receipt, a receipt_text, a seal_text, or a task and the name of its dialect")


async def _verify_seal(case: Case) -> SealVerdict:
    seal, action = case["seal_text"], case.get("action_text")
    keys, issuers = case.get("trusted_keys", []), case.get("trusted_issuers", [])
    if not (type(keys) is type(issuers) is list and all(type(each) is str for each in (seal, action, *keys, *issuers))):
        raise ConfigError(
            "seal_text and action_text must be strings, and trusted_keys and trusted_issuers lists of them"
        )
    return await verify_seal(seal, action, trusted_keys=keys, trusted_issuers=issuers, verifier=_verifier(case))


def _verifier(case: Case) -> Verifier:
    """It never uses the network."""
    try:
        policy = Policy(**case.get("policy", {}))
    except TypeError:
        raise ConfigError("policy is not an object of Policy's settings") from None
    if "trusted_public_keys" in case:
        # The layout names no issuer, so the keys are trusted for the one in the receipt.
        issuer = case["receipt"].get("issuer") if isinstance(case.get("receipt"), dict) else None
        did = issuer if isinstance(issuer, str) and DID.fullmatch(issuer) else "did:example:unnamed"
        return Verifier(trusted_keys={did: case["trusted_public_keys"]}, policy=policy)
    if not isinstance(documents := case.get("did_documents", {}), dict):
        raise ConfigError("did_documents is not a map from DID to document")
    return Verifier(did_documents=documents, policy=policy)


def _line(row: dict[str, Any]) -> str:
    answer = " ".join([row["result"], row["reason"], *row["refusals"]])
    if row["pass"]:
        return printable(f"PASS {row['id']}: {answer}", 1000)
    return printable(f"FAIL {row['id']}: {answer} ({row['detail']}); expected {json.dumps(row['expected'])}", 1000)
