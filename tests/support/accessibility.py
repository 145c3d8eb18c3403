"""Checks that any page must pass. Each takes a page of either browser."""

import pytest

from support import ROOT

PHONE = {"width": 360, "height": 740}
_AXE = ROOT / "tests/js/node_modules/axe-core/axe.min.js"
_AUDIT = """async () => (await window.axe.run({ preload: false, resultTypes: ["violations"] })).violations
    .flatMap((rule) => rule.nodes.map((node) => `${rule.id} at ${node.target}: ${node.failureSummary}`))"""


async def assert_accessible(page):
    """axe-core finds no fault in the page as it now stands, by WCAG or by its best practices."""
    if not _AXE.exists():
        pytest.skip("needs axe-core: npm install --prefix tests/js")
    if not await page.evaluate("Boolean(window.axe)"):  # The driver's scripts are exempt from the page's policy.
        await page.evaluate(f"() => {{ {_AXE.read_text()}\n}}")
    assert not (faults := await page.evaluate(_AUDIT)), "\n".join(faults)


async def assert_no_sideways_scrolling(page):
    content, window = await page.evaluate(
        "[document.documentElement.scrollWidth, document.documentElement.clientWidth]"
    )
    assert content <= window, f"the page is {content} pixels wide, in a window of {window}"
