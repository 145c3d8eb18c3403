"""The pages follow the desk, say so when they cannot, and move nothing that a person is using."""

import json

import pytest
from support.accessibility import PHONE
from support.desk_pages import assert_usable, invitation, person, press, sees
from support.sealing import REFUND

pytest.importorskip("webauthn")

PLACES = "rows => rows.map(row => [row.querySelector('a').pathname, row.offsetTop, row.offsetHeight])"


async def places(page):
    return await page.locator(".rows > li").evaluate_all(PLACES)


def park(office, number, source="10.0.0.1"):
    return office.park(number, source)


@pytest.mark.parametrize("using", ["keyboard", "mouse", "finger"])
async def test_a_list_in_use_stays_live_and_no_row_moves(office, browser, using):
    other, first, second = await office.person(), await park(office, 1), await park(office, 2)
    options = {"viewport": PHONE, "has_touch": True, "is_mobile": True} if using == "finger" else {}
    async with person(browser, await invitation(office), **options) as page:
        link = page.locator(f"a[href$='{second['id']}']")
        if using != "finger":
            await (link.focus() if using == "keyboard" else link.hover())
        before = await places(page)

        third = await park(office, 3, "10.0.0.2")  # The desk lists a new source's action before the second.
        await sees(page, "#count", "3")
        assert await page.title() == "(3) Pending actions · Approval desk"
        await sees(page, "[role=status]", "3 actions are waiting.")
        await other.decide(first, "refused")
        await sees(page, "[data-gone='No longer waiting']")
        after = await places(page)
        assert after[:2] == before and after[2][0].endswith(third["id"])
        assert await link.evaluate("link => link === document.activeElement") == (using == "keyboard")
        if using == "finger":
            await assert_usable(page)

        await press(page, "Update list")
        await page.locator("[data-gone]").wait_for(state="detached")
        assert [path.rpartition("/")[2] for path, *_ in await places(page)] == [second["id"], third["id"]]


async def test_a_newest_first_list_holds_new_rows_back_only_while_it_is_in_use(office, browser):
    other = await office.person()
    async with person(browser, await invitation(office)) as page:
        await page.goto(f"{office.origin}/history")
        await sees(page, ".empty", "Nothing has ended yet.")
        await other.decide(await park(office, 1))
        await (await sees(page, ".rows > li")).hover()
        before = await places(page)
        await other.decide(await park(office, 2), "refused")
        await sees(page, "button", "Show 1 new")
        assert await places(page) == before
        await page.mouse.move(0, 0)
        await sees(page, ".rows > li:first-child", "Refused")


async def test_being_offline_or_a_stopped_desk_never_reads_as_nothing_waiting(office, browser):
    async with person(browser, await invitation(office)) as page:
        await sees(page, ".empty", "Nothing is waiting.")
        await assert_usable(page)
        await page.context.set_offline(True)
        await sees(page, "[role=alert]", "You are offline.")
        assert "Nothing is waiting" not in await page.inner_text("main")
        assert (await page.title()).startswith("(Not connected)")
        await assert_usable(page)
        await page.context.set_offline(False)
        await sees(page, ".empty", "Nothing is waiting.")

        await office.stop()
        await sees(page, "[role=alert]", "The desk cannot be reached.", "how things stood at")
        await office.start()
        await park(office, 1)
        await sees(page, ".rows > li", "refund")
        await page.locator("#outage").wait_for(state="hidden")

        await page.route("**/api/me", lambda route: route.fulfill(status=502, body="Bad Gateway"), times=1)
        await page.reload()
        await sees(page, ".rows > li", "refund")

        await page.context.clear_cookies()
        await sees(page, "h1", "Sign in")
        await assert_usable(page)


async def test_an_open_action_follows_its_state_and_its_content_never_changes(office, browser):
    other, parked = await office.person(), await office.ask()
    await office.start(content_seconds=0)
    async with person(browser, await invitation(office)) as page:
        await page.goto(parked["approval_url"])
        content = await (await sees(page, ".action")).element_handle()
        await page.get_by_role("button", name="Approve", exact=True).focus()
        for _ in range(2):
            await page.wait_for_event("response", lambda response: response.url.endswith("/api/status"))
        assert await page.evaluate("document.activeElement.textContent") == "Approve"

        await other.decide(parked, "refused")
        await sees(page, "[role=status] .standing", "Refused")
        assert not await page.locator("main button").count()
        assert await content.is_visible() and json.loads(await content.inner_text()) == REFUND
        await page.reload()
        await sees(page, "main", "The content is no longer kept.")

        waiting = await park(office, 1)
        await page.goto(waiting["approval_url"])
        await sees(page, "button", "Approve")
        await office.desk.run(lambda database: database.execute("UPDATE actions SET expires_at = parked_at"))
        await sees(page, ".standing", "Missed")
        assert not await page.locator("main button").count()
