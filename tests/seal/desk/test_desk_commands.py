import asyncio
import json
import shlex
import sys
import urllib.request

import pytest
from support import COMMAND, free_port
from support.command_line import run
from support.processes import running

from a2a_receipts import Identity


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


async def desk(*words):
    return await asyncio.to_thread(run, "desk", *words)


async def test_the_commands_act_on_a_running_desk(office):
    from support.desks import Person

    invited = await desk("invite", "--tenant", "acme", "--authority", 2, "--label", "On call")
    assert invited.out.startswith(f"{office.origin}/enrol#")
    (listed,) = (await desk("list", "approvers", "--json")).lines
    person = Person(office, listed["reference"], invited.out.strip().partition("#")[2])
    await person.enrol()
    for option in ("seal", "approver"):
        await person.decide(parked := await office.ask())
        seals = await office.seals(parked)
        newest = (await desk("list", "seals", "--json")).lines[-1]
        assert newest["seal_id"].isalnum()  # so never taken for an option
        assert (await desk("revoke", f"--{option}", newest.get(option, newest["seal_id"]))).code == 0
        assert await office.scene.attempt(*seals) == "REVOKED"
    seal, _ = (await desk("list", "seals", "--json")).lines
    assert (seal["revoked_for"], seal["run"]) == ("seal", None) and seal["revoked_at"] >= seal["decided_at"]
    assert (await desk("list", "approvers")).out == f"{person.reference}  acme  2  revoked  On call\n"
    await person.call("me", {"Cookie": None, "X-API-Key": "a stranger's"})
    alerts = (await desk("list", "alerts", "--json")).lines
    assert [(each["kind"], each["source"]) for each in alerts if not each["tenant"]] == [("token_refused", "127.0.0.1")]
    token = (await desk("token", "--tenant", "acme", "--audience", "payments")).out.strip()
    assert (await office.ask())["desk"] == "DESK_UNAVAILABLE" and "approval_url" in await office.park(1, "a", token)


def test_the_desk_runs_as_a_process(tmp_path):
    pytest.importorskip("webauthn")
    identity, port = Identity.create("desk-identity", "did:web:desk.example"), free_port()
    (tmp_path / "desk.toml").write_bytes(f'\ufeffversion = 1\r\n\r\n  listen = "127.0.0.1:{port}"\r\n'.encode())
    with running([*COMMAND, "desk"], port) as server:
        with urllib.request.urlopen(f"{server.url}/.well-known/did.json") as reply:
            assert json.load(reply) == identity.document
        server.process.terminate()
        assert server.process.wait() == 0 and server.events("desk_started")[0]["url"] == f"http://localhost:{port}"
    assert (tmp_path / "desk.db").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["--listen", "0.0.0.0:8090"], "--public-url"),
        (["--public-url", "http://desk.example"], "passkeys need"),
        (["--public-url", "https://192.0.2.1"], "passkeys need"),
        (["--public-url", "https://desk.example/desk"], "no path"),
        (["invite", "--tenant", "acme", "--authority", "0"], "from 1"),
        (["invite", "--tenant", "", "--authority", "1"], "the tenant must"),
        (["revoke", "--seal", "x"], "there is no desk"),
        (["--config", "missing.toml", "list", "gates"], "missing.toml"),
    ],
)
def test_mistakes_are_explained(words, problem):
    done = run("desk", *words)
    assert done.code == 2 and problem in done.err


def test_another_file_is_left_alone(tmp_path):
    (tmp_path / "desk.db").write_text("notes " * 100)
    done = run("desk", "list", "gates")
    assert done.code == 2 and "not a database" in done.err and (tmp_path / "desk.db").read_text() == "notes " * 100


@pytest.mark.parametrize("words", [["desk"], ["demo", "--approval"]])
def test_without_the_extra_it_says_what_to_install(words, monkeypatch, caplog):
    caplog.set_level("WARNING", "a2a_receipts")  # so that the level that the demo sets is undone
    monkeypatch.setitem(sys.modules, "webauthn", None)
    done = run(*words)
    assert done.code == 2 and '"a2a-receipts[desk]"' in done.err


def invite(tenant, *more):
    done = run("desk", "invite", "--tenant", tenant, "--authority", 1, *more)
    assert done.code == 0 and done.out.startswith("http://localhost:8090/enrol#") and done.out.count("\n") == 1
    return done.err


def token(tenant, audience):
    done = run("desk", "token", "--tenant", tenant, "--audience", audience)
    assert done.code == 0 and done.out.startswith("gate_") and done.out.count("\n") == 1
    return done.err


def test_a_first_tenant_gets_no_warning():
    assert "Warning" not in invite("acme") + invite("acme") + token("acme", "payments") + invite("acme")


def test_a_mistyped_tenant_is_told_the_known_ones_and_how_to_withdraw():
    store = ["--store", "the desk.db"]
    for tenant in ("acme", "globex"):
        run("desk", "token", "--tenant", tenant, "--audience", "payments", *store)
    for _ in range(2):  # a mistake does not become right by repetition
        told = invite("ACEM", *store)
        assert 'Did you mean "acme"? The desk\'s other tenants: acme, globex.' in told
    assert run(*shlex.split(told.partition("a2a-receipts ")[2])).code == 0
    assert sorted(each["state"] for each in run("desk", "list", "approvers", "--json", *store).lines) == [
        "invited",
        "revoked",
    ]
    assert "Did you mean" not in (told := invite("initech", *store)) and "acme, globex" in told


def test_a_token_for_a_mistyped_gate_does_not_claim_to_end_the_old_one():
    token("acme", "payments")
    assert "no longer works" in token("acme", "payments")
    for told, meant in ((token("acme", "paymnets"), "payments"), (token("acm", "payments"), "acme")):
        assert f'Did you mean "{meant}"?' in told and "replaces no earlier token" in told


async def test_only_a_sign_on_approvers_passkey_is_replaced(office):
    from support.desks import Person

    lost = await office.person()
    refused = await desk("replace-passkey", "--approver", lost.reference)
    assert refused.code == 2 and "single sign-on" in refused.err
    assert (await desk("replace-passkey", "--approver", "nobody")).code == 2
    by_sign_on = "UPDATE approvers SET issuer = 'https://id.example', subject = 'lead'"
    await office.desk.run(lambda database: database.execute(by_sign_on).rowcount)
    link = (await desk("replace-passkey", "--approver", lost.reference)).out.strip()
    assert await lost.with_passkey("sign-in") == "UNKNOWN_PASSKEY"
    assert await Person(office, lost.reference, link.removeprefix(f"{office.origin}/enrol#")).enrol() == {}
