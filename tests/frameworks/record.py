"""Writes captures/ anew from the examples' agents, with no middleware. Run `make test-frameworks` first.

PYTHONPATH=tests .venv/bin/python tests/frameworks/record.py [SETUP ...]
"""

import asyncio
import json
import sys
import tempfile

import httpx
from framework_calls import MODES, SETUPS, converse
from framework_processes import HERE, example, isolated, python_of
from support import DID, free_port
from support.processes import running

from a2a_receipts import Identity

WITHOUT_MIDDLEWARE = """
import runpy, sys
from a2a_receipts.adapters import asgi

asgi.ReceiptsMiddleware = lambda app, interceptor: app
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def exchange(response):
    return {
        "path": response.url.path,
        "request": json.loads(response.request.content),
        "content_type": response.headers["Content-Type"],
        "reply": response.text.splitlines(keepends=True),
    }


async def record(name):
    setup, port = SETUPS[name], free_port()
    with tempfile.TemporaryDirectory() as folder:
        Identity.create(f"{folder}/identity", DID)
        command = [python_of(setup.framework), "-c", WITHOUT_MIDDLEWARE, *example(setup, port)]
        with running(command, port, **isolated(folder)) as agent:
            async with httpx.AsyncClient(timeout=60) as http:
                seen = {mode: [*map(exchange, await converse(http, agent.url, setup.dialect, mode))] for mode in MODES}
    (HERE / "captures" / f"{name}.json").write_text(json.dumps(seen, indent=1) + "\n")


if __name__ == "__main__":
    for name in sys.argv[1:] or SETUPS:
        asyncio.run(record(name))
