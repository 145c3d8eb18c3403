"""Evidence files of every kind of exchange, as `call --save` writes them against agents on loopback."""

import asyncio
import json
from contextlib import closing

from a2a_receipts import Identity, Interceptor, Verifier
from a2a_receipts.ledger.sql import SqlLedger

from . import DID
from .callers import signing_agent, speller_app
from .command_line import run
from .scripted_agent import CARD, DIALECTS, METHODS, OPERATIONS, Answer, ScriptedAgent, encode, hello
from .shells import serve_behind

ODD = '<img src=x onerror="alert(1)">\u202e\nsecond line'

READS = {"get": "polled", "cancel": "progress", "subscribe": "resumed-stream"}  # and whose last reply each is given


def as_read(file, dialect, operation, task_id):
    """As a client keeps a task whose message it lacks."""
    if "rpc" in dialect:
        method = METHODS[dialect][OPERATIONS.index(operation)]
        request = {"body": {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"id": task_id}}}
    else:
        url = f"{file['request']['url'].rpartition('/')[0]}/tasks/{task_id}:{operation}"
        request = {"url": url.removesuffix(":get"), "body": {}}
    return file | {"request": file["request"] | request, "replies": file["replies"][-1:]}


def said(text):
    return {"messageId": text, "role": "ROLE_AGENT", "parts": [{"text": text}]}


async def in_tokens(turn):
    for token in ("Send", " 2", "50"):
        turn.task["history"].append(said(token))
        turn._tell("statusUpdate", {"status": {"state": "TASK_STATE_WORKING", "message": said(token)}})
    turn.status("COMPLETED")


async def asking(turn):
    turn.chunk("Shall I ", "question")
    turn.chunk("pay?", "question", append=True)
    turn.status("INPUT_REQUIRED")


async def revising(turn):
    turn.chunk("draft")
    turn.task["artifacts"].clear()
    turn.chunk("final")
    turn.chunk(ODD, "a2")
    turn.task["artifacts"][1]["name"] = "notes"
    turn._tell("artifactUpdate", {"artifact": {"artifactId": "a2", "name": "notes", "parts": []}, "append": True})
    turn.status("COMPLETED")


async def with_closing_task(turn):
    turn.chunk("done")
    turn.task["status"] = {"state": "TASK_STATE_COMPLETED"}
    turn._tell("statusUpdate", {"status": turn.task["status"]})
    turn.raw(("task", turn.task))
    turn.raw(None)


async def with_data(turn):
    parts = [{"data": {"account": 2**70 + 1}}, {"raw": "aGk=", "filename": "a.txt"}, {"url": "https://files.example/b"}]
    turn.task["artifacts"].append(artifact := {"artifactId": "a", "parts": parts})
    turn._tell("artifactUpdate", {"artifact": artifact})
    turn.status("FAILED")


class Agent(ScriptedAgent):
    """It can also answer the next message with one event, whatever its script."""

    dialect, tenant, event = DIALECTS[0], {}, None

    async def answer(self, method, path, query, headers, body):
        if path.endswith("agent-card.json"):
            binding, url = ("JSONRPC", "/rpc") if "rpc" in self.dialect else ("HTTP+JSON", "/")
            interface = {"url": url, "protocolBinding": binding, "protocolVersion": "1.0", **self.tenant}
            old = {"url": url, "preferredTransport": binding, "protocolVersion": "0.3.0"}
            card = old if self.dialect.startswith("0.3") else {"supportedInterfaces": [interface]}
            return Answer(json.dumps(CARD | card).encode())
        if self.event and body:
            event, self.event = self.event, None
            return Answer(encode(*event, self.dialect))
        return await super().answer(method, path, query, headers, body)


class SavedCalls:
    def __init__(self, folder):
        self.folder, self.files = folder, {}
        self.identity = Identity.create(folder / "identity", DID)
        self.caller = Identity.create(folder / "caller", "did:web:caller.example")
        self.documents = {each.did: each.document for each in (self.identity, self.caller)}
        (folder / "documents.json").write_text(json.dumps(self.documents))
        asyncio.run(self.record())

    async def save(self, name, url, *more, text="Pay 100"):
        flags = [
            "--issuer",
            DID,
            "--did-documents",
            self.folder / "documents.json",
            "--json",
            "--save",
            self.path(name),
        ]
        done = await asyncio.to_thread(run, "call", url, text, *flags, *more)
        assert done.code == 0, (name, done.out, done.err)
        self.files[name] = json.loads(self.path(name).read_text())
        return done.lines[0]["task_id"]

    def path(self, name):
        return self.folder / f"{name}.json"

    async def record(self):
        with closing(SqlLedger(str(self.folder / "ledger.db"))) as ledger:
            for dialect in DIALECTS:
                agent, verifier = Agent(), Verifier(did_documents=self.documents)
                agent.dialect = dialect
                async with serve_behind(
                    "aiohttp", Interceptor(self.identity, verifier=verifier, ledger=ledger), agent
                ) as url:
                    await self.record_scripts(agent, url)
        with signing_agent(speller_app, self.identity) as url:
            for name, how in (("whole", []), ("stream", ["--stream"])):
                await self.save(f"official-message-{name}", url, *how, text="let us chat")
                task_id = await self.save(f"official-pause-{name}", url, *how, text="o-ne pause")
                await self.save(f"official-resumed-{name}", url, *how, "--task", task_id, text="t-wo")

    async def record_scripts(self, agent, url):
        async def save(name, *more):
            ids[name] = await self.save(f"{agent.dialect}-{name}", url, *more)
            return ids[name]

        is_new, ids = agent.dialect.startswith("1"), {}
        for name, how in (("whole", []), ("stream", ["--stream"])):
            for agent.script in (hello, in_tokens, revising, *[with_data] * is_new, asking):
                task_id = await save(f"{agent.script.__name__}-{name}", *how)
            agent.script, agent.opens_with_task = hello, False
            await save(f"resumed-{name}", *how, "--task", task_id)
            agent.opens_with_task = True
        agent.script = with_closing_task
        await save("closing", "--stream")
        agent.script, agent.event = hello, ("message", said("No task"))
        await save("message", "--context", "c1", "--data", '{"account": 9007199254740993}')
        heard = said("Earlier") | {"role": "user" if agent.dialect == "0.3-jsonrpc" else "ROLE_USER"}
        for name, history in (("polled", []), ("progress", [heard])):
            task = {"id": f"{agent.dialect}-{name}", "contextId": "c1", "status": {"state": "TASK_STATE_WORKING"}}
            late = {
                "status": {"state": "TASK_STATE_COMPLETED"},
                "artifacts": [{"artifactId": "a", "parts": [{"text": "late"}]}],
            }
            agent.tasks[task["id"]], agent.event = task | late, ("task", task | {"history": history})
            await save(name)
        await save("signed", "--identity", self.folder / "caller", "--acknowledge")
        for operation, name in READS.items():
            file = self.files[f"{agent.dialect}-{name}"]
            self.files[f"{agent.dialect}-{operation}"] = as_read(file, agent.dialect, operation, ids[name])
        if is_new:
            agent.tenant = {"tenant": "acme"}
            await save("tenant")
