import asyncio
import gzip
import json
from hashlib import sha256

import pytest
from aiohttp import web
from support import serve
from support.callers import DIALECTS, OPERATIONS
from support.command_line import run
from support.scripted_agent import Answer
from support.sealing import REFUND, RecordingAgent, gated_call
from support.shells import aiohttp_app, evidence, receipt_of

from a2a_receipts.seal.format.seal import SLOT, content_hash, read_seal


@pytest.mark.parametrize("operation", ["send", "stream"])
@pytest.mark.parametrize("dialect", DIALECTS)
async def test_an_approved_action_runs_once_and_its_receipt_names_the_seal(gated, verifier, dialect, operation):
    entry = await gated.approve()
    task = await gated.post(*gated_call(REFUND, [entry], dialect, operation))
    assert await verifier.verify(receipt_of(task))
    assert evidence(task, "a2a.seal") == [sha256(read_seal(entry["seal"]).core).hexdigest()]
    assert json.dumps(REFUND, sort_keys=True, separators=(",", ":")).encode() in gated.agent.seen[0][3]
    assert await gated.attempt(entry, dialect=dialect, operation=operation) == "ALREADY_USED"
    assert len(gated.agent.ran) == 1


def holders(body):
    params = body.get("params", body)
    message = params["message"]
    parts = message.get("parts") or message["content"]
    return {
        "body": body,
        "params": params,
        "message": message,
        "metadata": message["metadata"],
        "part": parts[0],
    }, parts


RIDERS = [
    ("body", "note", "RIDER"),
    ("params", "metadata", {"note": "RIDER"}),
    ("params", "tenant", "RIDER"),
    ("params", "Message", {"parts": [{"text": "RIDER"}]}),
    ("params", "request", {"parts": [{"text": "RIDER"}]}),
    ("params", "configuration", {"pushNotificationConfig": {"url": "RIDER"}}),
    ("params", "configuration", {"task_push_notification_config": {"url": "RIDER"}}),
    *[("message", name, "RIDER") for name in ("taskId", "task_id", "contextId", "context_id", "TaskId", "message_id")],
    *[("message", name, ["RIDER"]) for name in ("referenceTaskIds", "extensions", "Parts", "PARTS")],
    ("metadata", "note", "RIDER"),
    *[("part", name, "RIDER") for name in ("text", "url", "filename", "Data")],
    ("part", "metadata", {"note": "RIDER"}),
]


@pytest.mark.parametrize("operation", ["send", "stream"])
@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_request_with_a_rider_is_blocked_and_consumes_nothing(gated, dialect, operation):
    entry = await gated.approve()
    path, clean = gated_call(REFUND, [entry], dialect, operation)
    text = json.dumps(clean)
    bodies = [[clean], [clean, clean], text.encode("utf-16"), text.encode() * 2, text.encode() + b" " * 2**21]
    bodies += [text.replace(name, f"{name}1, {name}", 1).encode() for name in ('"cents": ', '"data": ', '"message": ')]
    for where, name, value in RIDERS:
        bodies.append(json.loads(text))
        holders(bodies[-1])[0][where][name] = value
    for part in ({"text": "RIDER"}, {"data": REFUND}, {}):
        bodies.append(json.loads(text))
        holders(bodies[-1])[1].append(part)
    bodies.append(json.loads(text))
    message, parts = holders(bodies[-1])[0]["message"], holders(bodies[-1])[1]
    message["parts"] = message["content"] = parts
    for body in bodies:
        assert await gated.post(path, body) == "NOT_UNDERSTOOD", body
    for target in (f"{path}/", path.upper(), f"/{path}", f"/x/..{path}", f"{path};x", f"{path}?x=1", f"/other{path}"):
        assert await gated.post(target, clean) == "NOT_UNDERSTOOD", target
    for method in ("PUT", "GET", "DELETE", "PATCH", "OPTIONS"):
        assert await gated.post(path, clean, method=method) == "NOT_UNDERSTOOD", method
    for body in (gzip.compress(text.encode()), clean):
        assert await gated.post(path, body, headers={"Content-Encoding": "gzip"}) == "NOT_UNDERSTOOD"
    assert gated.agent.seen == []
    assert await gated.attempt(entry, dialect=dialect) == "ALLOWED"


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_what_is_tolerated_is_left_out(gated, dialect):
    path, body = gated_call(REFUND, [await gated.approve()], dialect)
    held, _ = holders(body)
    held["message"] |= {"messageId": "RIDER-refund-everything", "role": "RIDER", "RIDER": None}
    held["part"]["mediaType"] = "RIDER"
    held["params"]["configuration"] = {"acceptedOutputModes": ["RIDER"]}
    names = "X-Note", "Cookie", "A2A-Extensions", "X-Forwarded-For", "X-HTTP-Method-Override", "Content-Type"
    headers = dict.fromkeys(names, "RIDER") | {"Authorization": "Bearer mine"}
    assert evidence(await gated.post(f"{path}?historyLength=RIDER", body, headers=headers), "a2a.seal")
    ((_, target, got, sent),) = gated.agent.seen
    assert "RIDER" not in repr(gated.agent.seen) and SLOT.encode() not in sent
    assert target == path and got["authorization"] == "Bearer mine"


async def test_other_calls_are_blocked(gated):
    for method in ("ListTasks", "CreateTaskPushNotificationConfig", "tasks/pushNotificationConfig/set", "sendmessage"):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"id": "t"}}
        assert await gated.post("/rpc", body) == "NOT_UNDERSTOOD"
    for path in ("/", "/admin", "/tasks", "/tasks/..%2Fadmin", "/tasks/a%20b", "/x/.well-known/agent-card.json"):
        assert await gated.post(path, None, method="GET") == "NOT_UNDERSTOOD"
        assert gated.response.status == 403
    assert gated.agent.seen == []


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_task_that_ends_later_names_its_seal(gated, dialect):
    async def pause(turn):
        turn.status("INPUT_REQUIRED")

    gated.agent.script, legacy = pause, dialect.startswith("0.3")
    task_id = (await gated.post(*gated_call(REFUND, [await gated.approve()], dialect)))["id"]
    gated.agent.turn(task_id).status("COMPLETED")
    if dialect.endswith("rest"):
        task = await gated.post(f"{'/v1' * legacy}/tasks/{task_id}", None, method="GET")
        assert "transfer-encoding" not in gated.agent.seen[-1][2]
    else:
        call = {"jsonrpc": "2.0", "id": 1, "method": OPERATIONS["get"][legacy], "params": {"id": task_id}}
        task = await gated.post("/rpc", call)
    assert len(evidence(task, "a2a.seal")) == 1


async def test_the_tenant_of_a_call_is_the_configured_one(scene):
    await scene.start(upstream='tenant = "north"')
    entry = await scene.approve()
    path, body = gated_call(REFUND, [entry], "1.0-rest")
    assert {await scene.post(prefix + path, body) for prefix in ("", "/south")} == {"NOT_UNDERSTOOD"}
    assert {await scene.attempt(entry, dialect=each) for each in DIALECTS} == {"NOT_UNDERSTOOD"}
    assert evidence(await scene.post(f"/north{path}", body), "a2a.seal")


async def test_a_refusal_says_what_approval_is_needed(gated):
    path, body = gated_call(REFUND, [], "1.0-rest")
    async with gated.http.post(gated.url + path, json=body) as response:
        (info,) = (await response.json())["error"]["details"]
    needs = {"content_hash": content_hash(REFUND), "approvers": "1", "min_authority": "2"}
    assert response.status == 403 and info["metadata"] == {"reason": "NO_SEAL", **needs}


@pytest.mark.parametrize("status", [302, 307, 308])
async def test_a_redirect_does_not_lead_the_caller_around_the_gate(gated, status):
    elsewhere = RecordingAgent()
    async with serve(aiohttp_app(elsewhere)) as url:
        gated.agent.override = lambda _: asyncio.sleep(0, Answer(b"", status=status, headers={"Location": url}))
        path, body = gated_call(REFUND, [await gated.approve()])
        async with gated.http.post(gated.url + path, json=body) as response:
            assert (response.status, elsewhere.seen) == (502, [])
    assert run("seal", "runs", "--ledger", gated.ledger, "--json").lines[0]["state"] == "unknown"


async def test_an_action_is_not_sent_again_when_a_reused_connection_breaks(scene):
    received = []

    async def take(request):
        if (await request.json())["method"] == "GetTask":  # the gate checks its path
            return web.json_response({"jsonrpc": "2.0"})
        received.append((request.transport, await request.read()))
        if len(received) > 1:
            request.transport.close()
        return web.json_response({})

    app = web.Application()
    app.router.add_post("/rpc", take)
    scene.upstream = await scene.stack.enter_async_context(serve(app))
    await scene.start()
    for status in (200, 502):
        path, body = gated_call(REFUND, [await scene.approve()])
        async with scene.http.post(scene.url + path, json=body) as response:
            assert response.status == status
    assert len(received) == 2 and received[0][0] is received[1][0]


@pytest.mark.parametrize(
    ("approved", "sent", "outcome"),
    [
        ("[5,0]", "[5.0,0.0]", "ALLOWED"),
        ("[5.0,7]", "[5.0,7]", "ALLOWED"),
        ("9007199254740992", "9007199254740992.0", "ALLOWED"),
        *((approved, sent, "ACTION_MISMATCH") for approved, sent in [("5.0", "5"), ("0", "-0.0"), ("5", "5.00")]),
        ('"5"', '"5.0"', "ACTION_MISMATCH"),
        # It is the shortest spelling of a double, but that double is 1152921504606846976.
        ("1152921504606847000", "1152921504606847000", "MALFORMED_ACTION"),
    ],
)
async def test_only_the_approved_numbers_reach_the_agent(gated, approved, sent, outcome):
    action = '{"payload":%s,"type":"refund"}'
    path, body = gated_call("ACTION", [await gated.approve(action % approved)])
    reply = await gated.post(path, json.dumps(body).replace('"ACTION"', action % sent).encode())
    assert (reply if isinstance(reply, str) else "ALLOWED") == outcome
    assert [action % approved in seen[3].decode() for seen in gated.agent.seen] == [True] * (outcome == "ALLOWED")
