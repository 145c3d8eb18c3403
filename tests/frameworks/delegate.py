"""Runs in the environment of CrewAI. An agent delegates to each URL, and delegated.json tells what it got.

python delegate.py URL...
"""

import json
import sys
from pathlib import Path

from crewai import Task
from crewai.a2a.updates import PollingConfig, StreamingConfig
from framework_calls import QUESTION
from with_crewai import Scripted, delegating_agent

PROMPTS = []


class Delegating(Scripted):
    """Delegates once, to the endpoint that is its model's name, and then gives up."""

    def call(self, messages, *arguments, **options):
        PROMPTS.append(str(messages))
        first = len(PROMPTS) == 1
        return json.dumps({"a2a_ids": [self.model], "message": QUESTION if first else "I give up", "is_a2a": first})


def delegate(url, updates):
    PROMPTS.clear()
    model = Delegating(model=f"{url}/.well-known/agent-card.json")
    agent = delegating_agent(model, url, updates=updates, trust_remote_completion_status=True)
    try:
        result = agent.execute_task(Task(description=QUESTION, expected_output="A name", agent=agent))
    except Exception as raised:
        result = f"raised {raised}"
    return {"result": str(result), "prompts": list(PROMPTS)}


if __name__ == "__main__":
    seen = [[delegate(url, each) for each in (StreamingConfig(), PollingConfig(interval=0.2))] for url in sys.argv[1:]]
    Path("delegated.json").write_text(json.dumps(seen))
