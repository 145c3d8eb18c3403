import pytest
from aiohttp import web
from support import listening_socket, serve
from support.callers import Caller
from support.calls import reply, send, task

from a2a_receipts import Identity, Interceptor, ReceiptRefused, Verifier
from a2a_receipts.adapters.aiohttp import receipts_middleware


@pytest.fixture
async def ask(library, tmp_path):
    """Posts to a path of a host where team-b signs every answer, and gives the verdict."""

    async def answer(request):
        return web.json_response(reply(task=task(task_id=(await request.json())["params"]["message"]["messageId"])))

    listener = listening_socket()
    identity = Identity.create(tmp_path / "b", f"did:web:127.0.0.1%3A{listener.getsockname()[1]}:team-b")
    app = web.Application(middlewares=[receipts_middleware(Interceptor(identity))])
    app.router.add_post("/{path:.*}", answer)

    async def ask(path, *, pinned=False, **options):
        verifier = Verifier(did_documents={identity.did: identity.document})
        caller = Caller(library, url, verifier=verifier, issuer=identity.did if pinned else None, **options)
        try:
            await caller.fetch("POST", path, json=send())
        finally:
            await caller.close()
        return caller.verdicts[0]

    async with serve(app, listener=listener) as url:
        yield ask


def notes(verdict):
    return [each for each in verdict.not_checked if "another path" in each]


@pytest.mark.parametrize("path", ["/team-a/rpc", "/team-b2/rpc", "/rpc", "/team-b/%2e%2e;/team-a/rpc"])
async def test_another_path_is_named_or_refused(ask, path):
    verdict = await ask(path)
    assert verdict.accepted and notes(verdict)
    with pytest.raises(ReceiptRefused, match=r'UNEXPECTED_ISSUER.*pin it with issuer="did:web:.*:team-b"'):
        await ask(path, strict=True)
    assert not notes(await ask(path, strict=True, pinned=True))


@pytest.mark.parametrize("path", ["/team-b", "/team-b/rpc"])
async def test_the_dids_own_path_is_accepted(ask, path):
    verdict = await ask(path, strict=True)
    assert verdict.accepted and not notes(verdict)
