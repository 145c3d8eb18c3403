import asyncio
import itertools
import json
from hashlib import sha256

import pytest
from support.command_line import issue, json_lines, run

from a2a_receipts import Identity, Verdict
from a2a_receipts.cli.checking import Checked
from a2a_receipts.cli.reporting import as_tree
from a2a_receipts.format.canonical import canonical
from a2a_receipts.format.results import Reason
from a2a_receipts.verify.chain import Chain


def cites(receipt, issuer=None):
    return {"type": "a2a.upstream", "detail": issuer or receipt["issuer"], "evidence_sha256": receipt["content_id"]}


@pytest.fixture
def agents(tmp_path):
    made = {name: Identity.create(tmp_path / name, f"did:web:{name}.example") for name in "abcx"}
    (tmp_path / "map.json").write_text(json.dumps({made[name].did: made[name].document for name in "abc"}))
    return made


@pytest.fixture
def tree(agents, tmp_path):
    command = ["verify", "--tree", "--did-documents", tmp_path / "map.json"]
    return lambda receipts, *more: run(*command, *more, stdin=json_lines(*receipts))


def forged(receipt, forger, kid):
    key, body = forger.signing_key(), {name: value for name, value in receipt.items() if name != "signature"}
    signed = {"signer_public_key": key.signer.public_key.hex(), "sig": asyncio.run(key.sign(canonical(body))).hex()}
    return body | {"signature": {"alg": "Ed25519", "kid": kid, **signed}}


def test_a_whole_tree_is_printed_from_its_top(agents, tree):
    leaf = issue(agents["c"], "leaf")
    middle = issue(agents["b"], "middle", [cites(leaf)])
    done = tree([leaf, issue(agents["a"], "top", [cites(middle), cites(leaf)]), middle, leaf])
    assert done.code == 0
    assert done.out.split("\n\n")[0].splitlines() == [
        "did:web:a.example, task top: VALID, accepted (standard input:2)",
        "+- did:web:b.example, task middle: VALID, accepted (standard input:3)",
        "   +- did:web:c.example, task leaf: VALID, accepted (standard input:1)",
        "+- did:web:c.example, task leaf: shown above (standard input:1)",
    ]


def test_a_missing_link_is_a_failed_check(agents, tree):
    top = issue(agents["a"], "top", [cites(issue(agents["b"]))])
    done, as_json = tree([top]), tree([top], "--json")
    assert (done.code, as_json.code) == (1, 1) and "+- MISSING link" in done.out
    (line,) = as_json.lines
    assert (line["result"], line["accepted"], line["upstream"][0]["link"]) == ("VALID", False, "MISSING")


def test_the_cited_receipt_must_be_from_the_issuer_named(agents, tree):
    leaf = issue(agents["b"])
    done = tree([issue(agents["a"], "top", [cites(leaf, agents["c"].did)]), leaf])
    assert done.code == 1 and "WRONG_ISSUER" in done.out and "\ndid:web:b.example, task t1: VALID" in done.out


def test_a_cited_receipt_whose_key_is_out_of_reach_is_exit_3(agents, tree):
    leaf = issue(agents["x"])
    done = tree([issue(agents["a"], "top", [cites(leaf)]), leaf])
    assert done.code == 3 and "+- UNVERIFIABLE link" in done.out and "INVALID" not in done.out


@pytest.mark.parametrize("kid", ["did:web:b.example#key-1", "did:web:c.example#key-1", "did:web:x.example#key-1"])
def test_a_forged_copy_neither_stands_in_for_the_real_one_nor_hides_it(agents, tree, kid):
    real = issue(agents["b"], "real")
    top, copy = issue(agents["a"], "top", [cites(real)]), forged(real, agents["c"], kid)
    alone = tree([top, copy])
    assert alone.code == 1 and "+- NOT_ACCEPTED link" in alone.out
    for order in itertools.permutations([top, real, copy]):
        done = tree(order)
        assert done.code != 0 and " link " not in done.out
        assert f"+- did:web:b.example, task real: VALID, accepted (standard input:{order.index(real) + 1})" in done.out
        assert f"standard input:{order.index(copy) + 1}: " in done.out


def test_a_receipt_that_was_not_accepted_adopts_no_other(agents, tree):
    leaf = issue(agents["b"])
    assert "+-" not in tree([issue(agents["x"], "top", [cites(leaf)]), leaf]).out


def test_a_claim_of_the_wrong_shape_is_a_missing_link(agents, tree):
    done = tree([issue(agents["a"], "top", [{"type": "a2a.upstream", "detail": [], "evidence_sha256": {}}])])
    assert done.code == 1 and "MISSING" in done.out


def test_deep_and_shared_subtrees_print_in_linear_space():
    receipts = []
    for number in range(5000):  # each cites the two before it, so the paths are beyond counting
        name = sha256(b"%d" % number).hexdigest()
        claims = [cites(each) for each in reversed(receipts[-2:])]
        receipts.append({"issuer": "did:web:a", "task_id": "t", "content_id": name, "claims": claims})
    verdicts = [Verdict(Reason.KEY_RESOLVED, "", receipt, issuer="did:web:a") for receipt in receipts]
    lines = list(as_tree(Chain(verdicts), [Checked("f", 1, None, verdict) for verdict in verdicts]))
    assert len(lines) == 1 + sum(len(receipt["claims"]) for receipt in receipts)
    assert max(map(len, lines)) < 120


@pytest.mark.parametrize(("limit", "value"), [("Limits.tree_receipts", 2), ("Limits.body_bytes", 1500)])
def test_a_tree_past_a_limit_is_refused(agents, tree, monkeypatch, limit, value):
    monkeypatch.setattr(f"a2a_receipts.{limit}", value)
    receipts = [issue(agents["a"], name) for name in "123"]
    assert tree(receipts[:2]).code == 0
    done = tree(receipts)
    assert (done.code, done.out) == (2, "") and "--tree takes at most" in done.err
