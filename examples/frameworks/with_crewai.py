"""A CrewAI agent with receipts. Its model is scripted.

pip install . -r examples/frameworks/requirements/crewai.txt
a2a-receipts init --did did:web:agent.example --dir identity
python examples/frameworks/with_crewai.py identity 8000
"""

import sys

import uvicorn
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore
from crewai import Agent, BaseLLM
from crewai.a2a import A2AClientConfig, A2AServerConfig
from crewai.a2a.utils import task as crew_tasks

from a2a_receipts import Identity, Interceptor
from a2a_receipts.adapters.asgi import ReceiptsMiddleware


class Scripted(BaseLLM):
    def call(self, *arguments, **options):
        return "Final Answer: Pay Alice"

    async def acall(self, *arguments, **options):
        return self.call()


class Executor(AgentExecutor):
    def __init__(self, agent):
        self.agent = agent

    async def execute(self, context, event_queue):
        await crew_tasks.execute(self.agent, context, event_queue)

    async def cancel(self, context, event_queue):
        await crew_tasks.cancel(context, event_queue)


def build_app(url):
    model = Scripted(model="scripted")
    agent = Agent(role="Clerk", goal="Say whom to pay", backstory="Keeps the books", llm=model, a2a=A2AServerConfig())
    handler = DefaultRequestHandler(Executor(agent), InMemoryTaskStore())
    return A2AStarletteApplication(agent.to_agent_card(url), handler).build()


def delegating_agent(model, url="http://127.0.0.1:8081", **settings):
    """`url` is that of `a2a-receipts outbound`, which checks what the clerk answers."""
    clerk = A2AClientConfig(endpoint=f"{url}/.well-known/agent-card.json", **settings)
    return Agent(role="Payer", goal="Pay invoices", backstory="Asks the clerk", llm=model, a2a=clerk)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    folder, port = sys.argv[1], int(sys.argv[2])
    url = f"http://127.0.0.1:{port}"
    app = build_app(url)
    app.add_middleware(ReceiptsMiddleware, interceptor=Interceptor(Identity.load(folder), public_url=url))
    uvicorn.run(app, host="127.0.0.1", port=port)
