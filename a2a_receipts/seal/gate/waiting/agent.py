"""The calls that the gate makes to the agent for a waiting task. Each gives the record that follows from the answer."""

import asyncio
import time
from contextlib import suppress
from functools import partial
from typing import Any

import aiohttp
from multidict import CIMultiDict

from ....base.encoding import printable
from ....base.errors import Malformed
from ....base.limits import MIB
from ....format import jsontext
from ....proxy.relay import Relay
from ....runtime.fetching import asking_headers
from ....wire.bodies import read_bounded
from ....wire.calls import CALLER_HEADER, SEND
from ....wire.dialects import DIALECTS, TERMINAL
from ....wire.events import ERROR, MESSAGE, read_event
from ...format import canonical
from ..gate import Gate
from ..paths import AgentPaths
from ..requests import Asker, body_with, own_call
from . import signing
from .shown import RELAYED, renamed
from .store import SENT, Record

ANSWER_BYTES = 4 * MIB

_NO_ANSWER = (aiohttp.ClientError, OSError)
_REPLICA_SECONDS = 60.0  # for which another replica of the agent may not know a new task


class AgentCalls:
    def __init__(self, gate: Gate, relay: Relay, paths: AgentPaths) -> None:
        self._gate = gate
        self._relay = relay
        self._paths = paths

    async def run(self, record: Record, asker: Asker, seals: Any) -> Record:
        """Takes the action through the gate's checks. Raises Blocked, and then nothing was sent."""
        call, request = own_call(DIALECTS[record.dialect], SEND, record.message_id, self._gate.config.upstream)
        headers = asking_headers(asker.headers)
        find_agent = partial(self._paths.require, self._relay, call.dialect, headers.copy())
        if record.did:
            headers[CALLER_HEADER] = record.did
        with signing.task_context(self._relay, record.task_id, record.tenant, record.did):
            async with self._gate.authorised(
                record.action, seals, source=asker.source, before_spending=find_agent
            ) as run:
                body = await asyncio.to_thread(body_with, request, call, run.action)
                try:
                    async with asyncio.timeout(self._gate.limits.reply_seconds):
                        status, reply = await self._ask("POST", request.path, headers, body)
                    if 300 <= status < 400 or status >= 500:
                        return record.ended("OUTCOME_UNKNOWN", f"the answer was HTTP {status}")
                    await run.answered()
                    return await asyncio.to_thread(self._after_sending, record, status, reply)
                except _NO_ANSWER:
                    return record.ended("OUTCOME_UNKNOWN", "the agent did not answer")
                except Malformed as error:
                    return _unreadable(record, error)

    async def about_task(self, record: Record, asker: Asker, operation: str) -> Record | None:
        """Gets or cancels the agent's task. None if the agent does not answer with it, as may pass."""
        dialect = DIALECTS[record.dialect]
        _, request = own_call(dialect, operation, record.agent_task_id, self._gate.config.upstream)
        body = None if request.envelope is None else canonical.dumps(request.envelope)
        try:
            async with asyncio.timeout(self._gate.limits.signing_seconds):
                method = "GET" if body is None else "POST"
                status, reply = await self._ask(method, request.path, asking_headers(asker.headers), body)
            return await asyncio.to_thread(self._after_asking, record, status, reply)
        except _NO_ANSWER:
            return None
        except Malformed as error:
            return _unreadable(record, error)

    async def _ask(self, method: str, path: str, headers: CIMultiDict[str], body: bytes | None) -> tuple[int, bytes]:
        answer = await self._relay.send(method, path, headers, body)
        try:
            return answer.status, await read_bounded(answer.content.iter_any(), ANSWER_BYTES)
        finally:
            answer.release()

    def _after_sending(self, record: Record, status: int, reply: bytes) -> Record:
        if error := _error_in(status, reply):
            said = error.get("message")
            return record.ended(
                "AGENT_ERROR", f'"{printable(said, 500)}"' if isinstance(said, str) else f"HTTP {status}"
            )
        event = read_event(jsontext.loads_traffic(reply)[0], DIALECTS[record.dialect])
        answer = renamed(record, event)
        if event.kind == MESSAGE:
            return record.ended("RELAYED_MESSAGE", answer=answer)
        if event.state in TERMINAL:
            return record.ended(RELAYED, answer=answer)
        if not event.task_id:
            raise Malformed("its task has no id")
        deadline = time.time() + self._gate.limits.unfinished_task_seconds
        return record.then(SENT, agent_task_id=event.task_id, answer=answer, deadline=deadline, sent_at=time.time())

    def _after_asking(self, record: Record, status: int, reply: bytes) -> Record | None:
        if error := _error_in(status, reply):
            is_lost = error.get("code") == -32001 if DIALECTS[record.dialect].rpc else status == 404
            if is_lost and time.time() > record.sent_at + _REPLICA_SECONDS:
                return record.ended("OUTCOME_UNKNOWN", "the agent began a task, and no longer knows it")
            return None
        event = read_event(jsontext.loads_traffic(reply)[0], DIALECTS[record.dialect], bare_task=True)
        if event.kind == ERROR or event.task_id != record.agent_task_id:
            raise Malformed("it is about another task")
        answer = renamed(record, event)
        if event.state in TERMINAL:
            return record.ended(RELAYED, answer=answer)
        return record if answer == record.answer else record.then(SENT, answer=answer)


def _error_in(status: int, reply: bytes) -> dict[str, Any] | None:
    value = None
    with suppress(Malformed):
        value = jsontext.loads_traffic(reply)[0]
    value = value if isinstance(value, dict) else {}
    if status < 300 and value.get("error") is None:
        return None
    error = value.get("error", value)
    return {"code": status} | (error if isinstance(error, dict) else {"message": error})


def _unreadable(record: Record, error: Malformed) -> Record:
    where = f"; the agent's own task is {printable(record.agent_task_id)}" if record.agent_task_id else ""
    return record.ended("OUTCOME_UNKNOWN", f"the agent's answer cannot be passed on, because {error}{where}")
