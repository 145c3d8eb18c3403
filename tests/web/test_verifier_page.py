"""The page, opened from disk. A script error or a breach of the content security policy fails a test."""

import json
from hashlib import sha256

import pytest
from aiohttp import web
from support import DID, ROOT, serve
from support.accessibility import PHONE, assert_accessible, assert_no_sideways_scrolling
from support.browser import chromium, new_page
from support.command_line import run
from support.did_host import did_host
from support.firefox import firefox
from support.ledgers import Log
from support.saved_calls import ODD
from support.verifier_page import (
    ACCEPTED,
    NEEDS_MORE,
    NO_VERDICT,
    NOT_READ,
    NOTHING_YET,
    REFUSED,
    TAMPERED,
    drop,
    start_over,
    text_of,
    title,
)
from support.verifiers import cases_in

from a2a_receipts import Identity
from a2a_receipts.seal import issue_seal
from a2a_receipts.web import HEADERS, verifier_page

CASES = {case["id"]: case for name in ("receipts", "seals") for case in cases_in(ROOT / f"vectors/{name}.json")}
GENUINE, EDITED = (json.dumps(CASES[name]["receipt"]) for name in ("genuine", "edited"))
DOCUMENTS = json.dumps(CASES["genuine"]["did_documents"])
TASK, EDITED_TASK = (json.dumps(CASES[name]["task"]) for name in ("task-0.3-rest", "task-text-changed"))
CSV = "task,amount\nt1,100\n"
IS_IN_VIEW = """() => {
  const { top, bottom } = document.querySelector("#headline strong").getBoundingClientRect();
  return top >= 0 && bottom <= innerHeight;
}"""


@pytest.fixture
def address(tmp_path):
    assert run("page", "--out", tmp_path / "verifier.html").code == 0
    return (tmp_path / "verifier.html").as_uri()


@pytest.fixture
async def page(address):
    """Its `requests` are those after the page itself. The loopback DID host has a throwaway certificate."""
    async with chromium() as browser, new_page(browser, ignore_https_errors=True) as opened:
        await opened.goto(address)
        opened.requests = []
        opened.on("request", lambda request: opened.requests.append(request.url))
        yield opened


@pytest.fixture(params=["chromium, dark", "firefox, light"])
async def phone(request, address):
    if request.param.startswith("firefox"):
        async with firefox() as opened:
            await opened.resize(**PHONE)
            await opened.goto(address)
            yield opened
    else:
        async with chromium() as browser, new_page(browser, viewport=PHONE, color_scheme="dark") as opened:
            await opened.goto(address)
            yield opened


async def test_every_vector_gives_the_verdict_on_its_label_without_a_request(page):
    shown = await page.evaluate(
        """async () => {
          const [list, headline, shown] = [document.getElementById("vector"), document.getElementById("headline"), []];
          for (const option of [...list.options].slice(1)) {
            list.value = option.value;
            list.dispatchEvent(new Event("input", { bubbles: true }));
            await new Promise((done) => new MutationObserver(done).observe(headline, { childList: true }));
            const codes = (headline.querySelector(".codes") ?? headline).textContent;
            shown.push([option.text, codes, Boolean(headline.querySelector(".accepted"))]);
          }
          return shown;
        }"""
    )
    assert {label.split(": ")[0] for label, *_ in shown} == CASES.keys()
    for label, codes, looks_accepted in shown:
        case = CASES[label.split(": ")[0]]
        if not (label.startswith("ml-dsa") and codes.startswith("NOT_CHECKED")):
            assert (codes.split(",")[0], looks_accepted) == (case["expected"], case["accepted"]), label
            assert all(code in label and code in codes for code in case.get("refusals", [])), label
    assert page.requests == []


async def test_saved_files_look_accepted_only_if_the_command_accepts_them(saved, page):
    looks = {0: {"accepted"}, 1: {"failed", "needs"}, 2: {"none", "idle"}, 4: {"failed", "refused", "needs"}}
    for name, case in saved.cases.items():
        if not name.startswith(("0.3", "1.0-rest", "checkpoint", "seal", "receipt, with")):
            files = {"did.json": json.dumps(saved.documents), "saved": case.data}
            await start_over(page, files | ({"request.json": case.request} if case.request else {}))
            assert (await page.get_attribute("#headline .banner", "class")).split()[1] in looks[case.code], name


async def test_each_outcome_has_its_own_words_icon_and_colour_and_suits_a_phone(phone):
    look = """() => {
      const title = document.querySelector("#headline strong");
      return [title.querySelector("path").getAttribute("d"), getComputedStyle(title).color];
    }"""
    trusted, looks = {"did.json": DOCUMENTS}, []
    assert await title(phone) == NOTHING_YET
    await assert_accessible(phone)
    for expected, files in {
        ACCEPTED: trusted | {"task.json": TASK},
        TAMPERED: trusted | {"task.json": EDITED_TASK},
        REFUSED: trusted | {"task.json": json.dumps(CASES["pause-genuine"]["task"])},
        NEEDS_MORE: {"task.json": TASK},
        NOT_READ: {f"{'long' * 30}.csv": CSV},
    }.items():
        await phone.evaluate("scrollTo(0, 0)")
        assert await start_over(phone, files) == expected
        assert await phone.evaluate(IS_IN_VIEW)
        looks.append(await phone.evaluate(look))
        await assert_accessible(phone)
        await assert_no_sideways_scrolling(phone)
    assert [len(set(each)) for each in zip(*looks, strict=True)] == [5, 5]


async def test_a_chain_a_timeline_and_several_files_suit_a_phone(evidence, phone):
    files = {path.name: path.read_bytes() for path in (evidence.bundle, evidence.held, evidence.documents)}
    assert await drop(phone, files) == ACCEPTED
    root, cited = await text_of(phone, ".tree > li > .task"), await text_of(phone, ".tree ul")
    assert all(words in root for words in ("trip", "completed", "UTC"))
    assert all(words in cited for words in ("flights.example", "a checkpoint that you hold", "not in the file"))
    assert (await text_of(phone, ".timeline")).count("Signed") >= 3
    assert await drop(phone, {"edited.json": EDITED, "costs.csv": CSV}) == "1 of 3 accepted"
    await phone.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    await assert_accessible(phone)
    await assert_no_sideways_scrolling(phone)


async def test_a_browser_without_ed25519_gives_no_verdict(phone):
    await phone.evaluate(
        """() => {
          const unknown = { name: "no such algorithm" }, importKey = crypto.subtle.importKey.bind(crypto.subtle);
          crypto.subtle.importKey = (format, key, _, ...rest) => importKey(format, key, unknown, ...rest);
        }"""
    )
    assert await drop(phone, {"did.json": DOCUMENTS, "task.json": TASK}) == "No verdict in this browser"
    assert "Ed25519" in await text_of(phone, "#headline .none")
    assert await phone.evaluate("document.querySelector('.covered')") is None


async def test_test_keys_do_not_outlast_their_vector_nor_a_verdict_its_input(page):
    await page.select_option("#vector", label="genuine: accepted")
    assert await title(page) == ACCEPTED
    assert "test keys" in await page.inner_text("#headline")
    at_once = """(text) => {
      const field = Object.assign(document.getElementById("evidence"), { value: text });
      field.dispatchEvent(new Event("input", { bubbles: true }));
      return document.getElementById("report").innerText.split(/\\s+/);
    }"""
    assert await page.evaluate(at_once, GENUINE) == ["Verdict", "Checking…"]
    assert await title(page) == NEEDS_MORE
    await page.select_option("#vector", label="genuine: accepted")
    assert await drop(page, {"receipt.json": GENUINE}) == NEEDS_MORE
    assert page.requests == []


async def test_pasted_evidence_and_trust(page):
    await page.fill("#evidence", GENUINE)
    await page.click("#more summary")
    await page.fill("#keys", f"{DID} {CASES['genuine']['receipt']['signature']['signer_public_key']}")
    assert await title(page) == ACCEPTED
    await page.fill("#documents", DOCUMENTS)
    assert await title(page) == NO_VERDICT
    await page.fill("#keys", "")
    await page.fill("#issuers", "did:web:other.example")
    assert (await title(page), await page.locator("#report .failed").count()) == (REFUSED, 0)
    await page.fill("#evidence", EDITED_TASK)
    assert await title(page) == TAMPERED
    await page.fill("#issuers", DID)
    await page.fill("#evidence", f"{GENUINE}\n{GENUINE}")
    assert await title(page) == "All 2 are accepted"
    await page.fill("#evidence", DOCUMENTS)
    assert (await title(page), "DID document" in await page.inner_text("#headline")) == (NOT_READ, True)


async def test_files_are_sorted_listed_and_removed_one_by_one(evidence, page, tmp_path):
    ours, theirs = json.loads(evidence.documents.read_text()).values()
    assert await drop(page, {"held.json": evidence.held.read_bytes()}) == NOTHING_YET
    assert "held.json is a checkpoint" in await page.inner_text("#headline")
    assert await drop(page, {"bundle.json": evidence.bundle.read_bytes(), "did.json": json.dumps(ours)}) == NEEDS_MORE
    (tmp_path / "did.json").write_text(json.dumps(theirs, indent=2), encoding="utf-8-sig", newline="\r\n")
    for _ in range(2):
        await page.set_input_files("#documents-file", tmp_path / "did.json")
        assert await title(page) == ACCEPTED
    rows = await page.locator("#files li").all_inner_texts()
    kinds = ["a checkpoint", "a bundle", ours["id"], theirs["id"]]
    assert all(kind in row for kind, row in zip(kinds, rows, strict=True))

    assert await drop(page, {"costs.csv": CSV}) == "1 of 2 accepted"
    assert await page.locator("#headline .banner.none").count() == 1
    await page.get_by_role("button", name="Remove costs.csv").press("Enter")
    assert await title(page) == ACCEPTED
    await page.keyboard.press("Enter")
    assert (await title(page), await page.locator("#files li").count()) == (NEEDS_MORE, 3)


async def test_one_bad_line_among_many_is_counted_and_shown_first(page):
    lines = "\n".join([GENUINE] * 150 + [EDITED])
    assert await drop(page, {"did.json": DOCUMENTS, "export.jsonl": lines}) == "150 of 151 accepted"
    assert await page.locator("#headline .banner.failed").count() == 1
    assert "line 151" in await text_of(page, ".item[open] summary")
    assert "51 more are not shown" in await page.inner_text("#findings")


async def test_a_bundle_without_its_proof_and_a_checkpoint_of_another_log(evidence, identity, page, tmp_path):
    trust = {path.name: path.read_bytes() for path in (evidence.held, evidence.documents)}
    unproved = evidence.log.save("unproved.json", "bundle", "trip").read_bytes()
    assert await drop(page, trust | {"bundle.json": unproved}) == NEEDS_MORE
    assert "--from" in await page.inner_text(".steps")
    assert await page.locator("#report .failed").count() == 0

    other = Log(str(tmp_path / "other.db"), identity, tmp_path)
    other.add("x")
    trust["held.json"] = other.save("other.json", "checkpoint").read_bytes()
    assert await start_over(page, trust | {"bundle.json": evidence.bundle.read_bytes()}) == NO_VERDICT
    assert "another log" in await page.inner_text("#headline")
    assert await page.locator("#report .failed").count() == 0


async def test_a_document_from_before_a_rotation_may_be_out_of_date(identity, page, tmp_path):
    before = json.dumps(identity.document)
    assert run("keys", "rotate", "--identity", tmp_path / "identity").code == 0
    receipt = run("sign", "--identity", tmp_path / "identity", "--task-id", "t1").out
    await drop(page, {"did.json": before, "receipt.json": receipt})
    headline = await page.inner_text("#headline")
    assert "INVALID" in headline and "may be out of date" in headline


async def test_a_did_key_beside_an_unrelated_document_is_read_on_request_for_that_file_only(page, tmp_path):
    stranger = Identity.create(tmp_path / "stranger", "did:key")
    first, second = [json.dumps(await stranger.issue(task, [], subject_card="https://a.example/c")) for task in "ab"]
    assert await drop(page, {"did.json": DOCUMENTS, "first.json": first}) == NEEDS_MORE
    await page.get_by_role("button", name="the key in its name").click()
    assert (await title(page), "Anyone can make" in await page.inner_text("#headline")) == (ACCEPTED, True)
    assert stranger.did in await text_of(page, "#record")
    assert await drop(page, {"second.json": second}) == "0 of 2 accepted"


async def test_a_message_and_an_unfinished_task_are_called_so(page):
    await page.fill("#documents", DOCUMENTS)
    for name, verdict, words in [
        ("message-1.0-jsonrpc", ACCEPTED, "is a message"),
        ("pause-genuine", REFUSED, "is an unfinished task"),
        ("progress-genuine", REFUSED, "is an unfinished task"),
    ]:
        await page.fill("#evidence", json.dumps(CASES[name]["task"]))
        assert (await title(page), words in await page.inner_text("#headline")) == (verdict, True)


async def test_a_bundle_is_believed_only_while_ticked(evidence, page):
    await page.set_input_files("#evidence-file", evidence.bundle)
    assert await title(page) == NEEDS_MORE
    assert await page.locator(".tree .accepted, .timeline .accepted").count() == 0
    await page.check("#believe")
    await page.set_input_files("#checkpoints-file", evidence.held)
    assert await title(page) == ACCEPTED
    assert "Whoever made the file" in await page.inner_text("#headline")
    await page.set_input_files("#evidence-file", evidence.bundle)
    assert await title(page) == NEEDS_MORE
    assert page.requests == []


async def test_markup_and_unseen_characters_show_as_text(page, identity):
    odd = '<img src=x onerror="alert(1)"></script>\u202e\u200b\u3164'
    seen = odd[:-3] + r"\u202e\u200b\u3164"
    receipt = await identity.issue(odd, [{"type": odd, "detail": odd}])
    assert await drop(page, {odd: json.dumps(receipt), "did.json": json.dumps(identity.document)}) == ACCEPTED
    assert [(await text_of(page, each)).count(seen) for each in (".tree", "#record", "#files b")] == [3, 1, 1]
    assert not set(await page.inner_text("body")) & set(odd[-3:])

    await page.get_by_role("button", name="Remove").first.click()
    action = json.dumps({"type": odd, "payload": 1}, ensure_ascii=False)
    seal = await issue_seal(identity, action, audience=odd, tenant=odd, approver=odd, authority=1)
    await page.fill("#evidence", seal)
    assert (await title(page), "This is a Seal" in await page.inner_text("#headline")) == (NEEDS_MORE, True)
    await page.fill("#action", action)
    assert await title(page) == NEEDS_MORE
    await page.fill("#issuers", DID)
    assert await title(page) == ACCEPTED
    report = await page.inner_text("#report")
    assert (report.count(seen), set(report) & set(odd[-3:]), await page.locator("img").count()) == (4, set(), 0)


async def test_a_did_web_is_fetched_only_on_request_and_never_through_a_redirect(page, tmp_path, tls):
    async with did_host(tmp_path / "host", tls) as host:
        url, headers, redirects = f"https://localhost:{host.port}/.well-known/did.json", [], [True, False]

        async def respond(request):
            headers.append(request.headers)
            moved = {"Location": "/elsewhere"} if redirects.pop(0) else {}
            open_to_all = {"Access-Control-Allow-Origin": "*"}
            return web.Response(body=host.served, status=302 if moved else 200, headers=open_to_all | moved)

        host.behaviour = respond
        await page.context.add_cookies([{"name": "a", "value": "b", "url": url, "sameSite": "None", "secure": True}])
        await page.fill("#evidence", json.dumps(await host.receipt()))
        assert (await title(page), page.requests) == (NEEDS_MORE, [])
        await page.get_by_role("button", name=url).click()
        await page.get_by_text("Not fetched").wait_for()
        await page.get_by_role("button", name=url).click()
        await page.get_by_text(ACCEPTED, exact=True).wait_for()
        assert url in await text_of(page, "#record")
        assert await drop(page, {"next.json": json.dumps(await host.receipt())}) == "0 of 2 accepted"
        assert host.paths == ["/.well-known/did.json"] * 2
        assert not any("Cookie" in each or "Referer" in each for each in headers)


async def test_it_works_by_keyboard_on_a_phone_when_served_and_leaves_a_typist_alone(page):
    async def respond(request):
        return web.Response(body=verifier_page(), headers=HEADERS)

    app = web.Application()
    app.router.add_get("/", respond)
    await page.set_viewport_size(PHONE)
    async with serve(app) as url:
        await page.goto(url)
    for key in ("Tab", "Tab", "Tab", "Tab", "ArrowDown"):
        await page.keyboard.press(key)
    assert (await title(page), await page.evaluate(IS_IN_VIEW)) == (ACCEPTED, True)
    for key in ("Shift+Tab", "Shift+Tab", "Shift+Tab", "Enter"):
        await page.keyboard.press(key)
    assert await title(page) == NOTHING_YET

    await drop(page, {"did.json": DOCUMENTS, "task.json": TASK})
    await page.locator("#issuers").press_sequentially("did:web:other.example")
    assert (await title(page), await page.evaluate("document.activeElement.id")) == (REFUSED, "issuers")
    field = await page.locator("#issuers").bounding_box()
    assert 0 <= field["y"] < PHONE["height"]
    assert REFUSED in await page.get_by_role("status").inner_text()
    await page.get_by_role("button", name=f"{REFUSED}. Show the verdict").click()
    assert await page.evaluate(IS_IN_VIEW)


async def test_no_verdict_is_given_without_a_file_that_is_unreadable_slow_or_too_large(page):
    await page.set_input_files("#documents-file", {"name": "did.json", "mimeType": "text/plain", "buffer": b"\xff"})
    assert await title(page) == NO_VERDICT
    await page.fill("#evidence", GENUINE)
    assert (await title(page), "did.json" in await page.inner_text("#headline")) == (NO_VERDICT, True)
    await page.get_by_role("button", name="Remove did.json").click()
    assert await title(page) == NEEDS_MORE

    await page.evaluate("() => { File.prototype.arrayBuffer = () => new Promise(() => {}); }")
    await page.set_input_files("#documents-file", {"name": "did.json", "mimeType": "text/plain", "buffer": b"{}"})
    await page.fill("#evidence", GENUINE)
    await page.evaluate("new Promise((done) => setTimeout(done, 500))")
    assert await page.inner_text("#headline") == "Checking…"
    await page.click("text=Clear all")
    assert await title(page) == NOTHING_YET

    await page.evaluate("() => { Object.defineProperty(File.prototype, 'size', { value: 2 ** 27 + 1 }); }")
    assert await drop(page, {"large.json": GENUINE}) == NO_VERDICT
    assert "128 MiB" in await page.inner_text("#headline")


async def test_a_stranger_is_accepted_with_a_warning_in_the_headline(page, tmp_path):
    stranger = Identity.create(tmp_path / "stranger", "did:key")
    await page.fill("#evidence", json.dumps(await stranger.issue("task", [], subject_card="https://a.example/card")))
    assert (await title(page), "Anyone can make" in await page.inner_text("#headline")) == (ACCEPTED, True)
    await page.fill("#issuers", stranger.did)
    assert (await title(page), "Anyone can make" in await page.inner_text("#headline")) == (ACCEPTED, False)


async def test_no_fetch_is_offered_for_a_url_too_long_to_show(page):
    receipt = json.loads(GENUINE)
    receipt["signature"]["kid"] = f"did:web:agent.example:{'a' * 2000}:hidden#key"
    await page.fill("#evidence", json.dumps(receipt))
    assert (await title(page), await page.locator("#findings button").count()) == (NEEDS_MORE, 0)


async def test_the_request_and_answer_are_marked_as_covered_only_once_accepted(calls, page):
    await page.set_input_files("#evidence-file", calls.path("0.3-rest-revising-stream"))
    assert (await title(page), await page.locator(".covered").count()) == (NEEDS_MORE, 0)
    await page.check("#believe")
    assert await title(page) == ACCEPTED
    lead = await page.inner_text("#headline")
    assert all(words in lead for words in ("agent.example signed the answer", "Pay 100", "UTC", "file's own DID"))
    shown = await page.locator(".covered pre").all_inner_texts()
    assert {"Pay 100", "final", ODD.replace("\u202e", r"\u202e")} <= set(shown)
    assert (await page.locator("img").count(), page.requests) == (0, [])

    file = json.dumps(calls.files["1.0-rest-signed"] | {"timestamps": [{}]})
    trusted = {"documents.json": json.dumps(calls.documents)}
    assert await start_over(page, trusted | {"call.json": file}) == ACCEPTED
    assert "Not checked: the file's RFC 3161 timestamps" in await page.inner_text("#headline")
    assert "Not checked here" in await page.locator(".timeline li", has_text="Timestamped").inner_text()
    assert (await page.inner_text(".callers")).count(calls.caller.did) == 2
    assert await start_over(page, trusted | {"call.json": file.replace("Pay 100", "Pay 900")}) == TAMPERED
    assert await page.locator(".covered").count() == 0


async def test_the_printed_and_the_saved_report_are_a_whole_record(page, tmp_path):
    task = json.loads(TASK)
    task["metadata"]["note"] = '</pre><script>document.title = "ran"</script><img src="x.png">'
    files = {"did.json": DOCUMENTS, "task.json": json.dumps(task)}
    await page.fill("#issuers", DID)
    assert await drop(page, files) == ACCEPTED
    record = [*files, *(sha256(data.encode()).hexdigest() for data in files.values()), f"Expected signer: {DID}"]
    record += ["Checked on", "Whether the claims are true", task["metadata"]["note"], ACCEPTED]
    assert "<script>" not in "".join(await page.locator(".covered").all_inner_texts())

    async with page.expect_download() as saving:
        await page.click("#save")
    await (await saving.value).save_as(tmp_path / "report.html")
    await page.emulate_media(media="print")
    await page.evaluate("dispatchEvent(new Event('beforeprint'))")
    printed = await page.inner_text("body")
    assert [each for each in record if each not in printed] == []
    assert await page.locator(":is(button, textarea):visible").count() == 0

    await page.emulate_media(media="screen")
    await page.goto(report := (tmp_path / "report.html").as_uri())
    kept = await page.inner_text("body")
    assert [each for each in record if each not in kept] == []
    assert (await page.locator("script, button, [src], [href]").count(), page.requests) == (0, [report])
    assert "script-src" not in await page.get_attribute("meta[http-equiv]", "content")
    await assert_accessible(page)
