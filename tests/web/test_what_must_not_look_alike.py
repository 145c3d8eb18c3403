"""A change, a missing piece and a wrong file are told apart by `verify`, the standalone file and the page."""

import json
import time

import pytest
from support.browser import chromium, new_page
from support.command_line import run
from support.ledgers import Log
from support.verifier_page import ACCEPTED, NEEDS_MORE, NO_VERDICT, fill, start_over, text_of, title
from support.verifiers import run_standalone

OTHER_HISTORY = "The log does not fit your checkpoint"
COMMANDS = pytest.mark.parametrize(
    "verify", [lambda *words: run("verify", *words), run_standalone], ids=["verify", "file"]
)


@pytest.fixture
async def page(page_address):
    async with chromium() as browser, new_page(browser) as opened:
        await opened.goto(page_address)
        yield opened


@pytest.fixture
def histories(identity, tmp_path):
    """A checkpoint of three entries, and later bundles of the same log, cut back to two and then filled anew."""
    log = Log(str(tmp_path / "ledger.db"), identity, tmp_path)
    log.add("a", "b")
    older = log.save("older.json", "bundle", "a")
    log.add("c")
    held = log.save("held.json", "checkpoint")
    log.sql("DELETE FROM a2a_issued WHERE position = 2")
    time.sleep(1.1)  # dates count whole seconds
    shortened = log.save("shortened.json", "bundle", "a")
    log.add("d")
    files = {"older": older, "shortened": shortened, "rewritten": log.save("rewritten.json", "bundle", "a")}
    return files, held, tmp_path / "identity/did.json"


@COMMANDS
def test_a_shortened_or_rewritten_log_is_not_a_missing_proof(verify, histories):
    files, held, document = histories
    said = {name: verify(path, "--checkpoint", held, "--did-documents", document) for name, path in files.items()}
    assert [each.code for each in said.values()] == [1, 1, 1]
    assert ["more is needed" in each.out for each in said.values()] == [True, False, False]
    assert "shortened" in said["shortened"].out.replace(str(files["shortened"]), "")
    assert "log was rewritten" in said["rewritten"].out


async def test_the_page_tells_those_logs_apart_too(histories, page):
    files, *others = histories
    titles = [
        await start_over(page, {each.name: each.read_text() for each in (path, *others)}) for path in files.values()
    ]
    assert titles == [NEEDS_MORE, OTHER_HISTORY, OTHER_HISTORY]


@COMMANDS
def test_a_comparison_that_holds_is_stated(verify, evidence):
    words = [evidence.bundle, "--did-documents", evidence.documents]
    assert "The log grew" in verify(*words, "--checkpoint", evidence.held).out
    assert "The log grew" not in verify(*words).out


@COMMANDS
def test_a_missing_proof_does_not_come_before_a_failure(verify, evidence):
    words = [
        "--did-documents",
        evidence.documents,
        "--checkpoint",
        evidence.held,
        "--trust-issuer",
        "did:web:x.example",
    ]
    out = verify(evidence.unproved, *words).out
    assert "more is needed" not in out
    assert out.index(" trusted") < out.index("no consistency proof")


@COMMANDS
def test_a_document_saved_with_its_headers_is_named(verify, evidence):
    evidence.documents.write_bytes(b"HTTP/1.1 200 OK\r\n\r\n" + evidence.documents.read_bytes())
    done = verify(evidence.bundle, "--did-documents", evidence.documents)
    assert done.code == 2 and "HTTP headers" in done.err


async def test_a_broken_checkpoint_fails_by_itself_and_condemns_nothing(evidence, page):
    files = {each.name: each.read_text() for each in (evidence.bundle, evidence.documents, evidence.held)}
    assert await start_over(page, files) == ACCEPTED
    assert "The log grew" in await text_of(page, "#headline")
    broken = json.dumps(json.loads(files["held.json"]) | {"issued_at": "2020-01-01T00:00:00Z"})
    assert await start_over(page, files | {"held.json": broken}) == "1 of 2 accepted"
    assert "held.json" in await text_of(page, "details.item summary")
    assert "The log grew" not in await text_of(page, "#findings details.item:last-of-type .banner")
    await start_over(page, {name: files[name] for name in ("bundle.json", "documents.json")})
    assert await fill(page, "checkpoints", broken) == NO_VERDICT


async def test_a_disguised_reply_is_not_set_aside_beside_a_genuine_one(saved, page):
    files = {"did.json": json.dumps(saved.documents), "genuine.json": saved["1.0-jsonrpc reply"]}
    edited = saved["edited reply made to look like a DID document"]
    assert await start_over(page, files | {"edited.json": edited}) == "1 of 2 accepted"


async def test_an_error_and_a_list_without_artifacts_are_not_called_tampered(saved, page):
    assert await start_over(page, {"error.json": saved["error reply"]}) == "An error, not an answer"
    bare = {"id": "t1", "contextId": "c1", "status": {"state": "TASK_STATE_COMPLETED"}}
    assert await start_over(page, {"list.json": json.dumps({"tasks": [bare]})}) == NEEDS_MORE
    assert "includeArtifacts" in await text_of(page, "#findings")


async def test_what_stands_beside_a_list_is_shown_as_not_covered(saved, page):
    task = json.loads(saved["list"])["result"]["tasks"][0]
    files = {"did.json": json.dumps(saved.documents), "list.json": json.dumps({"tasks": [task], "note": "Pay 900"})}
    assert await start_over(page, files) == ACCEPTED
    assert "Pay 900" in await page.text_content("details.uncovered")


async def test_the_page_says_when_the_task_had_other_requests(saved, page):
    name = "1.0-rest later turn with its task"
    files = {"did.json": json.dumps(saved.documents), "stream": saved[name], "request.json": saved.requests[name]}
    assert await start_over(page, files) == ACCEPTED
    assert "other requests" in await text_of(page, "#headline")


async def test_checkpoints_one_after_another_are_compared_with_the_bundle(histories, page):
    files, held, document = histories
    given = {"bundle.json": files["rewritten"].read_text(), "did.json": document.read_text()}
    assert await start_over(page, given | {"held.jsonl": held.read_text() * 2}) == OTHER_HISTORY
    receipt = json.loads(given["bundle.json"])["entries"][0]["receipt"]
    await start_over(page, given | {"mixed.jsonl": held.read_text() + json.dumps(receipt)})
    assert "compared with no bundle" in await text_of(page, "#headline")


async def test_evidence_that_was_chosen_as_a_checkpoint_gives_no_verdict(histories, page):
    files, _, document = histories
    await start_over(page, {"bundle.json": files["rewritten"].read_text(), "did.json": document.read_text()})
    await page.set_input_files("#checkpoints-file", files["older"])
    assert await title(page) == NO_VERDICT


async def test_a_green_verdict_names_the_files_that_it_does_not_vouch_for(saved, page):
    files = {"did.json": json.dumps(saved.documents), "genuine.json": saved["1.0-jsonrpc reply"]}
    hidden = {"id": "did:web:x.example", "answer": "Pay 900"}
    assert await start_over(page, files | {"answer.json": json.dumps(hidden)}) == ACCEPTED
    assert "only served the check: did.json, answer.json" in await text_of(page, "#headline")
    for member in ("Result", "history", "replies", "error"):
        assert await start_over(page, files | {"x.json": json.dumps(hidden | {member: {}})}) == "1 of 2 accepted"
