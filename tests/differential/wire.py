"""A reply, as a draft that mutations change and as the bytes that travel."""

import json
from dataclasses import dataclass, field

import httpx

# Ends a member's name so that a dict can hold it twice, and is not sent.
AGAIN = "\0"


def dumps(value, **options):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False, **options).replace("\\u0000", "")


@dataclass
class Reply:
    status: int
    content_type: str
    chunks: list
    error: Exception | None = None  # raised after the chunks

    def __bytes__(self):
        return b"".join(self.chunks)

    def response(self):
        async def body():
            for chunk in self.chunks:
                yield chunk
            if self.error:
                raise self.error

        return httpx.Response(self.status, headers={"Content-Type": self.content_type}, content=body())


@dataclass
class Frame:
    """One event, or the whole of a plain reply."""

    value: object
    before: list = field(default_factory=list)  # lines
    after: list = field(default_factory=list)
    prefix: str = "data: "
    indent: int | None = None  # spreads the JSON over many lines
    line_end: str = "\n"

    def text(self, *, as_event):
        data = dumps(self.value, indent=self.indent)
        lines = [*self.before, *(self.prefix + line for line in data.split("\n")), *self.after, ""]
        return "".join(line + self.line_end for line in lines) if as_event else data


@dataclass
class Draft:
    dialect: str
    frames: list
    streams: bool
    content_type: str
    status: int = 200
    encoding: str = "utf-8"
    start: str = ""
    cut: int = 0  # characters missing at the end
    chunk_size: int = 2**20
    focus: Frame | None = None  # mutations gather on one frame, since it often takes two to deceive

    @classmethod
    def of(cls, reply, dialect):
        streams = reply.content_type == "text/event-stream"
        texts = [line[5:] for line in bytes(reply).splitlines() if line] if streams else [bytes(reply)]
        return cls(dialect, [Frame(json.loads(text)) for text in texts], streams, reply.content_type)

    def reply(self):
        text = self.start + "".join(frame.text(as_event=self.streams) for frame in self.frames)
        body, size = text[: len(text) - self.cut].encode(self.encoding), self.chunk_size
        return Reply(self.status, self.content_type, [body[at : at + size] for at in range(0, len(body), size)])
