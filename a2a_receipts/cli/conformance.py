"""Runs files of vectors through our verifier. vectors/generate.py gives their layout."""

import argparse
import asyncio
import json
from importlib import metadata, resources
from pathlib import Path
from typing import Any

from ..base.encoding import printable
from ..base.errors import ConfigError
from ..did.resolver import Resolver
from ..format import jsontext
from ..format.did_syntax import DID
from ..format.results import INVALID, UNVERIFIABLE_KEY, VALID
from ..seal.format.seal import SealVerdict, verify_seal
from ..verify.policy import Policy
from ..verify.verdict import RefusalCode, Verdict
from ..verify.verifier import Verifier
from . import ACCEPTED, FAILED, complain
from .conformance_resolver import PlugIn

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
    parser.add_argument("--resolver", metavar="NAME", help="also take keys from this plug-in, and compare with the map")
    parser.add_argument("--out", type=Path, metavar="FILE", help="write results as the published runners read them")
    parser.add_argument("--json", action="store_true", help="print JSON Lines")


def run(args: argparse.Namespace) -> int:
    if args.vectors is None:
        folder = resources.files("a2a_receipts.vectors")
        cases = [case for name in _BUILT_IN for case in _cases(jsontext.loads((folder / name).read_bytes()), name)]
    else:
        cases = _cases(jsontext.load_file(args.vectors), str(args.vectors))
        if args.out and args.out.exists() and args.out.samefile(args.vectors):
            raise ConfigError("--out names the vectors file, which would be overwritten")
    plug_in = None if args.resolver is None else PlugIn(args.resolver)
    rows = asyncio.run(_run_all(cases, plug_in))
    if args.out:
        results = {row["id"]: row["result"] for row in rows}
        report = {"implementation": f"a2a-receipts {metadata.version('a2a-receipts')}", "results": results}
        args.out.write_text(json.dumps(report, indent=2) + "\n")
    for row in rows:
        print(json.dumps(row) if args.json else _line(row))
    passed = sum(row["pass"] for row in rows)
    if plug_in:
        _sum_up(plug_in, rows, quietly=args.json)
    if not args.json:
        print(f"{passed} of {len(rows)} cases match. That is not a certification.")
    return ACCEPTED if passed == len(rows) else FAILED


def _sum_up(plug_in: PlugIn, rows: list[dict[str, Any]], *, quietly: bool) -> None:
    differing = [row for row in rows if row["differs"]]
    if not quietly:
        wrongly = sum(row["accepted"] and not row["map"]["accepted"] for row in differing)
        counts = f"in {len(differing)} cases, and accepts {wrongly} that the map refuses"
        print(f"{plug_in.name} differs from the map {counts}.")
    if differing and not plug_in.takes_documents:
        complain(f"{plug_in.name} has no load_test_documents method, so it was not given the cases' documents")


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


async def _run_all(cases: list[Case], plug_in: PlugIn | None) -> list[dict[str, Any]]:
    rows = []
    for case in cases:
        try:
            rows.append(await _run(case, plug_in))
        except ConfigError as error:
            raise ConfigError(f"case {case['id']}: {error}") from None
    return rows


async def _run(case: Case, plug_in: PlugIn | None) -> dict[str, Any]:
    verdict = by_map = await _verify(case, _verifier(case))
    compared: dict[str, Any] = {}
    if plug_in:
        verdict = await _verify(case, _verifier(case, await plug_in.holding(case.get("did_documents", {}))))
        if verdict.result == UNVERIFIABLE_KEY and RefusalCode.UNTRUSTED_ISSUER in _answer(verdict)["refusals"]:
            verdict = by_map  # the policy forbids fetching this DID, which is no fault of the plug-in
        compared = {"differs": _answer(verdict) != _answer(by_map), "map": _answer(by_map)}
        compared["changed"] = _changed_members(verdict, by_map)
    answer = _answer(verdict)
    expected = {ours: case[stated] for stated, ours in _STATED.items() if stated in case}
    matches = all(answer[name] == value for name, value in expected.items()) and not compared.get("differs")
    return {"id": case["id"], "pass": matches, **answer, "detail": verdict.detail, "expected": expected, **compared}


def _answer(verdict: Verdict | SealVerdict) -> dict[str, Any]:
    return {
        "result": verdict.result,
        "reason": str(verdict.reason),
        "accepted": verdict.accepted,
        "refusals": sorted({refusal.code for refusal in verdict.refusals}),
        "kind": verdict.kind if isinstance(verdict, Verdict) else None,
    }


def _changed_members(*verdicts: Verdict | SealVerdict) -> list[str]:
    one, other = (getattr(verdict, "did_document", None) for verdict in verdicts)
    return sorted(name for name in one | other if one.get(name) != other.get(name)) if one and other else []


async def _verify(case: Case, verifier: Verifier) -> Verdict | SealVerdict:
    if "seal_text" in case:
        return await _verify_seal(case, verifier)
    if isinstance(case.get("receipt_text"), str):
        return await verifier.verify(case["receipt_text"])
    if "receipt" in case:
        return await verifier.verify_value(case["receipt"])
    if ("task" in case or "task_text" in case) and isinstance(dialect := case.get("dialect"), str | None):
        return await verifier.verify_task(case.get("task_text", case.get("task")), dialect=dialect)
    raise ConfigError("it needs a receipt, a receipt_text, a seal_text, or a task and the name of its dialect")


async def _verify_seal(case: Case, verifier: Verifier) -> SealVerdict:
    seal, action = case["seal_text"], case.get("action_text")
    keys, issuers = case.get("trusted_keys", []), case.get("trusted_issuers", [])
    if not (type(keys) is type(issuers) is list and all(type(each) is str for each in (seal, action, *keys, *issuers))):
        raise ConfigError(
            "seal_text and action_text must be strings, and trusted_keys and trusted_issuers lists of them"
        )
    return await verify_seal(seal, action, trusted_keys=keys, trusted_issuers=issuers, verifier=verifier)


def _verifier(case: Case, resolver: Resolver | None = None) -> Verifier:
    """Without a resolver it never uses the network. Each is new, so that no case sees another's cached document."""
    try:
        policy = Policy(**case.get("policy", {}))
    except TypeError:
        raise ConfigError("policy is not an object of Policy's settings") from None
    if "trusted_public_keys" in case:
        # The layout names no issuer, so the keys are trusted for the one in the receipt.
        issuer = case["receipt"].get("issuer") if isinstance(case.get("receipt"), dict) else None
        did = issuer if isinstance(issuer, str) and DID.fullmatch(issuer) else "did:example:unnamed"
        return Verifier(trusted_keys={did: case["trusted_public_keys"]}, policy=policy)
    if resolver is not None:
        return Verifier([resolver], policy=policy)
    if not isinstance(documents := case.get("did_documents", {}), dict):
        raise ConfigError("did_documents is not a map from DID to document")
    return Verifier(did_documents=documents, policy=policy)


def _line(row: dict[str, Any]) -> str:
    answer = " ".join([row["result"], row["reason"], *row["refusals"]])
    if row["pass"]:
        return printable(f"PASS {row['id']}: {answer}", 1000)
    if row.get("differs"):
        by_map = " ".join([row["map"]["result"], row["map"]["reason"], *row["map"]["refusals"]])
        changed = f"; the documents differ in {', '.join(row['changed'])}" if row["changed"] else ""
        return printable(f"DIFFERS {row['id']}: {answer} ({row['detail']}); the map gives {by_map}{changed}", 1000)
    return printable(f"FAIL {row['id']}: {answer} ({row['detail']}); expected {json.dumps(row['expected'])}", 1000)
