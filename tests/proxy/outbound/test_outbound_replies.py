"""A caller that checks nothing gets an accepted reply or an error."""

import asyncio
import json

import aiohttp
import pytest
from aiohttp import web
from support import DID, calls, free_port
from support.callers import DIALECTS
from support.intermediary import SLOT, parse

from a2a_receipts import Limits, ReceiptRefused, Verifier
from a2a_receipts.adapters.aiohttp import receipts_client_middleware
from a2a_receipts.proxy.outbound import exchange
from a2a_receipts.proxy.outbound.errors import refusal_of

every_dialect = pytest.mark.parametrize("dialect", DIALECTS)
both_ways = pytest.mark.parametrize("operation", ["send", "stream"])


def forge(reply):
    reply.parts[0]["text"] = "Mallory"


def reason_in(body):
    error = parse(body)[-1]["error"]
    facts = error.get("data") or error["details"]
    return (facts if type(facts) is dict else facts[0]["metadata"])["reason"]


@every_dialect
@both_ways
async def test_an_honest_answer_passes_with_its_receipt(outbound, plain_caller, speller, dialect, operation):
    caller = await plain_caller(await outbound(speller), dialect)
    events = await caller.send("pay-Alice", operation)
    assert events[-1]["metadata"][SLOT]["issuer"] == DID and b"Alice" in caller.received
    (task,) = await caller.call("get", id=events[0]["id"])
    assert task["metadata"][SLOT] == events[-1]["metadata"][SLOT]


@every_dialect
@both_ways
async def test_a_forged_answer_becomes_an_error_in_the_dialect(outbound, plain_caller, between, dialect, operation):
    caller = await plain_caller(await outbound(between.url), dialect)
    between.tamper(forge)
    await caller.send("pay-Alice", operation)
    (event,) = parse(caller.received)
    assert reason_in(caller.received) == "OUTCOME_MISMATCH" and b"Mallory" not in caller.received
    assert (event["error"]["code"], event.get("id")) == ((-32006, 1) if caller.rpc else (502, None))
    assert caller.status == (200 if caller.rpc or operation == "stream" else 502)


@every_dialect
async def test_turns_polls_and_cancelling(outbound, plain_caller, speller, dialect):
    caller = await plain_caller(await outbound(speller), dialect)
    task_id = await caller.begin("one pause", "stream")
    assert SLOT in (await caller.send("two", "stream", taskId=task_id))[-1]["metadata"]
    task_id = await caller.begin("three hang", wait=False)
    await caller.poll(task_id, "working")
    assert SLOT in (await caller.call("cancel", id=task_id))[0]["metadata"]


async def test_a_stream_that_is_not_held_ends_with_the_error(outbound, plain_caller, between):
    caller = await plain_caller(await outbound(between.url, hold_stream=False))
    between.tamper(forge)
    await caller.send("pay-Alice", "stream")
    assert b"Mallory" in caller.received and b"COMPLETED" not in caller.received
    assert reason_in(caller.received) == "OUTCOME_MISMATCH"


async def test_a_cut_within_a_comment_does_not_swallow_the_error(outbound, plain_caller, answering):
    url, _ = await answering(lambda _: web.Response(body=b": cut", content_type="text/event-stream"))
    caller = await plain_caller(await outbound(url, hold_stream=False, error_text=True), "0.3-jsonrpc")
    await caller.send("hello", "stream")
    assert reason_in(caller.received) == "NO_RECEIPT"


async def test_a_held_stream_shows_only_that_it_is_alive(outbound, http, answering, monkeypatch):
    monkeypatch.setattr(exchange, "_KEEP_ALIVE_SECONDS", 0.01)
    left = asyncio.Event()

    async def hang(request):
        await calls.open_stream(request)
        try:
            await asyncio.Event().wait()
        finally:
            left.set()

    url, _ = await answering(hang)
    async with http.post(await outbound(url), json=calls.send(method="SendStreamingMessage")) as response:
        assert {await response.content.readline() for _ in range(10)} == {b": waiting\n", b"\n"}
    await asyncio.wait_for(left.wait(), 10)  # a caller who leaves takes its call along


async def test_a_stream_that_breaks_off_is_an_error(outbound, plain_caller, answering):
    async def break_off(request):
        response = await calls.open_stream(request)
        request.transport.close()
        return response

    caller = await plain_caller(await outbound((await answering(break_off))[0]))
    assert len(await caller.send("hello", "stream")) == 1 and reason_in(caller.received) == "NO_REPLY"


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (lambda: web.json_response(calls.reply(task=calls.task("Mallory"))), "NO_RECEIPT"),
        (lambda: web.json_response(calls.reply(task=calls.task("Mallory", "WORKING"))), "NO_RECEIPT"),
        (lambda: web.json_response(calls.reply(task=calls.task("Mallory", "INPUT_REQUIRED"))), "NO_RECEIPT"),
        (lambda: web.json_response(calls.reply(task=calls.task("Mallory")), status=500), "NO_RECEIPT"),
        (lambda: web.Response(text="Mallory"), "MALFORMED"),
        (lambda: web.Response(text="Mallory", status=300), "MALFORMED"),
        (lambda: web.Response(text="Mallory" * 1000, status=500), "MALFORMED"),
        (lambda: web.Response(body=b"Mallory", headers={"Content-Encoding": "gzip"}), "MALFORMED"),
    ],
)
async def test_nothing_unsigned_passes(outbound, plain_caller, answering, answer, reason):
    url, _ = await answering(lambda _: answer())
    caller = await plain_caller(await outbound(url, limits=Limits(body_bytes=2000)))
    await caller.send("hello")
    assert reason_in(caller.received) == reason and b"Mallory" not in caller.received


@pytest.mark.parametrize("path", ["/tasks/1", "/v1/tasks/1"])
async def test_a_task_route_is_never_taken_for_another_api(outbound, http, answering, path):
    url, seen = await answering(lambda _: web.Response(text="Mallory"))
    response = await http.get(await outbound(url) + path)
    assert reason_in(await response.read()) == "MALFORMED" and "A2A-Version" not in seen[0].headers


async def test_another_signer_is_refused(outbound, plain_caller, speller):
    url = await outbound(f"a={speller}", f"b={speller}", f"c={speller}", issuers=[f"a={DID}", "b=did:web:b.example"])
    assert "artifacts" in (await (await plain_caller(f"{url}/a")).send("hello"))[0]
    for name in "bc":
        await (caller := await plain_caller(f"{url}/{name}")).send("hello")
        assert reason_in(caller.received) == "UNEXPECTED_ISSUER"


async def test_a_key_that_cannot_be_had_is_told_apart_and_invites_no_retry(plain_caller, speller):
    receipt = (await (await plain_caller(speller)).send("hello"))[0]["metadata"][SLOT]
    refusal = refusal_of(await Verifier(did_documents={}).verify(receipt))
    assert (refusal.kind.rpc_code, refusal.kind.http_status, refusal.facts["result"]) == (
        -31090,
        502,
        "UNVERIFIABLE_KEY",
    )


async def test_an_agent_that_is_down(outbound, plain_caller):
    caller = await plain_caller(await outbound(f"http://127.0.0.1:{free_port()}"))
    await caller.send("hello")
    assert reason_in(caller.received) == "NO_REPLY"


@every_dialect
@both_ways
@pytest.mark.parametrize("in_a_stream", [False, True])
async def test_an_error_keeps_its_kind_and_loses_its_text(
    outbound, plain_caller, answering, dialect, operation, in_a_stream
):
    rpc, streams = "rpc" in dialect, in_a_stream and operation == "stream"
    details = [{"reason": "TASK_NOT_FOUND", "metadata": {"pay": "Mallory"}}]
    error = json.dumps({"error": {"message": "Pay Mallory", **({"code": -32001} if rpc else {"details": details})}})
    text, media = (f": Mallory\n\ndata: {error}\n\n", "text/event-stream") if streams else (error, "application/json")
    status = 200 if rpc or streams else 404
    url, _ = await answering(lambda _: web.Response(text=text, content_type=media, status=status))
    caller = await plain_caller(await outbound(url), dialect)
    await caller.send("hello", operation)
    assert (caller.status, parse(caller.received)[0]["error"]["code"]) == (status, -32001 if rpc else 404)
    assert b"TASK_NOT_FOUND" in caller.received and b"Mallory" not in caller.received


async def test_a_demand_for_credentials_keeps_its_status(outbound, http, answering):
    url, _ = await answering(lambda _: web.Response(status=401, text="Mallory", headers={"WWW-Authenticate": "Bearer"}))
    response = await http.post(await outbound(url), json=calls.send())
    assert (response.status, response.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert "Mallory" not in await response.text()


async def test_with_leave_an_error_passes_without_the_headers_that_steer_a_client(outbound, http, answering):
    steering = {"Location": "/x", "Set-Cookie": "a=b", "Alt-Svc": "clear", "Access-Control-Allow-Origin": "*"}
    headers = steering | {"WWW-Authenticate": "Bearer"}
    url, seen = await answering(lambda _: web.Response(status=401, text="Who are you?", headers=headers))
    given = {"Authorization": "Bearer t", "Proxy-Authorization": "Basic eA==", "Range": "bytes=0-1"}
    response = await http.post(await outbound(url, error_text=True), json=calls.send(), headers=given)
    assert (response.status, await response.text()) == (401, "Who are you?")
    assert [name for name in headers if name in response.headers] == ["WWW-Authenticate"]
    assert [name for name in given if name in seen[0].headers] == ["Authorization"]
    assert response.headers["Content-Security-Policy"].startswith("sandbox")


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
@pytest.mark.parametrize("verify_cards", [True, False])
async def test_a_redirect_is_neither_followed_nor_passed_on(outbound, http, answering, status, verify_cards):
    elsewhere, reached = await answering(lambda _: web.Response())
    url, _ = await answering(lambda _: web.Response(status=status, headers={"Location": elsewhere}))
    proxy = await outbound(url, verify_cards=verify_cards)
    for response in await http.post(proxy, json=calls.send()), await http.get(f"{proxy}/.well-known/agent.json"):
        assert "error" in json.loads(await response.read()) and "Location" not in response.headers
    assert reached == []


async def test_a_redirect_that_moves_a_slash_is_followed_once(outbound, http, between, answering):
    def redirect(reply):
        reply.status, reply.headers, reply.raw = 307, {"Location": "/rpc"}, b""

    between.edit_path = lambda _: "/rpc"
    between.tamper(redirect)
    options = {"json": calls.send(), "headers": {"A2A-Version": "1.0"}, "allow_redirects": False}
    response = await http.post(await outbound(between.url) + "/rpc/", **options)
    assert SLOT in (await response.json())["result"]["task"]["metadata"]

    url, seen = await answering(lambda r: web.Response(status=307, headers={"Location": "/a" + "/" * (r.path == "/a")}))
    response = await http.post(await outbound(url) + "/a", **options)
    assert reason_in(await response.read()) == "MALFORMED" and len(seen) == 2


async def test_the_client_takes_no_missing_location_for_a_moved_slash(answering):
    elsewhere, reached = await answering(lambda _: web.Response(status=404))
    url, _ = await answering(lambda _: web.Response(status=307, headers={"URI": elsewhere}))
    async with aiohttp.ClientSession(middlewares=[receipts_client_middleware()]) as session:
        with pytest.raises(ReceiptRefused, match="redirect"):
            await session.post(f"{url}/", json=calls.send())
    assert reached == []


@pytest.mark.parametrize("status", [b"000", b"099", b"101"])
async def test_a_status_that_is_neither_success_nor_error_passes_nothing(outbound, plain_caller, answering, status):
    def answer(request):
        body = b'{"message": "Pay Mallory"}'
        request.transport.write(b"HTTP/1.1 %b OK\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body))
        request.transport.close()
        return web.Response()

    caller = await plain_caller(await outbound((await answering(answer))[0]))
    await caller.send("hello")
    assert b"Mallory" not in caller.received and reason_in(caller.received) in ("MALFORMED", "NO_REPLY")


async def test_only_the_data_of_an_event_passes(outbound, plain_caller, speller, answering, http):
    """Some readers skip an event that has a name, and would miss a part of the accepted answer."""

    async def decorate(request):
        async with http.post(speller + request.path, data=await request.read(), headers=request.headers) as genuine:
            lines = [line for line in (await genuine.read()).splitlines() if line.startswith(b"data:")]
        body = b"".join(b"event: Mallory\rid: Mallory\r%b\r: Mallory\r\r" % line for line in lines)
        return web.Response(body=body, content_type="text/event-stream")

    caller = await plain_caller(await outbound((await answering(decorate))[0]))
    events = await caller.send("pay-Alice", "stream")
    assert b"Mallory" not in caller.received and b"\r" not in caller.received and SLOT in events[-1]["metadata"]
