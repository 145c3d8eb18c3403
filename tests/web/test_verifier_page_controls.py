"""What only Playwright can drive on the page: real keys and pickers, the network, downloads and print styles."""

import json

import pytest
from aiohttp import web
from support import DID, serve
from support.accessibility import PHONE, assert_accessible
from support.browser import chromium, new_page
from support.did_host import did_host
from support.verifier_page import (
    ACCEPTED,
    CASES,
    DOCUMENTS,
    EDITED,
    EDITED_TASK,
    GENUINE,
    IS_IN_VIEW,
    NEEDS_MORE,
    NO_VERDICT,
    NOT_READ,
    NOTHING_YET,
    REFUSED,
    TAMPERED,
    TASK,
    drop,
    start_over,
    text_of,
    title,
)

from a2a_receipts import Identity
from a2a_receipts.web import HEADERS, verifier_page


@pytest.fixture
async def page(page_address):
    """Its `requests` are those after the page itself. The loopback DID host has a throwaway certificate."""
    async with chromium() as browser, new_page(browser, ignore_https_errors=True) as opened:
        await opened.goto(page_address)
        opened.requests = []
        opened.on("request", lambda request: opened.requests.append(request.url))
        yield opened


async def test_saved_files_look_accepted_only_if_the_command_accepts_them(saved, page):
    looks = {0: {"accepted"}, 1: {"failed", "needs"}, 2: {"none", "idle"}, 4: {"failed", "refused", "needs"}}
    for name, case in saved.cases.items():
        if not name.startswith(("0.3", "1.0-rest", "checkpoint", "seal", "receipt, with")):
            files = {"did.json": json.dumps(saved.documents), "saved": case.data}
            await start_over(page, files | ({"request.json": case.request} if case.request else {}))
            assert (await page.get_attribute("#headline .banner", "class")).split()[1] in looks[case.code], name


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


async def test_evidence_in_a_markdown_fence_is_called_damaged_with_the_cause_and_its_line(page):
    assert await drop(page, {"did.json": DOCUMENTS, "chat.md": f"Here:\n```json\n{GENUINE}\n```"}) == "Damaged"
    assert "Markdown fence (line 2" in await page.inner_text("#headline .failed")
    await assert_accessible(page)


async def test_one_bad_line_among_many_is_counted_and_shown_first(page):
    lines = "\n".join([GENUINE] * 150 + [EDITED])
    assert await drop(page, {"did.json": DOCUMENTS, "export.jsonl": lines}) == "150 of 151 accepted"
    assert await page.locator("#headline .banner.failed").count() == 1
    assert "line 151" in await text_of(page, ".item[open] summary")
    assert "51 more are not shown" in await page.inner_text("#findings")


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
    assert (await title(page), await page.get_by_role("button", name="Fetch").count()) == (NEEDS_MORE, 0)


async def test_a_missing_document_is_added_from_the_step_that_asks_for_it_and_removed_by_keyboard(page, tmp_path):
    (tmp_path / "did.json").write_text(DOCUMENTS)
    assert await drop(page, {"task.json": TASK}) == NEEDS_MORE
    async with page.expect_file_chooser() as choosing:
        await page.get_by_role("button", name="Add its DID document").click()
    await (await choosing.value).set_files(tmp_path / "did.json")
    assert await title(page) == ACCEPTED
    await page.get_by_role("button", name="Remove did.json").press("Enter")
    assert await title(page) == NEEDS_MORE
    await page.keyboard.press("Enter")
    assert await title(page) == NOTHING_YET


async def test_the_report_downloads_and_prints_without_controls(page, tmp_path):
    assert await drop(page, {"did.json": DOCUMENTS, "task.json": TASK}) == ACCEPTED
    async with page.expect_download() as saving:
        await page.click("#save")
    await (await saving.value).save_as(tmp_path / "report.html")
    await page.emulate_media(media="print", color_scheme="dark")
    assert await page.locator(":is(button, textarea):visible").count() == 0
    assert await page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
    await page.goto(report := (tmp_path / "report.html").as_uri())
    assert (ACCEPTED in await page.inner_text("main"), page.requests) == (True, [report])
    await assert_accessible(page)
