"""The page, opened from disk in Chromium. `new_page` fails a test on any breach of the content security policy."""

import json

import pytest
from aiohttp import web
from support import DID, ROOT, serve
from support.browser import chromium, new_page
from support.command_line import run
from support.did_host import did_host
from support.saved_calls import ODD
from support.verifiers import cases_in

from a2a_receipts import Identity
from a2a_receipts.seal import issue_seal
from a2a_receipts.web import HEADERS, verifier_page

CASES = {case["id"]: case for name in ("receipts", "seals") for case in cases_in(ROOT / f"vectors/{name}.json")}
GENUINE = json.dumps(CASES["genuine"]["receipt"])
DOCUMENTS = json.dumps(CASES["genuine"]["did_documents"])
ACCEPTED, UNKNOWN, REFUSED = "VALID, accepted", "UNVERIFIABLE_KEY, not accepted", "VALID, but refused"


@pytest.fixture
async def page(tmp_path):
    """Its `requests` are those after the page itself. The loopback DID host has a throwaway certificate."""
    assert run("page", "--out", tmp_path / "verifier.html").code == 0
    async with chromium() as browser, new_page(browser, ignore_https_errors=True) as opened:
        await opened.goto((tmp_path / "verifier.html").as_uri())
        opened.requests = []
        opened.on("request", lambda request: opened.requests.append(request.url))
        yield opened


async def title(page):
    await page.locator("#headline strong", has_not_text="Checking").wait_for()
    return await page.inner_text("#headline strong")


async def test_every_vector_gives_its_stated_verdict_without_a_request(page):
    shown = await page.evaluate(
        """async () => {
          const [list, headline, shown] = [document.getElementById("vector"), document.getElementById("headline"), {}];
          for (const option of [...list.options].slice(1)) {
            list.value = option.value;
            list.dispatchEvent(new Event("input", { bubbles: true }));
            await new Promise((done) => new MutationObserver(done).observe(headline, { childList: true }));
            shown[option.text] = headline.querySelector("strong").textContent;
          }
          return shown;
        }"""
    )
    assert shown.keys() == CASES.keys()
    for name, case in CASES.items():
        if not (name.startswith("ml-dsa") and shown[name] == "NOT_CHECKED, not accepted"):
            assert (shown[name].split(",")[0], shown[name] == ACCEPTED) == (case["expected"], case["accepted"]), name
    assert page.requests == []


async def test_test_keys_do_not_outlast_their_vector_nor_a_verdict_its_input(page):
    await page.select_option("#vector", label="genuine")
    assert await title(page) == ACCEPTED
    assert "test keys" in await page.inner_text("#headline")
    at_once = """(text) => {
      const field = Object.assign(document.getElementById("evidence"), { value: text });
      field.dispatchEvent(new Event("input", { bubbles: true }));
      return document.getElementById("report").textContent.trim();
    }"""
    assert await page.evaluate(at_once, GENUINE) == "Checking…"
    assert await title(page) == UNKNOWN
    assert page.requests == []


async def test_receipts_and_tasks_pasted_dropped_and_chosen(page, tmp_path):
    await page.fill("#evidence", GENUINE)
    await page.fill("#keys", f"{DID} {CASES['genuine']['receipt']['signature']['signer_public_key']}")
    assert await title(page) == ACCEPTED
    await page.fill("#documents", DOCUMENTS)
    assert await title(page) == "No verdict"
    await page.fill("#keys", "")
    await page.fill("#issuers", "did:web:other.example")
    assert await title(page) == REFUSED
    await page.fill("#issuers", DID)
    await page.fill("#evidence", f"{GENUINE}\n{GENUINE}")
    assert await title(page) == "No verdict"

    carry = "(text) => { const data = new DataTransfer(); data.items.add(new File([text], 't.json')); return data; }"
    dropped = await page.evaluate_handle(carry, json.dumps(CASES["task-text-changed"]["task"]))
    await page.dispatch_event("h1", "drop", {"dataTransfer": dropped})
    assert await title(page) == REFUSED

    saved = tmp_path / "task.json"
    saved.write_text(json.dumps(CASES["task-0.3-rest"]["task"], indent=2), encoding="utf-8-sig", newline="\r\n")
    await page.set_input_files("#evidence-file", saved)
    assert await title(page) == ACCEPTED
    saved.write_text(GENUINE, encoding="utf-16")
    await page.set_input_files("#evidence-file", saved)
    assert (await title(page), "not UTF-8" in await page.inner_text("#headline")) == ("No verdict", True)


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
    assert await title(page) == UNKNOWN
    await page.check("#believe")
    await page.set_input_files("#checkpoints-file", evidence.held)
    assert await title(page) == ACCEPTED
    rows = await page.locator(".tree li").all_inner_texts()
    words = ["task trip", "task flight", "a checkpoint that you hold", "not in the bundle"]
    assert all(word in row for word, row in zip(words, rows, strict=True))
    await page.set_input_files("#evidence-file", evidence.bundle)
    assert await title(page) == UNKNOWN
    assert page.requests == []


async def test_markup_and_unseen_characters_show_as_text(page, identity):
    odd = '<img src=x onerror="alert(1)"></script>\u202e\u200b\u3164'
    seen = odd[:-3] + r"\u202e\u200b\u3164"
    claims = [{"type": odd, "detail": odd}]
    await page.fill("#documents", json.dumps(identity.document))
    await page.fill("#evidence", json.dumps(await identity.issue(odd, claims)))
    assert await title(page) == ACCEPTED
    assert (await page.inner_text("#report")).count(seen) == 3

    action = json.dumps({"type": odd, "payload": 1}, ensure_ascii=False)
    await page.fill(
        "#evidence", await issue_seal(identity, action, audience=odd, tenant=odd, approver=odd, authority=1)
    )
    assert await title(page) == "This is a Seal"
    await page.fill("#action", action)
    assert await title(page) == UNKNOWN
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
        assert (await title(page), page.requests) == (UNKNOWN, [])
        await page.get_by_role("button", name=url).click()
        await page.get_by_text("Not fetched").wait_for()
        await page.get_by_role("button", name=url).click()
        await page.get_by_text(ACCEPTED, exact=True).wait_for()
        assert host.paths == ["/.well-known/did.json"] * 2
        assert not any("Cookie" in each or "Referer" in each for each in headers)


async def test_a_browser_without_ml_dsa_says_so(page):
    await page.evaluate(
        "() => { crypto.subtle.importKey = async () => { throw new DOMException('', 'NotSupportedError'); }; }"
    )
    await page.select_option("#vector", label="ml-dsa-jwk")
    assert await title(page) == "NOT_CHECKED, not accepted"
    assert await page.locator(".banner.unknown").count() == 1


async def test_it_works_by_keyboard_on_a_phone_when_served(page):
    async def respond(request):
        return web.Response(body=verifier_page(), headers=HEADERS)

    app = web.Application()
    app.router.add_get("/", respond)
    await page.set_viewport_size({"width": 360, "height": 740})
    async with serve(app) as url:
        await page.goto(url)
    for key in ("Tab", "Tab", "Tab", "Tab", "ArrowDown"):
        await page.keyboard.press(key)
    assert await title(page) == ACCEPTED
    assert await page.evaluate("document.documentElement.scrollWidth") <= 360
    for key in ("Shift+Tab", "Enter"):
        await page.keyboard.press(key)
    assert await title(page) == "Nothing to check yet"


async def test_of_two_slow_files_the_last_chosen_is_judged(page):
    await page.fill("#documents", DOCUMENTS)
    await page.evaluate(
        """async (texts) => {
          const [waiting, pause] = [[], () => new Promise((done) => setTimeout(done))];
          for (const text of texts) {
            const [file, dataTransfer] = [new File([text], "r.json"), new DataTransfer()];
            file.arrayBuffer = () => new Promise((done) => waiting.push(() => done(new TextEncoder().encode(text))));
            dataTransfer.items.add(file);
            document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
          }
          for (const finish of waiting) await pause(finish());
        }""",
        [GENUINE, json.dumps(CASES["edited"]["receipt"])],
    )
    assert await title(page) == "INVALID, not accepted"


async def test_no_verdict_is_given_without_a_trusted_file_that_is_unreadable_or_slow(page):
    await page.set_input_files("#documents-file", {"name": "did.json", "mimeType": "text/plain", "buffer": b"\xff"})
    assert await title(page) == "No verdict"
    await page.fill("#evidence", GENUINE)
    assert await title(page) == "No verdict"

    await page.evaluate("() => { File.prototype.arrayBuffer = () => new Promise(() => {}); }")
    await page.set_input_files("#documents-file", {"name": "did.json", "mimeType": "text/plain", "buffer": b"{}"})
    await page.fill("#evidence", GENUINE)
    await page.evaluate("new Promise((done) => setTimeout(done, 500))")
    assert await page.inner_text("#headline") == "Checking…"
    await page.click("text=Clear all")
    assert await title(page) == "Nothing to check yet"


async def test_what_was_not_checked_does_not_look_checked(evidence, page, tmp_path):
    await page.fill("#evidence", json.dumps(CASES["task-text-changed"]["task"]))
    assert await title(page) == UNKNOWN
    assert await page.locator(".checks .skipped", has_text="exactly this task").count() == 1

    await page.set_input_files("#evidence-file", evidence.bundle)
    assert await title(page) == UNKNOWN
    assert await page.locator(".checks .passed", has_text="issuer's log").count() == 0
    await page.check("#believe")
    assert await title(page) == ACCEPTED
    assert "Whoever made the bundle" in await page.inner_text("#headline")

    await page.set_input_files("#checkpoints-file", evidence.held)
    await page.fill("#keys", CASES["valid_ascii"]["trusted_keys"][0])
    await page.fill("#evidence", CASES["valid_ascii"]["seal_text"])
    await page.fill("#action", CASES["valid_ascii"]["action_text"])
    assert await title(page) == REFUSED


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
    assert (await title(page), await page.locator("#report button").count()) == (UNKNOWN, 0)


async def test_an_evidence_file_shows_its_text_only_once_it_is_accepted(calls, page):
    await page.set_input_files("#evidence-file", calls.path("0.3-rest-revising-stream"))
    assert (await title(page), await page.locator("#report pre").count()) == (UNKNOWN, 0)
    await page.check("#believe")
    assert await title(page) == ACCEPTED
    shown = await page.locator("#report pre").all_inner_texts()
    assert shown == ["Pay 100", "final\n" + ODD.replace("\u202e", r"\u202e")]
    assert (await page.locator("img").count(), page.requests) == (0, [])

    await page.fill("#documents", json.dumps(calls.documents))
    await page.fill("#evidence", text := json.dumps(calls.files["1.0-rest-signed"] | {"timestamps": [{}]}))
    assert await title(page) == ACCEPTED
    assert "Not checked: the file's RFC 3161 timestamps" in await page.inner_text("#headline")
    assert (await page.inner_text(".callers")).count(f"was signed by {calls.caller.did}") == 2
    await page.fill("#evidence", text.replace("Pay 100", "Pay 900"))
    assert (await title(page), "Pay 900" in await page.inner_text("#report")) == (REFUSED, False)
