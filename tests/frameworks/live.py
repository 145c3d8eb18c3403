"""The examples, run on the real frameworks. Only `make test-frameworks` collects this file."""

import asyncio
import json
import subprocess
from contextlib import ExitStack
from functools import cache
from types import SimpleNamespace

import pytest
from framework_calls import EVERYWHERE, FORGED, HONEST, MODES, SETUPS, converse, strict_client
from framework_processes import HERE, example, isolated, python_of
from support import DID, free_port
from support.outbound import forger, outbound_process
from support.processes import running

from a2a_receipts import Identity, ReceiptRefused, Verifier

WITH_A_CLIENT = [name for name in SETUPS if name not in ("crewai", "pydantic_ai-1.0")]
# While it streams, Microsoft's client drops interim statuses, where its own server puts the answer by default.
SHOWS_NO_STREAM = "microsoft"


@pytest.fixture(scope="module")
def agents(tmp_path_factory):
    """Gives a set-up's running example, which is started on first use."""
    folder = tmp_path_factory.mktemp("frameworks")
    identity = Identity.create(folder / "identity", DID)
    verifier = Verifier(did_documents={DID: identity.document})

    with ExitStack() as stack:

        @cache
        def start(name):
            setup, port = SETUPS[name], free_port()
            command = [python_of(setup.framework), *example(setup, port)]
            server = stack.enter_context(running(command, port, **isolated(folder)))
            return SimpleNamespace(url=server.url, setup=setup, verifier=verifier, folder=folder)

        yield start


@pytest.fixture(scope="module")
def through_its_client(agents):
    @cache
    def ask(name):
        agent = agents(name)
        framework = agent.setup.framework
        command = [python_of(framework), HERE / "ask.py", framework, agent.url, "identity/did.json"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, **isolated(agent.folder))
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    return ask


async def call(agent, mode, forge=()):
    verdicts = []
    async with strict_client(agent.verifier, DID, verdicts, forge) as http:
        responses = await converse(http, agent.url, agent.setup.dialect, mode)
    return responses[-1].text, verdicts


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", SETUPS)
async def test_the_answer_is_accepted(agents, name, mode):
    text, verdicts = await call(agents(name), mode)
    assert HONEST in text and [each.accepted for each in verdicts if each.kind != "progress"] == [True]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", SETUPS)
async def test_an_edit_to_any_copy_of_the_answer_is_refused(agents, name, mode):
    text, _ = await call(agents(name), mode)
    for places in [EVERYWHERE, *([place] for place in range(text.count(HONEST)))]:
        with pytest.raises(ReceiptRefused, match="MISMATCH"):
            await call(agents(name), mode, forge=places)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", WITH_A_CLIENT)
def test_its_own_client_shows_an_accepted_answer(through_its_client, name, mode):
    seen = through_its_client(name)[mode]["honest"]
    assert set(seen["accepted"]) == {True} and seen["error"] is None, seen
    assert (HONEST in seen["shown"]) == ((name, mode) != (SHOWS_NO_STREAM, "streaming"))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", WITH_A_CLIENT)
def test_its_own_client_shows_nothing_of_a_forged_answer_that_is_held(through_its_client, name, mode):
    seen = through_its_client(name)[mode]["forged"]
    assert seen["shown"] == "" and seen["accepted"][-1] is False and "MISMATCH" in seen["error"], seen


@pytest.mark.parametrize("name", [name for name in WITH_A_CLIENT if name != SHOWS_NO_STREAM])
def test_without_hold_stream_the_refusal_comes_after_the_forged_text(through_its_client, name):
    seen = through_its_client(name)["streaming"]["forged, not held"]
    assert seen["accepted"] == [False] and "MISMATCH" in seen["error"], seen
    assert (FORGED in seen["shown"]) == (name != "agno")  # Agno streams Messages, which are always held


@pytest.mark.parametrize("mode", MODES)
async def test_the_claim_of_a_fasta2a_tool_reaches_the_receipt_of_each_task_once(agents, mode):
    for _, (*_, verdict) in await asyncio.gather(*(call(agents("pydantic_ai"), mode) for _ in range(3))):
        assert [claim["type"] for claim in verdict.receipt["claims"]].count("invoice.checked") == 1


async def test_crewai_delegates_through_the_outbound_proxy(agents):
    agent = agents("crewai")
    async with forger(agent.url, HONEST, FORGED) as forging:
        words = [f"honest={agent.url}", f"forged={forging}", f"--issuer=honest={DID}", f"--issuer=forged={DID}"]
        with outbound_process(*words, "--did-documents", agent.folder / "identity") as proxy:
            command = [python_of("crewai"), HERE / "delegate.py", f"{proxy.url}/honest", f"{proxy.url}/forged"]
            options = {"capture_output": True, "text": True, "timeout": 180, **isolated(agent.folder)}
            done = await asyncio.to_thread(subprocess.run, command, **options)
            accepted = [each["kind"] for each in proxy.events("reply_accepted")]
    assert done.returncode == 0, done.stderr
    honest, forged = json.loads((agent.folder / "delegated.json").read_text())
    assert accepted.count("task") >= len(honest) == len(forged) == 2
    for seen in honest:
        assert HONEST in seen["result"], seen
    for seen in forged:
        assert FORGED not in str(seen) and HONEST not in str(seen) and "MISMATCH" in str(seen), seen
