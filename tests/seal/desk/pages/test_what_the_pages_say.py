"""What an approver is told: what is asked, by whom, what is at stake, and what became of it."""

import json

import pytest
from support.desk_pages import approve, assert_usable, invitation, person, press, refuse, sees, visitor
from support.sealing import WIRE

pytest.importorskip("webauthn")

PAYOUT = {"type": "payout", "payload": {"amount": 1251.0, "payee": {"name": "Acme Ltd"}, "note": "Two\nlines"}}
MORE_SETTINGS = """
[desk]
url = "{url}"
token_env = "DESK_TOKEN"
name_header = "X-Auth-User"

[actions.payout]
tier = "critical"
min_authority = 1
max_age = 600
show = ["amount", "payee.name", "invoice"]
"""


async def visit(page, name):
    await page.get_by_role("navigation").get_by_role("link", name=name).click()
    await sees(page, "h1", name)


def sql(office, statement, *values):
    return office.desk.run(lambda database: database.execute(statement, values))


async def test_who_asks_and_what_is_at_stake_and_a_refusal_that_ends_its_twins(office, browser):
    settings = {"feed": f"{office.url}/revocations.json", "more": MORE_SETTINGS.format(url=office.url)}
    await office.scene.start(office.scene.folder / "other.db", trust_forwarded=True, **settings)
    named = await office.ask(PAYOUT, headers={"X-Auth-User": "billing-bot", "Authorization": "Bearer one"})
    twin = await office.ask(PAYOUT, headers={"Authorization": "Bearer two"})
    await office.ask(PAYOUT, headers={"Authorization": "Bearer three"})
    async with person(browser, await invitation(office, label="Finance lead")) as page:
        askers = await page.locator(".asker").all_inner_texts()
        assert askers[0] == "billing-bot Signed in" and len(set(askers)) == 3
        assert all("127.0.0.1" in asker and asker.endswith("Unverified") for asker in askers[1:])
        row = await sees(
            page, ".rows > li", "billing-bot", "Critical risk", "0 of 2 approvals", "Expires in 59 minutes"
        )
        assert await row.locator("dd").all_inner_texts() == ["1251", '"Acme Ltd"', "Not given"]
        assert await row.locator("dd").first.evaluate("field => getComputedStyle(field).textDecorationLine") == "none"

        await row.click()
        content = await sees(page, ".action")
        assert '"Two\nlines"' in await content.inner_text() and "1251.0" not in await content.inner_text()
        assert "invisible" not in await page.inner_text("main")
        value, comma = [await page.locator(each).bounding_box() for each in (".boxed", ".boxed + .mark")]
        assert comma["y"] > value["y"] + value["height"] / 3  # after the value's last line
        await sees(page, ".decision", "as soon as you and one other person have approved")
        box, button = await content.bounding_box(), await (await sees(page, "button", "Approve")).bounding_box()
        assert button["y"] > box["y"] + box["height"]
        await assert_usable(page)
        await press(page, "Approve")
        await sees(page, ".decision", "waits for a second, different person")
        await visit(page, "Pending")
        await sees(page, ".rows > li", "1 of 2 approvals (yours)")
        await assert_usable(page)

        await page.goto(named["approval_url"])
        await refuse(page, "Wrong payee.")
        await sees(page, ".timeline", "Finance lead approved, and this no longer counts", "Finance lead refused")
        assert (await office.get(named["collect_url"]))[1]["reason"] == "Wrong payee."
        await page.goto(twin["approval_url"])
        await sees(page, ".timeline", "Finance lead refused another request for the same action", "Wrong payee.")
        assert not await page.locator("main button").count()
        await visit(page, "History")
        await sees(page, ".rows > li", "billing-bot", "Refused", "1251", "Wrong payee.", "Finance lead approved")


async def test_history_tells_what_ran_from_what_lapsed_was_revoked_or_was_missed(office, browser):
    other = await office.person()
    actions = [{"type": "refund", "payload": {"order": number}} for number in range(5)]
    ran, lapsed, unsent, revoked, missed = [await office.ask(action) for action in actions]
    for parked in (lapsed, unsent, revoked):
        await other.decide(parked)
    await office.seals(lapsed)
    for parked in (lapsed, unsent, missed):
        await sql(office, "UPDATE actions SET expires_at = parked_at WHERE id = ?", parked["id"])
    async with person(browser, await invitation(office, label="Finance lead")) as page:
        await approve(page, ran)
        await sees(page, "button", "Revoke this approval")
        assert await office.scene.attempt(*await office.seals(ran), action=actions[0]) == "ALLOWED"
        await sees(page, ".timeline", "Already ran; revoking cannot undo it.", "It ran, and the agent answered")
        assert not await page.get_by_role("button", name="Revoke").count()
        async with page.expect_download() as saved:
            await press(page, "Download the receipt")
        receipt = json.loads((await (await saved.value).path()).read_text())
        assert "a2a.seal" in {claim["type"] for claim in receipt["claims"]}
        await assert_usable(page)

        await page.goto(revoked["approval_url"])
        await page.get_by_role("button", name="Revoke this approval").click()
        await press(page, "Revoke with my passkey")
        await sees(page, ".standing", "Revoked")

        await visit(page, "History")
        for parked, *words in [
            (ran, "Ran", "Finance lead approved on", "See the receipt"),
            (lapsed, "Approved, lapsed"),
            (unsent, "Approved, never sent"),
            (revoked, "Revoked", "Finance lead revoked the approval on"),
            (missed, "Missed", "before anybody opened it"),
        ]:
            await sees(page, f"li:has(a[href$='{parked['id']}'])", *words)
        await assert_usable(page)
        await page.goto(f"{office.origin}/history?only=missed")
        await sees(page, ".rows > li:only-child", "Missed")
        await page.goto(f"{office.origin}/history?page=7")
        await sees(page, ".empty", "There is no page 8", "Go to the first page")


async def test_a_doubtful_run_is_never_green_and_a_late_revocation_is_told_so(office, browser):
    other, signed = await office.person(), {"reports": True, "did": "did:web:billing.example"}
    unanswered, failed, raced = [await office.park(number, "10.0.0.1", parked_with=signed) for number in range(3)]
    for parked in (unanswered, failed, raced):
        await other.decide(parked)
    await office.report(unanswered, "unknown")
    await office.report(failed, task_state="failed")
    async with person(browser, await invitation(office)) as page:
        await page.goto(unanswered["approval_url"])
        await sees(page, ".standing.warn", "Check whether it ran")
        assert await page.locator(".asker").inner_text() == "did:web:billing.example Verified"
        await page.goto(failed["approval_url"])
        await sees(page, ".standing.warn", "Ran, but did not complete")

        await page.route("**/api/status", lambda route: route.abort())  # so the page is behind
        await page.goto(raced["approval_url"])
        revoke = await sees(page, "button", "Revoke this approval")
        await office.report(raced)
        await revoke.press("Enter")
        await sees(page, "[role=alert]", "Already ran; revoking cannot undo it.")


async def test_an_answer_that_may_have_been_an_error_is_not_green(office, browser):
    other, parked = await office.person(), await office.park(1, "10.0.0.1", parked_with={"reports": True})
    await other.decide(parked)
    await office.report(parked)
    async with person(browser, await invitation(office)) as page:
        await page.goto(parked["approval_url"])
        await sees(page, ".standing.plain", "Ran, result not reported")
        await sees(page, ".timeline > .plain", "the agent answered")


async def test_a_revocation_is_told_once_and_after_both_approvals(office, browser):
    other, parked = await office.person(), await office.ask(WIRE)
    await sql(office, "UPDATE approvers SET label = 'Controller'")
    await other.decide(parked)
    steps = ["Controller approved", "Finance lead approved", "Finance lead revoked the approval"]
    async with person(browser, await invitation(office, label="Finance lead")) as page:
        await approve(page, parked)
        await press(page, "Revoke this approval Controller")
        await press(page, "Revoke with my passkey")
        await sees(page, ".timeline", steps[-1])
        assert (await page.locator(".timeline > li > p:first-child").all_inner_texts())[1:] == steps
        await visit(page, "History")
        assert [line.split(" on ")[0] for line in await page.locator(".foot > p").all_inner_texts()] == steps


async def test_revoking_an_approver_is_confirmed_and_does_not_colour_what_ran(office, browser):
    other, parked = await office.person(), await office.ask()
    await sql(office, "UPDATE approvers SET label = 'Controller'")
    await other.decide(parked)
    assert await office.scene.attempt(*await office.seals(parked)) == "ALLOWED"
    async with person(browser, await invitation(office, label="Finance lead")) as page:
        await page.goto(parked["approval_url"])
        await sees(page, ".standing", "It ran")
        await visit(page, "Approvers")
        await assert_usable(page)
        await press(page, "Revoke for good Controller")
        await sees(page, "dialog", "Revoke Controller for good?", "revoking cannot undo it")
        await assert_usable(page)
        await press(page, "Revoke with my passkey")
        await sees(page, ".rows > li", "Controller", "Revoked by Finance lead on")
        await page.goto(parked["approval_url"])
        await sees(page, ".standing.good", "Ran")
        assert not await page.locator("main .bad").count()

        await visit(page, "Approvers")
        await press(page, "Revoke for good Finance lead")
        await sees(page, "dialog", "Revoke yourself, Finance lead, for good?", "last")
        await page.keyboard.press("Enter")  # The focus starts on Cancel, and returns to where it was.
        await page.locator("dialog").wait_for(state="detached")
        await page.keyboard.press("Enter")
        await press(page, "Revoke with my passkey")
        await sees(page, "h1", "Sign in")


async def test_alerts_are_in_plain_words_and_every_concern_can_be_read(office, browser):
    async with person(browser, await invitation(office, label="Finance lead")) as page:
        wire, now = await office.ask(WIRE), await page.evaluate("new Date().toISOString()")
        assert await page.is_hidden("#decoy")
        for kind, subject in (("decoy_used", "payroll key"), ("outcome_unknown", "0179827")):
            alert = {"alert_version": 1, "id": kind, "kind": kind, "subject": subject, "detail": "", "source": ""}
            await office.as_gate("/gate/alerts", alert | {"count": 1, "first_at": now, "last_at": now})
        await page.goto(wire["approval_url"])
        await page.locator("#decoy").wait_for()
        await refuse(page)
        for number in range(12):
            async with office.http.post(f"{office.scene.url}/_receipts/concerns", data=f"Worry {number}.") as reply:
                assert reply.status == 202

        await visit(page, "Alerts")
        await sees(page, "li:first-child .critical", "A decoy credential was used", "act now", "What to do:")
        await sees(page, "li:nth-child(2)", "An approved action may or may not have run", "Serious")
        refusal = await sees(page, ".routine", "Finance lead refused")
        assert await refusal.get_by_role("link").get_attribute("href") == f"/actions/{wire['id']}"
        shown = await page.inner_text("main")
        assert not any(code in shown for code in ("sha256:", "outcome_unknown", "0179827"))
        await assert_usable(page)

        await visit(page, "Concerns")
        await page.locator("blockquote").nth(11).wait_for()
        assert set(await page.locator("blockquote").all_inner_texts()) == {f"Worry {number}." for number in range(12)}
        await assert_usable(page)


async def test_a_used_invitation_and_a_restart_during_the_passkey_prompt_are_explained(office, browser):
    link, parked, other = await invitation(office), await office.ask(), await office.person()
    async with visitor(browser) as page:
        await page.goto(link)
        await sees(page, "h1", "You are invited")
        await assert_usable(page)
        await press(page, "Create a passkey")
        await sees(page, "h1", "Pending actions")
        await page.goto(link)
        await sees(page, ".welcome", "This invitation cannot be used", "has been used")
        await assert_usable(page)
        await press(page, "Go to sign-in")
        await sees(page, "h1", "Pending actions")

        async def restart(route):
            await office.start()
            await route.continue_()

        await page.route("**/api/decide", restart, times=1)
        await page.goto(parked["approval_url"])
        await press(page, "Approve")
        assert "copied" not in await (await sees(page, "#problem", "again")).inner_text()
        assert "passkey_refused" not in await other.alerts()
        await press(page, "Approve")
        await sees(page, ".standing", "Approved")
