"""Each framework's recorded traffic, replayed behind the proxy to a strict client. record.py makes the captures."""

import json
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from framework_calls import HONEST, MODES, SETUPS, strict_client
from framework_processes import HERE
from support import serve
from support.shells import serve_proxy

from a2a_receipts import Interceptor, ReceiptRefused

CAPTURES = {name: json.loads((HERE / "captures" / f"{name}.json").read_text()) for name in SETUPS}
CALLS = [(name, mode) for name in SETUPS for mode in MODES]
PLACES = [(name, mode, n) for name, mode in CALLS for n in range(str(CAPTURES[name][mode][-1]).count(HONEST))]


@asynccontextmanager
async def proxy_before(exchanges, identity):
    waiting = list(exchanges)

    async def agent(request):
        exchange = waiting.pop(0)
        assert (request.path, await request.json()) == (exchange["path"], exchange["request"])
        response = web.StreamResponse(headers={"Content-Type": exchange["content_type"]})
        await response.prepare(request)
        for line in exchange["reply"]:
            await response.write(line.encode())
        return response

    app = web.Application()
    app.router.add_post("/{path:.*}", agent)
    async with serve(app) as upstream, serve_proxy(Interceptor(identity), upstream) as url:
        yield url


@pytest.fixture
def replay(identity, verifier):
    async def replay(name, mode, forge=()):
        exchanges, headers, verdicts = CAPTURES[name][mode], SETUPS[name].dialect.headers, []
        async with (
            proxy_before(exchanges, identity) as url,
            strict_client(verifier, identity.did, verdicts, forge) as http,
        ):
            for exchange in exchanges:
                response = await http.post(url + exchange["path"], json=exchange["request"], headers=headers)
        return response.text, verdicts

    return replay


@pytest.mark.parametrize(("name", "mode"), CALLS)
async def test_the_answer_is_accepted(replay, name, mode):
    text, verdicts = await replay(name, mode)
    assert HONEST in text and [each.accepted for each in verdicts if each.kind != "progress"] == [True]


@pytest.mark.parametrize(("name", "mode", "place"), PLACES)
async def test_an_edit_to_any_one_copy_of_the_answer_is_refused(replay, name, mode, place):
    with pytest.raises(ReceiptRefused, match="MISMATCH"):
        await replay(name, mode, forge=[place])
