"""A reverse proxy on loopback that tampers with the A2A traffic that passes it."""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass

import aiohttp
from aiohttp import web

from . import serve

SLOT = "signed-receipts/v1"
KINDS = {"task": "task", "message": "message", "statusUpdate": "status-update", "artifactUpdate": "artifact-update"}
NOT_FORWARDED = ("host", "content-length", "transfer-encoding", "accept-encoding")


def unwrap(event):
    """The kind and the body of an event or a reply, in any dialect."""
    result = event.get("result", event)
    for name, kind in KINDS.items():
        if name in result:
            return kind, result[name]
    return result.get("kind", "task"), result


def parse(body):
    """A stream's events, or a plain reply as the only one."""
    if body.lstrip().startswith(b"{"):
        return [json.loads(body)]
    return [json.loads(line[5:]) for line in body.splitlines() if line.startswith(b"data:")]


@dataclass
class Reply:
    status: int
    headers: dict
    events: list
    streams: bool
    raw: bytes | None = None  # sent in place of the events

    @property
    def last(self):
        return unwrap(self.events[-1])[1]

    @property
    def chunks(self):
        return [event for event in self.events if unwrap(event)[0] == "artifact-update"]

    @property
    def parts(self):
        artifacts = [unwrap(each)[1]["artifact"] for each in self.chunks] if self.streams else self.last["artifacts"]
        return [part for artifact in artifacts for part in artifact["parts"]]

    def drop(self, *events):
        self.events = [each for each in self.events if not any(each is event for event in events)]

    def encode(self):
        if self.raw is not None:
            return self.raw
        texts = [json.dumps(event, ensure_ascii=False) for event in self.events]
        return "".join(f"data: {text}\n\n" for text in texts).encode() if self.streams else texts[0].encode()


class Intermediary:
    """Each edit that is set applies to the next exchange alone. Any other exchange is relayed as it arrives."""

    def __init__(self, upstream, session):
        self.upstream, self.session = upstream, session
        self.url = ""
        self.edit_request = None  # bytes to bytes
        self.edit_path = None
        self.edit_replies = []  # each changes a Reply in place, one an exchange
        self.requests = []

    def tamper(self, *edits):
        self.edit_replies = list(edits)

    async def handle(self, request):
        self.requests.append(request)
        body = await request.read()
        if self.edit_request:
            body, self.edit_request = self.edit_request(body), None
        edit = self.edit_replies.pop(0) if self.edit_replies else None
        headers = {name: value for name, value in request.headers.items() if name.lower() not in NOT_FORWARDED}
        url, self.edit_path = self.upstream + (self.edit_path or str)(request.raw_path), None
        async with self.session.request(request.method, url, data=body or None, headers=headers) as answer:
            head = {"Content-Type": answer.headers.get("Content-Type", "text/plain")}
            if edit:
                streams = answer.content_type == "text/event-stream"
                edit(reply := Reply(answer.status, head, parse(await answer.read()), streams))
                return web.Response(status=reply.status, headers=reply.headers, body=reply.encode())
            response = web.StreamResponse(status=answer.status, headers=head)
            await response.prepare(request)
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
            return response


@asynccontextmanager
async def intermediary(upstream, **listening):
    async with aiohttp.ClientSession() as session:
        between, app = Intermediary(upstream, session), web.Application(client_max_size=2**24)
        app.router.add_route("*", "/{path:.*}", between.handle)
        async with serve(app, **listening) as between.url:
            yield between
