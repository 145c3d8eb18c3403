"""A second real browser: the `firefox-esr` on PATH, driven by Selenium through `geckodriver`, calling no one by itself.

Selenium blocks, and a test's own event loop serves the pages. So every step runs on a thread, and is awaited.
"""

import asyncio
from contextlib import asynccontextmanager

import pytest

from support import free_port, program

PATIENCE_SECONDS = 20
_PREFERENCES = {
    # Whatever is not on loopback goes to a proxy that is not there.
    "network.proxy.type": 1,
    "network.proxy.http": "127.0.0.1",
    "network.proxy.ssl": "127.0.0.1",
    "network.proxy.failover_direct": False,
    "network.proxy.allow_bypass": False,
    "network.trr.mode": 5,
    "network.dns.disablePrefetch": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    # WebDriver's virtual authenticator answers only in place of USB keys.
    "security.webauth.webauthn_enable_softtoken": True,
    "security.webauth.webauthn_enable_usbtoken": False,
}


class FirefoxPage:
    """`goto` and `evaluate` work as on Playwright's page, so one check can serve both browsers."""

    def __init__(self, driver):
        self.driver = driver

    async def goto(self, url):
        await asyncio.to_thread(self.driver.get, url)

    async def evaluate(self, expression, argument=None):
        script = f"const value = ({expression}); return typeof value === 'function' ? value(arguments[0]) : value;"
        return await asyncio.to_thread(self.driver.execute_script, script, argument)

    async def find(self, selector, text=""):
        """Waits for a visible element that holds the text."""
        from selenium.common import StaleElementReferenceException
        from selenium.webdriver.support.wait import WebDriverWait

        def match(driver):
            found = driver.find_elements("css selector", selector)
            return next((each for each in found if each.is_displayed() and text in each.text), None)

        waiting = WebDriverWait(self.driver, PATIENCE_SECONDS, 0.05, [StaleElementReferenceException])
        return await asyncio.to_thread(waiting.until, match, f"no {selector} with {text!r}")

    async def click(self, selector, text=""):
        await asyncio.to_thread((await self.find(selector, text)).click)

    async def type(self, selector, keys):
        await asyncio.to_thread((await self.find(selector)).send_keys, keys)

    async def resize(self, width, height):
        """Sets the viewport itself, since a window cannot be as narrow as a phone."""
        context, size = self.driver.current_window_handle, {"width": width, "height": height}
        await asyncio.to_thread(lambda: self.driver.browsing_context.set_viewport(context=context, viewport=size))

    async def add_authenticator(self):
        """One that holds passkeys and verifies its user."""
        from selenium.webdriver.common.virtual_authenticator import VirtualAuthenticatorOptions

        options = VirtualAuthenticatorOptions(has_resident_key=True, has_user_verification=True, is_user_verified=True)
        await asyncio.to_thread(self.driver.add_virtual_authenticator, options)


@asynccontextmanager
async def firefox():
    """A page in a new profile. A script error or a breach of its content security policy fails the test."""
    webdriver = pytest.importorskip("selenium.webdriver")
    options, nowhere = webdriver.FirefoxOptions(), free_port()
    options.binary_location, options.enable_bidi = program("firefox-esr"), True
    options.add_argument("-headless")
    ports = {"network.proxy.http_port": nowhere, "network.proxy.ssl_port": nowhere}
    for name, value in (_PREFERENCES | ports).items():
        options.set_preference(name, value)
    service = webdriver.FirefoxService(program("geckodriver"))  # named, so that Selenium downloads none
    driver, faults = await asyncio.to_thread(webdriver.Firefox, options, service), []
    try:
        await asyncio.to_thread(lambda: driver.script.add_javascript_error_handler(faults.append))
        yield FirefoxPage(driver)
    finally:
        await asyncio.to_thread(driver.quit)
    # Firefox reports its own request for an icon as a breach.
    assert not (breaches := [fault.text for fault in faults if "/favicon.ico" not in fault.text]), breaches
