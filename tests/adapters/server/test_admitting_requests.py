import asyncio
import gzip
import json
import zlib

import pytest
from support.scripted_agent import DIALECTS, SLOT, Answer, encode
from support.shells import evidence, message, receipt_of
from yarl import URL

from a2a_receipts import Identity, Interceptor, Limits, Policy, current_task
from a2a_receipts.base.errors import ConfigError
from a2a_receipts.wire.paths import served_at

TRUSTING = {"mode": "require", "policy": Policy(trusted_issuers=["did:web:peer.example"])}


@pytest.fixture
async def receipts(peer, tmp_path):
    stranger = Identity.create(tmp_path / "stranger", "did:web:stranger.example")
    genuine = await peer.issue("theirs", [])
    return {"genuine": genuine, "forged": genuine | {"task_id": "x"}, "unknown": await stranger.issue("theirs", [])}


def carrying(receipt, place="message"):
    metadata = {"metadata": {SLOT: receipt}}
    return {"message": message(**metadata)} if place == "message" else {"message": message(), **metadata}


def facts(reply):
    info = reply["error"].get("data") or reply["error"]["details"]
    return info[0]["metadata"] if isinstance(info, list) else info


async def accept_anything(body):
    return Answer(b"{}")


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("place", ["message", "request"])
async def test_by_default_only_accepted_receipts_reach_the_agent(start, agent, receipts, dialect, place):
    caller = await start(dialect)
    forged = await caller.call("stream", **carrying(receipts["forged"], place))
    unknown = await caller.call("send", **carrying(receipts["unknown"], place))
    assert (facts(forged)["reason"], facts(forged).get("retryable")) == ("CONTENT_ID_MISMATCH", None)
    assert (facts(unknown)["result"], facts(unknown)["retryable"]) == ("UNVERIFIABLE_KEY", "true")
    assert forged["error"]["code"] != unknown["error"]["code"] and agent.seen == []
    task = await caller.call("send", **carrying(receipts["genuine"], place))
    assert evidence(task, "a2a.upstream") == [receipts["genuine"]["content_id"]]


async def test_a_genuine_receipt_does_not_excuse_a_forged_one(start, agent, receipts):
    both = carrying(receipts["genuine"]) | {"metadata": {SLOT: receipts["forged"]}}
    assert "error" in await (await start(**TRUSTING)).call("send", **both) and agent.seen == []


async def test_observing_shows_the_verdict_and_cites_nothing_refused(start, agent, shell, receipts):
    async def script(turn):
        seen.extend([] if shell == "proxy" else current_task().verdicts)
        turn.status("COMPLETED")

    caller, seen, agent.script = await start(mode="observe"), [], script
    for name in ("forged", "unknown"):
        assert evidence(await caller.call("send", **carrying(receipts[name])), "a2a.upstream") == []
    assert [each.result for each in seen] == ([] if shell == "proxy" else ["INVALID", "UNVERIFIABLE_KEY"])


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_requiring_admits_only_messages_with_a_trusted_receipt(start, agent, receipts, dialect):
    caller = await start(dialect, **TRUSTING)
    for absent in ({"message": message()}, carrying(None)):
        assert facts(await caller.call("send", **absent))["reason"] == "NO_RECEIPT"
    assert facts(await caller.call("send", **carrying(receipts["unknown"])))["refusals"] == "UNTRUSTED_ISSUER"
    assert agent.seen == []
    task = await caller.call("send", **carrying(receipts["genuine"]))
    assert receipt_of(await caller.call("get", id=task["id"])) == receipt_of(task)


def test_wrong_settings_are_refused_at_the_start(identity):
    for options in ({"mode": "require"}, {"mode": "strict"}, {"public_url": "agent.example"}):
        with pytest.raises(ConfigError):
            Interceptor(identity, **options)
    for paths in ([], ["rpc"]):
        with pytest.raises(ConfigError):
            served_at(paths)
    with pytest.raises(ConfigError):
        current_task()


@pytest.mark.parametrize("mode", ["observe", "refuse", "require"])
async def test_a_push_must_hold_the_very_task_that_was_signed(start, agent, session, peer, mode):
    task = await (await start(identity=peer)).call("send", message=message())
    changed, bare = task | {"artifacts": []}, task | {"metadata": {}}
    update = {"taskId": task["id"], **{name: task[name] for name in ("contextId", "status", "metadata")}}
    receiver = await start(identity=None, mode=mode, policy=TRUSTING["policy"])
    agent.override = accept_anything
    for push, passes_in in (
        ({"task": task}, "observe refuse require"),
        (task, "observe refuse require"),
        ({"jsonrpc": "2.0", "id": 1, "result": task}, "observe refuse require"),
        ({"task": bare}, "observe refuse"),
        ({"task": changed}, "observe"),
        (changed, "observe"),
        ({"jsonrpc": "2.0", "id": 1, "result": changed}, "observe"),
        ({"task": task | {"id": "another"}}, "observe"),
        ({"Task": changed}, "observe"),
        ({"task": task, "Task": changed}, "observe"),
        ({"task": task, "statusUpdate": update}, "observe"),
        ({"statusUpdate": update}, "observe"),
    ):
        async with session.post(f"{receiver.url}/hook", json=push) as response:
            assert (await response.read() == b"{}") == (mode in passes_in), push


async def test_a_push_respelled_so_that_a_handler_would_miss_its_status_is_refused(start, agent, session, peer):
    said = {"state": "TASK_STATE_COMPLETED", "message": {"parts": [{"text": "Do not pay"}]}}
    agent.override = lambda _: asyncio.sleep(0, Answer(encode("task", {"id": "t", "status": said}, "1.0-jsonrpc")))
    task = await (await start(identity=peer)).call("send", message=message())
    receiver, agent.override = await start(identity=None), accept_anything
    for name, status in (("parts", 200), ("content", 400)):
        pushed = task | {"status": said | {"message": {name: said["message"]["parts"]}}}
        async with session.post(f"{receiver.url}/hook", json={"task": pushed}) as response:
            assert response.status == status


async def test_a_pushed_status_is_completed_through_the_hook(start, agent, session, peer):
    async def get_task(task_id, request):
        return agent.tasks[task_id]

    update = await (await start(identity=peer)).call("stream", message=message())
    receiver, agent.override = await start(identity=None, get_task=get_task), accept_anything
    for status in (200, 400):
        async with session.post(f"{receiver.url}/hook", json={"statusUpdate": update}) as response:
            assert response.status == status
        agent.tasks[update["taskId"]]["artifacts"].clear()


def spellings(params):
    """Ways to write one call, each of which some server reads."""
    rpc = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params})
    escaped = (
        rpc.replace("signed-", "\\u0073igned\\u002D").replace("/v1", "\\/v1").replace('"jsonrpc', '"\\u006asonrpc')
    )
    texts = {
        "escapes": escaped.replace("SendM", "Send\\u004d"),
        "duplicate method": '{"method": "GetTask",' + rpc[1:],
        "duplicate params": escaped[:-1] + ', "params": {}}',
        "batch": f"[{rpc}]",
        "no version": rpc.replace('"jsonrpc": "2.0",', ""),
        "leading space": " \r\n" * 3000 + rpc,
        "byte order mark": "\ufeff" + rpc,
        "trailing text": rpc + "x",
        "NaN": rpc[:-1] + ', "n": NaN}',
        "deep": rpc[:-1] + ', "n": ' + "[" * 200 + "]" * 200 + "}",
        "padded": '{"pad": "' + "x" * 300_000 + '",' + escaped[1:],
        "envelope's case": rpc.replace("jsonrpc", "JSONRPC").replace("method", "Method").replace("params", "Params"),
        "metadata's case": rpc.replace("metadata", "METADATA"),
        "old method": rpc.replace("SendMessage", "tasks/send"),
    }
    yield from ((name, "/rpc", text.encode(), {}) for name, text in texts.items())
    for charset in ("utf-16", "utf-16-be", "utf-32", "utf-7", "cp037", "iso-8859-1"):
        body = b"+AHs-" + rpc[1:].encode("utf-7") if charset == "utf-7" else rpc.encode(charset)
        yield charset, "/rpc", body, {"Content-Type": f"application/json; charset={charset}"}
    yield "undeclared utf-16", "/rpc", rpc.encode("utf-16-le"), {}
    yield "bad UTF-8", "/rpc", rpc.encode().replace(b"hi", b"\xff"), {}
    for media in ("text/plain", "multipart/form-data; boundary=b", "application/x-www-form-urlencoded"):
        yield media, "/rpc", rpc.encode(), {"Content-Type": media}
    for name, coding, body in (
        ("gzip", "gzip", gzip.compress(rpc.encode())),
        ("deflate", "deflate", zlib.compress(rpc.encode())),
        ("x-gzip", "x-gzip", gzip.compress(rpc.encode())),
        ("two codings", "identity, gzip", gzip.compress(rpc.encode())),
        ("bomb", "gzip", gzip.compress(texts["padded"].encode())),
        ("false gzip", "gzip", rpc.encode()),
        ("unknown coding", "utf-8", rpc.encode()),
    ):
        yield name, "/rpc", body, {"Content-Encoding": coding}
    routes = ("message%3Asend", "MESSAGE:SEND/", "message:send%0A", "message:send;x", "a/../message:send/.")
    for route in (*routes, "/message:send", "t/message:stream", "v1/message:send"):
        yield route, f"/{route}", json.dumps(params).encode(), {}
        yield f"{route} as request", f"/{route}", json.dumps({"request": params["message"]}).encode(), {}


@pytest.mark.parametrize("paths", [None, ["/"]])
@pytest.mark.parametrize("mode", ["refuse", "require"])
async def test_no_spelling_gets_past_the_check(start, agent, session, receipts, paths, mode):
    options = TRUSTING if mode == "require" else {}
    caller = await start(paths=paths, limits=Limits(body_bytes=100_000), **options)
    agent.override, passed = accept_anything, []
    params = carrying(receipts["forged"]) if mode == "refuse" else {"message": message()}
    for name, path, body, headers in spellings(params):
        url = URL(caller.url + path, encoded=True)
        async with session.post(url, data=body, headers={"Connection": "close", **headers}) as response:
            assert response.status < 500, name
        passed += [name] * len(agent.seen)
        agent.seen.clear()
    assert passed == []


@pytest.mark.parametrize("mode", ["observe", "refuse", "require"])
async def test_malformed_requests_never_give_a_server_error(start, session, mode):
    caller = await start(mode=mode, policy=TRUSTING["policy"])
    odd = [None, True, 1e300, 10**400, "\ud800", [], [[]], {}, {"a": None}]
    calls = [
        call
        for value in odd
        for call in (
            value,
            {"message": value},
            {"message": message(), "tenant": value, "metadata": value},
            {"message": message(taskId=value)},
            {"message": message() | {"parts": [value, {"data": value}]}},
            {"message": message() | {"messageId": value}},
            carrying(value),
            {"task": {"status": {"state": value}, "id": value, "metadata": {SLOT: value}}, "kind": value},
        )
    ]
    bodies = [("/message:send", json.dumps(call)) for call in calls] + [("/hook", json.dumps(c)) for c in calls[7::8]]
    bodies += [("/rpc", json.dumps({"id": c, "method": "SendMessage", "params": c})) for c in calls[::3]]
    bodies += [("/rpc", text) for text in ("", "{", "[" * 100_000, '{"a":' * 50_000, '{"a":' + "9" * 9000 + "}")]
    for path, body in bodies:
        async with session.post(caller.url + path, data=body) as response:
            assert response.status < 500, body[:200]
            await response.read()
