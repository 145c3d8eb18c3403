import json

import pytest
from a2a_receipts.vectors import caller_cases, generate

from a2a_receipts import Verifier
from a2a_receipts.verify.callers import bind_acknowledgement, bind_signature
from a2a_receipts.wire.calls import read_call, read_route


@pytest.mark.parametrize("case", json.loads(caller_cases.FILE.read_bytes())["cases"], ids=lambda case: case["id"])
async def test_a_callers_receipt_gets_its_stated_verdict(case):
    verifier = Verifier(did_documents=case["did_documents"])
    if case["kind"] == "request":
        route = read_route("POST", case["path"], "", "", [case["base"]])
        call = read_call(route, case["path"], json.loads(case["body_text"]))
        verdict = bind_signature(await verifier.verify(call.signature), call, case["agent"], case["home"])
    else:
        verdict = bind_acknowledgement(await verifier.verify(case["receipt"]), case["acknowledged"])
    found = verdict.result, verdict.reason, verdict.accepted, verdict.kind, sorted(c for c, _ in verdict.refusals)
    assert found == (case["expected"], case["reason_code"], case["accepted"], case["kind"], case.get("refusals", []))


def test_the_file_is_what_the_generator_writes():
    assert generate.generate_from(caller_cases) == caller_cases.FILE.read_bytes()
