"""A Google ADK agent with receipts, and ADK's client for it. Its model is scripted.

pip install . -r examples/frameworks/requirements/adk.txt
a2a-receipts init --did did:web:agent.example --dir identity
python examples/frameworks/with_adk.py identity 8000
"""

import sys
from urllib.parse import urlsplit

import uvicorn
from a2a.client import ClientConfig, ClientFactory
from google.adk.a2a.utils.agent_to_a2a import to_a2a
from google.adk.agents import LlmAgent
from google.adk.agents.remote_a2a_agent import RemoteA2aAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.genai.types import ModelContent

from a2a_receipts import Identity, Interceptor
from a2a_receipts.adapters.asgi import ReceiptsMiddleware


class Scripted(BaseLlm):
    async def generate_content_async(self, llm_request, stream=False):
        yield LlmResponse(content=ModelContent("Pay Alice"))


def build_app(url):
    agent = LlmAgent(name="clerk", description="Says whom to pay", model=Scripted(model="scripted"))
    address = urlsplit(url)
    return to_a2a(agent, host=address.hostname, port=address.port)


async def ask(url, http, question, stream):
    """Yields the text that ADK shows. `http` is an httpx client with a ReceiptsTransport."""
    factory = ClientFactory(ClientConfig(httpx_client=http, streaming=stream))
    remote = RemoteA2aAgent("clerk", f"{url}/.well-known/agent-card.json", a2a_client_factory=factory)
    for event in await InMemoryRunner(remote).run_debug(question, quiet=True):
        for part in event.content.parts if event.content else ():
            yield part.text
        if event.error_message:  # ADK turns a refusal into an event
            raise RuntimeError(event.error_message)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    folder, port = sys.argv[1], int(sys.argv[2])
    url = f"http://127.0.0.1:{port}"
    app = build_app(url)
    app.add_middleware(ReceiptsMiddleware, interceptor=Interceptor(Identity.load(folder), public_url=url))
    uvicorn.run(app, host="127.0.0.1", port=port)
