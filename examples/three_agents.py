"""Three agents on loopback: the planner calls the writer, which calls the researcher.

No handler touches a receipt. Each agent's client checks the reply that it gets, and that receipt becomes an
a2a.upstream claim in the agent's own. The receipts are then checked as a tree.

    python examples/three_agents.py
"""

import asyncio
import json
import subprocess
import sys
import tempfile
import uuid
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from aiohttp import ClientSession, web

from a2a_receipts import Identity, Interceptor, Verifier
from a2a_receipts.adapters.aiohttp import receipts_client_middleware, receipts_middleware


async def ask(session, text):
    message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": text}]}
    call = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
    async with session.post("/rpc", json=call, headers={"A2A-Version": "1.0"}) as response:
        task = (await response.json())["result"]["task"]
    if task["status"]["state"] != "TASK_STATE_COMPLETED":  # an unfinished task is unverified
        raise RuntimeError("the task did not complete")
    return task["artifacts"][0]["parts"][0]["text"]


def agent(name, identity, next_agent):
    async def answer(request):
        call = await request.json()
        text = call["params"]["message"]["parts"][0]["text"]
        if next_agent:
            text = await ask(next_agent, text)
        task = {
            "id": str(uuid.uuid4()),
            "contextId": str(uuid.uuid4()),
            "status": {"state": "TASK_STATE_COMPLETED"},
            "artifacts": [{"artifactId": "answer", "parts": [{"text": f"{name}({text})"}]}],
        }
        return web.json_response({"jsonrpc": "2.0", "id": call["id"], "result": {"task": task}})

    app = web.Application(middlewares=[receipts_middleware(Interceptor(identity))])
    app.router.add_post("/rpc", answer)
    return app


@asynccontextmanager
async def three_agents(folder, on_verdict):
    """Gives a session for calling the planner. Writes the agents' DID documents to dids.json in the folder."""
    names = ("researcher", "writer", "planner")
    identities = {name: Identity.create(folder / name, f"did:web:{name}.example") for name in names}
    # Nobody hosts these DIDs, so their documents are handed to the verifier and each issuer is pinned.
    documents = {identity.did: identity.document for identity in identities.values()}
    (folder / "dids.json").write_text(json.dumps(documents))
    verifier = Verifier(did_documents=documents)

    async with AsyncExitStack() as stack:
        session = None
        for name, identity in identities.items():
            runner = web.AppRunner(agent(name, identity, next_agent=session))
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            url = f"http://127.0.0.1:{runner.addresses[0][1]}"
            checks = receipts_client_middleware(verifier, issuer=identity.did, strict=True, on_verdict=on_verdict)
            session = await stack.enter_async_context(ClientSession(url, middlewares=[checks]))
        yield session


async def collect_receipts(folder):
    verdicts = []
    async with three_agents(folder, verdicts.append) as planner:
        print("The answer:", await ask(planner, "tides"), flush=True)
    return [verdict.receipt for verdict in verdicts]


def main():
    with tempfile.TemporaryDirectory() as folder:
        receipts = asyncio.run(collect_receipts(Path(folder)))
        Path(folder, "receipts.jsonl").write_text("".join(json.dumps(receipt) + "\n" for receipt in receipts))
        verify = ["verify", "--tree", "--did-documents", "dids.json", "receipts.jsonl"]
        return subprocess.run([sys.executable, "-m", "a2a_receipts", *verify], cwd=folder).returncode


if __name__ == "__main__":
    sys.exit(main())
