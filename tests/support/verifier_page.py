"""What a person does on the verifier page, in either browser."""

import base64
import json

from . import ROOT
from .accessibility import assert_accessible, assert_no_sideways_scrolling
from .verifiers import cases_in

CASES = {case["id"]: case for name in ("receipts", "seals") for case in cases_in(ROOT / f"vectors/{name}.json")}
GENUINE, EDITED = (json.dumps(CASES[name]["receipt"]) for name in ("genuine", "edited"))
DOCUMENTS = json.dumps(CASES["genuine"]["did_documents"])
TASK, EDITED_TASK = (json.dumps(CASES[name]["task"]) for name in ("task-0.3-rest", "task-text-changed"))

ACCEPTED, TAMPERED, REFUSED = "Accepted: signed and unchanged", "Tampered with", "Signed, but not accepted"
NEEDS_MORE, NOT_READ, NO_VERDICT = "Something more is needed", "Not a file that this page reads", "No verdict"
NOTHING_YET = "Nothing to check yet"

IS_IN_VIEW = """() => {
  const { top, bottom } = document.querySelector("#headline strong").getBoundingClientRect();
  return top >= 0 && bottom <= innerHeight;
}"""
_TITLE = """async () => {
  const headline = document.getElementById("headline");
  while (headline.ariaBusy === "true") {
    await new Promise((done) => new MutationObserver(done).observe(headline, { childList: true }));
  }
  return headline.querySelector("strong").textContent;
}"""
_DROP = """(files) => {
  const dataTransfer = new DataTransfer();
  for (const [name, data] of files) {
    dataTransfer.items.add(new File([Uint8Array.from(atob(data), (each) => each.charCodeAt(0))], name));
  }
  document.querySelector("h1").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""
_FILL = """([id, value]) => {
  Object.assign(document.getElementById(id), { value }).dispatchEvent(new Event("input", { bubbles: true }));
}"""
_PRESS = """(words) => {
  const controls = [...document.querySelectorAll("button, label")];
  controls.find((each) => each.checkVisibility() && each.textContent.includes(words)).click();
}"""


async def title(page):
    return await page.evaluate(_TITLE)


async def text_of(page, selector):
    return await page.evaluate("(selector) => document.querySelector(selector).innerText", selector)


async def texts_of(page, selector):
    return await page.evaluate("(all) => [...document.querySelectorAll(all)].map((each) => each.textContent)", selector)


async def fill(page, field, text):
    await page.evaluate(_FILL, [field, text])
    return await title(page)


async def press(page, words):
    await page.evaluate(_PRESS, words)
    return await title(page)


async def assert_usable(page):
    """With all that is folded away opened, since axe-core passes over what is hidden."""
    await page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    await assert_accessible(page)
    await assert_no_sideways_scrolling(page)


async def drop(page, files):
    """Drops files, given as text or bytes by name, and gives the verdict's title."""
    as_bytes = {name: data.encode() if isinstance(data, str) else data for name, data in files.items()}
    await page.evaluate(_DROP, [[name, base64.b64encode(data).decode()] for name, data in as_bytes.items()])
    return await title(page)


async def start_over(page, files):
    await page.evaluate("document.getElementById('form').reset()")
    return await drop(page, files)
