"""For an operator who would rather give an error than an outcome that the ledger lacks."""

from ..base import telemetry
from ..base.errors import Malformed
from ..wire import media
from ..wire.refusals import UNAVAILABLE, Reply, error_reply
from .exchange import STALE_HEADERS, Headers, Sink
from .task_exchange import TaskExchange

_ADVICE = "The agent's answer is withheld, because its receipt could not be made or found."


class WithholdingExchange(TaskExchange):
    """Stands between its own editing and the caller. From the first failure on, one error replaces all that is left."""

    _has_refused = False

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        vars(self).pop("_caller", None)  # a reference cycle, which would keep the reply until the collector runs

    async def rewrite(self, status: int, headers: Headers, body: bytes) -> bytes:
        body = await super().rewrite(status, headers, body)
        return body if self._state.failed_task is None else self._refuse(headers)

    async def start(self, status: int, headers: Headers, sink: Sink) -> None:
        self._caller = sink
        await super().start(status, headers, self)

    async def head(self, headers: Headers) -> None:
        if self._state.failed_task is None:
            return await self._caller.head(headers)
        body = self._refuse(headers)
        await self._caller.head(headers)
        await self._caller.body(body)

    async def body(self, data: bytes) -> None:
        if self._state.failed_task is None:
            await self._caller.body(data)
        elif not self._has_refused:
            error = self._error().body
            # The official SDKs look for an HTTP+JSON stream's error by the event's name.
            name = b"" if self.call.dialect.rpc else b"event: error\n"
            lines = media.is_json_lines(self._content_type)
            await self._caller.body(error + b"\n" if lines else b"%bdata: %b\n\n" % (name, error))

    def _give_up(self, error: Malformed) -> None:
        """Only JSON that has been read can show that it is some other application's, and no task."""
        self._state.give_up(error, presume_task=not self._is_parsed)

    def _refuse(self, headers: Headers) -> bytes:
        error = self._error()
        self.new_status = error.status
        for name in STALE_HEADERS:
            headers.popall(name, None)
        if "Content-Length" in headers:
            headers["Content-Length"] = str(len(error.body))
        headers.update(error.headers | {"Cache-Control": "no-store"})
        return error.body

    def _error(self) -> Reply:
        if not self._has_refused:
            self._has_refused = True
            telemetry.count("outcomes_withheld")
        # Sending the message again would start the work again, and some SDKs show nothing but an error's message.
        if task_id := (self._state.failed_task or "")[:200]:
            advice = f"{_ADVICE} Get the task {task_id} again in a few seconds."
            return error_reply(self.call, UNAVAILABLE, advice, reason="WITHHELD", task_id=task_id)
        return error_reply(self.call, UNAVAILABLE, f"{_ADVICE} The agent may have done the work.", reason="WITHHELD")
