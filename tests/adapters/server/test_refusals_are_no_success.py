"""Whoever is not known to speak JSON-RPC takes HTTP 200 to mean that the application got the request."""

import json

import aiohttp
import pytest
from support.calls import send
from support.scripted_agent import SLOT, Answer, ScriptedAgent
from support.shells import SHELLS, serve_behind

from a2a_receipts import Interceptor, Policy

pytestmark = pytest.mark.parametrize("shell", SHELLS)
CODINGS = ("br", "zstd", "snappy", "aws-chunked", "gzip, br")


async def post_each(shell, identity, mode, requests, paths=None):
    """For each path, body and headers: the status, the reply, and the bodies that the application got."""

    async def stored(_):
        return Answer(b"{}")

    agent, results = ScriptedAgent(), []
    agent.override = stored
    interceptor = Interceptor(identity, mode=mode, policy=Policy(trusted_issuers=[identity.did]))
    async with serve_behind(shell, interceptor, agent, paths) as url:
        for path, body, headers in requests:
            async with aiohttp.request("POST", url + path, data=body, headers=headers) as response:
                results.append((response.status, await response.read(), [seen[3] for seen in agent.seen]))
            agent.seen.clear()
    return results


@pytest.mark.parametrize("paths", [None, ["/rpc"]])
@pytest.mark.parametrize("mode", ["observe", "refuse", "require"])
@pytest.mark.parametrize("repeats", [4, 2400])
async def test_a_body_in_an_unknown_coding_arrives_whole_or_gets_an_http_error(shell, identity, mode, paths, repeats):
    body = bytes(range(256)) * repeats
    requests = [(path, body, {"Content-Encoding": each}) for path in ("/upload", "/rpc") for each in CODINGS]
    results = await post_each(shell, identity, mode, requests, paths)
    for (path, _, headers), (status, _, arrived) in zip(requests, results, strict=True):
        undone_by_aiohttp = shell == "aiohttp" and headers["Content-Encoding"] in ("br", "zstd")
        if undone_by_aiohttp:
            assert status >= 400 and not arrived
        elif mode == "observe" or (paths and path == "/upload"):
            assert (status, arrived) == (200, [body])
        else:
            assert (status, arrived) == (400, [])


async def test_only_a_json_rpc_call_with_an_id_is_refused_with_200(shell, identity):
    call = send()
    cases = [
        (json.dumps(call), 200, -32008),
        (json.dumps(call | {"Params": {}}), 200, -32600),
        (json.dumps({name: each for name, each in call.items() if name != "id"}), 400, -32008),
        ('{"id": 1, "params": {"message": "of another API"}}', 400, -32008),
        (json.dumps([call]), 400, -32600),
        ('{"a": 1, "a": 2}', 400, -32600),
        ('{"a": 1e999}', 400, -32600),
        ("[" * 200 + "]" * 200, 400, -32600),
        (json.dumps(call)[:-1], 400, -32700),
        ('{"a": NaN}', 400, -32700),
        ('[{"a": 1, "a": 1}', 400, -32700),
        (b'{"a": "\xff"}', 400, -32700),
    ]
    results = await post_each(shell, identity, "require", [("/rpc", body, {}) for body, *_ in cases])
    for (body, status, code), (got, text, arrived) in zip(cases, results, strict=True):
        reply = json.loads(text)
        assert (got, reply["error"]["code"], arrived) == (status, code, []), body
        assert reply["id"] == (1 if status == 200 else None)


async def test_broken_json_with_a_receipt_is_a_parse_error(shell, identity):
    body = json.dumps(send(metadata={SLOT: {}})) + ","
    [(status, text, arrived)] = await post_each(shell, identity, "refuse", [("/rpc", body, {})])
    assert (status, json.loads(text)["error"]["code"], arrived) == (400, -32700, [])
