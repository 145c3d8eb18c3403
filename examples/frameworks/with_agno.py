"""An Agno agent with receipts, and Agno's client for it. Its model is scripted.

pip install . -r examples/frameworks/requirements/agno.txt
a2a-receipts init --did did:web:agent.example --dir identity
python examples/frameworks/with_agno.py identity 8000
"""

import sys

import uvicorn
from agno.agent import Agent
from agno.client.a2a import A2AClient
from agno.models.base import Model
from agno.models.response import ModelResponse
from agno.os import AgentOS
from agno.utils.http import set_default_async_client

from a2a_receipts import Identity, Interceptor
from a2a_receipts.adapters.asgi import ReceiptsMiddleware


class Scripted(Model):
    # Abstract, and not called here.
    invoke = invoke_stream = _parse_provider_response = _parse_provider_response_delta = None

    async def ainvoke(self, *arguments, **options):
        return ModelResponse(role="assistant", content="Pay Alice")

    async def ainvoke_stream(self, *arguments, **options):
        for text in ("Pay ", "Alice"):
            yield ModelResponse(role="assistant", content=text)


def build_app():
    agent = Agent(id="clerk", name="Clerk", model=Scripted(id="scripted"), telemetry=False)
    return AgentOS(agents=[agent], a2a_interface=True, telemetry=False).get_app()


async def ask(url, http, question, stream):
    """Yields the text that Agno shows. `http` is an httpx client with a ReceiptsTransport."""
    set_default_async_client(http)
    client = A2AClient(f"{url}/a2a/agents/clerk")
    if stream:
        async for event in client.stream_message(question):
            yield event.content or ""
    else:
        yield (await client.send_message(question)).content


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    folder, port = sys.argv[1], int(sys.argv[2])
    url = f"http://127.0.0.1:{port}"
    app = build_app()
    app.add_middleware(ReceiptsMiddleware, interceptor=Interceptor(Identity.load(folder), public_url=url))
    uvicorn.run(app, host="127.0.0.1", port=port)
