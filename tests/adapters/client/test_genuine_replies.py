"""Both clients accept what the agent really sent, from the issuer that they expect."""

import asyncio
import base64
import gzip
import uuid

import aiohttp
import pytest
from a2a_receipts.resolvers.web import WebResolver
from support import DID, listening_socket
from support.callers import codes, signing_agent, speller_app
from support.intermediary import SLOT, intermediary

from a2a_receipts import Identity, Limits, Verifier
from a2a_receipts.base.errors import ConfigError
from a2a_receipts.format.receipt import EXT_URI

CARD = "/.well-known/agent-card.json"
ANY_REQUEST = "which request the task answers"
GAPS = "that the stream left out no artifact, nor the start of one"


def only_verdict(caller):
    (verdict,) = caller.verdicts
    caller.verdicts.clear()
    assert verdict.accepted
    return verdict


async def test_a_reply_is_accepted_and_so_is_the_task_read_again(caller, between, operation):
    events = await caller.send("a-b-c d", operation)
    verdict = only_verdict(caller)
    assert (verdict.issuer, verdict.receipt) == (DID, events[-1]["metadata"][SLOT])
    assert ANY_REQUEST not in verdict.not_checked
    (request,) = between.requests
    assert request.headers["X-A2A-Extensions" if caller.legacy else "A2A-Extensions"] == EXT_URI
    await caller.call("get", id=events[0]["id"])
    assert only_verdict(caller).receipt == verdict.receipt


async def test_three_turns(caller, operation):
    task_id = await caller.begin("a-b pause", operation)
    await caller.send("c-d pause", "stream", taskId=task_id)
    assert caller.verdicts == []
    await caller.send("e-f", "stream", taskId=task_id)
    assert GAPS not in only_verdict(caller).not_checked


async def test_a_turn_in_a_task_that_another_client_began(caller, connect):
    task_id = await connect(caller.dialect).begin("a pause")
    await caller.send("b", "stream", taskId=task_id)
    assert GAPS in only_verdict(caller).not_checked


async def test_polling(caller):
    await caller.poll(await caller.begin("a-b", wait=False), "completed")
    assert ANY_REQUEST not in only_verdict(caller).not_checked


async def test_chunks_arrive_while_the_task_runs_and_a_subscriber_sees_it_cancelled(caller, connect):
    task_id, other = await caller.begin("early hang", wait=False), connect(caller.dialect)
    async with caller.open(**caller.request("subscribe", {"id": task_id})) as chunks:
        seen = b""
        while b'"early"' not in seen:
            seen += await anext(chunks)
        assert caller.verdicts == []
        await other.call("cancel", id=task_id)
        assert SLOT.encode() in b"".join([chunk async for chunk in chunks])
    assert only_verdict(caller).receipt == only_verdict(other).receipt


@pytest.mark.parametrize("dialect", ["1.0-jsonrpc", "1.0-rest"])
async def test_lists(caller):
    full, bare = str(uuid.uuid4()), str(uuid.uuid4())
    for text, context in (("a", full), ("nothing", full), ("nothing", bare)):
        await caller.send(text, contextId=context)
    for context, asked, verdicts in ((full, True, 2), (full, False, 0), (bare, True, 1)):
        caller.verdicts.clear()
        await caller.call("list", contextId=context, includeArtifacts=asked)
        assert [each.accepted for each in caller.verdicts] == [True] * verdicts


async def test_errors_reach_the_caller(caller, operation):
    for request in (
        caller.request("get", {"id": "nobody"}),
        caller.request(operation, caller.message("a", taskId="nobody")),
    ):
        assert b"not found" in (await caller.fetch(**request)).lower()
    assert caller.verdicts == []


async def test_an_event_of_two_mebibytes(connect, operation, trust, signer, refused):
    caller, text = connect(), "x" * 2**21
    await caller.send(text, operation)
    assert only_verdict(caller) and text.encode() in caller.received
    limits = Limits(body_bytes=2**12, event_bytes=2**12)
    strict = connect(verifier=Verifier(did_documents={DID: signer.document}, limits=limits))
    assert "larger than" in (await refused(strict, strict.send("x" * 2**12, operation), "MALFORMED")).detail


async def test_compression_and_unusual_headers(connect, between, operation):
    def compress(reply):
        reply.raw = gzip.compress(reply.encode())
        reply.headers |= {"Content-Encoding": "gzip", "X-Place": "Zürich"}

    caller = connect()
    between.tamper(compress)
    assert (await caller.send("wörld", operation))[-1]["metadata"][SLOT] == only_verdict(caller).receipt
    assert caller.headers["X-Place"] == "Zürich"


async def test_a_redirect_that_only_drops_a_slash_is_followed_and_checked(connect, between, refused):
    def redirect(reply):
        reply.status, reply.headers["Location"], reply.raw = 307, between.url + "/rpc", b""

    caller = connect()
    request = caller.request("send", caller.message("a")) | {"path": "/rpc/"}
    between.edit_request = lambda body: b"{}"
    between.tamper(redirect)
    await caller.fetch(**request)
    assert only_verdict(caller) and [each.path for each in between.requests] == ["/rpc/", "/rpc"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
async def test_the_whole_task_is_fetched_with_the_callers_credentials(connect, between, library, dialect):
    auth = aiohttp.BasicAuth("me", "secret") if library == "aiohttp" else ("me", "secret")
    caller = connect(dialect, http={"auth": auth, "headers": {"X-Key": "k"}, "cookies": {"session": "s"}})
    await caller.send("b", "stream", taskId=await caller.begin("a pause"))
    assert only_verdict(caller) and len(between.requests) == 3
    sent = [between.requests[-1].headers.getall(name) for name in ("Authorization", "X-Key", "Cookie")]
    assert sent == [["Basic " + base64.b64encode(b"me:secret").decode()], ["k"], ["session=s"]]


async def test_a_partial_view_is_refused_when_the_fetch_fails(caller, between, agent, refused):
    for status in (401, 307):

        def fail(reply, status=status):
            reply.status, reply.headers["Location"], reply.raw = status, agent + between.requests[-1].path, b"no"

        task_id = await caller.begin("a pause")
        between.tamper(None, fail)
        await refused(caller, caller.send("b", "stream", taskId=task_id), "PARTIAL_VIEW")


async def test_on_verdict_may_be_a_coroutine(connect):
    verdicts = asyncio.Queue()
    await connect(on_verdict=verdicts.put).send("a")
    assert verdicts.get_nowait().accepted


async def test_a_did_web_on_the_origin_dialled_needs_no_pin(connect, tls, tmp_path, refused):
    listener = listening_socket()
    identity = Identity.create(tmp_path / "web", f"did:web:localhost%3A{listener.getsockname()[1]}")
    verifier = Verifier([WebResolver(allow_hosts=["localhost"], ca_file=tls.ca_file)])
    options = {"verifier": verifier, "issuer": None, "tls": tls.client_context()}
    with signing_agent(speller_app, identity) as agent:
        async with (
            intermediary(agent, listener=listener, tls=tls.server_context()) as own,
            intermediary(agent, tls=tls.server_context()) as other,
        ):
            caller = connect(url=own.url, **options)
            await caller.send("b", "stream", taskId=await caller.begin("a pause"))
            assert only_verdict(caller).issuer == identity.did
            elsewhere = connect(url=other.url, **options)
            assert codes(await refused(elsewhere, elsewhere.send("a"), "UNEXPECTED_ISSUER")) == {"UNEXPECTED_ISSUER"}


async def test_pins_by_origin(connect, between, agent, refused):
    pins = {between.url + "/rpc": DID}
    pinned, unpinned = connect(issuer=pins), connect(url=agent, issuer=pins)
    await pinned.send("a")
    assert only_verdict(pinned)
    await refused(unpinned, unpinned.send("a"), "UNEXPECTED_ISSUER")


async def test_an_unresolvable_key_is_neither_accepted_nor_invalid(connect, refused):
    caller = connect(verifier=Verifier(did_documents={}))
    assert (await refused(caller, caller.send("a"), "DID_UNRESOLVABLE")).result == "UNVERIFIABLE_KEY"


async def test_wrong_arguments(connect):
    two = {"https://agent.example/a": DID, "https://agent.example:443/a/": "did:web:other.example"}
    for options in (
        {"issuer": "agent.example"},
        {"issuer": {"agent.example": DID}},
        {"issuer": two},
        {"verifier": DID},
    ):
        with pytest.raises(ConfigError):
            connect(**options)


async def test_cards(connect, between, refused):
    def move(card):
        card.last["supportedInterfaces"][0]["url"] = "https://elsewhere.example"

    careless, caller = connect(), connect(verify_cards=True)
    between.tamper(move)
    assert b"elsewhere" in await careless.fetch("GET", CARD)
    await caller.fetch("GET", CARD)
    assert only_verdict(caller).issuer == DID
    for edit, code in ((move, "BAD_SIGNATURE"), (lambda card: card.last.pop("signatures"), "NO_RECEIPT")):
        between.tamper(edit)
        await refused(caller, caller.fetch("GET", CARD), code)
