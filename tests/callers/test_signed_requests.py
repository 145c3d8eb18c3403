import asyncio
import copy
import io
import json
import time
from unittest.mock import patch

import pytest
from support import DID, listening_socket
from support.callers import DIALECTS, Caller
from support.calls import send
from support.scripted_agent import SLOT, Answer, ScriptedAgent
from support.shells import asgi_app, evidence, serve_asgi, serve_proxy

from a2a_receipts import Identity, Interceptor, Limits, Policy, ReceiptsError, Verifier, current_task
from a2a_receipts.adapters.asgi import ReceiptsMiddleware
from a2a_receipts.base.errors import ConfigError
from a2a_receipts.wire.splice import set_signature

CALLER_SLOT = SLOT + "/caller"
NOT_CITED = "that the agent accepted your signature: its receipt does not cite it"


def signature_in(request):
    return request.get("params", request)["metadata"][CALLER_SLOT]


def cited(receipt):
    return [(each["detail"], each["evidence_sha256"]) for each in receipt["claims"] if each["type"] == "a2a.caller"]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("operation", ["send", "stream"])
async def test_the_agent_learns_and_cites_its_caller(scene, shell, library, dialect, operation, alice):
    await scene.start(shell, trusted_callers=[alice.did])
    caller = scene.connect(library, dialect, strict=True)
    await caller.send("grüße", operation)
    (verdict,), signature = caller.verdicts, signature_in(json.loads(scene.agent.seen[0][3]))
    assert verdict and NOT_CITED not in verdict.not_checked and scene.callers == [alice.did]
    assert cited(verdict.receipt) == [(alice.did, signature["content_id"])]
    (asks,) = signature["claims"]
    (request,) = [each for each in verdict.receipt["claims"] if each["type"] == "a2a.request"]
    assert asks == request | {"type": "a2a.asks", "detail": DID}


async def test_each_turn_is_cited_with_its_own_caller(scene, alice, bob):
    async def pause_once(turn):
        turn.status("COMPLETED" if len(scene.callers) > 1 else "INPUT_REQUIRED")

    await scene.start()
    scene.script, first, second = pause_once, scene.connect(strict=True), scene.connect(identity=bob)
    await second.send("yes", taskId=await first.begin("pay?"))
    assert [did for did, _ in cited(first.verdicts[0].receipt)] == [alice.did]
    assert [did for did, _ in cited(second.verdicts[0].receipt)] == scene.callers == [alice.did, bob.did]


@pytest.mark.parametrize("second", ["alice", "bob", None])
async def test_code_that_outlives_its_turn_does_not_take_a_later_sender_for_the_first(scene, request, alice, second):
    async def pause_once(turn):
        contexts.append(current_task())
        turn.status("COMPLETED" if len(contexts) > 1 else "INPUT_REQUIRED")

    await scene.start()
    scene.script, contexts, identity = pause_once, [], second and request.getfixturevalue(second)
    task_id = await scene.connect().begin("pay?")
    assert contexts[0].caller == alice.did
    await scene.connect(identity=identity).send("yes", taskId=task_id)
    assert [each.caller for each in contexts] == [alice.did if second == "alice" else None, second and identity.did]


@pytest.mark.parametrize(
    "change",
    [
        {"parts": [{"text": "pay 900"}]},
        {"messageId": "another"},
        {"contextId": "another"},
        {"taskId": "another"},
        {"referenceTaskIds": ["another"]},
    ],
    ids=lambda change: next(iter(change)),
)
async def test_a_copied_signature_opens_no_other_request(scene, shell, change):
    await scene.start(shell)
    request = await scene.overheard()
    request["params"]["message"] |= change
    assert await scene.post(request) == "REQUEST_MISMATCH" and len(scene.agent.seen) == 1


async def test_a_copied_signature_opens_no_other_tenant_or_agent(scene, shell, bob):
    await scene.start(shell)
    request = await scene.overheard()
    assert await scene.post(request["params"], "/acme/message:send") == "REQUEST_MISMATCH"
    assert await scene.post(request | {"params": request["params"] | {"tenant": "acme"}}) == "REQUEST_MISMATCH"
    await scene.start(shell, identity=bob)
    assert await scene.post(request) == "AGENT_MISMATCH" and len(scene.agent.seen) == 1
    assert f"This agent is {bob.did}" in scene.reply["error"]["message"]


async def test_a_signature_is_no_other_kind_of_receipt(scene, alice):
    await scene.start()
    signature = signature_in(await scene.overheard())
    (task,) = scene.agent.tasks.values()
    verifier = Verifier(did_documents=scene.documents)
    assert not await verifier.verify_task(task | {"id": signature["task_id"], "metadata": {SLOT: signature}})
    with pytest.raises(ConfigError), scene.interceptor.task("t") as context:
        await context.cite(await verifier.verify(signature))
    await scene.start(mode="require", policy=Policy(trusted_issuers=[alice.did]))
    assert await scene.post(send(metadata={SLOT: signature})) == "WRONG_KIND"
    request = send()
    request["params"]["metadata"] = {CALLER_SLOT: await alice.issue("t", [])}
    assert await scene.post(request) == "WRONG_KIND"


async def test_an_upstream_receipt_goes_beside_the_signature(scene, library, alice, bob):
    await scene.start(mode="require", policy=Policy(trusted_issuers=[bob.did]), trusted_callers=[alice.did])
    caller, upstream = scene.connect(library), await bob.issue("t", [])
    (task,) = await caller.call("send", **caller.message("hi"), metadata={SLOT: upstream})
    assert evidence(task, "a2a.upstream") == [upstream["content_id"]] and len(evidence(task, "a2a.caller")) == 1
    assert (await caller.send("no upstream receipt"))[0]["error"]["code"] == -32008


async def test_only_trusted_callers_reach_an_agent_that_lists_them(scene, shell, alice, bob):
    await scene.start(shell)
    by_bob = await scene.overheard(identity=bob)
    await scene.start(shell, trusted_callers=[alice.did])
    assert await scene.post(by_bob) == "UNTRUSTED_ISSUER"
    assert await scene.post(send()) == await scene.post(send(method="SomethingNew")) == "NO_RECEIPT"
    assert await scene.post(send(method="tasks/send")) == "NO_RECEIPT"
    assert await scene.post(send()["params"], "/a-route-that-we-do-not-know") == "NO_RECEIPT"
    assert await scene.post([send()]) == "INVALID_REQUEST"
    assert len(scene.agent.seen) == 1
    (task_id,) = scene.agent.tasks
    assert await scene.post(send() | {"method": "GetTask", "params": {"id": task_id}}) == "SERVED"


async def test_a_signature_on_a_call_without_a_message_names_nobody(scene):
    await scene.start("proxy")
    request = await scene.overheard()
    request["params"]["id"], request["method"] = *scene.agent.tasks, "CancelTask"
    assert await scene.post(request) == "SERVED" and "a2a-receipts-caller" not in scene.agent.seen[-1][2]


@pytest.mark.parametrize("cause", ["unresolvable", "untrusted"])
async def test_a_signer_whom_the_agent_does_not_know_is_served_as_nobody(scene, cause, alice, bob):
    if cause == "unresolvable":
        del scene.documents[alice.did]
    await scene.start(policy=Policy(trusted_issuers=[bob.did]) if cause == "untrusted" else None)
    caller = scene.connect()
    await caller.send("hi")
    (verdict,) = caller.verdicts
    assert verdict and NOT_CITED in verdict.not_checked and cited(verdict.receipt) == [] and scene.callers == [None]


async def test_a_trusted_caller_whose_key_cannot_be_had_may_retry(scene, alice):
    await scene.start()
    request = await scene.overheard()
    del scene.documents[alice.did]
    await scene.start(trusted_callers=[alice.did])
    assert await scene.post(request) == "DID_UNRESOLVABLE" and scene.reply["error"]["code"] == -31090


async def test_forgeries_are_refused_and_only_observed_in_that_mode(scene, alice, tmp_path):
    await scene.start()
    genuine = await scene.overheard()
    await scene.connect(identity=Identity.create(tmp_path / "thief", alice.did)).send("hi")
    assert scene.callers == [alice.did]
    for mode, outcomes in (("refuse", ["CONTENT_ID_MISMATCH", *["MALFORMED"] * 4]), ("observe", ["SERVED"] * 5)):
        await scene.start(mode=mode)
        request, found = copy.deepcopy(genuine), []
        for junk in (signature_in(genuine) | {"issuer": "did:web:bob.example"}, "text", 0, [], {}):
            request["params"]["metadata"][CALLER_SLOT] = junk
            found.append(await scene.post(request))
        assert found == outcomes
    assert scene.callers == [alice.did, *[None] * 5]


@pytest.mark.parametrize(("age", "outcome"), [(50, "SERVED"), (70, "NOT_FRESH"), (-400, "NOT_FRESH")])
async def test_a_replay_passes_only_while_the_signature_is_fresh(scene, age, outcome):
    await scene.start(limits=Limits(signature_seconds=60))
    request = await scene.overheard()
    with patch("a2a_receipts.verify.policy.time", time=lambda: time.time() + age):
        assert await scene.post(request) == outcome


async def test_with_single_use_a_replay_fails_and_the_callers_own_retry_passes(scene, library, alice, ledger_location):
    await scene.start(trusted_callers=[alice.did], single_use=True, ledger=ledger_location)
    caller = scene.connect(library)
    params = caller.message("hi")
    for _ in range(2):
        await caller.call("send", **params)
    request = json.loads(scene.agent.seen[-1][3])
    await scene.start(trusted_callers=[alice.did], single_use=True, ledger=ledger_location)  # another replica
    assert await scene.post(request) == await scene.post(request["params"], "/message:stream") == "ALREADY_USED"
    assert scene.callers == [alice.did] * 2


async def test_a_refused_copy_does_not_use_up_the_signature(scene, alice, tmp_path):
    await scene.start()
    request = await scene.overheard()
    await scene.start(trusted_callers=[alice.did], single_use=True, ledger=tmp_path / "ledger.db")
    assert await scene.post(request["params"], "/acme/message:send") == "REQUEST_MISMATCH"
    assert sorted(await asyncio.gather(*(scene.post(request) for _ in range(3)))) == ["ALREADY_USED"] * 2 + ["SERVED"]


@pytest.mark.parametrize("name", ["A2A-Receipts-Caller", "a2a_receipts_caller", "A2A.Receipts.Caller"])
async def test_no_caller_can_set_the_proxys_header(scene, alice, name):
    await scene.start("proxy")
    signed, forged = await scene.overheard(), {name: "did:web:bob.example"}
    await scene.post(send(), headers=forged)
    await scene.post(signed, headers=forged)
    await scene.post(signed, headers={"Connection": name})
    await scene.http.get(f"{scene.url}/anything", headers=forged)
    told = [[value for key, value in headers.items() if "caller" in key] for _, _, headers, _ in scene.agent.seen]
    assert told == [[alice.did], [], [alice.did], [alice.did], []]


async def test_an_agent_with_its_own_middleware_serves_what_was_signed_for_its_proxy(scene, identity, alice, bob):
    verifier = Verifier(did_documents=scene.documents)
    inner = ReceiptsMiddleware(asgi_app(ScriptedAgent()), Interceptor(bob, verifier=verifier))
    async with (
        serve_asgi(inner) as upstream,
        serve_proxy(Interceptor(identity, verifier=verifier), upstream) as scene.url,
    ):
        (task,) = await scene.connect().send("hi")
    assert len(evidence(task, "a2a.caller")) == len(evidence(task, "a2a.upstream")) == 1


@pytest.mark.parametrize("folder", ["", "/team"])
async def test_without_a_pin_the_agent_is_the_one_at_the_address_dialled(scene, library, alice, tmp_path, folder):
    listener, agent = listening_socket(), ScriptedAgent()
    host = f"localhost%3A{listener.getsockname()[1]}"
    own = Identity.create(tmp_path / "own", f"did:web:{host}{folder.replace('/', ':')}")
    verifier = Verifier(did_documents=scene.documents | {own.did: own.document})
    bare = asgi_app(agent)

    async def mounted(scope, receive, send):
        await bare(scope | {"path": scope["path"].removeprefix(folder)}, receive, send)

    app = ReceiptsMiddleware(mounted, Interceptor(own, verifier=verifier, trusted_callers=[alice.did]))
    async with serve_asgi(app, listener) as url:
        caller = Caller(library, url.replace("127.0.0.1", "localhost") + folder, verifier=verifier, identity=alice)
        scene.stack.push_async_callback(caller.close)
        await caller.send("one")
        asked = len(agent.seen)
        await caller.send("two")
    assert [len(cited(each.receipt)) for each in caller.verdicts] == [1, 1] and len(agent.seen) == asked + 1


async def test_a_card_cannot_have_the_request_signed_for_another_host(scene, alice):
    await scene.start(mode="observe")  # its card names did:web:agent.example
    await scene.connect(issuer=None, enforce=False).send("hi")
    (asks,) = signature_in(json.loads(scene.agent.seen[-1][3]))["claims"]
    assert asks["detail"] == "did:web:" + scene.url.removeprefix("http://").replace(":", "%3A")


@pytest.mark.parametrize("form", ["chunks", "file", "compressed", "moved slash"])
async def test_a_body_is_signed_however_it_is_given(scene, library, alice, form):
    async def chunks():
        yield body[:9]
        yield body[9:]

    async def redirect_once(_):
        scene.agent.override = None
        return Answer(b"", status=307, headers={"Location": "/rpc"})

    await scene.start("aiohttp")
    body, caller, options = json.dumps(send()).encode(), scene.connect(library), {}
    if form == "compressed" and library == "aiohttp":
        options["compress"] = "gzip"
    if form == "moved slash":
        scene.agent.override = redirect_once
    given = chunks() if form == "chunks" else io.BytesIO(body) if (form, library) == ("file", "aiohttp") else body
    await caller.fetch("POST", "/rpc/" if form == "moved slash" else "/rpc", given, **options)
    assert scene.callers == [alice.did] and len(cited(caller.verdicts[0].receipt)) == 1


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ('{"message":{"n":1e0}}', '{"metadata":{S},"message":{"n":1e0}}'),
        ('\ufeff {\r\n "metadata" : null, "message":{}}', ' {\r\n "metadata" : {S}, "message":{}}'),
        ('{"message":{"metadata":{}},"metadata":{"é":9007199254740993}}', None),
        ('{"metad\\u0061ta":{"signed-receipts\\/v1/caller":0,"a":[1]}}', '{"metad\\u0061ta":{S,"a":[1]}}'),
        ('{"metadata":{},"metadata":{}}', '{"metadata":{S}}'),
    ],
)
def test_signing_changes_nothing_else(given, expected):
    expected = expected or given.replace('{"é"', '{S,"é"')
    assert set_signature(given.encode(), False, b"{}").decode() == expected.replace("S", f'"{CALLER_SLOT}":{{}}')


async def test_what_cannot_be_signed_is_not_sent(scene, library, alice, tmp_path):
    await scene.start()
    caller = scene.connect(library)
    with pytest.raises(ReceiptsError, match="cannot be signed"):
        await caller.call("send", **caller.message("hi"), metadata="text")
    (tmp_path / "alice/identity.json").unlink()
    with pytest.raises(ReceiptsError):
        await caller.send("hi")
    assert scene.agent.seen == []


@pytest.mark.parametrize(
    "options",
    [{"trusted_callers": DID}, {"trusted_callers": ["alice"]}, {"trusted_callers": [DID], "mode": "observe"}],
)
def test_settings_that_could_not_work_are_refused(identity, options):
    with pytest.raises(ConfigError):
        Interceptor(identity, **options)
    with pytest.raises(ConfigError):
        Interceptor(None, trusted_callers=[DID])
