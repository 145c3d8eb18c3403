"""Steady mixed traffic through the proxy command, with two workers, while faults of every kind come at random.

The agent, the DID host and the ledger stop, PostgreSQL's connections hang, a worker freezes, an issuer rotates twice,
and strangers send large or unreadable bodies. A worker never freezes during the ledger's outage, since what waits in
its memory would be lost.
"""

import asyncio
import json
import random
import tempfile
from collections import Counter
from contextlib import AsyncExitStack
from pathlib import Path

from aiohttp import web

from a2a_receipts import Identity
from a2a_receipts.cli.checking import keep_verdicts_out_of_the_log
from a2a_receipts.cli.throwaway_tls import throwaway_tls
from a2a_receipts.ledger.checkpoint import CHECKPOINT_PATH
from a2a_receipts.signing.keystore import KeyStore

from . import _stress as stress
from ._soak_agent import OPERATOR, Agent
from ._soak_callers import AGENT, DID_HOST, WORKER, Callers
from ._soak_faults import LIMITS, Faults
from .harness import Row

SLOW = True
CALLERS = 8
ROUND_SECONDS = 20


async def run(rounds=10, stores=("PostgreSQL", "SQLite")):
    """The first fifth of the rounds, and at least one, is the warm-up."""
    keep_verdicts_out_of_the_log()
    return [row._replace(name=f"{row.name}, {store}") for store in stores for row in await soak(store, rounds)]


async def soak(store, rounds):
    async with AsyncExitStack() as stack:
        folder, chance = Path(stack.enter_context(tempfile.TemporaryDirectory())), random.Random(0)
        tls, agent, postgres, relay = throwaway_tls(folder), Agent(chance), None, None
        ledger = through_relay = "receipts.db"
        if store == "PostgreSQL":
            postgres = stack.enter_context(stress.postgres_cluster())
            relay = stack.enter_context(stress.relay_to(postgres.port))
            through_relay = relay.url_for(ledger := postgres.new_database())

        async def document(_):
            return web.Response(body=(folder / "partner/did.json").read_bytes(), content_type="application/json")

        hosts = {AGENT: stress.Host(agent.serve), DID_HOST: stress.Host(document, tls.server_context())}
        for host in hosts.values():
            await stack.enter_async_context(host)
        identity = Identity.create(folder / "identity", "did:web:agent.example")
        callers = Callers(chance, agent, identity, *partner_and_thief(folder / "partner", hosts[DID_HOST].port))
        (folder / "proxy.toml").write_text(LIMITS)
        (folder / "headers").write_text(f"Authorization: {OPERATOR}")
        flags = "--config=proxy.toml", "--workers=2", "--follow-headers=headers", f"--ledger={through_relay}"
        trust = "--allow-host=localhost", f"--ca-file={tls.ca_file}"
        async with stress.proxy_command(folder, hosts[AGENT], *flags, *trust) as proxy:
            faults, usage = Faults(callers, folder, proxy, hosts, postgres, relay), []
            watched = proxy._replace(pid=proxy.workers()[0])
            for number in range(rounds):
                await one_round(callers, faults, f"--ledger={ledger}", folder / f"checkpoint-{number}.json")
                usage.append(await watched.usage_at_rest(hosts[AGENT]))
            stored = list(map(json.loads, await stress.stored_receipts(folder, f"--ledger={ledger}")))
            against = [f"--checkpoint={each}" for each in folder.glob("checkpoint-*")]
            documents = "--did-documents=identity/did.json"
            _, audit = await stress.ledger_command(folder, "audit", f"--ledger={ledger}", documents, *against)
            seen = set(callers.seen)
            await read_after_a_revocation(callers, folder, proxy.url)
    return report(callers, usage[max(1, rounds // 5) - 1 :], stored, seen, audit)


def partner_and_thief(folder, port):
    """The partner's first key is revoked, but the thief still signs with it."""
    partner = Identity.create(folder, f"did:web:localhost%3A{port}")
    thief = Identity(partner.did, partner.signing_key().signer)
    KeyStore(folder).revoke("key-1")
    return Identity.load(folder), thief


async def one_round(callers, faults, ledger, checkpoint):
    url = faults.proxy.url
    async with callers.session() as session:
        over = asyncio.Event()
        calling = asyncio.gather(*(callers.keep_calling(session, url, over) for _ in range(CALLERS)))
        await faults.round(ROUND_SECONDS)
        over.set()
        await calling
        for _ in range(30):  # nobody reads them: they must get into the ledger by themselves
            await asyncio.sleep(1)
            if not (await stress.ledger_command(faults.folder, "unsigned", ledger, "--json"))[0]:
                break
        else:
            faults.wrong("tasks had no receipt 30 seconds after the last fault")
        await callers.read_again(session, url)
        async with session.get(url + CHECKPOINT_PATH, raise_for_status=True) as response:
            checkpoint.write_bytes(await response.read())


async def read_after_a_revocation(callers, folder, url):
    KeyStore(folder / "identity").revoke("key-1")
    await asyncio.sleep(2)
    async with callers.session() as session:
        await callers.read_again(session, url, sorted(callers.told)[:50])


def report(callers, usage, stored, seen, audit):
    warm, end, counts, agent = usage[0], usage[-1], callers.counts, callers.agent
    # The proxy knows a task once a reply names it. A frozen worker or a broken connection loses that reply.
    named = {name for name, at in agent.named_at.items() if not callers.outages.met(at, WORKER, AGENT, until=at + 0.5)}
    begun, replaced = named | callers.told, replaced_among(stored)
    receipts = Counter(each["task_id"] for each in stored if each["content_id"] not in replaced)
    once = sum(receipts[name] == 1 for name in begun)
    unnamed = agent.tasks.keys() - begun
    tasks = f"{len(begun)} tasks; {len(replaced)} receipts replaced; {len(unnamed)} more were cut off before they had"
    tasks += f" a name, and {len(unnamed - receipts.keys())} of those are not in the ledger"
    felt = [counts[name] for name in ("broken", "unverifiable", "unsigned", "flood refused")]
    kept = len(seen & {each["content_id"] for each in stored})

    def right(name, topic, total, figures):
        faults = callers.faults[topic]
        listed = "".join(f"; {count} x {fault}" for fault, count in faults.items())
        return Row(name, 1 - faults.total() / total, f"{figures}; {faults.total()} wrong{listed}", at_least=1)

    memory = " ".join(f"{each.memory / 2**20:.1f}" for each in usage)
    replies = f"{counts['accepted']} accepted; {felt[2]} unsigned in an outage; {counts['read again']} read again"
    return [
        Row("memory at the end / after warm-up", end.memory / warm.memory, f"{memory} MiB", at_most=1.1),
        Row("open files at the end / after warm-up", end.files / warm.files, f"{end.files} / {warm.files}", at_most=1),
        Row("tasks with one standing receipt / begun", once / len(begun), tasks, at_least=1),
        right("honest replies accepted / replies", "replies", counts["accepted"], replies),
        right("calls answered, or a part was away / calls", "calls", counts["calls"], f"{counts['calls']} calls"),
        right("right verdicts / verdicts", "verdicts", counts["verdicts"], f"{counts['verdicts']} verdicts"),
        right("troublemakers handled", "trouble", counts["calls"], f"{felt[3]} large bodies refused"),
        Row("kinds of fault that callers felt / kinds", sum(map(bool, felt)) / len(felt), str(felt), at_least=1),
        Row("receipts in the ledger / that callers saw", kept / len(seen), f"{len(seen)} seen", at_least=1),
        Row("the audit passes", float(audit == 0), "against a checkpoint from each round", at_least=1),
    ]


def replaced_among(receipts):
    return {claim["evidence_sha256"] for each in receipts for claim in each["claims"] if "cause" in claim}
