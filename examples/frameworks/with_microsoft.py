"""A Microsoft Agent Framework agent with receipts, and the framework's client for it. Its model is scripted.

With --chunks, the answer goes into artifact chunks instead of a status message.

pip install . -r examples/frameworks/requirements/microsoft.txt
a2a-receipts init --did did:web:agent.example --dir identity
python examples/frameworks/with_microsoft.py identity 8000 [--chunks]
"""

import sys

import uvicorn
from a2a.client import A2ACardResolver
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill
from agent_framework import Agent, BaseChatClient, ChatResponse, ChatResponseUpdate, Content, Message, ResponseStream
from agent_framework.a2a import A2AAgent, A2AExecutor
from starlette.applications import Starlette

from a2a_receipts import Identity, Interceptor
from a2a_receipts.adapters.asgi import ReceiptsMiddleware


class Scripted(BaseChatClient):
    def _inner_get_response(self, *, stream, **ignored):
        return ResponseStream(self.pieces(), finalizer=ChatResponse.from_updates) if stream else self.whole()

    async def whole(self):
        return ChatResponse(messages=[Message("assistant", ["Pay Alice"])])

    async def pieces(self):
        for text in ("Pay ", "Alice"):
            yield ChatResponseUpdate(role="assistant", contents=[Content.from_text(text)])


def build_app(url, chunks=False):
    card = AgentCard(
        name="Clerk",
        description="Says whom to pay",
        version="1.0.0",
        supported_interfaces=[AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")],
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(id="pay", name="Payee", description="Says whom to pay", tags=["invoices"])],
    )
    executor = A2AExecutor(Agent(client=Scripted(), name="Clerk"), stream=chunks)
    handler = DefaultRequestHandler(executor, InMemoryTaskStore(), card)
    return Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])


async def ask(url, http, question, stream):
    """Yields the text that the framework shows. `http` is an httpx client with a ReceiptsTransport."""
    card = await A2ACardResolver(http, url).get_agent_card()  # given only a URL, A2AAgent never streams
    remote = A2AAgent(agent_card=card, http_client=http)
    if stream:
        async for update in remote.run(question, stream=True):
            yield update.text
    else:
        yield (await remote.run(question)).text


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    folder, port = sys.argv[1], int(sys.argv[2])
    url = f"http://127.0.0.1:{port}"
    app = build_app(url, chunks="--chunks" in sys.argv)
    app.add_middleware(ReceiptsMiddleware, interceptor=Interceptor(Identity.load(folder), public_url=url))
    uvicorn.run(app, host="127.0.0.1", port=port)
