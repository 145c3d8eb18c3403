import asyncio
import gzip
import json
import tracemalloc

import aiohttp
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from support import DID
from support.scripted_agent import CARD, DIALECTS, SLOT, Answer, encode, hello
from support.shells import evidence, message, next_event, receipt_of, request_digest

from a2a_receipts import Identity, Interceptor, Limits, current_task
from a2a_receipts.adapters.aiohttp import receipts_middleware
from a2a_receipts.base.errors import ConfigError
from a2a_receipts.interceptor import EXT_URI
from a2a_receipts.ledger.memory import MemoryLedger
from a2a_receipts.signing.signer import LocalSigner

every_dialect = pytest.mark.parametrize("dialect", DIALECTS)
both_ways = pytest.mark.parametrize("operation", ["send", "stream"])
DONE = {"id": "t", "contextId": "c", "status": {"state": "TASK_STATE_COMPLETED"}}


async def ask_back(turn):
    turn.chunk("first turn", f"a{len(turn.task['artifacts'])}")
    turn.status("INPUT_REQUIRED")


async def paused_task(caller, agent, sent=None):
    agent.script = ask_back
    task = await caller.call("send", message=sent or message())
    assert receipt_of(task) is None
    agent.script = hello
    return task["id"]


def always(answer):
    async def override(body):
        return answer

    return override


@every_dialect
@both_ways
async def test_an_outcome_has_one_receipt_however_it_is_read(start, agent, verifier, dialect, operation):
    caller, sent = await start(dialect), message()
    last = await caller.call(operation, message=sent)
    assert evidence(last, "a2a.request") == [request_digest(sent)]
    assert receipt_of(last)["subject_card"] == "https://agent.example/.well-known/agent-card.json"
    for caller.dialect in DIALECTS:
        task = await caller.call("get", id=next(iter(agent.tasks)))
        assert receipt_of(task) == receipt_of(last)
        assert await verifier.verify_task(task, dialect=caller.dialect)


@every_dialect
async def test_a_cancel_and_a_subscriber_get_the_same_receipt(start, agent, verifier, dialect):
    caller, sent = await start(dialect), message()
    task_id = await paused_task(caller, agent, sent)
    async with caller.request("subscribe", id=task_id) as stream:
        assert receipt_of(await next_event(stream)) is None
        canceled = await caller.call("cancel", id=task_id)
        assert receipt_of(await next_event(stream)) == receipt_of(canceled)
    assert await verifier.verify_task(canceled, dialect=dialect)
    assert evidence(canceled, "a2a.request") == [request_digest(sent)]


@pytest.mark.parametrize("dialect", DIALECTS[:2])
async def test_a_list_is_signed_only_with_its_artifacts(start, agent, dialect):
    caller = await start(dialect)
    await paused_task(caller, agent)
    done = [receipt_of(await caller.call("send", message=message())) for _ in range(2)]
    assert list(map(receipt_of, (await caller.call("list"))["tasks"])) == [None] * 3
    assert list(map(receipt_of, (await caller.call("list", includeArtifacts=True))["tasks"])) == [None, *done]


async def test_tenants_share_no_claims(start):
    caller = await start("1.0-rest")
    caller.tenant = "acme"
    task = await caller.call("send", message=message())
    caller.dialect = "1.0-jsonrpc"
    assert receipt_of(await caller.call("get", id=task["id"])) == receipt_of(task)
    caller.tenant = "other"
    assert evidence(await caller.call("get", id=task["id"]), "a2a.request") == []


async def test_a_changed_outcome_supersedes_the_first(start, agent, verifier):
    caller = await start()
    first = await caller.call("send", message=message())
    agent.turn(first["id"]).status("FAILED")
    second = await caller.call("get", id=first["id"])
    assert await verifier.verify_task(second)
    assert evidence(second, "a2a.supersedes") == [receipt_of(first)["content_id"]]
    assert evidence(second, "a2a.request") == evidence(first, "a2a.request")


@both_ways
@pytest.mark.parametrize("genuine", [True, False])
async def test_the_slots_occupant_moves_aside_and_is_cited_only_if_accepted(start, agent, peer, operation, genuine):
    occupant = await peer.issue("theirs", []) | ({} if genuine else {"task_id": "forged"})

    async def script(turn):
        turn.status("COMPLETED", metadata={SLOT: occupant, "own": 1})

    agent.script = script
    last = await (await start()).call(operation, message=message())
    assert (last["metadata"][f"{SLOT}/prior"], last["metadata"]["own"]) == (occupant, 1)
    assert evidence(last, "a2a.upstream") == [occupant["content_id"]] * genuine


@both_ways
@pytest.mark.parametrize("hangs", [False, True])
@pytest.mark.parametrize("part", ["sign", "recall", "keep"])
async def test_the_outcome_survives_a_broken_signer_or_ledger(start, agent, caplog, operation, hangs, part):
    async def broken(*arguments):
        await asyncio.sleep(60 * hangs)
        raise OSError("secret words")

    async def script(turn):
        turn.status("COMPLETED", metadata={SLOT: "echoed"})

    signer, ledger, sent = LocalSigner(Ed25519PrivateKey.generate()), MemoryLedger(Limits()), message()
    holder, agent.script = signer if part == "sign" else ledger, script
    setattr(holder, part, broken)
    caller = await start(identity=Identity(DID, signer), ledger=ledger, limits=Limits(signing_seconds=0.03))
    assert (await caller.call(operation, message=sent))["metadata"] == {f"{SLOT}/prior": "echoed"}
    assert "outcome_unsigned" in caplog.text and "secret words" not in caplog.text
    delattr(holder, part)
    assert evidence(await caller.call("get", id=next(iter(agent.tasks))), "a2a.request") == [request_digest(sent)]


@both_ways
async def test_an_agent_adds_claims_of_its_own(start, agent, shell, verifier, operation):
    caller = await start()

    async def script(turn):
        if shell != "proxy":
            await current_task().add_claim("model", "in\u2028request")
        with caller.interceptor.task(turn.task["id"]) as task:
            await task.add_claim("tool", "outside", "0" * 64)
        turn.status("COMPLETED")

    agent.script = script
    async with caller.request(operation, message=message()) as response:
        assert "\u2028" not in await response.text()
    task = await caller.call("get", id=next(iter(agent.tasks)))
    assert await verifier.verify_task(task)
    assert (evidence(task, "model"), evidence(task, "tool")) == ([None] * (shell != "proxy"), ["0" * 64])


@pytest.mark.parametrize("status", [200, 400])
async def test_a_message_that_the_agent_refused_enters_no_receipt(start, agent, status):
    caller, first = await start(), message()
    task_id = await paused_task(caller, agent, first)
    agent.override = always(Answer(b'{"jsonrpc":"2.0","id":1,"error":{"code":-32602}}', status=status))
    assert "error" in await caller.call("send", message=message(taskId=task_id))
    agent.override, last = None, message(taskId=task_id)
    assert evidence(await caller.call("send", message=last), "a2a.request") == [*map(request_digest, (first, last))]


async def test_past_the_cap_the_first_and_the_last_request_stay(start, agent):
    caller, sent = await start(limits=Limits(claims_per_type=3)), [message()]
    task_id = await paused_task(caller, agent, sent[0])
    sent += [message(taskId=task_id) for _ in range(5)]
    for each in sent[1:-1]:
        await paused_task(caller, agent, each)
    done = await caller.call("send", message=sent[-1])
    assert evidence(done, "a2a.request") == [request_digest(sent[index]) for index in (0, 1, -1)]


@pytest.mark.parametrize("second_turn", [False, True])
async def test_a_cancel_that_overtakes_the_senders_reply_names_its_request(start, agent, second_turn):
    caller, working = await start(), asyncio.Event()
    sent = message(taskId=await paused_task(caller, agent)) if second_turn else message()
    agent.keeps_history = not second_turn

    async def script(turn):
        working.set()

    agent.script = script
    sending = asyncio.create_task(caller.call("send", message=sent))
    await working.wait()
    canceled = await caller.call("cancel", id=next(iter(agent.tasks)))
    assert request_digest(sent) in evidence(canceled, "a2a.request")
    assert receipt_of(await sending) == receipt_of(canceled)


async def test_events_and_keep_alives_pass_at_once(start, agent):
    agent.script = lambda turn: asyncio.sleep(0)
    async with (await start()).request("stream", message=message()) as stream:
        turn = agent.turn((await next_event(stream))["id"])
        turn.raw(b": ping\r\n")
        assert await stream.content.readuntil(b"ping\r\n") == b"\r\n: ping\r\n"
        turn.chunk("one")
        assert (await next_event(stream))["artifact"]["parts"] == [{"text": "one"}]
        turn.status("COMPLETED")
        assert receipt_of(await next_event(stream))


@every_dialect
async def test_a_partial_view_is_completed_with_the_callers_credentials(start, agent, shell, verifier, dialect):
    async def get_task(task_id, request):
        assert request.headers["Authorization"] == agent.token
        return agent.tasks[task_id]

    caller = await start(dialect, get_task=get_task if shell == "aiohttp" else None)
    caller.headers["Authorization"] = agent.token = "Bearer caller"
    task_id, agent.opens_with_task = await paused_task(caller, agent), False
    last = await caller.call("stream", message=message(taskId=task_id))
    task = await caller.call("get", id=task_id)
    assert len(task["artifacts"]) == len(evidence(last, "a2a.request")) == 2
    assert receipt_of(last) == receipt_of(task) and await verifier.verify_task(task, dialect=dialect)


@pytest.mark.parametrize("fault", ["cannot be fetched", "differs"])
async def test_a_partial_view_is_not_signed_when_the_task(start, agent, shell, caplog, fault):
    async def get_task(task_id, request):
        return agent.tasks[task_id]

    async def script(turn):
        await hello(turn)
        turn.task["artifacts"][-1]["parts"].append({"text": "never delivered"})
        agent.token = "another" if fault != "differs" else None

    caller = await start(get_task=get_task if shell == "aiohttp" and fault == "differs" else None)
    task_id = await paused_task(caller, agent)
    agent.opens_with_task, agent.script = False, script
    assert receipt_of(await caller.call("stream", message=message(taskId=task_id))) is None
    assert "outcome_unsigned" in caplog.text
    agent.token = None
    assert len(evidence(await caller.call("get", id=task_id), "a2a.request")) == 2


async def test_a_stream_that_dies_has_no_receipt_but_the_next_read_does(start, agent):
    caller, sent = await start(), message()
    agent.script = lambda turn: asyncio.sleep(0)
    async with caller.request("stream", message=sent) as stream:
        turn = agent.turn((await next_event(stream))["id"])
        turn.raw(RuntimeError("deliberate"))
        with pytest.raises(aiohttp.ClientPayloadError):
            await stream.read()
    turn.status("FAILED")
    assert evidence(await caller.call("get", id=turn.task["id"]), "a2a.request") == [request_digest(sent)]


UNSIGNABLE = {
    "not JSON": b"<html>",
    "duplicates": encode("task", DONE, "1.0-jsonrpc").replace(b'"id": "t"', b'"id": "t", "id": "u"'),
    "deep": b'{"result":' + b"[" * 5000 + b"]" * 5000 + b"}",
    "too large": encode("task", DONE | {"pad": "x" * 30_000}, "1.0-jsonrpc"),
    "two contents": encode("task", DONE | {"artifacts": [{"parts": [{"text": "", "url": ""}]}]}, "1.0-jsonrpc"),
}


@both_ways
async def test_what_cannot_be_signed_passes_unchanged(start, agent, operation):
    async def pieces(body):
        yield body[:9]
        yield body[9:]

    caller = await start(limits=Limits(body_bytes=20_000, event_bytes=20_000))
    for name, body in UNSIGNABLE.items():
        body = b"data: " + body + b"\n\n" if operation == "stream" else body
        agent.override = always(Answer(pieces(body), "text/event-stream" if operation == "stream" else "text/json"))
        async with caller.request(operation, message=message()) as response:
            assert (response.status, await response.read()) == (200, body), name


async def test_a_reply_that_readers_would_decode_differently_is_not_signed(start, agent):
    body = encode("task", DONE, "1.0-jsonrpc").replace(b'"c"', '"é"'.encode())
    agent.override = always(Answer(body, "application/json; charset=iso-8859-1"))
    async with (await start()).request("send", message=message()) as response:
        assert await response.read() == body


@both_ways
@pytest.mark.parametrize("compressed", [False, True])
async def test_only_the_receipt_is_added(start, agent, operation, compressed):
    body = encode("task", DONE, "1.0-jsonrpc").replace(b'"c"', b'"c" , "n":[1.10,12345678901234567890123,"\\u00e9"]')
    body, media = (b"id: 7\ndata: " + body + b"\n\n", "text/event-stream") if operation == "stream" else (body, "a/b")
    headers = {"X-Own": "kept"} | ({"Content-Encoding": "gzip"} if compressed else {})
    agent.override = always(Answer(gzip.compress(body) if compressed else body, media, 201, headers))
    async with (await start()).request(operation, message=message()) as response:
        before, _, rest = (await response.text()).partition('"metadata":')
    metadata, end = json.JSONDecoder().raw_decode(rest)
    assert (response.status, response.headers["X-Own"], list(metadata)) == (201, "kept", [SLOT])
    assert (before + rest[end + 1 :]).encode() == body


async def test_a_file_of_many_megabytes_is_signed(start, agent, verifier):
    async def script(turn):
        turn.chunk("x" * 3_000_000)
        turn.status("COMPLETED")

    caller, agent.script = await start(), script
    last = await caller.call("stream", message=message("y" * 3_000_000))
    task = await caller.call("get", id=last["taskId"])
    assert receipt_of(task) == receipt_of(last) and await verifier.verify_task(task)


async def test_a_long_stream_retains_no_more_than_a_short_one(start, agent):
    async def retained_after(events):
        for _ in range(events):
            turn.chunk(text, append=True)
            await next_event(stream)
        return tracemalloc.get_traced_memory()[0]

    agent.script, text = lambda turn: asyncio.sleep(0), "x" * 20_000
    async with (await start()).request("stream", message=message()) as stream:
        turn = agent.turn((await next_event(stream))["id"])
        turn.chunk(text)
        await next_event(stream)
        tracemalloc.start()
        try:
            short, long = await retained_after(10), await retained_after(200)
        finally:
            tracemalloc.stop()
        turn.status("COMPLETED")
        assert receipt_of(await next_event(stream))
    assert long - short < 200 * len(text) / 10


async def test_the_card_and_the_did_document_are_served(start, session, identity):
    caller = await start()
    async with session.get(f"{caller.url}/.well-known/agent-card.json") as response:
        card = await response.json()
    assert card["capabilities"]["extensions"] == [{"uri": EXT_URI, "required": False, "params": {"issuer": DID}}]
    assert card["name"] == CARD["name"] and response.headers["ETag"] != '"agent"'
    async with session.get(f"{caller.url}/.well-known/did.json") as response:
        assert await response.json() == identity.document


@both_ways
@pytest.mark.parametrize("name", ["A2A-Extensions", "X-A2A-Extensions"])
async def test_the_extension_header_is_echoed_when_asked_for(start, operation, name):
    caller = await start()
    for asked, echoed in (("urn:other", None), (f"urn:other, {EXT_URI}", EXT_URI)):
        caller.headers[name] = asked
        async with caller.request(operation, message=message()) as response:
            assert response.headers.get(name) == echoed


async def test_a_message_with_a_twin_for_another_dialect_is_never_named_in_a_receipt(start, agent):
    caller = await start("1.0-rest")
    task = await caller.call("send", message=message(), request={"content": [{"text": "another"}]})
    assert task["status"]["state"] == "TASK_STATE_COMPLETED" and not receipt_of(task)


@pytest.mark.parametrize("outside", [False, True])
async def test_a_resent_message_gets_the_first_receipt_and_a_key_service_signs_once(start, agent, outside):
    local, signatures = LocalSigner(Ed25519PrivateKey.generate()), []

    class Service:
        alg, public_key = local.alg, local.public_key

        async def sign(self, text):
            signatures.append(text)
            return await local.sign(text)

    agent.override = always(Answer(encode("task", DONE, "1.0-jsonrpc")))
    caller = await start(identity=Identity(DID, Service() if outside else local))
    first, second = [receipt_of(await caller.call("send", message=message())) for _ in range(2)]
    assert first and first == second and len(signatures) == outside


def test_the_likely_slips_in_the_one_line_are_named(identity):
    with pytest.raises(ConfigError, match="takes an Identity"):
        Interceptor("identity")
    with pytest.raises(ConfigError, match="takes an Interceptor"):
        receipts_middleware(identity)
