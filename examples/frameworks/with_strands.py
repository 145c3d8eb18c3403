"""A Strands agent with receipts, and Strands' client for it. Its model is scripted.

With --chunks, the pieces of the answer go into artifact chunks instead of status messages.

pip install . -r examples/frameworks/requirements/strands.txt
a2a-receipts init --did did:web:agent.example --dir identity
python examples/frameworks/with_strands.py identity 8000 [--chunks]
"""

import sys

import uvicorn
from a2a.client import ClientConfig
from strands import Agent
from strands.agent.a2a_agent import A2AAgent
from strands.models import Model
from strands.multiagent.a2a import A2AServer

from a2a_receipts import Identity, Interceptor
from a2a_receipts.adapters.asgi import ReceiptsMiddleware


class Scripted(Model):
    update_config = structured_output = None  # abstract, and not called here

    def get_config(self):
        return {}

    async def stream(self, *arguments, **options):
        yield {"messageStart": {"role": "assistant"}}
        for text in ("Pay ", "Alice"):
            yield {"contentBlockDelta": {"delta": {"text": text}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "end_turn"}}


def new_agent(context_id):
    return Agent(model=Scripted(), name="Clerk", description="Says whom to pay", callback_handler=None)


def build_app(url, chunks=False):
    server = A2AServer(agent_factory=new_agent, http_url=url, enable_a2a_compliant_streaming=chunks)
    return server.to_starlette_app()


async def ask(url, http, question, stream):
    """Yields the text that Strands shows. `http` is an httpx client with a ReceiptsTransport."""
    remote = A2AAgent(url, client_config=ClientConfig(httpx_client=http))
    if stream:
        async for event in remote.stream_async(question):
            yield str(event.get("result") or event["event"])
    else:
        yield str(await remote.invoke_async(question))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    folder, port = sys.argv[1], int(sys.argv[2])
    url = f"http://127.0.0.1:{port}"
    app = build_app(url, chunks="--chunks" in sys.argv)
    app.add_middleware(ReceiptsMiddleware, interceptor=Interceptor(Identity.load(folder), public_url=url))
    uvicorn.run(app, host="127.0.0.1", port=port)
