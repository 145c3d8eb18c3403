"""A LangGraph graph on the official SDK's server with receipts, and the SDK's client for it. Its model is scripted.

pip install . -r examples/frameworks/requirements/langgraph.txt
a2a-receipts init --did did:web:agent.example --dir identity
python examples/frameworks/with_langgraph.py identity 8000
"""

import sys
from uuid import uuid4

import uvicorn
from a2a.client import ClientConfig, ClientFactory
from a2a.helpers import get_stream_response_text, new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill, Message, Part, Role, SendMessageRequest
from langchain_core.language_models import GenericFakeChatModel
from langgraph.graph import START, MessagesState, StateGraph
from starlette.applications import Starlette

from a2a_receipts import Identity, Interceptor
from a2a_receipts.adapters.asgi import ReceiptsMiddleware


async def clerk(state):
    model = GenericFakeChatModel(messages=iter(["Pay Alice"]))
    return {"messages": [await model.ainvoke(state["messages"])]}


graph = StateGraph(MessagesState).add_node(clerk).add_edge(START, "clerk").compile()


class Executor(AgentExecutor):
    async def execute(self, context, event_queue):
        await event_queue.enqueue_event(new_task_from_user_message(context.message))
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        started = False
        async for token, _ in graph.astream({"messages": [context.get_user_input()]}, stream_mode="messages"):
            await updater.add_artifact([Part(text=token.content)], artifact_id="answer", append=started)
            started = True
        await updater.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def build_app(url):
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
    handler = DefaultRequestHandler(Executor(), InMemoryTaskStore(), card)
    return Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])


async def ask(url, http, question, stream):
    """Yields the text that the SDK shows. `http` is an httpx client with a ReceiptsTransport."""
    client = await ClientFactory(ClientConfig(httpx_client=http, streaming=stream)).create_from_url(url)
    message = Message(message_id=str(uuid4()), role=Role.ROLE_USER, parts=[Part(text=question)])
    async for event in client.send_message(SendMessageRequest(message=message)):
        yield get_stream_response_text(event)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    folder, port = sys.argv[1], int(sys.argv[2])
    url = f"http://127.0.0.1:{port}"
    app = build_app(url)
    app.add_middleware(ReceiptsMiddleware, interceptor=Interceptor(Identity.load(folder), public_url=url))
    uvicorn.run(app, host="127.0.0.1", port=port)
