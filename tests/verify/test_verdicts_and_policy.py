import json
import time

import pytest
from a2a_receipts.vectors import binding_cases
from a2a_receipts.vectors.kit import DID, ISSUER, OTHER_DID, documents, method, receipt, with_signature

from a2a_receipts import Limits, Policy, Verifier
from a2a_receipts.base.encoding import timestamp
from a2a_receipts.base.errors import ConfigError
from a2a_receipts.format.claims import claim, merge, own_claim
from a2a_receipts.format.results import Reason
from a2a_receipts.interceptor import verify_receipt_result
from a2a_receipts.verify.verdict import RefusalCode

DOCUMENTS = documents(method())
KEY = ISSUER.public.hex()


def pinned(**policy):
    return Verifier(did_documents=DOCUMENTS, policy=Policy(**policy))


def codes(verdict):
    return [refusal.code for refusal in verdict.refusals]


def nested(levels):
    value = []
    for _ in range(levels - 1):
        value = [value]
    return value


async def test_a_verdict_is_truthy_only_when_accepted():
    good = await pinned().verify(receipt())
    assert good and good.issuer == DID and str(good).startswith("VALID, accepted")
    posing = await pinned().verify(receipt(issuer="did:web:bank.example\x1b[2J"))
    assert not posing and (posing.result, posing.issuer) == ("VALID", DID)
    assert "ISSUER_MISMATCH" in str(posing) and str(posing).isprintable()
    unknown = await Verifier(did_documents={}).verify(receipt())
    assert not unknown and unknown.issuer is None and "who signed" in unknown.not_checked


@pytest.mark.parametrize(("age", "fresh"), [(0, True), (50, True), (70, False), (-290, True), (-310, False)])
async def test_maximum_age(age, fresh):
    verdict = await pinned(max_age=60).verify(receipt(issued_at=timestamp(time.time() - age)))
    assert (verdict.result, codes(verdict)) == ("VALID", [] if fresh else ["NOT_FRESH"])


async def test_every_unmet_demand_is_named_and_an_empty_list_allows_nothing():
    verifier = pinned(trusted_issuers=[], algorithms=[], max_age=1e12, require_assertion_method=True)
    verdict = await verifier.verify(receipt(issuer=OTHER_DID, issued_at="2026-13-45T00:00:00Z"))
    assert verdict.result == "VALID"
    assert codes(verdict) == [
        "UNTRUSTED_ISSUER",
        "ALGORITHM_NOT_ALLOWED",
        "ISSUER_MISMATCH",
        "NOT_FRESH",
        "NOT_ASSERTION_METHOD",
    ]


async def test_naming_a_trusted_issuer_does_not_make_one():
    verdict = await pinned(trusted_issuers=[OTHER_DID]).verify(receipt(issuer=OTHER_DID))
    assert codes(verdict) == ["UNTRUSTED_ISSUER", "ISSUER_MISMATCH"]


async def test_a_trusted_key_is_trusted_for_its_issuer_only():
    verifier = Verifier(trusted_keys={DID: [KEY.upper()]})
    own = await verifier.verify(receipt())
    assert own and "revocation" in own.not_checked
    other = await verifier.verify(receipt(issuer=OTHER_DID, kid=f"{OTHER_DID}#k1"))
    assert (other.result, other.issuer, codes(other)) == ("VALID", None, ["KEY_OF_ANOTHER_ISSUER"])
    assert (await Verifier(trusted_keys={DID: ["00" * 32]}).verify(receipt())).result == "INVALID"
    assert (await Verifier(trusted_keys={}).verify(receipt())).result == "UNVERIFIABLE_KEY"


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        *[(Policy, {"trusted_issuers": value}) for value in (DID, ["agent.example"], 1)],
        *[(Policy, {"max_age": value}) for value in (0, float("nan"), "60")],
        *[
            (Verifier, {"trusted_keys": value})
            for value in ([KEY], {DID: KEY}, {DID: None}, {DID: ["ab"]}, {"x": [KEY]})
        ],
        (Verifier, {"trusted_keys": {}, "did_documents": {}}),
    ],
)
def test_a_bad_setting_is_refused_at_once(make, settings):
    with pytest.raises(ConfigError):
        make(**settings)


def junk():
    cycle = []
    cycle.append(cycle)
    return [None, True, 1.5, 10**5000, float("nan"), "", "\ud800", b"\xff", [], {}, {1: 2}, (), cycle, nested(5000)]


async def test_junk_in_any_place_gives_a_verdict_and_never_acceptance():
    verifier, genuine = pinned(max_age=1e12), receipt()
    for value in junk():
        broken = [value, genuine | {"extra": value}, *(genuine | {name: value} for name in genuine)]
        broken += [with_signature(genuine, **{name: value}) for name in genuine["signature"]]
        for each in broken:
            verdict = await verifier.verify(each)
            assert verdict.result == verify_receipt_result(each, DOCUMENTS.get)[0] == "INVALID"
            assert str(verdict).isprintable() and json.dumps(verdict.to_json())
        task = binding_cases.task()
        for each in (value, binding_cases.task([{"data": value}]), *(task | {name: value} for name in task)):
            assert not await verifier.verify_task(each)


@pytest.mark.parametrize(
    "members", [{"register": 1e-6}, {"extra": 1e-6}, {"claims": [{"n": 1e-6}]}, {"claims": [{"n": [1e-6]}]}]
)
async def test_a_number_is_canonical_wherever_it_stands(members):
    assert await pinned().verify(receipt(**members))


async def test_no_single_changed_character_is_accepted():
    verifier, text = pinned(), json.dumps(receipt(), separators=(",", ":"))
    for at, char in enumerate(text):
        assert not await verifier.verify(text[:at] + chr(ord(char) ^ 1) + text[at + 1 :]), at


async def test_the_size_limit():
    verifier = pinned()
    assert await verifier.verify(json.dumps(receipt(pad="x" * (Limits.receipt_bytes - 1000))))
    padding = "x" * Limits.receipt_bytes
    for oversized in (receipt(pad=padding), with_signature(receipt(), pad=padding), padding * 9):
        verdict = await verifier.verify(oversized)
        assert verdict.reason is Reason.MALFORMED and "larger than" in verdict.detail


@pytest.mark.parametrize(("levels", "result"), [(126, "VALID"), (127, "INVALID")])
async def test_depth_in_the_signature_counts_alike_in_a_dict_and_in_text(levels, result):
    deep = with_signature(receipt(), extra=nested(levels))
    assert (await pinned().verify(deep)).result == (await pinned().verify(json.dumps(deep))).result == result


async def test_a_task_as_text_is_bounded_and_may_be_read_off_the_loop():
    text = json.dumps(binding_cases.task())
    assert await Verifier(did_documents=DOCUMENTS, limits=Limits(inline_bytes=1)).verify_task(text)
    verdict = await Verifier(did_documents=DOCUMENTS, limits=Limits(body_bytes=100)).verify_task(text)
    assert verdict.reason is Reason.MALFORMED


@pytest.mark.parametrize(
    "change",
    [{"type": "a2a.outcome"}, {"type": "ledger.x"}, {"detail": 1}, {"evidence_sha256": "AB"}, {"n": "x" * 3000}],
)
def test_an_agents_own_claims_are_checked(change):
    with pytest.raises(ConfigError):
        own_claim({"type": "note", "detail": "x"} | change)


def test_a_checked_claim_cannot_be_changed_afterwards():
    given = {"type": "note", "detail": "x", "tags": ["a"]}
    checked = own_claim(given)
    given["tags"].append("b")
    assert checked["tags"] == ["a"]


def test_past_the_cap_the_first_and_the_newest_claims_stay():
    requests = [claim("a2a.request", "message", str(number)) for number in range(5)]
    assert merge(requests[:2], requests, 3) == [requests[0], requests[1], requests[4]]


def test_a_code_is_still_the_string_that_it_was():
    assert [(code, str(code), json.dumps(code)) for code in RefusalCode] == [
        (name, name, f'"{name}"') for name in RefusalCode.__members__
    ]
