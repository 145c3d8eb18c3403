import asyncio
import json
import re
from base64 import b64encode
from hashlib import sha256

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from support import COMMAND, serve
from support.accessibility import PHONE, assert_no_sideways_scrolling
from support.browser import chromium
from support.desk_pages import approve, invitation, person, press, refuse, sees
from support.sealing import REFUND, WIRE, gated_call

from a2a_receipts.base.listening import Tls
from a2a_receipts.seal.format.seal import read_seal

pytest.importorskip("webauthn")

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


async def test_from_a_blocked_action_to_one_run_a_receipt_and_a_blocked_replay(office, browser, verifier):
    scene, parked = office.scene, await office.ask()
    assert (parked["reason"], scene.agent.ran) == ("NO_SEAL", [])
    async with person(browser, await invitation(office)) as page:
        assert "#" not in page.url and await page.evaluate("document.cookie") == ""
        await press(page, "Sign out")
        await page.get_by_role("heading", name="Sign in").wait_for()
        await page.goto(parked["approval_url"])
        await press(page, "Sign in with a passkey")
        assert json.loads(await page.locator(".action").inner_text()) == REFUND
        async with page.expect_request("**/api/decide") as sent:
            await press(page, "Approve")
        await sees(page, ".standing", "Approved")

        seals = await office.seals(parked)
        task = await scene.post(*gated_call(REFUND, seals))
        verdict = await verifier.verify_task(json.dumps(task).encode())
        named = [claim["evidence_sha256"] for claim in verdict.receipt["claims"] if claim["type"] == "a2a.seal"]
        assert verdict.accepted and named == [sha256(read_seal(seals[0]["seal"]).core).hexdigest()]
        assert await scene.attempt(*seals) == "ALREADY_USED" and scene.agent.ran == [[{"data": REFUND}]]

        again = await office.ask()
        await page.goto(again["approval_url"])
        await page.get_by_text("Other requests for this very action: 1 already sent to the agent").wait_for()
        send = "body => fetch('/api/decide', {method: 'POST', body: JSON.stringify(body)}).then(reply => reply.json())"
        replayed = (await sent.value).post_data_json
        assert (await page.evaluate(send, replayed))["code"] == "NOT_PENDING"
        assert (await page.evaluate(send, replayed | {"action": again["id"]}))["code"] == "PASSKEY_REFUSED"
        await page.authenticator("setResponseOverrideBits", isBadUV=True)
        await press(page, "Approve")
        await page.get_by_role("alert").filter(has_text="passkey").wait_for()
        assert await office.seals(again) == []


async def test_two_people_approve_a_critical_action_and_one_revokes(office, browser):
    parked = await office.ask(WIRE)
    async with person(browser, await invitation(office)) as one, person(browser, await invitation(office)) as two:
        await approve(one, parked, "1 of 2 approvals")
        assert await office.seals(parked) == [] and not await one.get_by_role("button", name="Approve").count()
        await approve(two, parked)
        seals = await office.seals(parked)
        await two.get_by_role("button", name="Revoke this approval").first.click()
        await press(two, "Revoke with my passkey")
        await sees(one, ".standing.bad", "Revoked")
        assert await office.scene.attempt(*seals, action=WIRE) == "REVOKED"


async def test_one_device_cannot_enrol_as_a_second_person_of_a_tenant(office, browser):
    async with person(browser, await invitation(office)) as page:
        await page.goto(await invitation(office))
        await press(page, "Create a passkey")
        await page.get_by_role("alert").filter(has_text="already holds").wait_for()
        await page.goto(await invitation(office, tenant="other"))
        await page.locator("main").get_by_text("other", exact=True).wait_for()
        await press(page, "Create a passkey")
        await page.get_by_role("heading", name="Pending actions").wait_for()


async def test_markup_shows_as_text_and_nothing_is_cut_off_on_a_phone(office, browser):
    deep = "bottom"
    for _ in range(60):
        deep = [deep]
    action = {"type": MARKUP, "payload": {MARKUP: MARKUP, "long": "x" * 3000, "to": "a\u202eb\u200b  ", "deep": deep}}
    token, when = await office.new_token(MARKUP, MARKUP), "2026-01-01T00:00:00Z"
    text = json.dumps(action, sort_keys=True, separators=(",", ":"))
    parked = await office.park(0, MARKUP, token, tenant=MARKUP, audience=MARKUP, action=text)
    for kind in (MARKUP, "concern"):
        alert = {"alert_version": 1, "id": kind, "kind": kind, "count": 1, "first_at": when, "last_at": when}
        await office.as_gate("/gate/alerts", alert | dict.fromkeys(("subject", "detail", "source"), MARKUP), token)

    async def check(path):
        response = await page.goto(office.origin + path)
        assert "frame-ancestors 'none'" in response.headers["content-security-policy"]
        await page.locator("main").get_by_text(MARKUP).locator("visible=true").first.wait_for()
        assert not await page.locator("img, b").count()
        await assert_no_sideways_scrolling(page)

    link = await invitation(office, tenant=MARKUP, label=MARKUP)
    async with person(browser, link, viewport=PHONE) as page:
        for path in (
            "/pending",
            "/alerts",
            "/concerns",
            "/approvers",
            parked["approval_url"].removeprefix(office.origin),
        ):
            await check(path)
        assert json.loads(await page.locator(".action").inner_text()) == action
        assert await page.locator(".action .escape").all_inner_texts() == ["\\u202e", "\\u200b\\u0020\\u0020"]
        await refuse(page, MARKUP)
        await check("/history")


async def test_another_site_can_neither_send_an_approval_nor_frame_the_desk(office, browser):
    async def other_site(_):
        return web.Response(text=f'<iframe src="{parked["approval_url"]}"></iframe>', content_type="text/html")

    parked, app = await office.ask(), web.Application()
    app.router.add_get("/", other_site)
    async with serve(app) as url, person(browser, await invitation(office)) as page:
        await page.goto(parked["approval_url"])
        await page.route("**/api/decide", lambda route: route.abort())
        async with page.expect_request("**/api/decide") as held:
            await press(page, "Approve")
        genuine = (await held.value).post_data
        send = (
            "([to, body]) => fetch(to, {method: 'POST', body, mode: 'no-cors', credentials: 'include'}).catch(String)"
        )
        elsewhere = await page.context.new_page()
        for site in (url, url.replace("127.0.0.1", "localhost")):  # the second is the same site, and gets the cookie
            await elsewhere.goto(site)
            async with elsewhere.expect_response("**/api/decide") as answered:
                await elsewhere.evaluate(send, [f"{office.origin}/api/decide", genuine])
            assert (await answered.value).status == 403
            assert not elsewhere.frames[1].url.startswith(office.origin)
        assert await office.seals(parked) == []
        await elsewhere.goto(office.origin)
        await elsewhere.evaluate(send, ["/api/decide", genuine])
        assert len(await office.seals(parked)) == 1


@pytest.mark.parametrize(
    ("button", "ending"),
    [("Approve", "ALREADY_USED. Refunds made: 1"), ("Refuse", "NOT_APPROVED. The action never ran")],
)
async def test_the_approval_demo(browser, tmp_path, monkeypatch, button, ending):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
    demo = await asyncio.create_subprocess_exec(*COMMAND, "demo", "--approval", cwd=tmp_path, **pipes)
    try:
        async with asyncio.timeout(120):
            invited, parked = re.findall(r"^ +(http\S+)$", (await demo.stdout.readuntil(b"Waiting")).decode(), re.M)
            async with person(browser, invited) as page:
                await page.goto(parked)
                await (press(page, button) if button == "Approve" else refuse(page))
                out, errors = await demo.communicate()
    finally:
        if demo.returncode is None:
            demo.kill()
            await demo.wait()
    assert (demo.returncode, errors) == (0, b"") and ending in out.decode()
    assert ("VALID, accepted" in out.decode()) == (button == "Approve") and not list(tmp_path.glob("a2a-receipts-*"))


async def test_over_https_the_cookie_is_secure_and_for_this_host_alone(office, tls):
    await office.start({"tls": Tls(cert_file=tls.cert_file, key_file=tls.key_file)})
    key = x509.load_pem_x509_certificate(tls.cert_file.read_bytes()).public_key()
    pin = b64encode(sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).digest()).decode()
    async with (
        chromium(f"--ignore-certificate-errors-spki-list={pin}") as trusting,
        person(trusting, await invitation(office)) as page,
    ):
        (cookie,) = await page.context.cookies()
    assert [cookie[name] for name in ("name", "secure", "httpOnly", "sameSite")] == [
        "__Host-desk",
        True,
        True,
        "Strict",
    ]
