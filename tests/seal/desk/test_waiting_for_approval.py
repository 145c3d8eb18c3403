"""`call --wait-for-approval` and `demo --approval`. test_setting_up.py has the former's usual course."""

import asyncio
import json
import os
import re
import signal
import subprocess
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from support import COMMAND, free_port, hear_ctrl_c, serve
from yarl import URL

from a2a_receipts.cli.call_approval import approving_seals, collect, parked_by
from a2a_receipts.cli.call_card import CallFailed
from a2a_receipts.evidence.exchange import Reply
from a2a_receipts.seal.gate.refusals import BLOCKED
from a2a_receipts.wire.dialects import REST_03, REST_1, RPC_03, RPC_1
from a2a_receipts.wire.refusals import error_reply

SHOWN, DIALLED = "https://desk.example/actions/1", "https://desk.example/collect/2"


def refusal(dialect=RPC_1, **links):
    reply = error_reply(SimpleNamespace(dialect=dialect, rpc_id=1), BLOCKED, "Blocked", **links)
    return Reply(reply.status, "application/json", reply.body)


@pytest.mark.parametrize("dialect", [RPC_1, RPC_03, REST_1, REST_03])
def test_the_links_are_found_in_every_dialect(dialect):
    assert parked_by(refusal(dialect, approval_url=SHOWN, collect_url=DIALLED)) == (URL(SHOWN), URL(DIALLED))


@pytest.mark.parametrize(
    "reply",
    [
        refusal(),
        refusal(approval_url=SHOWN, collect_url="https://elsewhere.example/collect/2"),
        refusal(approval_url="http://desk.example/1", collect_url="http://desk.example/2"),
        refusal(approval_url=SHOWN, collect_url=7),
        *(Reply(403, "text/html", body) for body in (b"<html>", b"[]", b'{"error": "no"}', b'{"error": {"data": 1}}')),
    ],
)
def test_other_errors_are_not_waited_on(reply):
    assert parked_by(reply) is None


async def test_a_desk_that_fails_for_a_moment_is_waited_for_but_an_absent_one_is_not():
    statuses = [200, 503]

    async def reply(_):
        return web.json_response({"state": "approved", "seals": [{"seal": "s"}]}, status=statuses.pop())

    desk = web.Application()
    desk.router.add_get("/", reply)
    async with serve(desk) as url, aiohttp.ClientSession() as session:
        assert approving_seals(await collect(session, URL(url))) == [{"seal": "s"}]
        with pytest.raises(CallFailed, match="no longer has"):
            await collect(session, URL(url) / "gone")
        with pytest.raises(CallFailed, match="cannot be reached"):
            await collect(session, URL(f"http://127.0.0.1:{free_port()}"))


def test_a_refusal_gives_its_reason_and_no_seals():
    with pytest.raises(CallFailed, match=r"a person refused .* Their reason: Wrong order"):
        approving_seals({"state": "refused", "reason": "Wrong order", "seals": [{"seal": "s"}]})


@pytest.mark.parametrize("at_a_terminal", [True, False])
async def test_the_demo_shows_the_receipt_and_stays_up_only_at_a_terminal(at_a_terminal, tmp_path, monkeypatch):
    pytest.importorskip("webauthn")
    from support.desks import Person

    monkeypatch.setenv("TMPDIR", str(tmp_path))
    ours, its = pytest.importorskip("pty").openpty() if at_a_terminal else os.pipe()
    demo = await asyncio.create_subprocess_exec(
        *COMMAND,
        *("demo", "--approval"),
        stdin=its if at_a_terminal else subprocess.DEVNULL,
        stdout=its,
        stderr=subprocess.PIPE,
        preexec_fn=hear_ctrl_c,
    )
    output = asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(output)
    reading, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, os.fdopen(ours, "rb"))
    try:
        async with asyncio.timeout(60), aiohttp.ClientSession() as http:
            invitation, link = re.findall(r"^ +(http\S+)", (await output.readuntil(b"Waiting")).decode(), re.M)
            origin, _, secret = invitation.partition("/enrol#")
            person = Person(SimpleNamespace(http=http, url=origin, origin=origin), None, secret)
            assert await person.enrol() == {}
            await person.decide({"id": link.rpartition("/")[2]})
            told = (await output.readuntil(b"Refunds made: 1")).decode()
            receipt = json.loads(re.search(r"^   \{.*^   \}", told, re.M | re.S)[0])
            assert "a2a.seal" in [claim["type"] for claim in receipt["claims"]]
            if at_a_terminal:
                await output.readuntil(b"Ctrl-C")
                while not [run for row in await person.rows("history") for run in row["runs"] if run["has_receipt"]]:
                    await asyncio.sleep(0.1)
                assert [row["outcome"] for row in await person.rows("history")] == ["ran"]
                demo.send_signal(signal.SIGINT)
            assert (await demo.stderr.read(), await demo.wait()) == (b"", 0)
    finally:
        reading.close()
        os.close(its)
        if demo.returncode is None:
            demo.kill()
            await demo.wait()
    assert not list(tmp_path.glob("a2a-receipts-*"))
