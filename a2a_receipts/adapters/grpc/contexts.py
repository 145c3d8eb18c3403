"""What a servicer is given as its context: for a caller's call, and for our own request for a task."""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

import grpc
from google.protobuf import json_format
from google.rpc import status_pb2
from google.rpc.error_details_pb2 import ErrorInfo

from ...wire import refusals
from .methods import Metadata

_STATUSES = {kind.rpc_code: kind.rest_status for kind in vars(refusals).values() if type(kind) is refusals.ErrorKind}


class Pair(NamedTuple):
    key: str
    value: str | bytes


class CallContext:
    """The caller's own context, except that what the servicer writes to it comes to us."""

    def __init__(self, context: Any, write: Callable[[Any], Awaitable[None]]) -> None:
        self.write = write
        self.echo: list[tuple[str, str]] = []
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    async def send_initial_metadata(self, initial_metadata: Metadata) -> None:
        echo, self.echo = self.echo, []
        await self._context.send_initial_metadata((*initial_metadata, *echo))

    async def send_echo(self) -> None:
        if self.echo and not self._context.done():
            with suppress(grpc.aio.BaseError):  # an earlier interceptor has sent the metadata, or the caller has left
                await self.send_initial_metadata(())


class AskingContext:
    """Tells a servicer who is asking, also after the call that `caller` belongs to has ended. Nothing is sent."""

    def __init__(self, metadata: Metadata, caller: Any = None) -> None:
        self._metadata = tuple(Pair(*each) for each in metadata)
        self._facts: dict[str, Any] = {
            "peer": "",
            "auth_context": {},
            "peer_identities": None,
            "peer_identity_key": None,
        }
        if caller is not None:
            self._facts = {name: getattr(caller, name)() for name in self._facts}

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") or not hasattr(grpc.aio.ServicerContext, name):
            raise AttributeError(name)
        return lambda *_: self._facts.get(name)

    def invocation_metadata(self) -> Metadata:
        return self._metadata

    async def send_initial_metadata(self, initial_metadata: Metadata) -> None:
        """Nobody reads it."""

    async def abort(self, code: grpc.StatusCode, details: str = "", trailing_metadata: Metadata = ()) -> NoReturn:
        raise Aborted(code)

    async def abort_with_status(self, status: grpc.Status) -> NoReturn:
        raise Aborted(status.code)


class Aborted(grpc.aio.AbortError):
    def __init__(self, code: grpc.StatusCode) -> None:
        self.code = code


async def refuse(context: Any, body: bytes) -> NoReturn:
    """Ends the call with one of our errors, as a status with an ErrorInfo."""
    reply = json.loads(body)
    error = reply["error"]
    code = grpc.StatusCode[_STATUSES[reply.get("code", error["code"])]]
    (described,) = error.get("details") or error["data"]
    status = status_pb2.Status(code=code.value[0], message=error["message"])
    status.details.add().Pack(json_format.ParseDict(described, ErrorInfo(), ignore_unknown_fields=True))
    trailers = (*(context.trailing_metadata() or ()), ("grpc-status-details-bin", status.SerializeToString()))
    await context.abort(code, status.message, trailers)
    raise AssertionError("abort() has returned")
