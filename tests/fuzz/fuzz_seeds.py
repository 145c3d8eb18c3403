"""Where each target starts: our own vectors and frozen files. And how an input is changed, beside the fuzzer's ways."""

import gzip
import json
import zlib
from contextlib import suppress

from support import ROOT, calls, mutations
from support.scripted_agent import CARD, DIALECTS, encode
from support.sealing import REFUND, gated_call

from a2a_receipts.format.receipt import PRIOR_SLOT, SLOT
from a2a_receipts.seal.revocations import read_revocations

LONGEST = 8192

RELEASED = ROOT / "tests" / "released" / "v1"
DOCUMENTS = json.loads((RELEASED / "documents.json").read_bytes())
BUNDLE = json.loads((RELEASED / "bundle.json").read_bytes())
REVOCATIONS = read_revocations((RELEASED / "revocations.json").read_bytes())

_VECTORS = json.loads((ROOT / "vectors" / "receipts.json").read_bytes())
_CASES = _VECTORS["cases"] + _VECTORS["binding"]["cases"]
_SEALS = json.loads((ROOT / "vectors" / "seals.json").read_bytes())["cases"]
_CARRIED = {"metadata": {SLOT: {"schema": "x"}, PRIOR_SLOT: 1, "other": [1.50, {}]}}
_SECURED = {"security": [{"o": ["read"]}], "securitySchemes": {"o": {"type": "oauth2", "flows": {"implicit": {}}}}}


def _texts(values):
    texts = [each if isinstance(each, str) else json.dumps(each) for each in values]
    return [data for text in dict.fromkeys(texts) if len(data := text.encode(errors="surrogatepass")) <= LONGEST]


def _members(name, cases=_CASES):
    return _texts(case[name] for case in cases if name in case)


def _files(*names):
    return [(RELEASED / name).read_bytes() for name in names]


def _requests():
    sent = [gated_call(REFUND, [], dialect) for dialect in DIALECTS]
    sent += [("/", calls.send(**_CARRIED)), ("/push", {"task": calls.task() | _CARRIED}), ("/a/tasks/1:cancel", {})]
    for _, body in sent:
        body.get("params", body).get("message", {}).update(messageId="m")
    return [f"{path}\n{json.dumps(body)}".encode() for path, body in sent]


def _cards():
    grpc, rpc = "agent.example:50051", "http://127.0.0.1:9000/rpc?a=1"
    interfaces = [{"url": rpc, "protocolBinding": "JSONRPC"}, {"url": grpc, "protocolBinding": "GRPC"}]
    legacy = {"url": grpc, "preferredTransport": "GRPC", "additionalInterfaces": [{"url": rpc, "transport": "JSONRPC"}]}
    more = {"supportsAuthenticatedExtendedCard": True, "skills": [{"id": "s", "security": [{"o": []}]}]}
    return _texts([CARD | {"supportedInterfaces": interfaces}, CARD | legacy | _SECURED | more])


_RECEIPTS = _members("receipt") + _members("receipt_text")
_STREAM = b": hello\n\nevent: error\nid: 1\ndata: a\ndata:b\n: inside\n\ndata\n\n" + calls.ending() + b"data: cut"

SEEDS = {
    "json_text": [*_RECEIPTS, *_members("action_text", _SEALS), *_texts(mutations.VALUES)],
    "event_stream": [text.replace(b"\n", end) for end in (b"\n", b"\r\n", b"\r") for text in (_STREAM, b"data: a\n\n")],
    "compressed": [gzip.compress(_STREAM, mtime=0) * 2, zlib.compress(_STREAM), gzip.compress(bytes(600_000), mtime=0)],
    "request": _requests(),
    "reply": _members("task") + [encode("task", calls.task() | _CARRIED, dialect) for dialect in DIALECTS],
    "receipt": _RECEIPTS,
    "did_document": _texts(each for case in _CASES for each in case.get("did_documents", {}).values()),
    "card": _cards(),
    "bundle": _texts([BUNDLE]),
    "seal": _members("seal_text", _SEALS),
    "revocations": _files("revocations.json"),
    "records": [*_files("task.json", "bundle.json"), b"\n".join(_RECEIPTS[:3]), b'{"a":\n{"b": 1}\n[\n{},\n{}]\n'],
    "vectors_file": _texts({"cases": [case]} for case in (*_CASES[::8], *_CASES[100:108], *_SEALS[::6])),
    "settings": _files("proxy.toml", "gate.toml"),
}
WORDS = [*mutations.TOKENS, b"data:", b"event:", b"\r\n", b'"~x/"', b"\\u0000", b"9" * 320, SLOT.encode()]


def mutated(random, data):
    """Mostly a change of structure, which a fuzzer that flips bytes seldom finds. A line may stand before the JSON."""
    head = data[: data.find(b"\n") + 1] if data.startswith(b"/") else b""
    if random.random() < 0.7:
        with suppress(ValueError, RecursionError):
            return head + json.dumps(mutations.of_structure(random, json.loads(data[len(head) :]))).encode()
    if random.random() < 0.5:
        return mutations.of_text(random, data)
    at = random.randrange(len(data) + 1)
    return data[:at] + random.choice(WORDS) + data[at:]
