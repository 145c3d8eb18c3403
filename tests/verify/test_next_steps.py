"""Every refusal names what to do next, and the page of reason codes has them all."""

import re

import pytest
from support import ROOT

from a2a_receipts.format.results import Reason
from a2a_receipts.proxy.outbound.errors import refusal_of
from a2a_receipts.seal import Blocked
from a2a_receipts.seal.format.next_steps import NEXT_STEPS as GATE_STEPS
from a2a_receipts.seal.gate.checks import INTEGRITY, TERMS, TOGETHER
from a2a_receipts.seal.gate.refusals import MAY_PASS_LATER, refusal
from a2a_receipts.verify.next_steps import NEXT_STEPS
from a2a_receipts.verify.verdict import ReceiptRefused, RefusalCode, Verdict
from tools.reference.reasons import page


def test_every_code_of_a_receipt_has_a_step():
    assert {*Reason, *RefusalCode} - {"KEY_RESOLVED", "NOT_APPROVED", "EXPIRED"} == set(NEXT_STEPS)


def test_every_code_of_a_gate_has_a_step():
    source = "".join(path.read_text() for path in (ROOT / "a2a_receipts/seal").rglob("*.py"))
    raised = re.findall(r'Blocked\(\s*"(\w+)"', source)
    of_keys = ("KEY_REVOKED", "KEY_EXPIRED")
    assert {*raised, *INTEGRITY, *TERMS, *TOGETHER, *MAY_PASS_LATER, *of_keys} == set(GATE_STEPS)


def test_the_page_lists_every_code():
    assert set(re.findall(r"^- `(\w+)`", page(), re.M)) == {*Reason, *RefusalCode, *GATE_STEPS}


@pytest.mark.parametrize(
    ("reason", "refusals", "steps"),
    [
        ("KEY_RESOLVED", [], []),
        ("DID_UNRESOLVABLE", [], ["DID_UNRESOLVABLE"]),
        ("DID_UNRESOLVABLE", ["UNTRUSTED_ISSUER"], ["UNTRUSTED_ISSUER"]),
        ("KEY_REVOKED", ["NOT_FRESH"], ["KEY_REVOKED"]),
        ("KEY_RESOLVED", ["TASK_MISMATCH", "OUTCOME_MISMATCH", "NOT_FRESH"], ["TASK_MISMATCH", "NOT_FRESH"]),
    ],
)
def test_a_verdict_names_only_the_steps_that_can_help(reason, refusals, steps):
    verdict = Verdict(Reason(reason), "the cause")
    for code in refusals:
        verdict = verdict.refused(RefusalCode(code), "the demand")
    assert verdict.next_step == " ".join(NEXT_STEPS[code] for code in steps)


@pytest.mark.parametrize("code", ["TOO_OLD", "LEDGER_UNAVAILABLE"])
def test_the_gate_tells_its_caller_the_step(code):
    assert GATE_STEPS[code].encode() in refusal(None, Blocked(code, "the cause")).body


@pytest.mark.parametrize("code", ["EXPIRED", "TOO_OLD", "REVOKED", "KEY_REVOKED", "KEY_EXPIRED"])
def test_no_step_invites_a_second_run_of_a_seal_that_may_be_spent(code):
    assert "whether the action ran" in GATE_STEPS[code]


def test_the_outbound_proxy_tells_its_caller_the_step():
    assert refusal_of(Verdict(Reason.KEY_REVOKED, "the cause")).message.endswith(NEXT_STEPS["KEY_REVOKED"])


def test_the_exception_ends_with_the_step():
    verdict = Verdict(Reason.NO_RECEIPT, "the reply carries no receipt")
    assert str(ReceiptRefused(verdict)) == f"{verdict}. {NEXT_STEPS['NO_RECEIPT']}"
