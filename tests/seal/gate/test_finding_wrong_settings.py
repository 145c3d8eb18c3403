"""A wrong path costs no Seal, and the operator is told what to change. The agent is the official SDK's."""

import json
import re
import socket

import pytest
from aiohttp import web
from support import callers, cli_async, listening_socket, serve
from support.scripted_agent import Answer
from support.sealing import REFUND
from support.shells import aiohttp_app, serve_asgi

from a2a_receipts.base.errors import ConfigError
from a2a_receipts.seal import Blocked, Gate
from a2a_receipts.verify.trust import Trust


async def sdk_agent(scene, listener=None):
    listener = listener or listening_socket()
    app = callers.speller_app(listener.getsockname()[1])
    scene.upstream = await scene.stack.enter_async_context(serve_asgi(app, listener))


async def is_unspent(scene, seal):
    async def perform(_):
        return True

    return await scene.gate.run(REFUND, [seal], perform)


@pytest.mark.parametrize("path", ["/", "/a2a", "/rpc/"])
async def test_the_gate_does_not_start_and_names_the_cards_path(scene, path):
    await sdk_agent(scene)
    with pytest.raises(ConfigError, match=f'which is "{path}"; going by its card, set rpc_path = "/rpc"'):
        await scene.start(paths=f'rpc_path = "{path}"')


@pytest.mark.parametrize("more", [[], ["--workers", "2"]])
async def test_the_command_says_so_without_a_traceback(scene, more):
    await sdk_agent(scene)
    options = "--identity", scene.folder / "identity", "--gate", scene.settings(paths=""), "--listen", "127.0.0.1:0"
    options += "--ledger", scene.folder / "ledger.db"
    done = await cli_async("proxy", "--upstream", scene.upstream, *options, *more, timeout=40)
    assert done.returncode == 2 and 'set rpc_path = "/rpc"' in done.stderr.replace("\\", "")


async def test_right_paths_pass_in_silence(scene, caplog):
    await sdk_agent(scene)
    await scene.start()
    assert "agent_path_wrong" not in caplog.text


async def test_one_wrong_path_of_two_is_logged_and_spends_nothing(scene, caplog):
    await sdk_agent(scene)
    await scene.start(paths='rpc_path = "/rpc"\nrest_path = "/a2a/rest"')
    assert re.search("agent_path_wrong .*rest_path", caplog.text)
    seal = await scene.approve()
    call = {"message": {"messageId": "m", "parts": [{"data": REFUND}], "metadata": {"human-seal/v0.1": [seal]}}}
    assert await scene.post("/a2a/rest/message:send", call) == "AGENT_PATH_WRONG"
    assert await is_unspent(scene, seal)


async def test_an_agent_that_comes_up_later_is_checked_before_the_first_seal(scene, caplog):
    with listening_socket() as reserved:
        address = reserved.getsockname()
    scene.upstream = f"http://127.0.0.1:{address[1]}"
    await scene.start()
    seal = await scene.approve()
    assert await scene.attempt(seal) == "AGENT_UNAVAILABLE"

    async def card(_):
        return web.json_response({"url": f"{scene.upstream}/a2a"})

    app = web.Application()
    app.router.add_get("/.well-known/agent-card.json", card)
    async with serve(app, listener=socket.create_server(address)):
        assert await scene.attempt(seal) == "AGENT_PATH_WRONG"
        assert "/a2a" not in await scene.response.text() and 'set rpc_path = \\"/a2a\\"' in caplog.text
    async with serve(aiohttp_app(scene.agent), listener=socket.create_server(address)):
        assert await scene.attempt(seal) == await scene.attempt(await scene.approve()) == "ALLOWED"
    methods = [json.loads(body)["method"] for *_, body in scene.agent.seen]
    assert methods == ["GetTask", "SendMessage", "SendMessage"]


async def test_an_agent_that_wants_a_login_is_checked_with_the_first_callers(scene):
    async def lost_behind_a_login(_):
        return Answer(b"{}", status=404 if "authorization" in scene.agent.seen[-1][2] else 401)

    scene.agent.override = lost_behind_a_login
    await scene.start()
    assert await scene.attempt(headers={"Authorization": "Bearer a"}) == "NO_SEAL" and scene.agent.seen == []
    seal = await scene.approve()
    assert await scene.attempt(seal, headers={"Authorization": "Bearer a"}) == "AGENT_PATH_WRONG"
    scene.agent.override, scene.agent.token = None, "Bearer a"
    assert await scene.attempt(seal, headers={"Authorization": "Bearer a"}) == "ALLOWED"


async def test_an_agent_that_will_not_tell_still_gets_its_actions(scene):
    async def sends_only(body):
        return None if b"SendMessage" in body else Answer(b"{}", status=403)

    scene.agent.override = sends_only
    await scene.start()
    assert await scene.attempt(await scene.approve()) == "ALLOWED"


async def test_an_unresolvable_issuer_is_explained_in_the_log_alone(scene, caplog):
    did = f"did:web:localhost%3A{scene.services.rpartition(':')[2]}"
    await scene.start(more=f'[[issuers]]\ndid = "{did}"\nrevocations = "{scene.services}/list"')
    assert await scene.attempt(await scene.approve(changed={"issuer": did})) == "KEY_UNRESOLVABLE"
    assert re.search('action_blocked code="KEY_UNRESOLVABLE" cause=.*not an allowed host.*--allow-host', caplog.text)
    assert not re.search("localhost|allow", await scene.response.text())


async def test_a_private_ca_is_explained(scene, tmp_path, tls):
    async with serve(web.Application(), tls=tls.server_context()) as url:
        did = f"did:web:localhost%3A{url.rpartition(':')[2]}"
        settings = scene.settings(more=f'[[issuers]]\ndid = "{did}"\nrevocations = "{url}/list"')
        verifier = Trust(allow_hosts=["localhost"]).verifier()
        async with Gate(settings, tmp_path / "ledger.db", verifier=verifier) as gate:
            with pytest.raises(Blocked, match=r"KEY_UNRESOLVABLE.*certificate was refused.*--ca-file"):
                await gate.run(REFUND, [await scene.approve(changed={"issuer": did})], None)


async def test_a_version_that_the_agent_lacks_spends_nothing(scene):
    async def only_version_1(_):
        if (path := scene.agent.seen[-1][1]).startswith("/.well-known"):
            return Answer(b'{"url": "http://agent.example/", "preferredTransport": "HTTP+JSON"}')
        return Answer(b"{}", status=404) if path.startswith("/v1/") else None

    scene.agent.override = only_version_1
    await scene.start()
    seal = await scene.approve()
    assert await scene.attempt(seal, dialect="0.3-rest") == "AGENT_PATH_WRONG"
    assert await scene.attempt(seal, dialect="1.0-rest") == "ALLOWED"


@pytest.mark.parametrize("card_path", ["/rpc", "/public/rpc"])
@pytest.mark.parametrize("status", [302, 307, 404])
async def test_an_agent_that_turns_strangers_away_without_a_401_still_starts(scene, status, card_path):
    async def members_only(_):
        _, path, headers, _ = scene.agent.seen[-1]
        if path.startswith("/.well-known"):
            return Answer(json.dumps({"url": f"https://agent.example{card_path}"}).encode())
        return None if "authorization" in headers else Answer(b"", status=status, headers={"Location": "/login"})

    scene.agent.override = members_only
    await scene.start(paths='rpc_path = "/rpc"')
    assert await scene.attempt(await scene.approve(), headers={"Authorization": "Bearer a"}) == "ALLOWED"


async def test_an_agent_that_answers_a_plain_404_for_any_task_still_gets_its_actions(scene):
    async def keeps_no_tasks(body):
        if scene.agent.seen[-1][0] != "POST":
            return Answer(b"", status=405)
        return None if b"SendMessage" in body else Answer(b"Not found", status=404)

    scene.agent.override = keeps_no_tasks
    await scene.start(paths='rpc_path = "/rpc"')
    assert await scene.attempt(await scene.approve()) == "ALLOWED"


async def test_a_missing_desk_token_is_named_as_the_desks(scene):
    with pytest.raises(ConfigError, match=r"desk\.token_env names holds no token.*_FILE"):
        await scene.start(more=f'[desk]\nurl = "{scene.services}"\ntoken_env = "UNSET"')
