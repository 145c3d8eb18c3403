"""What a person does on the verifier page, in either browser."""

import base64

ACCEPTED, TAMPERED, REFUSED = "Accepted: signed and unchanged", "Tampered with", "Signed, but not accepted"
NEEDS_MORE, NOT_READ, NO_VERDICT = "Something more is needed", "Not a file that this page reads", "No verdict"
NOTHING_YET = "Nothing to check yet"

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


async def title(page):
    return await page.evaluate(_TITLE)


async def text_of(page, selector):
    return await page.evaluate("(selector) => document.querySelector(selector).innerText", selector)


async def drop(page, files):
    """Drops files, given as text or bytes by name, and gives the verdict's title."""
    as_bytes = {name: data.encode() if isinstance(data, str) else data for name, data in files.items()}
    await page.evaluate(_DROP, [[name, base64.b64encode(data).decode()] for name, data in as_bytes.items()])
    return await title(page)


async def start_over(page, files):
    await page.evaluate("document.getElementById('form').reset()")
    return await drop(page, files)
