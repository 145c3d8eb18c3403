"""Only A2A calls go out, and only to the named agents. Every address here is the test's own."""

import asyncio
import json

import pytest
from aiohttp import web
from support import calls
from yarl import URL

from a2a_receipts import Limits

CALL = json.dumps(calls.send())


@pytest.fixture
async def asking(outbound, answering):
    """Sends a request as it is written. Gives the status and the targets that reached the agent's server."""
    url, seen = await answering(lambda _: web.Response(status=418))
    proxy = URL(await outbound(f"quotes={url}/agents/quotes", limits=Limits(body_bytes=2000)))

    async def ask(line, body=CALL, **headers):
        headers = {"Host": "{proxy}", "Connection": "close", "Content-Length": len(body)} | headers
        head = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
        head = f"{line} HTTP/1.1\r\n{head}\r\n".format(proxy=proxy.authority, port=proxy.port, agent=URL(url).authority)
        reader, writer = await asyncio.open_connection(proxy.host, proxy.port)
        writer.write((head + body).encode())
        status = int((await reader.readline()).split()[1])
        writer.close()
        return status, [each.raw_path for each in seen]

    return ask


@pytest.mark.parametrize("host", ["{proxy}", "localhost:{port}", "LOCALHOST:{port}"])
@pytest.mark.parametrize("rest", ["", "/", "/rpc?key=a%2Fb"])
async def test_a_call_goes_to_its_agent(asking, host, rest):
    assert await asking(f"POST /quotes{rest}", Host=host, Sec_Fetch_Mode="cors") == (418, [f"/agents/quotes{rest}"])


@pytest.mark.parametrize(
    "line",
    [
        "POST http://{agent}/quotes/rpc",
        "POST http://{proxy}/quotes/rpc",
        "POST //{agent}/quotes/rpc",
        "CONNECT {agent}",
        "OPTIONS *",
        *(f"POST {path}" for path in ("/", "/rpc", "/quotes2", "/quotes@{agent}", "/quotes//rpc", "/agents/quotes")),
        *(
            f"POST /quotes/{step}/admin"
            for step in ("..", ".", "%2e%2E", "..;x", "%252e%252e", "..%2f", "..%5c", "..\\", "..%20", "a%00", "a%3f")
        ),
    ],
)
async def test_no_target_leads_elsewhere(asking, line):
    status, reached = await asking(line)
    assert status in (400, 403, 404) and reached == []


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "{agent}"},
        {"Host": "rebound.example:{port}"},
        {"Host": "localhost.rebound.example:{port}"},
        {"Origin": "https://page.example"},
        {"Origin": "null"},
        {"Origin": "http://{proxy}"},
        {"Sec_Fetch_Site": "cross-site"},
    ],
    ids=str,
)
async def test_other_hosts_and_web_pages_are_turned_away(asking, headers):
    assert await asking("POST /quotes/rpc", **headers) == (403, [])
    assert await asking("GET /quotes/tasks/1", "", **headers) == (403, [])


def rpc(method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})


@pytest.mark.parametrize(
    ("line", "body", "status"),
    [
        ("GET /quotes/files/report.pdf", "", 404),
        ("HEAD /quotes/.well-known/agent-card.json", "", 404),
        ("POST /quotes/token", "grant_type=client_credentials", 400),
        ("POST /quotes/hook", json.dumps({"task": calls.task()}), 404),
        ("DELETE /quotes/rpc", CALL, 200),
        ("POST /quotes/rpc", rpc("tools/call"), 200),
        ("POST /quotes/rpc", rpc("tasks/get", taskId="as MCP names it"), 200),
        ("POST /quotes/rpc", rpc("tasks/send", message={}), 200),
        ("POST /quotes/rpc", f"[{CALL}]", 400),
        ("POST /quotes/message:send", "{", 400),
        ("POST /quotes/rpc", json.dumps(calls.send("long" * 1000)), 413),
        ("POST /quotes/rpc", rpc("CreateTaskPushNotificationConfig", taskId="1"), 200),
        ("POST /quotes/rpc", rpc("message/send", message={}, configuration={"pushNotificationConfig": {"a": 1}}), 200),
        ("POST /quotes/v1/message:send", json.dumps({"configuration": {"push_notification": {"a": 1}}}), 400),
        ("POST /quotes/tasks/1/pushNotificationConfigs", "{}", 400),
    ],
    ids=lambda value: str(value)[:70],
)
async def test_what_cannot_be_checked_is_not_sent(asking, line, body, status):
    assert await asking(line, body) == (status, [])
