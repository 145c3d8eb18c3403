"""The two ways to ask the agent for a task after its call has closed: as its caller, and as the operator."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable, Mapping
from contextvars import Context, copy_context
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlsplit

from multidict import CIMultiDict

from ..base.errors import ConfigError, ReceiptsError
from ..ledger.protocol import Begun
from ..wire.calls import GET, Call
from ..wire.dialects import DIALECTS, RPC_1
from ..wire.events import Event
from .budget import fetch_room
from .fetching import FetchTask, ask_for_task
from .incoming import Incoming

# Like fetching.Ask, but with the headers first, since there is no caller to take them from.
AskWith = Callable[[CIMultiDict[str], str, str, bytes | None], Awaitable[bytes]]
FollowHeaders = Mapping[str, str] | str | os.PathLike[str]

# Any other header or query parameter may be how the agent knows its caller.
_NAMES_NOBODY = re.compile(
    "accept.*|content-.*|sec-.*|host|user-agent|connection|keep-alive|te|transfer-encoding|expect|cache-control|pragma"
    "|origin|referer|priority|via|forwarded|x-forwarded-(for|host|port|proto)|x-real-ip|(x-)?a2a-(version|extensions)"
    "|traceparent|tracestate|x-request-id|x-amzn-trace-id|x-cloud-trace-context|.*idempotency-key",
    re.IGNORECASE,
)
_HEADER_LINE = re.compile(r"([\w!#$%&'*+.^`|~-]+):[ \t]*([ -~]+)", re.ASCII)
_OVER_GRPC = "/.grpc"  # starts the path that is recorded for a call which had none


class Way:
    """How the sender of a message reached the agent. With `holds_body`, `fetch` keeps the whole request in memory."""

    __slots__ = ("_body_size", "_headers", "_query", "ask", "call", "fetch")

    def __init__(self, request: Incoming, call: Call, fetch: FetchTask | None, *, holds_body: bool) -> None:
        self.call = call
        self.ask = request.ask and partial(ask_for_task, request.ask, call)  # even where `fetch` is a hook
        self.fetch = fetch and partial(_fetch_in, copy_context(), fetch)
        self._headers, self._query, self._body_size = request.headers, request.query, call.size if holds_body else 0

    @property
    def path(self) -> str:
        return (_OVER_GRPC if self.call.over_grpc else "") + self.call.raw_base()

    @property
    def had_credential(self) -> bool:
        parameters = [each.partition("=")[0] for each in self._query.split("&") if each]
        return not all(map(_NAMES_NOBODY.fullmatch, [*self._headers, *parameters]))

    @property
    def size(self) -> int:
        texts = (*self._headers, *self._headers.values(), self._query, self.call.raw_path, str(self.call.rpc_id))
        return 2 * sum(map(len, texts)) + 64 * len(texts) + self._body_size


async def _fetch_in(callers: Context, fetch: FetchTask, task_id: str) -> Event:
    """An outer middleware may keep who the caller is in a context variable."""
    context = callers.copy()
    context.run(fetch_room.set, fetch_room.get())
    return await context.run(asyncio.ensure_future, fetch(task_id))


class OwnAsking:
    """`headers` are the operator's credential, or the path of a file that holds them and may change at any time."""

    def __init__(self, headers: FollowHeaders | None, subject_card: str) -> None:
        self._headers = Path(headers).absolute() if isinstance(headers, str | os.PathLike) else headers or {}
        self._host = urlsplit(subject_card).netloc
        self.has_credential = bool(self._read_headers())
        self.asks: dict[bool, AskWith] = {}  # from the adapters, by whether they ask over gRPC

    @property
    def can_ask(self) -> bool:
        return bool(self.asks)

    async def fetch(self, record: Begun) -> Event:
        if record.task.reply or not self.asks or record.dialect not in DIALECTS:
            raise ReceiptsError("the answer was a message, which no agent keeps")
        # A stranger might be shown less of the task than its owner, and that would be signed as the outcome.
        if record.had_credential and not self.has_credential:
            raise ReceiptsError("its caller's credential is no longer in memory; give one of your own (follow_headers)")
        dialect, over_grpc = DIALECTS[record.dialect], record.path.startswith(_OVER_GRPC + "/")
        if over_grpc not in self.asks:
            if over_grpc:
                raise ReceiptsError("it began over gRPC, and this process has served no gRPC call yet")
            dialect, over_grpc = RPC_1, True  # which needs no path
        call = Call(dialect, GET, unquote(record.path), record.task.tenant, raw_path=record.path)
        headers = CIMultiDict({"Host": self._host, "A2A-Version": "0.3" if dialect.legacy else "1.0"})
        headers.update(self._read_headers())
        return await ask_for_task(partial(self.asks[over_grpc], headers), call, record.task.task_id)

    def _read_headers(self) -> list[tuple[str, str]]:
        """No error quotes a line, since it holds a secret."""
        if not isinstance(self._headers, Path):
            return _parsed([f"{name}: {value}" for name, value in self._headers.items()], "follow_headers")
        try:
            lines = self._headers.read_text("utf-8-sig").splitlines()
        except OSError as error:
            raise ConfigError(f"the file of follow_headers cannot be read: {error.strerror}") from None
        except ValueError:
            raise ConfigError(f"{self._headers} is not UTF-8 text") from None
        if not (headers := _parsed(lines, str(self._headers))):
            raise ConfigError(f"{self._headers} is empty; it needs a line such as Authorization: Bearer TOKEN")
        return headers


def _parsed(lines: list[str], origin: str) -> list[tuple[str, str]]:
    headers = []
    for number, line in enumerate(map(str.strip, lines), 1):
        if found := _HEADER_LINE.fullmatch(line):
            headers.append((found[1], found[2]))
        elif line:
            raise ConfigError(f"line {number} of {origin} is not a header, such as Authorization: Bearer TOKEN")
    return headers
