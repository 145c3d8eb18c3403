"""The soak's honest traffic, through our own checking client, and what was wrong with its answers."""

import asyncio
import math
import time
from collections import Counter, defaultdict
from contextlib import asynccontextmanager

import aiohttp

from a2a_receipts import ReceiptRefused, Verifier
from a2a_receipts.adapters.aiohttp import receipts_client_middleware
from a2a_receipts.format.receipt import SLOT

from . import _stress as stress
from ._soak_agent import CALLER

PARTS = AGENT, DID_HOST, LEDGER, WORKER, MEMORY = "the agent", "the DID host", "the ledger", "a worker", "memory"
GRACE_SECONDS = 1.0  # after a return: a remembered failure, or the ledger's pause between attempts to connect
VERDICTS = {None: "passed", "genuine": "passed", "tampered": "CONTENT_ID_MISMATCH", "revoked": "KEY_REVOKED"}
MANNERS = "waits", "streams", "drops its stream", "never returns", "returns later"


class Outages:
    def __init__(self):
        self._spans = defaultdict(list)

    @asynccontextmanager
    async def of(self, *parts):
        span = [time.monotonic(), math.inf]
        for part in parts:
            self._spans[part].append(span)
        yield
        span[1] = time.monotonic()

    def met(self, since, *parts, until=math.inf):
        spans = (span for part in parts for span in self._spans[part])
        return any(start <= until and since <= end + GRACE_SECONDS for start, end in spans)


class Callers:
    def __init__(self, chance, agent, identity, partner, thief):
        self.chance, self.agent, self.identity, self.partner, self.thief = chance, agent, identity, partner, thief
        self.outages, self.counts, self.faults = Outages(), Counter(), defaultdict(Counter)
        self.told, self.seen = set(), set()  # the ids of tasks, and of receipts
        self._to_read = []

    def session(self):
        """It remembers its requests, and refuses a task that does not name its own."""
        verifier = Verifier(did_documents={self.identity.did: self.identity.document})
        checking = receipts_client_middleware(verifier, issuer=self.identity.did, on_verdict=self._note)
        connector = aiohttp.TCPConnector(force_close=True)  # so that calls spread over the workers
        headers = {"Authorization": CALLER}
        return aiohttp.ClientSession(
            connector=connector, headers=headers, middlewares=[checking], timeout=aiohttp.ClientTimeout(30)
        )

    def _note(self, verdict):
        if verdict and verdict.receipt:
            self.counts["accepted"] += 1
            self.seen.add(verdict.receipt["content_id"])

    async def _receipt(self, kind):
        signer = self.thief if kind == "revoked" else self.partner
        receipt = await signer.issue(f"earlier-{self.chance.getrandbits(64)}", [{"type": "soak", "detail": "x"}])
        return receipt | {"task_id": "another"} if kind == "tampered" else receipt

    async def send(self, session, url):
        kind, manner = self.chance.choice(list(VERDICTS)), self.chance.choice(MANNERS)
        method = "SendStreamingMessage" if "stream" in manner else "SendMessage"
        call = stress.new_call(method, metadata={SLOT: await self._receipt(kind)} if kind else {})
        call["params"] |= {"configuration": {"returnImmediately": True}} if "returns" in manner else {}
        task_id, started, refusal = stress.task_for(call)["id"], time.monotonic(), None
        async with self._judged(task_id), session.post(url, json=call) as response:
            if response.content_type == "text/event-stream":
                async for _ in stress.events(response):
                    self.told.add(task_id)
                    if manner == "drops its stream":
                        break
            elif "result" in (answer := await response.json()):
                self.told.add(task_id)
                self._to_read += [task_id] if manner == "returns later" else []
            elif (refusal := _refusal(response, answer)) is None:
                raise ConnectionError
            self._judge_verdict(kind, refusal or "passed", started)
        if refusal and task_id in self.agent.tasks:
            self.faults["verdicts"]["refused, but it reached the agent"] += 1

    async def list(self, session, url):
        async with self._judged(), session.post(url, json=_call("ListTasks", includeArtifacts=True)) as response:
            await response.read()

    async def read_again(self, session, url, task_ids=None):
        """With every part back, each task that was left or came without a receipt must be accepted."""
        for task_id in task_ids or [self._to_read.pop() for _ in list(self._to_read)]:
            self.counts["read again"] += 1
            try:
                async with session.post(url, json=_call("GetTask", id=task_id)) as response:
                    if SLOT not in (await response.json())["result"].get("metadata", {}):
                        self.faults["replies"]["still running"] += 1
            except ReceiptRefused as refused:
                self.faults["replies"][f"read again, {_why(refused)}"] += 1

    @asynccontextmanager
    async def _judged(self, task_id=None):
        started = time.monotonic()
        self.counts["calls"] += 1
        try:
            yield
        except ReceiptRefused as refused:
            if _why(refused) == "NO_RECEIPT" and self.outages.met(started, LEDGER):
                self.counts["unsigned"] += 1
                self.told.update(filter(None, [task_id]))
                self._to_read += filter(None, [task_id])
            elif not self.outages.met(started, AGENT, WORKER) or _why(refused) != "NOT_FINISHED":
                self.faults["replies"][_why(refused)] += 1
        except (aiohttp.ClientError, OSError):
            self.counts["broken"] += 1
            if not self.outages.met(started, AGENT, WORKER):
                self.faults["calls"]["broke while the agent and the workers were there"] += 1

    def _judge_verdict(self, kind, verdict, started):
        self.counts["verdicts"] += 1
        if verdict == "DID_UNRESOLVABLE" and kind in ("genuine", "revoked") and self.outages.met(started, DID_HOST):
            self.counts["unverifiable"] += 1
        elif verdict == "BUSY" and self.outages.met(started, MEMORY):
            self.counts["busy"] += 1
        elif verdict != VERDICTS[kind]:
            self.faults["verdicts"][f"{kind} gave {verdict}"] += 1

    async def keep_calling(self, session, url, over):
        while not over.is_set():
            act = self.list if self.chance.random() < 0.05 else self.send
            await asyncio.gather(act(session, url), asyncio.sleep(0.1))


def _call(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def _refusal(response, answer):
    info = answer["error"]["data"][0]
    return None if response.status == 502 else info["metadata"].get("reason", info["reason"])


def _why(refused):
    verdict = refused.verdict
    return str(verdict.refusals[0].code if verdict.refusals else verdict.reason)
