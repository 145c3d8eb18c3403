"""Steady mixed traffic through the proxy command, while the agent, the DID host and the ledger fail and return."""

import asyncio
import json
import math
import random
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path

import aiohttp
from aiohttp import web

from a2a_receipts import Identity, Verifier
from a2a_receipts.cli.throwaway_tls import throwaway_tls
from a2a_receipts.format.canonical import canonical
from a2a_receipts.format.receipt import SLOT
from a2a_receipts.ledger.checkpoint import CHECKPOINT_PATH
from a2a_receipts.signing.keystore import KeyStore

from . import _stress as stress
from .harness import Row

SLOW = True
CALLERS = 8
# Short memories, so that each outage of the DID host is felt.
LIMITS = "[limits]\ndocument_seconds = 0.2\nfailure_seconds = 0.1\n"
GRACE_SECONDS = 0.5  # after a return: a remembered failure, or the ledger's pause between attempts to connect
PARTS = AGENT, DID_HOST, LEDGER = "the agent", "the DID host", "the ledger"
VERDICTS = {None: "passed", "genuine": "passed", "tampered": "CONTENT_ID_MISMATCH", "revoked": "KEY_REVOKED"}


class Soak:
    def __init__(self, folder):
        self.folder, self.chance = folder, random.Random(0)
        self.identity = Identity.create(folder / "identity", "did:web:agent.example")
        self.verifier = Verifier(did_documents={self.identity.did: self.identity.document})
        self.outages = defaultdict(list)  # for each part, [from, until]
        self.reached, self.given, self.got, self.abandoned = set(), set(), set(), set()  # task ids
        self.seen, self.checkpoints = set(), []
        self.counts, self.faults = Counter(), defaultdict(Counter)

    def make_partner(self, port):
        """Its first key is revoked, but a thief still signs with it."""
        self.partner = Identity.create(self.folder / "partner", f"did:web:localhost%3A{port}")
        self.thief = Identity(self.partner.did, self.partner.signing_key().signer)
        KeyStore(self.folder / "partner").revoke("key-1")

    async def serve_document(self, _):
        return web.json_response(self.partner.document)

    async def serve_agent(self, request):
        call = json.loads(await request.content.read())
        task, pause = stress.task_for(call), partial(asyncio.sleep, self.chance.uniform(0, 0.1))
        self.reached.add(task["id"])
        if call["method"] == "SendStreamingMessage":
            response = await stress.stream_task(request, task, pause)
        else:
            await pause()
            response = web.Response(body=stress.reply(task=task), content_type="application/json")
            await response.prepare(request)
        await response.write_eof()
        self.given.add(task["id"])
        return response

    def was_away(self, part, since):
        return any(since <= until + GRACE_SECONDS for _, until in self.outages[part][-1:])

    async def receipt(self, kind):
        signer = self.thief if kind == "revoked" else self.partner
        receipt = await signer.issue(f"earlier-{self.chance.getrandbits(64)}", [{"type": "soak", "detail": "x"}])
        return receipt | {"task_id": "another"} if kind == "tampered" else receipt

    async def call(self, session, url):
        kind, method = self.chance.choice(list(VERDICTS)), self.chance.choice(["SendMessage", "SendStreamingMessage"])
        call = stress.new_call(method, metadata={SLOT: await self.receipt(kind)} if kind else {})
        expected, started, task, refusal = stress.task_for(call), time.monotonic(), None, None
        with suppress(aiohttp.ClientError, TimeoutError):
            async with session.post(url, json=call) as response:
                if response.content_type == "text/event-stream":
                    if self.chance.random() < 0.1:
                        self.abandoned.add(expected["id"])
                    elif opening := await anext(stream := stress.events(response), None):
                        task = await stress.rest_of(opening["task"], stream)
                elif "result" in (answer := await response.json()):
                    task = answer["result"]["task"]
                elif response.status != 502:
                    refusal = answer["error"]["data"][0]["metadata"].get("reason", "another error")
        self.counts["calls"] += 1
        if kind or refusal:
            self.judge_verdict(kind, refusal or "passed", started)
        if refusal:
            if expected["id"] in self.reached:
                self.faults["verdicts"]["refused, but it reached the agent"] += 1
        elif task:
            await self.judge_outcome(task, expected, started)
        elif expected["id"] not in self.abandoned:
            self.counts["broken"] += 1
            if not self.was_away(AGENT, started):
                self.faults["calls"]["broke while the agent was there"] += 1

    def judge_verdict(self, kind, verdict, started):
        self.counts["verdicts"] += 1
        if verdict == "DID_UNRESOLVABLE" and kind in ("genuine", "revoked") and self.was_away(DID_HOST, started):
            self.counts["unverifiable"] += 1
        elif verdict != VERDICTS[kind]:
            self.faults["verdicts"][f"{kind} gave {verdict}"] += 1

    async def judge_outcome(self, task, expected, started):
        if {name: task.get(name) for name in expected} == expected:
            self.got.add(task["id"])
        if receipt := task.get("metadata", {}).get(SLOT):
            self.seen.add(canonical(receipt))
            if not await self.verifier.verify_task(task):
                self.faults["receipts"]["not accepted"] += 1
        else:
            self.counts["unsigned"] += 1
            if not self.was_away(LEDGER, started):
                self.faults["receipts"]["missing while the ledger was there"] += 1

    async def round(self, url, switches, seconds):
        """Each part is away for a quarter of the round, at a time of its own, so some outages overlap."""
        over = asyncio.Event()

        async def keep_calling():
            while not over.is_set():
                await asyncio.gather(self.call(session, url), asyncio.sleep(0.1))

        async def outage(part, stop, start):
            await asyncio.sleep(self.chance.uniform(0.05, 0.55) * seconds)
            self.outages[part].append(span := [time.monotonic(), math.inf])
            await stop()
            await asyncio.sleep(seconds / 4)
            await start()
            span[1] = time.monotonic()

        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(30)) as session, asyncio.TaskGroup() as group:
            for _ in range(CALLERS):
                group.create_task(keep_calling())
            await asyncio.gather(asyncio.sleep(seconds), *(outage(part, *switches[part]) for part in PARTS))
            await asyncio.sleep(GRACE_SECONDS)
            async with session.get(url + CHECKPOINT_PATH, raise_for_status=True) as response:
                self.checkpoints.append(self.folder / f"checkpoint-{len(self.checkpoints)}.json")
                self.checkpoints[-1].write_bytes(await response.read())
            over.set()

    def row(self, name, topic, total, figures):
        faults = self.faults[topic]
        listed = "".join(f"; {count} x {fault}" for fault, count in faults.items())
        return Row(name, 1 - faults.total() / total, f"{figures}; {faults.total()} wrong{listed}", at_least=1)


async def run(seconds=600, rounds=20):
    """The first tenth of the rounds, and at least one, is the warm-up."""
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        soak, tls, postgres = Soak(folder), throwaway_tls(folder), stack.enter_context(stress.postgres_cluster())
        agent = await stack.enter_async_context(stress.Host(soak.serve_agent))
        did_host = await stack.enter_async_context(stress.Host(soak.serve_document, tls.server_context()))
        soak.make_partner(did_host.port)
        switches = {
            AGENT: (agent.stop, agent.start),
            DID_HOST: (did_host.stop, did_host.start),
            LEDGER: (partial(asyncio.to_thread, postgres.stop), partial(asyncio.to_thread, postgres.start)),
        }
        ledger = f"--ledger={postgres.new_database()}"
        (folder / "proxy.toml").write_text(LIMITS)
        trust = "--allow-host=localhost", f"--ca-file={tls.ca_file}", f"--trust-issuer={soak.partner.did}"
        async with stress.proxy_command(folder, agent, "--config=proxy.toml", ledger, *trust) as proxy:
            usage = []
            for _ in range(rounds):
                await soak.round(proxy.url, switches, seconds / rounds)
                usage.append(await proxy.usage_at_rest(agent))
        stored = await stress.stored_receipts(folder, ledger)
        against = [f"--checkpoint={each}" for each in soak.checkpoints]
        _, audit = await stress.ledger_command(folder, "audit", ledger, "--did-documents=identity/did.json", *against)
    return report(soak, usage[max(1, rounds // 10) - 1 :], stored, audit)


def report(soak, usage, stored, audit):
    warm, end, counts = usage[0], usage[-1], soak.counts
    owed, seen, rounds = soak.given - soak.abandoned, soak.seen, len(soak.checkpoints)
    memory = f"{end.memory / 2**20:.1f} / {warm.memory / 2**20:.1f} MiB"
    midway = f"{usage[len(usage) // 2].memory / 2**20:.1f} midway"
    felt = [counts["broken"], counts["unverifiable"], counts["unsigned"]]
    calls = f"{counts['calls']} calls; {felt[0]} broke; {len(soak.abandoned)} streams left by their callers"
    verdicts = f"{counts['verdicts']} verdicts; {felt[1]} UNVERIFIABLE_KEY while the DID host was away"
    return [
        Row("memory at the end / after warm-up", end.memory / warm.memory, f"{memory}; {midway}", at_most=1.1),
        Row("open files at the end / after warm-up", end.files / warm.files, f"{end.files} / {warm.files}", at_most=1),
        Row("parts whose outages callers felt / parts", sum(map(bool, felt)) / 3, f"{rounds} outages each", at_least=1),
        soak.row("calls answered, or the agent was away / calls", "calls", counts["calls"], calls),
        soak.row("right verdicts / verdicts", "verdicts", counts["verdicts"], verdicts),
        Row(
            "outcomes that callers got / that the agent gave",
            len(owed & soak.got) / len(owed),
            f"{len(owed)} given; {len(owed - soak.got)} lost",
            at_least=1,
        ),
        soak.row(
            "outcomes accepted, or the ledger was away / outcomes",
            "receipts",
            len(soak.got),
            f"{felt[2]} without a receipt",
        ),
        Row(
            "receipts in the ledger / receipts that callers saw",
            len(seen & stored) / len(seen),
            f"{len(seen)} seen; {len(seen - stored)} lost",
            at_least=1,
        ),
        Row("the audit passes", float(audit == 0), "against a checkpoint from each round", at_least=1),
    ]
