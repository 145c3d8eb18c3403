"""The command, with the official JS client as its caller and an agent on the official JS SDK."""

import asyncio
import json
import subprocess

import pytest
from support import DID, calls, cli_async, listening_socket
from support.callers import signing_agent, speller_app
from support.intermediary import SLOT, intermediary
from support.outbound import forger, outbound_process
from support.processes import js_agent, node, proxy_process

from a2a_receipts import Identity, Verifier
from a2a_receipts.cli import main


async def ask_in_js(url):
    command = [*node("ask.mjs"), url, "Alice"]
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


async def test_the_official_js_client_honest_and_tampered(signer_folder, tmp_path):
    with js_agent() as agent, proxy_process(agent.url, signer_folder) as signing:
        async with forger(signing.url, "Alice", "Mallory") as forging:
            words = [f"honest={signing.url}", f"forged={forging}", f"--issuer=honest={DID}", f"--issuer=forged={DID}"]
            with outbound_process(*words, "--did-documents", signer_folder, "--keep", tmp_path) as proxy:
                honest, forged = [await ask_in_js(f"{proxy.url}/{name}/") for name in ("honest", "forged")]
                accepted = [each["kind"] for each in proxy.events("reply_accepted")]
    assert len(honest) == len(forged) == 8  # four dialects, blocking and streaming
    for seen in honest:
        assert seen["error"] is None and "Alice" in str(seen["shown"]) and SLOT in str(seen["shown"][-1]), seen
        assert seen["offered"]["url"].startswith(f"{proxy.url}/honest")
    for seen in forged:
        assert seen["shown"] == [] and "was not accepted (OUTCOME_MISMATCH)" in seen["error"], seen
    assert (accepted.count("task"), accepted.count("card")) == (8, 2)
    answers, refused = (sorted(tmp_path.rglob(f"*{kind}*.json")) for kind in ("answer", "refused"))
    assert len(answers) == len(refused) == 8
    trust = ["--did-documents", str(signer_folder), "--trust-issuer", DID]
    assert (await cli_async("verify", *answers, *trust)).returncode == 0


async def test_the_outbound_command_with_a_did_web(tls, tmp_path, http):
    """Nothing is pinned: the key comes from the agent's host. It also signs and acknowledges, and ends cleanly."""
    listener = listening_socket()
    signer = Identity.create(tmp_path / "agent", f"did:web:localhost%3A{listener.getsockname()[1]}")
    caller = Identity.create(tmp_path / "caller", "did:web:caller.example")
    options = {"verifier": Verifier(did_documents={caller.did: caller.document}), "trusted_callers": [caller.did]}
    more = ["--ca-file", tls.ca_file, "--allow-host", "localhost", "--identity", "caller", "--acknowledge"]
    with signing_agent(speller_app, signer, ledger=tmp_path / "agent.db", **options) as url:
        async with intermediary(url, listener=listener, tls=tls.server_context()) as front:
            with outbound_process(front.url, "--keep", "evidence", *more, cwd=tmp_path) as proxy:
                card = await (await http.get(f"{proxy.url}/.well-known/agent-card.json")).json()
                endpoint = card["supportedInterfaces"][0]["url"]
                assert endpoint == f"{proxy.url}/rpc"
                response = await http.post(endpoint, json=calls.send(), headers={"A2A-Version": "1.0"})
                receipt = (await response.json())["result"]["task"]["metadata"][SLOT]
                proxy.process.terminate()
                assert proxy.process.wait(30) == 0 and "not_acknowledged" not in proxy.output
    assert caller.did in str([each for each in receipt["claims"] if each["type"] == "a2a.caller"])
    (kept,) = (tmp_path / "evidence").rglob("*answer*.json")
    assert json.loads(kept.read_text())["acknowledgements"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("agent.example", "a URL must be like"),
        ("https://user:secret@agent.example", "no user or query"),
        ("https://a.example https://b.example", "a different name each"),
        ("a=https://a.example https://b.example", "each needs a name"),
        ("a=https://a.example b=https://b.example --issuer did:web:a.example", "each issuer needs the name"),
        ("https://a.example --issuer nobody", "DID"),
        ("https://a.example --listen 0.0.0.0:8081", "--public-url"),
        ("https://a.example --tsa https://tsa.example", "--keep"),
        ("https://a.example --acknowledge", "--identity"),
    ],
)
def test_wrong_usage_is_explained(words, said, capsys):
    assert main(["outbound", *words.split()]) == 2
    complaint = capsys.readouterr().err
    assert said in complaint and "secret" not in complaint
