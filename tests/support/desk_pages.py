"""People who use the desk's pages in Chromium."""

from contextlib import asynccontextmanager

from .accessibility import PHONE, assert_accessible, assert_no_sideways_scrolling
from .browser import new_page

# The pages wait some seconds between refreshes. Here that wait is short.
_HURRY = "{ const wait = setTimeout; window.setTimeout = (act, ms, ...more) => wait(act, ms / 20, ...more); }"


@asynccontextmanager
async def visitor(browser, **options):
    """A page with a virtual authenticator. `page.authenticator` sends that a command."""
    async with new_page(browser, **options) as page:
        await page.add_init_script(_HURRY)
        devtools = await page.context.new_cdp_session(page)
        await devtools.send("WebAuthn.enable")
        kind = {"protocol": "ctap2", "transport": "internal", "hasResidentKey": True}
        kind |= {"hasUserVerification": True, "isUserVerified": True}
        added = await devtools.send("WebAuthn.addVirtualAuthenticator", {"options": kind})
        page.authenticator = lambda command, **values: devtools.send(f"WebAuthn.{command}", added | values)
        yield page


@asynccontextmanager
async def person(browser, invitation, **options):
    """A visitor who has enrolled, and looks at the pending actions."""
    async with visitor(browser, **options) as page:
        await page.goto(invitation)
        await press(page, "Create a passkey")
        await sees(page, "h1", "Pending actions")
        yield page


async def invitation(office, **terms):
    return f"{office.origin}/enrol#{(await office.invite(**terms))[1]}"


async def press(page, name):
    """The page ignores a button while another is at work, and its regular refresh can show that one's result early."""
    await page.locator("body:not(.busy)").wait_for(state="attached")
    await page.get_by_role("button", name=name, exact=True).press("Enter")


async def sees(page, selector, *texts):
    """Waits for a visible element that holds all the texts, and gives it."""
    found = page.locator(selector).filter(visible=True)
    for text in texts:
        found = found.filter(has_text=text)
    await found.first.wait_for()
    return found.first


async def approve(page, parked, then="Approved"):
    await page.goto(parked["approval_url"])
    await press(page, "Approve")
    await page.locator("body:not(.busy)").wait_for(state="attached")
    await sees(page, ".standing", then)


async def refuse(page, reason=""):
    await press(page, "Refuse")
    await page.get_by_label("Reason").fill(reason)
    await press(page, "Refuse with my passkey")
    await sees(page, ".standing", "Refused")


async def assert_usable(page):
    """The page as it stands, on a wide light screen and on a dark phone."""
    size = page.viewport_size
    await assert_accessible(page)
    await page.set_viewport_size(PHONE)
    await page.emulate_media(color_scheme="dark")
    await assert_accessible(page)
    await assert_no_sideways_scrolling(page)
    await page.set_viewport_size(size)
    await page.emulate_media(color_scheme="light")
