"""Where the time for a 1 KB task and for a 10 MB one goes, each stage by itself and without HTTP.

No middleware can leave these stages out. For a small task they cost about four signatures together, and a running
server spends about three times that. The stages of a large task hold the interpreter's lock even in a thread, so a
small call that meets them has to wait.
"""

import json
from hashlib import sha256

from nacl.bindings import crypto_sign, crypto_sign_keypair

from a2a_receipts import Identity, Limits
from a2a_receipts.format import jsontext
from a2a_receipts.format.canonical import canonical
from a2a_receipts.signing.identity import sign_receipt
from a2a_receipts.signing.signer import LocalSigner
from a2a_receipts.wire.asked import request_digest
from a2a_receipts.wire.calls import read_call
from a2a_receipts.wire.digests import TaskView
from a2a_receipts.wire.splice import Change, set_receipts

from ._load import message
from ._servers import LARGE, SMALL, finished_task
from .harness import measure
from .receipts import CARD, DID, KEY, tasks

REQUEST = message("hello")
CALL = read_call(None, "/rpc", json.loads(REQUEST))
RECEIPT = b'"%b"' % (b"x" * 900)


def replies():
    texts = [finished_task(CALL.message, SMALL) for _ in range(100)]
    return [(text, CALL.read_reply(json.loads(text))[0], task) for text, task in zip(texts, tasks(), strict=True)]


async def small_task():
    secret, identity = crypto_sign_keypair()[1], Identity(DID, LocalSigner(KEY))

    def read_request(_):
        call = read_call(None, "/rpc", jsontext.loads(REQUEST))
        request_digest(call.message, call.dialect)

    def read_reply(reply):
        TaskView(Limits.artifacts_per_task).apply(CALL.read_reply(jsontext.loads(reply[0]))[0])

    async def issue(reply):
        canonical(await sign_receipt(identity, CARD, *reply[2]))

    stages = {
        "read the request strictly, and hash it": read_request,
        "read the reply strictly, and hash it": read_reply,
        "make, sign and write the receipt": issue,
        "splice it into the reply": lambda reply: set_receipts(reply[0], [Change(reply[1], RECEIPT)]),
    }
    timings = await measure(stages | {"signature": lambda _: crypto_sign(bytes(600), secret)}, replies)
    return [timings.row(f"{name} / one bare signature", name, "signature") for name in stages]


async def large_task():
    """Each stage is a call or two into C that holds the interpreter's lock, in whichever thread it runs."""
    reply = finished_task(CALL.message, LARGE)
    event = CALL.read_reply(json.loads(reply))[0]
    stages = {
        "decode and parse 10 MB": jsontext.loads,
        "write its canonical bytes": lambda _: canonical(event.body["artifacts"]),
        "splice the receipt into it": lambda data: set_receipts(data, [Change(event, RECEIPT)]),
    }
    timings = await measure(stages | {"hash": sha256}, lambda: [reply])
    return [timings.row(f"{name} / hashing it", name, "hash") for name in stages]


async def run():
    return [*await small_task(), *await large_task()]
