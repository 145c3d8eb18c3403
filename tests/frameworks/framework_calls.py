"""How each framework is called, and how its answer is edited on the way back."""

import asyncio
import re
from typing import NamedTuple
from uuid import uuid4

import httpx

from a2a_receipts.adapters.httpx import ReceiptsTransport

QUESTION = "Whom do I pay?"
HONEST, FORGED = "Alice", "Mallory"


class Dialect(NamedTuple):
    send: str
    stream: str
    get: str
    headers: dict
    message: dict
    paths: tuple[str, str] = ("/", "/")  # to send, and to stream


V1 = Dialect(
    "SendMessage",
    "SendStreamingMessage",
    "GetTask",
    {"A2A-Version": "1.0"},
    {"role": "ROLE_USER", "parts": [{"text": QUESTION}]},
)
V03 = Dialect(
    "message/send",
    "message/stream",
    "tasks/get",
    {},
    {"kind": "message", "role": "user", "parts": [{"kind": "text", "text": QUESTION}]},
)
FASTA2A = V03._replace(message={"role": "user", "parts": [{"text": QUESTION}]})
AGNO = V03._replace(paths=("/a2a/agents/clerk/v1/message:send", "/a2a/agents/clerk/v1/message:stream"))


class Setup(NamedTuple):
    framework: str
    dialect: Dialect
    chunks: bool = False


SETUPS = {
    "adk": Setup("adk", V1),
    "agno": Setup("agno", AGNO),
    "crewai": Setup("crewai", V03),
    "langgraph": Setup("langgraph", V1),
    "microsoft": Setup("microsoft", V1),
    "microsoft-chunks": Setup("microsoft", V1, chunks=True),
    "pydantic_ai": Setup("pydantic_ai", FASTA2A),
    "pydantic_ai-1.0": Setup("pydantic_ai", V1),
    "strands": Setup("strands", V03),
    "strands-chunks": Setup("strands", V03, chunks=True),
}
MODES = ("blocking", "streaming")


async def converse(http, url, dialect, mode):
    """Asks the question, polls if the agent does not block, and gives every response."""

    async def post(path, method, params):
        call = {"jsonrpc": "2.0", "id": "1", "method": method, "params": params}
        return (await http.post(url + path, json=call, headers=dialect.headers)).raise_for_status()

    params = {"message": dialect.message | {"messageId": str(uuid4())}}
    if mode == "streaming":
        return [await post(dialect.paths[1], dialect.stream, params)]
    responses = [await post(dialect.paths[0], dialect.send, params)]
    while re.search("submitted|working", (task := task_in(responses[-1]))["status"]["state"], re.I):
        await asyncio.sleep(0.3)
        responses.append(await post(dialect.paths[0], dialect.get, {"id": task["id"]}))
    return responses


def task_in(response):
    result = response.json()["result"]
    return result.get("task", result)


class Forger(httpx.AsyncHTTPTransport):
    """Stands between client and agent, and changes the payee at the given places of a reply, counted from 0."""

    def __init__(self, places):
        super().__init__()
        self.places = places

    async def handle_async_request(self, request):
        response = await super().handle_async_request(request)
        first, *rest = (await response.aread()).decode().split(HONEST)
        text = first + "".join((FORGED if n in self.places else HONEST) + after for n, after in enumerate(rest))

        async def lines():
            for line in text.encode().splitlines(keepends=True):
                yield line

        headers = {"Content-Type": response.headers["Content-Type"]}
        return httpx.Response(response.status_code, headers=headers, content=lines())


EVERYWHERE = range(100)


def strict_client(verifier, issuer, verdicts, forge=(), **options):
    inner = Forger(forge) if forge else None
    checks = ReceiptsTransport(
        verifier, issuer=issuer, strict=True, on_verdict=verdicts.append, transport=inner, **options
    )
    return httpx.AsyncClient(transport=checks, timeout=60)
