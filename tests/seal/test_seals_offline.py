import json
from base64 import b64encode

import pytest
from a2a_receipts.vectors import kit, seal_cases
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from support import cli

from a2a_receipts import Identity
from a2a_receipts.base.encoding import b64url, from_base64
from a2a_receipts.base.errors import ConfigError, Malformed
from a2a_receipts.cli import main
from a2a_receipts.ledger.checkpoint import sign_checkpoint
from a2a_receipts.ledger.protocol import Head
from a2a_receipts.seal import issue_seal, verify_seal
from a2a_receipts.seal.format.keys import read_bytes
from a2a_receipts.seal.format.seal import content_hash
from a2a_receipts.seal.revocations import read_revocations, sign_revocations

ACTION = {"type": "payment.send", "payload": {"amount": 100.0, "to": "café"}}
TERMS = {"audience": "gate", "tenant": "t", "approver": "ref-1", "authority": 2}
CASES = {case["id"]: case for case in seal_cases.cases()}


def key_of(identity):
    return identity.signing_key().signer.public_key


async def test_an_issued_seal_verifies_by_the_standards_words_alone(identity):
    seal = json.loads(await issue_seal(identity, ACTION, **TERMS, oversight={"note": "é"}))
    key, signature = seal.pop("public_key"), seal.pop("signature_ed25519")
    assert (key, len(signature)) == (b64url(key_of(identity)), 86)
    Ed25519PublicKey.from_public_bytes(from_base64(key)).verify(from_base64(signature), seal_cases.dumps(seal).encode())
    assert seal["content_hash"] == seal_cases.core(seal_cases.dumps(ACTION))["content_hash"]
    assert seal.keys() == seal_cases.core().keys()


@pytest.mark.parametrize(
    ("terms", "refusals"), [({}, []), ({"approved": False}, ["NOT_APPROVED"]), ({"lifetime": -1}, ["EXPIRED"])]
)
async def test_only_a_live_approval_is_accepted(identity, verifier, terms, refusals):
    seal = await issue_seal(identity, ACTION, **TERMS | terms)
    verdict = await verify_seal(seal, ACTION, trusted_issuers=[identity.did], verifier=verifier)
    assert (verdict.result, [each.code for each in verdict.refusals]) == ("VALID", refusals)
    assert bool(verdict) is (not refusals)


@pytest.mark.parametrize(
    "wrong",
    [
        {"approved": "no"},
        {"authority": "2"},
        {"authority": True},
        {"approver": ""},
        {"tenant": None},
        {"lifetime": float("inf")},
        {"oversight": {"note": "x" * 70_000}},
        {"action": {"type": "a"}},
    ],
)
async def test_a_seal_that_no_gate_could_use_is_not_issued(identity, wrong):
    with pytest.raises(ConfigError):
        await issue_seal(identity, **{"action": ACTION} | TERMS | wrong)


async def test_only_ed25519_seals(tmp_path):
    with pytest.raises(ConfigError, match="Ed25519"):
        await issue_seal(Identity.create(tmp_path / "pq", kit.DID, alg="ML-DSA-65"), ACTION, **TERMS)


def test_bytes_have_few_spellings():
    raw = b"\xfb\xff" * 16
    url, plain = b64url(raw), b64encode(raw).decode()
    assert {read_bytes(text, 32) for text in (url, url + "=", plain, plain[:-1], raw.hex(), raw.hex().upper())} == {raw}
    spare_bits, mixed = url[:-1] + chr(ord(url[-1]) + 1), url.replace("-", "+", 1)
    assert {read_bytes(text, 32) for text in (spare_bits, mixed, url + "==", " " + url, "é" * 43, None)} == {None}


async def test_no_other_signed_object_verifies_as_a_seal(identity):
    key, dressed = key_of(identity), []
    for receipt in await identity.issue("t", []), await sign_checkpoint(identity, "c", Head("0" * 32, 0, bytes(32))):
        signature = receipt.pop("signature")["sig"]
        dressed.append(receipt | {"signature_ed25519": signature})
    listed = json.loads(await sign_revocations(identity, 1))
    signature = listed.pop("list_signature")
    dressed.append(listed | {"signature_ed25519": signature})
    # A card's signature is a JWS, even if the card is made to look like a Seal's core.
    card = seal_cases.core(content_hash=content_hash(ACTION))
    jws_input = b64url(b'{"alg":"EdDSA"}') + "." + b64url(seal_cases.dumps(card).encode())
    dressed.append(card | {"signature_ed25519": b64url(await identity.signing_key().sign(jws_input.encode()))})
    for each in dressed:
        for more in {}, {"content_hash": content_hash(ACTION)}:
            text = json.dumps(each | more | {"public_key": key.hex()})
            assert (await verify_seal(text, ACTION, trusted_keys=[key.hex()])).result == "INVALID"


async def test_a_seal_verifies_as_nothing_else(identity, verifier):
    core = json.loads(await issue_seal(identity, ACTION, **TERMS))
    key, signature = from_base64(core.pop("public_key")).hex(), from_base64(core.pop("signature_ed25519")).hex()
    receipt = await identity.issue("t", [])
    envelope = {"signature": receipt["signature"] | {"sig": signature}}
    for dressed in core | envelope, receipt | core | envelope:
        assert (await verifier.verify(dressed)).result == "INVALID"
    for more in {}, {"revocations_version": 1, "signed_by": key}:
        with pytest.raises(Malformed):
            read_revocations(json.dumps(core | more | {"list_signature": signature}).encode())


async def test_a_revocation_list_is_signed_as_documented(identity):
    text = await sign_revocations(identity, 2**53 - 1, seal_ids=["s"], approvers=["é"], keys=[bytes(32)])
    listed, body = read_revocations(text), json.loads(text)
    assert (listed.sequence, listed.seal_ids, listed.approvers, listed.keys) == (2**53 - 1, {"s"}, {"é"}, {bytes(32)})
    signature = from_base64(body.pop("list_signature"))
    signed = b"a2a-receipts seal revocations\n" + seal_cases.dumps(body).encode()
    Ed25519PublicKey.from_public_bytes(key_of(identity)).verify(signature, signed)
    for name in body:
        with pytest.raises(Malformed):
            read_revocations(json.dumps(json.loads(text) | {name: []}).encode())


async def test_one_id_given_as_text_is_not_revoked_letter_by_letter(identity):
    with pytest.raises(ConfigError):
        await sign_revocations(identity, 1, seal_ids="seal-1")


def words_for(case, folder):
    (folder / "seal.json").write_bytes(case["seal_text"].encode())
    (folder / "action.json").write_bytes(case["action_text"].encode())
    (folder / "dids.json").write_text(json.dumps(case.get("did_documents", {})))
    words = ["seal", "verify", folder / "seal.json", "--action", folder / "action.json"]
    words += [word for key in case.get("trusted_keys", []) for word in ("--trust-key", key)]
    words += [word for did in case.get("trusted_issuers", []) for word in ("--trust-issuer", did)]
    return [*map(str, words), "--did-documents", str(folder / "dids.json")]


def test_the_command_gives_each_vectors_verdict_and_exit_code(tmp_path, capsys):
    for name, case in CASES.items():
        code = main([*words_for(case, tmp_path), "--json"])
        out, err = capsys.readouterr()
        if name.startswith("action_"):
            assert (code, out) == (2, "") and "action.json" in err
            continue
        expected = {"VALID": 0 if case["accepted"] else 4, "INVALID": 1, "UNVERIFIABLE_KEY": 3}[case["expected"]]
        assert (code, json.loads(out)["reason"]) == (expected, case["reason_code"]), name


@pytest.mark.parametrize("start", ["-", "--", "-h"])
def test_a_key_may_start_with_a_hyphen(start, tmp_path):
    key = next(key for n in range(10**5) if b64url((key := kit.Ed25519Key(str(n))).public).startswith(start))
    keys = [b64url(kit.STRANGER.public), b64url(key.public)]
    case = seal_cases.case("", "", seal_cases.GOOD, seal_cases.seal(key=key), trusted_keys=keys)
    assert main(words_for(case, tmp_path)) == 0


def test_a_refusal_is_told_in_printable_words(tmp_path):
    done = cli(*words_for(seal_cases.case("", "", seal_cases.GOOD, seal_cases.seal(decision="\x1b[2J")), tmp_path))
    assert done.returncode == 4
    assert "VALID, not accepted" in done.stdout and r"NOT_APPROVED: the decision is \x1b[2J" in done.stdout


@pytest.mark.parametrize("more", [["--trust-key", "short"], ["--trust-issuer", "x"], ["--action", "absent.json"]])
def test_wrong_usage_is_not_a_verdict(more, tmp_path, capsys):
    assert main([*words_for(CASES["valid_ascii"], tmp_path), *more]) == 2
    assert capsys.readouterr().out == ""
