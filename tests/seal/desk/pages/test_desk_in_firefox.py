import json

import pytest
from support.accessibility import PHONE, assert_accessible, assert_no_sideways_scrolling
from support.desk_pages import invitation
from support.firefox import firefox
from support.sealing import REFUND, WIRE

pytest.importorskip("webauthn")


async def check(page, selector, text):
    await page.find(selector, text)
    await assert_accessible(page)
    await assert_no_sideways_scrolling(page)


async def test_a_person_approves_at_a_wide_window_and_refuses_at_a_phones(office):
    refund, wire = await office.ask(), await office.ask(WIRE)
    async with firefox() as page:
        await page.add_authenticator()
        await page.goto(await invitation(office, label="Finance lead"))
        await page.click("button", "Create a passkey")
        await check(page, "#count", "2")
        await page.click("h2 a", "refund")
        await check(page, "h2", "Your decision")
        assert json.loads((await page.find(".action")).text) == REFUND
        await page.click("button", "Approve")
        await page.find(".standing", "Approved")
        assert await office.scene.attempt(*await office.seals(refund)) == "ALLOWED"
        await check(page, "button", "Download the receipt")

        await page.resize(**PHONE)
        await page.click("button", "Sign out")
        await page.find("h1", "Sign in")
        await page.goto(wire["approval_url"])
        await page.click("button", "Sign in with a passkey")
        await page.click("button", "Refuse")
        await page.type("textarea", "No invoice.")
        await check(page, "dialog", "Refuse this wire?")
        await page.click("button", "Refuse with my passkey")
        await check(page, ".standing", "Refused")
        assert (await office.get(wire["collect_url"]))[1]["reason"] == "No invoice."
        await page.click("nav a", "History")
        await check(page, "blockquote", "No invoice.")
        assert await page.evaluate("innerWidth") == PHONE["width"]

        await office.stop()
        await page.evaluate("dispatchEvent(new Event('online'))")
        await page.find("[role=alert]", "The desk cannot be reached.")
