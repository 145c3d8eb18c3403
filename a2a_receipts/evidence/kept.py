"""What a client keeps of one exchange, and how that becomes an evidence file. It parses, so it belongs in a thread."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from ..base.errors import Malformed
from ..format import jsontext
from ..format.claims import request_digests
from ..ledger.schema import hashed
from ..runtime.stamping import Stampable
from ..verify.verdict import Verdict
from ..wire import media, transcript
from ..wire.asked import read_asked
from ..wire.calls import Call
from ..wire.dialects import member
from ..wire.replies import read_frame
from .exchange import Reply, Request, written
from .file import Evidence, new_evidence
from .transcript import read_transcript

ANSWER, REFUSED, UNSIGNED, WAITING = "answer", "refused", "unsigned", "waiting"

_SHORTEST_SECRET = 6  # hiding every shorter word would garble an error
_SCHEME, _WORDS = re.compile(r"\A[A-Za-z]+ "), re.compile("[ ;,]+|=(?=[^=])")
_METHODS = {
    False: {"SendStreamingMessage": "SendMessage", "message/stream": "message/send"},
    True: {"SendMessage": "SendStreamingMessage", "message/send": "message/stream"},
}
_VERB = re.compile(r"(?:send|stream)(?=/?$)", re.IGNORECASE)


class Exchange(NamedTuple):
    """As far as it has got."""

    call: Call
    request: Request
    reply: Reply | None
    verdict: Verdict | None  # on its answer, if it has one
    checked: Sequence[Verdict]  # on each receipt in it, the caller's own too
    acknowledgement: dict[str, Any] | None
    credentials: Sequence[str]


class Place(NamedTuple):
    origin: str
    tenant: str
    task_id: str  # empty if the agent named none
    context_id: str


class Kept(NamedTuple):
    place: Place
    kind: str
    name: bytes  # the same for the same answer, however often it is read
    content_id: str  # of an accepted answer
    evidence: Evidence
    checked: Sequence[Verdict]


class Store(Protocol):
    @property
    def stamps(self) -> Stampable: ...

    async def has(self, place: Place, name: bytes) -> bool: ...

    async def newest(self, place: Place, skipping: int) -> Evidence | None:
        """Of the task's kept exchanges."""

    async def put(self, kept: Kept, replacing: Sequence[bytes]) -> None:
        """It is durable when this returns."""


def filed(exchange: Exchange, pieces: list[bytes]) -> tuple[Exchange, Place, str, bytes]:
    """The exchange with its reply's body, and its place, kind and name."""
    call, verdict = exchange.call, exchange.verdict
    digest = _digest_of(exchange.request) if call.sends else ""
    receipt = verdict.receipt if verdict is not None else None
    if verdict and receipt and digest and digest not in request_digests(receipt["claims"]):
        verdict = receipt = None  # the stream opens with the pause that this message answers
    reply = exchange.reply and exchange.reply._replace(body=b"".join(pieces))
    shown, context_id = _ids(call, reply) if reply else (call.task_id, "")
    signed = receipt["task_id"] if receipt else ""
    task_id = (signed if verdict else "") or call.task_id or shown or signed
    place = Place(str(exchange.request.url.origin()), call.tenant, task_id, context_id)
    if verdict is None:
        kind, facts = WAITING if shown else UNSIGNED, [digest]
    elif verdict and receipt:
        kind, facts = ANSWER, [receipt["content_id"]]
    else:
        codes = [verdict.reason, *(each.code for each in verdict.refusals)]
        kind, facts = REFUSED, [digest, receipt["content_id"] if receipt else "", *map(str, codes)]
    return exchange._replace(reply=reply, verdict=verdict), place, kind, _name(place, kind, *facts)


def message_in(earlier: Evidence, verdict: Verdict) -> Request | None:
    """The earlier exchange's message, unless the receipt shows that it is not one of those that were answered."""
    with suppress(Malformed, KeyError):
        message, _ = read_transcript({"request": earlier["request"], "replies": []})
        if message.read().sends and (
            not (verdict and verdict.receipt) or _digest_of(message) in request_digests(verdict.receipt["claims"])
        ):
            return message
    return None


def waiting_name(place: Place, message: Request) -> bytes:
    return _name(place, WAITING, _digest_of(message))


def as_evidence(exchange: Exchange, place: Place, message: Request | None) -> Evidence:
    """`message` is the earlier request to which this exchange has read the answer."""
    request, reply, verdict = exchange.request, exchange.reply, exchange.verdict
    request, push_secrets = _without_push(request)
    if reply and (verdict is None or verdict.receipt is None):  # what is signed must stay as it is
        reply = reply._replace(body=without_secrets(reply.body, [*exchange.credentials, *push_secrets]))
    request, replies = _joined(message, reply, place) if message and reply else (request, [reply] if reply else [])
    evidence = new_evidence(request, replies, exchange.checked)
    return evidence | ({"acknowledgements": [exchange.acknowledgement]} if exchange.acknowledgement else {})


def without_secrets(body: bytes, credentials: Iterable[str]) -> bytes:
    """An agent's error may quote the credential that it refuses, whole or without its scheme."""
    words = {each for value in credentials for each in (value, *_WORDS.split(_SCHEME.sub("", value)))}
    for word in sorted((each for each in words if len(each) >= _SHORTEST_SECRET), key=len, reverse=True):
        for spelled in (word, json.dumps(word)[1:-1], word.replace("/", "\\/")):
            body = body.replace(spelled.encode(errors="replace"), b"***")
    return body


def _joined(message: Request, reply: Reply, place: Place) -> tuple[Request, list[Reply]]:
    """No receipt binds the method, or the replies in between. So the message gets the method that fits the answer."""
    if media.is_event_stream(reply.content_type) and not reply.fetched:
        return _sent_as(message, streams=True), [reply]
    message = _sent_as(message, streams=False)
    running = transcript.running(message.read(), place.task_id, place.context_id)
    return message, [Reply(200, "application/json", running), reply.fetched or reply]


def _sent_as(message: Request, *, streams: bool) -> Request:
    if not message.read().dialect.rpc:
        path = _VERB.sub("stream" if streams else "send", message.url.raw_path)
        return message._replace(url=message.url.with_path(path, encoded=True))
    body = jsontext.loads(message.body)
    return message._replace(body=written(body | {"method": _METHODS[streams].get(body["method"], body["method"])}))


def _digest_of(message: Request) -> str:
    return read_asked(message.read_whole()).digest


def _name(place: Place, *facts: str) -> bytes:
    return hashed(place.origin, place.tenant, place.task_id, *facts)[:16]


def _ids(call: Call, reply: Reply) -> tuple[str, str]:
    """Of the task and its context, from the first event."""
    with suppress(Malformed, StopIteration):
        if media.is_event_stream(reply.content_type):
            first = next(filter(None, (read_frame(frame, call.dialect) for frame in reply.frames())))
        else:
            first = next(iter(call.read_reply(jsontext.loads_traffic(reply.body)[0])))
        return first.task_id, member(first.body, "contextId", str)
    return "", ""


def _without_push(request: Request) -> tuple[Request, set[str]]:
    """Where to push, and with which credential, is no part of the message. Also gives the texts that were left out."""
    call = request.read()
    if not call.sends:
        return request, set()
    body = jsontext.loads_traffic(request.body)[0]
    bare = transcript.without_push(params := body["params"] if call.dialect.rpc else body)
    left_out = set(_texts(params)) - set(_texts(bare)) if bare != params else set()
    return request._replace(body=written(body | {"params": bare} if call.dialect.rpc else bare)), left_out


def _texts(value: Any) -> Iterator[str]:
    if type(value) is str:
        yield value
    for each in value.values() if type(value) is dict else value if type(value) is list else ():
        yield from _texts(each)
