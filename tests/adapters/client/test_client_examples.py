"""The client examples run, and each task cites the receipts of its own calls alone."""

import asyncio
import runpy
import subprocess
import sys
import uuid

from a2a import types as t
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from multiformats import multibase
from support import ROOT, doc_example
from support.callers import signing_agent, speller_app

from a2a_receipts import Identity, Interceptor
from a2a_receipts.format.claims import UPSTREAM, claims_of
from a2a_receipts.signing.signer import LocalSigner

EXAMPLES = ROOT / "examples"


def run(example, *args):
    return subprocess.run([sys.executable, EXAMPLES / example, *args], capture_output=True, text=True)


def cited(receipt):
    return [claim["evidence_sha256"] for claim in claims_of(receipt, UPSTREAM)]


def test_three_agents_print_their_verified_tree():
    done = run("three_agents.py")
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert "planner(writer(researcher(tides)))" in done.stdout
    rows = [line for line in done.stdout.splitlines() if "did:web:" in line]
    columns = [
        row.index(f"did:web:{name}") for row, name in zip(rows, ("planner", "writer", "researcher"), strict=True)
    ]
    assert columns[0] < columns[1] < columns[2]


async def test_concurrent_tasks_cite_only_their_own_upstream(tmp_path):
    example, verdicts, texts = runpy.run_path(str(EXAMPLES / "three_agents.py")), [], {}

    async def remember_text(request, handler):
        response = await handler(request)
        task = (await response.json())["result"]["task"]
        texts[task["id"]] = task["artifacts"][0]["parts"][0]["text"]
        return response

    make = example["receipts_client_middleware"]

    def observed(*args, **options):
        checks = make(*args, **options)
        return lambda request, handler: remember_text(request, lambda request: checks(request, handler))

    example["ask"].__globals__["receipts_client_middleware"] = observed
    async with example["three_agents"](tmp_path, verdicts.append) as planner:
        for batch in "ab":  # the second reuses the connections of the first
            await asyncio.gather(*(example["ask"](planner, f"{batch}{number}") for number in range(15)))
    text_of = {each.receipt["content_id"]: texts[each.receipt["task_id"]] for each in verdicts}
    assert len(text_of) == 90
    for verdict in verdicts:
        name, _, inner = text_of[verdict.receipt["content_id"]].removesuffix(")").partition("(")
        assert [text_of[each] for each in cited(verdict.receipt)] == ([] if name == "researcher" else [inner])


async def test_a_receipt_is_cited_by_the_task_that_made_the_call_and_only_if_accepted(connect, between, identity):
    caller, interceptor = connect(enforce=False), Interceptor(identity)
    calling, reading = interceptor.task("calling"), interceptor.task("reading")
    between.tamper(None, lambda reply: reply.parts[0].update(text="forged"))
    for _ in range(2):
        opened = caller.open(**caller.request("stream", caller.message("a")))
        with calling:
            chunks = await opened.__aenter__()
        with reading:
            assert [chunk async for chunk in chunks]
        await opened.__aexit__(None, None, None)
    genuine, forged = caller.verdicts
    assert genuine and not forged
    assert (cited({"claims": calling._claims.gathered}), reading._claims.gathered) == (
        [genuine.receipt["content_id"]],
        [],
    )


def test_the_smallest_use_of_each_client():
    signer = LocalSigner(Ed25519PrivateKey.generate())
    key = multibase.encode(b"\xed\x01" + signer.public_key, "base58btc")
    identity = Identity(f"did:key:{key}", signer, key_id=key)
    with signing_agent(speller_app, identity, public_url="https://agent.example") as url:
        pinned, unpinned = run("clients.py", url + "/rpc", identity.did), run("clients.py", url + "/rpc")
    assert (pinned.returncode, pinned.stdout.count("VALID, accepted"), pinned.stdout.count("hello")) == (0, 2, 2)
    assert unpinned.returncode == 1 and "The reply was refused: VALID, not accepted (UNEXP" in unpinned.stderr


async def test_the_official_client_as_documented(tmp_path, capsys):
    identity = Identity.create(tmp_path / "identity", "did:key")
    card = t.AgentCard(name="Speller", capabilities=t.AgentCapabilities(streaming=True))
    message = t.Message(message_id=str(uuid.uuid4()), role=t.Role.ROLE_USER, parts=[t.Part(text="a")])
    with signing_agent(speller_app, identity, public_url="https://agent.example") as url:
        card.supported_interfaces.add(url=url + "/rpc", protocol_binding="JSONRPC", protocol_version="1.0")
        names = {"card": card, "issuer": identity.did}
        exec(doc_example("test_the_official_client_as_documented"), names)
        async with names["client"] as client:
            assert len([event async for event in client.send_message(t.SendMessageRequest(message=message))]) == 4
    assert capsys.readouterr().out.startswith(f"VALID, accepted (KEY_RESOLVED: {identity.did}")
