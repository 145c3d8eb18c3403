"""A Pydantic AI agent on fasta2a with receipts, and fasta2a's client for it. Its model is scripted.

pip install . -r examples/frameworks/requirements/pydantic_ai.txt
a2a-receipts init --did did:web:agent.example --dir identity
python examples/frameworks/with_pydantic_ai.py identity 8000
"""

import asyncio
import sys
from functools import partial
from uuid import uuid4

import uvicorn
from fasta2a.broker import InMemoryBroker
from fasta2a.client import A2AClient
from fasta2a.pydantic_ai import AgentWorker, agent_to_a2a, worker_lifespan
from fasta2a.storage import InMemoryStorage
from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel

from a2a_receipts import Identity, Interceptor, current_task
from a2a_receipts.adapters.asgi import ReceiptsMiddleware

agent = Agent(TestModel(custom_output_text="Pay Alice"), name="Clerk")  # this model calls each tool, then answers


@agent.tool_plain
async def check_invoice() -> str:
    await current_task().add_claim("invoice.checked", "against the order")
    return "in order"


def build_app(url, interceptor):
    # fasta2a runs tasks in a worker that no request started, so the worker has to name each one.
    class Worker(AgentWorker):
        async def run_task(self, params):
            with interceptor.task(params["id"]):
                await super().run_task(params)

    shared = {"storage": InMemoryStorage(), "broker": InMemoryBroker()}
    lifespan = partial(worker_lifespan, worker=Worker(agent=agent, **shared), agent=agent)
    return agent_to_a2a(agent, url=url, lifespan=lifespan, **shared)


async def ask(url, http, question, stream):
    """Yields the text that fasta2a shows. `http` is an httpx client with a ReceiptsTransport."""
    client = A2AClient(url, http_client=http)
    message = {"role": "user", "parts": [{"text": question}], "message_id": str(uuid4())}
    if stream:
        async for event in client.stream_message(message):
            if update := event["result"].get("artifact_update"):
                yield update["artifact"]["parts"][0]["text"]
    else:
        task = (await client.send_message(message))["result"]["task"]
        while task["status"]["state"] in ("submitted", "working"):
            await asyncio.sleep(0.1)
            task = (await client.get_task(task["id"]))["result"]
        yield task["artifacts"][0]["parts"][0]["text"]


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    folder, port = sys.argv[1], int(sys.argv[2])
    url = f"http://127.0.0.1:{port}"
    interceptor = Interceptor(Identity.load(folder), public_url=url)
    app = build_app(url, interceptor)
    app.add_middleware(ReceiptsMiddleware, interceptor=interceptor)
    uvicorn.run(app, host="127.0.0.1", port=port)
