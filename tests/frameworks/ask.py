"""Runs in a framework's environment. Calls an agent through the example's `ask`, and prints what each call showed.

python ask.py FRAMEWORK URL DID_DOCUMENT
"""

import asyncio
import json
import sys
from importlib import import_module
from pathlib import Path

from framework_calls import EVERYWHERE, MODES, QUESTION, strict_client

from a2a_receipts import Verifier

CASES = {
    "honest": {"hold_stream": True},
    "forged": {"hold_stream": True, "forge": EVERYWHERE},
    "forged, not held": {"forge": EVERYWHERE},
}


async def call(ask, url, document, mode, options):
    shown, verdicts, error = [], [], None
    verifier = Verifier(did_documents={document["id"]: document})
    async with strict_client(verifier, document["id"], verdicts, **options) as http:
        try:
            async for text in ask(url, http, QUESTION, mode == "streaming"):
                shown.append(text)
        except Exception as raised:
            error = str(raised)
    return {"shown": "".join(shown), "accepted": [verdict.accepted for verdict in verdicts], "error": error}


async def main(framework, url, document_file):
    ask, document = import_module(f"with_{framework}").ask, json.loads(Path(document_file).read_text())
    seen = {m: {case: await call(ask, url, document, m, options) for case, options in CASES.items()} for m in MODES}
    print(json.dumps(seen))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
