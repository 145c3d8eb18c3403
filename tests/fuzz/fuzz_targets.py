"""Each target takes bytes, and fails if a parser raises what it should not, or disagrees with its oracle.

None uses the network. Where a signature stands in the way, the input is also signed anew, to reach what lies behind it.
"""

import asyncio
import gzip
import io
import json
import re
import tempfile
import zlib
from contextlib import suppress
from copy import deepcopy
from hashlib import sha256
from itertools import pairwise
from pathlib import Path
from random import Random

import rfc8785
from a2a_receipts.vectors import kit
from fuzz_seeds import BUNDLE, DOCUMENTS, RELEASED, REVOCATIONS
from multidict import CIMultiDict
from support.command_line import read_records
from support.verifiers import answer, by_product, by_standalone, refusals, standalone

from a2a_receipts import Limits, Verifier
from a2a_receipts.base.errors import ConfigError, Malformed
from a2a_receipts.cli import conformance
from a2a_receipts.cli.checking import check_job, jobs_in
from a2a_receipts.cli.evidence_keys import verifier_for
from a2a_receipts.evidence.check import Rules, check_file
from a2a_receipts.evidence.file import is_evidence
from a2a_receipts.format import jsontext
from a2a_receipts.format.canonical import canonical, general
from a2a_receipts.format.receipt import EXT_URI, PRIOR_SLOT, SLOT
from a2a_receipts.ledger.held import load_held
from a2a_receipts.proxy.config import load_config
from a2a_receipts.runtime.incoming import Incoming, read_request
from a2a_receipts.seal.config import load_gate_config
from a2a_receipts.seal.format import canonical as seal_canonical
from a2a_receipts.seal.revocations import read_revocations
from a2a_receipts.verify.trust import Trust
from a2a_receipts.wire import card_payload, cards
from a2a_receipts.wire.digests import TaskView
from a2a_receipts.wire.events import STATUS, TASK
from a2a_receipts.wire.inflate import Inflater
from a2a_receipts.wire.requests import Unreadable
from a2a_receipts.wire.saved import read_saved
from a2a_receipts.wire.splice import Change, set_receipts
from a2a_receipts.wire.sse import Framer

TARGETS = {}

REFUSED = object()
RECEIPT = kit.receipt()
PINNED = kit.documents(kit.method())
VERIFIER = Verifier(did_documents=DOCUMENTS | PINNED)
RELEASED_VERIFIER = Verifier(did_documents=DOCUMENTS)
ACTION = b'{"payload":{"amount":100,"to":"acct-1"},"type":"payment.send"}'


def target(function):
    TARGETS[function.__name__] = function
    return function


def run(name, data, runner):
    if asyncio.iscoroutine(pending := TARGETS[name](data)):
        runner.get_loop().run_until_complete(pending)


def attempt(function, *args, **options):
    try:
        return function(*args, **options)
    except Malformed:
        return REFUSED


def second_opinion(function, *args, **options):
    try:
        return function(*args, **options)
    except standalone.Stop:
        return REFUSED


def an_object(data):
    value = attempt(jsontext.loads, data)
    return value if isinstance(value, dict) else None


def chunked(data):
    random, start = Random(data), 0
    while start < len(data):
        yield data[start : (start := start + random.choice([1, 1, 2, 3, 17, 200]))]


@target
def json_text(data):
    """Both readers and both canonical forms, against the standard library, rfc8785 and the one-file verifier."""
    value, spelled = attempt(jsontext.loads, data), attempt(seal_canonical.loads, data)
    theirs = second_opinion(standalone.parse, data, Limits.action_bytes)
    assert (value is REFUSED) == (spelled is REFUSED) == (theirs is REFUSED)
    if value is REFUSED:
        return
    assert repr(value) == repr(json.loads(data.decode("utf-8-sig")))
    for rounding in (True, False):
        written = attempt(canonical, value, rounding=rounding)
        assert written == attempt(general, value, rounding)
        assert written is REFUSED or canonical(jsontext.loads(written)) == written
    assert written == second_opinion(standalone.canonical, theirs)
    with suppress(rfc8785.CanonicalizationError, UnicodeEncodeError):
        assert written == rfc8785.dumps(value)
    sealed = seal_canonical.dumps(spelled)
    assert sealed == standalone.canonical(theirs, seal=True) and jsontext.loads(sealed) == value


def framed(chunks, limit):
    framer, frames = Framer(limit), []
    chunks = iter(chunks)
    try:
        for chunk in chunks:
            frames.extend(framer.feed(chunk))
        frames.extend(framer.close())
    except Malformed:
        return frames, framer.unread() + b"".join(chunks), True
    return frames, framer.unread(), False


def events_of(frames):
    return [(frame.data, frame.is_error) for frame in frames if frame.data]


def plainly_read(stream):
    """The data of each event, by the rules of the HTML standard, and of one that the end cut short."""
    events = [[]]
    for line in re.split(rb"\r\n|\r|\n", stream):
        if not line:
            events.append([])
        elif line.partition(b":")[0] == b"data":
            events[-1].append(line[5:].removeprefix(b" "))
    return [data for lines in events if (data := b"\n".join(lines))]


@target
def event_stream(data):
    """No byte is lost, chunking changes nothing, and an event with new data keeps its neighbours."""
    for limit in (40, len(data) + 1):
        outcomes = []
        for chunks in ([data], chunked(data)):
            frames, rest, refused = framed(chunks, limit)
            assert b"".join(frame.raw for frame in frames) + rest == data and (refused or not rest)
            outcomes.append((events_of(frames), refused))
        assert outcomes[0] == outcomes[1]
    if not refused:
        assert [each for each, _ in events_of(frames)] == plainly_read(data)
        rewritten = b"".join(frame.with_data(b"new" + frame.data) if frame.data else frame.raw for frame in frames)
        assert plainly_read(rewritten) == [b"new" + each for each in plainly_read(data)]
        assert not framed([rewritten], len(rewritten) + 1)[2]


def inflated(chunks):
    inflater = Inflater("gzip")
    body = b"".join(piece for chunk in chunks for piece in inflater.feed(chunk))
    inflater.finish()
    return body


@target
def compressed(data):
    """Chunking changes nothing, and the standard library agrees."""
    assert inflated(chunked(gzip.compress(data, 1, mtime=0) + zlib.compress(data))) == data + data
    body = attempt(inflated, [data])
    assert body == attempt(inflated, chunked(data))
    with suppress(OSError, EOFError, zlib.error):
        assert gzip.decompress(data) == body or body is REFUSED


async def call_in(path, chunks, **headers):
    chunks, given = iter(chunks), []

    async def read():
        given.append(next(chunks, b""))
        return given[-1]

    incoming = Incoming("POST", path, "", CIMultiDict(headers), read, raw_path=path)
    try:
        outcome = await read_request(incoming, (), Limits())
    except Unreadable as problem:
        outcome = "suspect" if problem.suspect else "unreadable"
    assert b"".join(incoming.taken) == b"".join(given)
    return outcome


@target
async def request(data):
    """A path, a line break and a body. What was read can be put back, and no forwarded receipt goes unseen."""
    path, _, body = data.partition(b"\n")
    path = path.decode(errors="replace")
    call = await call_in(path, [body])
    assert call == await call_in(path, chunked(body))
    match an_object(body):
        case {"jsonrpc": _, "params": {"message": {"metadata": {"signed-receipts/v1": carried}}}} if carried:
            assert call == "suspect" or carried in call.receipts


def outcome_of(event):
    view = TaskView(Limits.artifacts_per_task)
    view.apply(event)
    return view.outcome


@target
def reply(data):
    """With a receipt spliced in, a reply differs only in the slot, and has the same outcome."""
    try:
        value = jsontext.loads(text := jsontext.decode(data).removeprefix("\ufeff"))
        event = read_saved(value)
        outcome = outcome_of(event)
    except Malformed:
        return
    if event.kind not in (TASK, STATUS):
        return
    for receipt in (None, {"new": "\u2028é"}):
        holder = expected = deepcopy(value)
        for step in event.path:
            holder = holder[step]
        metadata = holder["metadata"] = holder.get("metadata") or {}
        if (earlier := metadata.pop(SLOT, None)) is not None:
            metadata[PRIOR_SLOT] = earlier
        metadata |= {SLOT: receipt} if receipt else {}
        spliced = jsontext.loads(set_receipts(text.encode(), [Change(event, receipt and canonical(receipt))]))
        assert json.dumps(spliced, sort_keys=True) == json.dumps(expected, sort_keys=True)
        assert outcome_of(read_saved(spliced)) == outcome


async def agree(**job):
    """The one-file verifier shares no code with the product."""
    ours, theirs = await by_product(job), by_standalone(job)
    assert answer(ours) == answer(theirs), (ours, theirs)
    assert ours["result"] != "VALID" or refusals(ours) == refusals(theirs), (ours, theirs)


@target
async def receipt(data):
    await agree(kind="receipt", text=data, options={"didDocuments": PINNED})
    if members := an_object(data):
        members = {name: each for name, each in members.items() if name not in ("content_id", "signature")}
        if (unsigned := attempt(general, members)) is not REFUSED:
            members["content_id"] = sha256(unsigned).hexdigest()
            members["signature"] = RECEIPT["signature"] | {"sig": kit.ISSUER.sign(general(members)).hex()}
            await agree(kind="receipt", text=json.dumps(members).encode(), options={"didDocuments": PINNED})


@target
async def did_document(data):
    if (document := an_object(data)) and attempt(canonical, [[document]], rounding=True) is not REFUSED:
        await agree(kind="receipt", text=canonical(RECEIPT), options={"didDocuments": {kit.DID: document}})


@target
def card(data):
    """Payloads leave a card as it was, and ignore its signatures. Rewriting one twice is as rewriting it once."""
    if (given := an_object(data)) is None:
        return
    with suppress(Malformed):
        untouched, payload = deepcopy(given), card_payload.card_payload(given)
        card_payload.payload_covers(given), card_payload.literal_card_payload(given)
        assert given == untouched and payload == card_payload.card_payload(given | {"signatures": [{"signature": "x"}]})
    with suppress(Malformed):
        rewritten = []
        for _ in range(2):
            cards.move_interfaces(given, "http://127.0.0.1:9000", "https://agent.example")
            cards.declare_extension(given, kit.DID)
            rewritten.append(json.dumps(given, sort_keys=True))
        assert rewritten[0] == rewritten[1] and EXT_URI in rewritten[0]


RULES = Rules(held=[load_held(RELEASED / "checkpoint.json")])


def proven(bundle):
    entries = {(each["position"], canonical(each["receipt"]), *each["path"]) for each in bundle["entries"]}
    return entries, bundle["task_id"], bundle["checkpoint"]["content_id"]


@target
async def bundle(data):
    """Whatever is accepted proves exactly what the genuine bundle does."""
    if is_evidence(given := an_object(data)):
        believing = Rules(believed=True)
        await check_file(given, verifier_for(given, RELEASED_VERIFIER, Trust(), believing), believing)
        (accepted,) = {part.verdict.accepted for part in (await check_file(given, RELEASED_VERIFIER, RULES)).parts}
        if accepted:
            assert proven(given) == proven(BUNDLE)
            assert [each["content_id"] for each in given["upstream"]] in ([], [BUNDLE["upstream"][0]["content_id"]])


def signed_anew(members, key_member, signature_member, context=b""):
    members.pop(signature_member, None)
    key = {key_member: kit.b64url(kit.ISSUER.public)}
    members.pop(key_member, None)
    signature = kit.ISSUER.sign(context + seal_canonical.dumps(members | key if context else members))
    return seal_canonical.dumps(members | key | {signature_member: kit.b64url(signature)})


@target
async def seal(data):
    options = {"sealKeys": [kit.ISSUER.public.hex()]}
    await agree(kind="seal", text=data, action=ACTION, options=options)
    if an_object(data):
        signed = signed_anew(seal_canonical.loads(data), "public_key", "signature_ed25519")
        await agree(kind="seal", text=signed, action=ACTION, options=options)


@target
def revocations(data):
    """Only the genuine list holds under its key, and a list that is read says what its JSON does."""
    assert attempt(read_revocations, data) in (REFUSED, REVOCATIONS)
    if given := an_object(data):
        context = b"a2a-receipts seal revocations\n"
        signed = signed_anew(seal_canonical.loads(data), "signed_by", "list_signature", context)
        if (read := attempt(read_revocations, signed)) is not REFUSED:
            assert (read.seal_ids, read.approvers) == (set(given["seal_ids"]), set(given["approvers"]))
            assert read.sequence == given["sequence"] and bool(read.keys) == bool(given["keys"])


def bare(text):
    return b"".join(text.replace(b"\xef\xbb\xbf", b"").split())


@target
async def records(data):
    """Every line is in exactly one record, a JSON text is one record, and every file gets a verdict."""
    if data.removeprefix(b"\xef\xbb\xbf").startswith((b"\xff\xfe", b"\xfe\xff")):  # UTF-16 is an unreadable file
        return
    found = list(read_records(io.BytesIO(data)))
    assert b"".join(bare(each.text) for each in found) == bare(data)
    assert all(one.line < other.line for one, other in pairwise(found))
    if isinstance(attempt(jsontext.loads, data), dict | list):
        assert len(found) == 1
    small = list(read_records(io.BytesIO(data), 60))
    assert small == found or any(each.text is None for each in small)
    trust = Trust(did_documents=DOCUMENTS)
    checked = [await check_job(VERIFIER, job, trust, Rules()) for job in jobs_in("file", io.BytesIO(data))]
    assert checked and all(checked)


@target
async def vectors_file(data):
    """A file of cases is run, or refused with a message."""
    with suppress(ConfigError):
        for row in await conformance._run_all(conformance._cases(an_object(data), "file"), None):
            assert conformance._line(row).isprintable() and json.dumps(row)


@target
def settings(data):
    """The loaders only read. Settings that they pass hold nothing that the system would choke on later."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "settings.toml")).write_bytes(data)
        with suppress(ConfigError):
            assert "\0" not in str(load_gate_config(path).decoys)
        with suppress(ConfigError):
            config = load_config(path, {})
            assert "\0" not in f"{config.identity}{config.ledger}" and float(config.limits.signing_seconds) >= 0
