"""What an auditor sees on the page, in both browsers, from disk and at the width of a phone.

A script error or a breach of the content security policy is a failure.
"""

import asyncio
import json
from contextlib import AsyncExitStack
from hashlib import sha256

import pytest
from support import DID
from support.accessibility import PHONE
from support.browser import chromium, new_page
from support.command_line import run
from support.firefox import firefox
from support.saved_calls import ODD
from support.verifier_page import (
    ACCEPTED,
    CASES,
    DOCUMENTS,
    EDITED,
    EDITED_TASK,
    IS_IN_VIEW,
    NEEDS_MORE,
    NOT_READ,
    NOTHING_YET,
    REFUSED,
    TAMPERED,
    TASK,
    assert_usable,
    drop,
    fill,
    press,
    start_over,
    text_of,
    texts_of,
    title,
)

from a2a_receipts import Identity
from a2a_receipts.seal import issue_seal

CSV = "task,amount\nt1,100\n"


@pytest.fixture(scope="module")
def one_firefox():
    """It is slow to start and to stop, so the tests share it."""
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        stack = AsyncExitStack()
        yield runner.run(stack.enter_async_context(firefox()))
        runner.run(stack.aclose())


@pytest.fixture(params=["chromium-dark", "firefox-light"])
def shared_browser(request):
    return request.getfixturevalue("one_firefox") if request.param.startswith("firefox") else None


@pytest.fixture
async def page(shared_browser, page_address):
    """Each test also demands that its last state is accessible, and that nothing was fetched."""
    async with AsyncExitStack() as stack:
        if opened := shared_browser:
            await opened.goto("about:blank")
            await opened.resize(**PHONE)
        else:
            browser = await stack.enter_async_context(chromium())
            opened = await stack.enter_async_context(new_page(browser, viewport=PHONE, color_scheme="dark"))
        await opened.goto(page_address)
        yield opened
        assert await opened.evaluate("performance.getEntriesByType('resource').map(({ name }) => name)") == []
        await assert_usable(opened)


def files_at(*paths):
    return {path.name: path.read_bytes() for path in paths}


async def command(*arguments):
    done = await asyncio.to_thread(run, *arguments)
    assert done.code == 0, done.err
    return done.out


async def assert_reads_as_no_tampering(page):
    assert await texts_of(page, "#report .failed, #headline .banner.accepted") == []
    assert "INVALID" not in await text_of(page, "#headline")
    await assert_usable(page)


async def test_each_outcome_has_its_own_words_icon_and_colour_and_is_brought_into_view(page):
    look = """() => {
      const title = document.querySelector("[role=status] strong");
      return [title.querySelector("path").getAttribute("d"), getComputedStyle(title).color];
    }"""
    trusted, looks = {"did.json": DOCUMENTS}, []
    assert await title(page) == NOTHING_YET
    await assert_usable(page)
    for expected, files in {
        ACCEPTED: trusted | {"task.json": TASK},
        TAMPERED: trusted | {"task.json": EDITED_TASK},
        REFUSED: trusted | {"task.json": json.dumps(CASES["pause-genuine"]["task"])},
        NEEDS_MORE: {"task.json": TASK},
        NOT_READ: {f"{'long' * 30}.csv": CSV},
    }.items():
        await page.evaluate("scrollTo(0, 0)")
        assert await start_over(page, files) == expected
        assert await page.evaluate(IS_IN_VIEW)
        assert "VALID" not in await text_of(page, "#headline")
        looks.append(await page.evaluate(look))
        await assert_usable(page)
    assert [len(set(each)) for each in zip(*looks, strict=True)] == [5, 5]


async def test_the_request_and_answer_are_marked_as_covered_only_once_accepted(calls, page):
    assert await drop(page, files_at(calls.path("0.3-rest-revising-stream"))) == NEEDS_MORE
    await assert_reads_as_no_tampering(page)
    assert await press(page, "inside the evidence") == ACCEPTED
    lead = await text_of(page, "#headline")
    assert all(words in lead for words in ("agent.example signed the answer", "Pay 100", "UTC", "file's own DID"))
    assert {"Pay 100", "final", ODD.replace("\u202e", r"\u202e")} <= set(await texts_of(page, ".covered pre"))
    assert "request.url" in await texts_of(page, ".uncovered dt")
    assert await texts_of(page, "img") == []
    await assert_usable(page)

    file = json.dumps(calls.files["1.0-rest-signed"] | {"timestamps": [{}]})
    trusted = {"documents.json": json.dumps(calls.documents)}
    assert await start_over(page, trusted | {"call.json": file}) == ACCEPTED
    assert "Not checked: the file's RFC 3161 timestamps" in await text_of(page, "#headline")
    assert "Not checked hereTimestamped" in (await texts_of(page, ".timeline li"))[-1]
    assert (await text_of(page, ".callers")).count(calls.caller.did) == 2
    await assert_usable(page)
    assert await start_over(page, trusted | {"call.json": file.replace("Pay 100", "Pay 900")}) == TAMPERED
    assert await texts_of(page, ".covered") == []


async def test_markup_and_unseen_characters_show_as_text(identity, page):
    odd = '<img src=x onerror="alert(1)"></script>\u202e\u200b\u3164'
    seen = odd[:-3] + r"\u202e\u200b\u3164"
    receipt = await identity.issue(odd, [{"type": odd, "detail": odd}])
    assert await drop(page, {odd: json.dumps(receipt), "did.json": json.dumps(identity.document)}) == ACCEPTED
    places = ("#headline", ".tree", "#record", "#files b")
    assert [(await text_of(page, each)).count(seen) for each in places] == [1, 3, 1, 1]
    assert not set(await text_of(page, "body")) & set(odd[-3:])
    await assert_usable(page)

    await press(page, "Remove")
    action = json.dumps({"type": odd, "payload": 1}, ensure_ascii=False)
    seal = await issue_seal(identity, action, audience=odd, tenant=odd, approver=odd, authority=1)
    assert await fill(page, "evidence", seal) == NEEDS_MORE
    assert "This is a Seal" in await text_of(page, "#headline")
    assert await fill(page, "action", action) == NEEDS_MORE
    assert await fill(page, "issuers", DID) == ACCEPTED
    report = await text_of(page, "#report")
    assert (report.count(seen), set(report) & set(odd[-3:]), await texts_of(page, "img")) == (4, set(), [])


async def test_a_bundle_shows_its_chain_and_its_timeline(evidence, page):
    assert await drop(page, files_at(evidence.bundle, evidence.held, evidence.documents)) == ACCEPTED
    assert "lacks 1 of their receipts" in await text_of(page, "#headline")
    root, cited = await text_of(page, ".tree > li > .task"), await text_of(page, ".tree ul")
    assert all(words in root for words in ("trip", "completed", "UTC"))
    assert all(words in cited for words in ("flights.example", "a checkpoint that you hold", "not in the file"))
    assert (await text_of(page, ".timeline")).count("Signed") >= 3
    await assert_usable(page)
    assert await drop(page, {"edited.json": EDITED, "costs.csv": CSV}) == "1 of 3 accepted"


async def test_a_bundle_without_its_proof_and_a_checkpoint_of_another_log(evidence, page):
    assert await drop(page, files_at(evidence.unproved, evidence.held, evidence.documents)) == NEEDS_MORE
    assert "lacks the proof" in await text_of(page, "#headline")
    assert "--from" in await text_of(page, ".steps .command")
    await assert_reads_as_no_tampering(page)

    files = files_at(evidence.bundle, evidence.foreign, evidence.documents)
    assert await start_over(page, files) == "No verdict: the wrong checkpoint"
    assert "another log" in await text_of(page, "#headline")
    await assert_reads_as_no_tampering(page)


async def test_files_are_sorted_listed_and_removed_one_by_one(evidence, page):
    ours, theirs = json.loads(evidence.documents.read_text()).values()
    assert await drop(page, files_at(evidence.held)) == NOTHING_YET
    assert "held.json is a checkpoint" in await text_of(page, "#headline")
    assert await drop(page, files_at(evidence.bundle) | {"did.json": json.dumps(ours)}) == NEEDS_MORE
    from_windows = "\ufeff" + json.dumps(theirs, indent=2).replace("\n", "\r\n")
    assert [await drop(page, {"did.json": from_windows}) for _ in range(2)] == [ACCEPTED] * 2
    kinds = ["a checkpoint", "A bundle", ours["id"], theirs["id"]]
    assert all(kind in row for kind, row in zip(kinds, await texts_of(page, "#files li"), strict=True))

    assert await drop(page, {"costs.csv": CSV}) == "1 of 2 accepted"
    await assert_reads_as_no_tampering(page)
    assert await press(page, "Remove costs.csv") == ACCEPTED
    assert await press(page, "Remove did.json") == NEEDS_MORE
    assert await texts_of(page, "#files b") == ["held.json", "bundle.json", "did.json"]


async def test_a_verdict_is_gone_the_moment_that_its_files_or_trust_change(page):
    for change in (
        "document.querySelector('#files button').click()",
        "document.querySelector('[type=reset]').click()",
        "document.getElementById('issuers').dispatchEvent(new Event('input', { bubbles: true }))",
        """const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File(['{}'], 'more.json'));
        document.body.dispatchEvent(new DragEvent('drop', { dataTransfer, bubbles: true }))""",
    ):
        assert await start_over(page, {"did.json": DOCUMENTS, "task.json": TASK}) == ACCEPTED
        at_once = await page.evaluate(f"() => {{ {change}; return document.getElementById('report').innerText; }}")
        assert at_once.split() == ["Verdict", "Checking…"]


async def test_a_did_key_beside_an_unrelated_document_is_read_on_request_for_that_file_only(page, tmp_path):
    stranger = Identity.create(tmp_path / "stranger", "did:key")
    first, second = [json.dumps(await stranger.issue(task, [], subject_card="https://a.example/c")) for task in "ab"]
    assert await drop(page, {"did.json": DOCUMENTS, "first.json": first}) == NEEDS_MORE
    await assert_reads_as_no_tampering(page)
    assert await press(page, "the key in its name") == ACCEPTED
    assert "Anyone can make" in await text_of(page, "#headline")
    assert stranger.did in await text_of(page, "#record")
    assert await drop(page, {"second.json": second}) == "0 of 2 accepted"


async def test_a_document_from_before_a_rotation_and_one_from_after_a_revocation(identity, page, tmp_path):
    folder, before = tmp_path / "identity", json.dumps(identity.document)
    early = json.dumps(await identity.issue("t0", []))
    await command("keys", "rotate", "--identity", folder)
    late = await command("sign", "--identity", folder, "--task-id", "t1", "--claim", "review=passed")
    assert await drop(page, {"did.json": before, "receipt.json": late}) == "Not signed with a known key"
    assert "may be out of date" in await text_of(page, "#headline")
    assert (await texts_of(page, ".codes"))[0].startswith("INVALID")
    await assert_usable(page)
    await press(page, "Remove did.json")
    assert await drop(page, files_at(folder / "did.json")) == ACCEPTED

    await command("keys", "revoke", "key-1", "--yes", "--identity", folder)
    assert await start_over(page, files_at(folder / "did.json") | {"r.json": early}) == "Signed with a revoked key"
    assert sorted(each.split(":")[0] for each in await texts_of(page, ".timeline p")) == ["Revoked", "Signed"]


async def test_every_vector_gives_the_verdict_on_its_label(page):
    shown = await page.evaluate(
        """async () => {
          const [list, report, shown] = [document.getElementById("vector"), document.getElementById("report"), []];
          for (const option of [...list.options].slice(1)) {
            list.value = option.value;
            list.dispatchEvent(new Event("input", { bubbles: true }));
            await new Promise((done) => new MutationObserver(done).observe(report, { childList: true, subtree: true }));
            const codes = (report.querySelector(".codes") ?? report.querySelector("strong")).textContent;
            shown.push([option.text, codes, Boolean(report.querySelector(".banner.accepted"))]);
          }
          return shown;
        }"""
    )
    assert {label.split(": ")[0] for label, *_ in shown} == CASES.keys()
    for label, codes, looks_accepted in shown:
        case = CASES[label.split(": ")[0]]
        if not (label.startswith("ml-dsa") and codes == "No verdict in this browser"):
            assert (codes.split(",")[0], looks_accepted) == (case["expected"], case["accepted"]), label
            assert all(code in label and code in codes for code in case.get("refusals", [])), label


async def test_a_browser_without_ed25519_gives_no_verdict(evidence, page):
    await page.evaluate(
        """() => {
          const unknown = { name: "no such algorithm" }, importKey = crypto.subtle.importKey.bind(crypto.subtle);
          crypto.subtle.importKey = (format, key, _, ...rest) => importKey(format, key, unknown, ...rest);
        }"""
    )
    for files in (
        {"did.json": DOCUMENTS, "task.json": TASK},
        files_at(evidence.bundle, evidence.held, evidence.documents),
    ):
        assert await start_over(page, files) == "No verdict in this browser"
        assert "Ed25519" in await text_of(page, "#headline .none")
        await assert_reads_as_no_tampering(page)


async def test_the_printed_and_the_saved_report_are_a_whole_record(page, tmp_path):
    task = json.loads(TASK)
    task["metadata"]["note"] = '</pre><script>document.title = "ran"</script><img src="x.png">'
    files = {"did.json": DOCUMENTS, "task.json": json.dumps(task)}
    await fill(page, "issuers", DID)
    assert await drop(page, files) == ACCEPTED
    record = [*files, *(sha256(data.encode()).hexdigest() for data in files.values()), f"Expected signer: {DID}"]
    record += ["Checked on", "Whether the claims are true", task["metadata"]["note"], ACCEPTED, "VALID, accepted"]
    assert "<script>" not in "".join(await texts_of(page, ".covered"))

    printed, saved = await page.evaluate(
        """async () => {
          let printed, saved;
          window.print = () => {
            dispatchEvent(new Event("beforeprint"));
            printed = document.getElementById("report").innerText;
            dispatchEvent(new Event("afterprint"));
          };
          URL.createObjectURL = (blob) => (saved = blob);
          HTMLAnchorElement.prototype.click = () => {};
          for (const id of ["print", "save"]) document.getElementById(id).click();
          return [printed, await saved.text()];
        }"""
    )
    assert await texts_of(page, "details[open]") == []
    (tmp_path / "report.html").write_text(saved, encoding="utf-8")
    await page.goto((tmp_path / "report.html").as_uri())
    for shown in (printed, await text_of(page, "body")):
        assert [each for each in record if each not in shown] == []
    assert await texts_of(page, "script, button, [src], [href]") == []
    assert "script-src" not in saved
