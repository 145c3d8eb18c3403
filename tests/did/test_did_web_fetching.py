"""did:web against real TLS servers on loopback, well-behaved and not."""

import asyncio
import gzip
import json
import socket
import zlib

import pytest
from a2a_receipts.resolvers.web import WebResolver
from aiohttp import web
from support import free_port
from support.did_host import did_host, raw_server, receipt_of

from a2a_receipts import Identity, Limits, Policy, Verifier
from a2a_receipts.base.errors import ConfigError
from a2a_receipts.cli.throwaway_tls import throwaway_tls

GZIP = {"Content-Encoding": "gzip"}


@pytest.fixture
async def host(tmp_path, tls):
    async with did_host(tmp_path / "issuer", tls) as host:
        yield host


def assert_unverifiable(verdict, cause):
    assert (verdict.result, verdict.reason, verdict.accepted) == ("UNVERIFIABLE_KEY", "DID_UNRESOLVABLE", False)
    assert cause in verdict.detail


async def verdict_at(tmp_path, authority, limits=None, **settings):
    identity = Identity.create(tmp_path / "stranger", f"did:web:{authority}")
    verifier = Verifier([WebResolver(limits=limits, **settings)], limits=limits)
    return await verifier.verify(await receipt_of(identity))


async def hold(reader, writer):
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    ("path", "requested"),
    [("", "/.well-known/did.json"), (":user:alice", "/user/alice/did.json"), (":a%20b:c%3Fd", "/a%20b/c%3Fd/did.json")],
)
async def test_the_document_comes_from_the_url_that_the_method_gives(tmp_path, tls, path, requested):
    async with did_host(tmp_path / "issuer", tls, path) as host:
        verdict = await host.verifier().verify(await host.receipt())
    assert verdict.accepted
    assert host.paths == [requested]
    assert verdict.key_source == "did:web"
    assert verdict.to_json()["key_fetched_at"].endswith("Z")


@pytest.mark.parametrize(
    ("pack", "headers"),
    [(gzip.compress, GZIP), (zlib.compress, {"Content-Encoding": "deflate"}), (lambda b: b"\xef\xbb\xbf" + b, {})],
)
async def test_compression_and_a_byte_order_mark_are_read(host, pack, headers):
    async def answer(request):
        return web.Response(body=pack(host.served), headers=headers)

    host.behaviour = answer
    assert await host.verifier().verify(await host.receipt())


BAD_ANSWERS = {
    "html": (lambda doc: {"text": "\n<!doctype html><p>Sign in", "content_type": "text/html"}, "HTML, not JSON"),
    "missing": (lambda doc: {"body": doc, "status": 404}, "HTTP 404"),
    "error": (lambda doc: {"body": doc, "status": 500}, "HTTP 500"),
    "partial": (lambda doc: {"body": doc, "status": 206}, "HTTP 206"),
    "redirect": (lambda doc: {"body": doc, "status": 302, "headers": {"Location": "/moved"}}, "redirect"),
    "empty": (lambda doc: {"body": b""}, "not JSON"),
    "list": (lambda doc: {"body": b"[" + doc + b"]"}, "not a JSON object"),
    "another id": (lambda doc: {"text": json.dumps(json.loads(doc) | {"id": "did:web:other"})}, "not this DID"),
    "two ids": (lambda doc: {"body": b'{"id": "x",' + doc[1:]}, "duplicate"),
    "deep": (lambda doc: {"body": b"[" * 100_000}, "nested deeper"),
    "oversized": (lambda doc: {"body": doc + b" " * Limits.document_bytes}, "larger than"),
    "bomb": (lambda doc: {"body": gzip.compress(doc + b" " * 30_000_000), "headers": GZIP}, "larger than"),
    "cut gzip": (lambda doc: {"body": gzip.compress(doc)[:-4], "headers": GZIP}, "cut short"),
    "false gzip": (lambda doc: {"body": doc, "headers": GZIP}, "corrupt"),
    "brotli": (lambda doc: {"body": doc, "headers": {"Content-Encoding": "br"}}, "Content-Encoding"),
}


@pytest.mark.parametrize(("response", "cause"), BAD_ANSWERS.values(), ids=BAD_ANSWERS)
async def test_a_bad_answer_is_unverifiable_and_says_why(host, response, cause):
    async def answer(request):
        return web.Response(**response(host.served))

    host.behaviour = answer
    assert_unverifiable(await host.verifier().verify(await host.receipt()), cause)
    assert len(host.paths) == 1


async def test_an_endless_body_that_inflates_to_nothing_ends_by_size(host):
    async def answer(request):
        response = web.StreamResponse(headers=GZIP)
        await response.prepare(request)
        await response.write(gzip.compress(host.served))
        while True:
            await response.write(gzip.compress(b"") * 1000)
            await asyncio.sleep(0)

    host.behaviour = answer
    assert_unverifiable(await host.verifier(fetch_seconds=60).verify(await host.receipt()), "larger than")


def dripping(start):
    async def drip(reader, writer):
        writer.write(start)
        while True:
            writer.write(b" ")
            await writer.drain()
            await asyncio.sleep(0.02)

    return drip


@pytest.mark.parametrize(
    ("handle", "encrypted"),
    [
        (hold, False),
        (hold, True),
        (dripping(b"HTTP/1.1 200 OK\r\nX-Slow: a"), True),
        (dripping(b"HTTP/1.1 200 OK\r\nContent-Length: 100000\r\n\r\n"), True),
    ],
    ids=["silent before the handshake", "silent after it", "dripping headers", "dripping body"],
)
async def test_one_deadline_covers_the_whole_fetch(tmp_path, tls, handle, encrypted):
    async with raw_server(handle, tls.server_context() if encrypted else None) as (port, _):
        settings = {"allow_hosts": ["localhost"], "ca_file": tls.ca_file}
        verdict = await verdict_at(tmp_path, f"localhost%3A{port}", Limits(fetch_seconds=0.3), **settings)
    assert_unverifiable(verdict, "within 0.3 seconds")


@pytest.mark.parametrize(
    ("answer", "encrypted", "cause"),
    [
        (b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}", False, "TLS handshake"),
        (b"SSH-2.0-OpenSSH\r\n\r\n", True, "was not HTTP"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{}", True, "broke off"),
    ],
)
async def test_only_whole_https_answers_count(tmp_path, tls, answer, encrypted, cause):
    async def handle(reader, writer):
        await reader.read(4096)
        writer.write(answer)
        await writer.drain()

    async with raw_server(handle, tls.server_context() if encrypted else None) as (port, _):
        verdict = await verdict_at(tmp_path, f"localhost%3A{port}", allow_hosts=["localhost"], ca_file=tls.ca_file)
    assert_unverifiable(verdict, cause)


async def test_a_closed_port(tmp_path):
    assert_unverifiable(await verdict_at(tmp_path, f"localhost%3A{free_port()}", allow_hosts=["localhost"]), "refused")


async def test_a_certificate_for_another_name(tmp_path):
    async with did_host(tmp_path / "issuer", throwaway_tls(tmp_path, "other.example")) as host:
        assert_unverifiable(await host.verifier().verify(await host.receipt()), "Hostname mismatch")
    assert host.paths == []


async def test_a_certificate_from_an_unknown_ca(host):
    verifier = Verifier([WebResolver(allow_hosts=["localhost"])])
    assert_unverifiable(await verifier.verify(await host.receipt()), "certificate was refused")


@pytest.mark.parametrize(
    ("name", "allowed", "cause"),
    [
        ("localhost", [], "loopback, private or link-local"),
        ("LOCALHOST", ["localhost:1"], "loopback, private or link-local"),
        ("127.0.0.1", ["localhost"], "not an IP address"),
        ("127.1", [], "not an IP address"),
        ("2130706433", [], "not an IP address"),
        ("0x7f000001", [], "not an IP address"),
    ],
)
async def test_no_connection_reaches_loopback_unless_allowed(tmp_path, name, allowed, cause):
    async with raw_server(hold) as (port, connections):
        assert_unverifiable(await verdict_at(tmp_path, f"{name}%3A{port}", allow_hosts=allowed), cause)
        await asyncio.sleep(0.02)
        assert connections == []


async def test_the_default_verifier_has_the_guard(host):
    assert_unverifiable(await Verifier().verify(await host.receipt()), "not an allowed host")
    assert host.paths == []


async def test_the_name_is_looked_up_once_so_the_address_checked_is_the_one_dialled(host, monkeypatch):
    looked_up, real = [], socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda name, *rest: looked_up.append(name) or real(name, *rest))
    assert await host.verifier().verify(await host.receipt())
    assert looked_up == ["localhost"]


async def test_only_trusted_issuers_are_fetched(host):
    verdict = await host.verifier(policy=Policy(trusted_issuers=["did:web:localhost"])).verify(await host.receipt())
    assert_unverifiable(verdict, "not fetched")
    assert host.paths == []
    assert await host.verifier(policy=Policy(trusted_issuers=[host.did])).verify(await host.receipt())


def tunnel_to(port, heads):
    async def copy(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def handle(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer), return_exceptions=True)

    return handle


async def test_an_outbound_proxy_carries_the_fetch(host):
    heads = []
    async with raw_server(tunnel_to(host.port, heads)) as (port, _):
        assert await host.verifier(proxy=f"http://user:secret@127.0.0.1:{port}").verify(await host.receipt())
    assert heads[0].startswith(f"CONNECT localhost:{host.port} ".encode())
    assert b"Proxy-Authorization: Basic dXNlcjpzZWNyZXQ=" in heads[0]


async def test_the_proxy_is_not_asked_for_an_internal_host(host):
    async with raw_server(hold) as (port, connections):
        verifier = Verifier([WebResolver(proxy=f"http://127.0.0.1:{port}")])
        assert_unverifiable(await verifier.verify(await host.receipt()), "not an allowed host")
    assert connections == []


async def test_a_failing_proxy_is_named_without_its_password(host):
    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")

    async with raw_server(refuse) as (port, _):
        for each, cause in ((port, "proxy answered HTTP 407"), (free_port(), "proxy could not be reached")):
            verdict = await host.verifier(proxy=f"http://u:secret@127.0.0.1:{each}").verify(await host.receipt())
            assert_unverifiable(verdict, cause)
            assert "secret" not in verdict.detail


async def test_a_proxy_in_the_environment_is_not_used(host, monkeypatch):
    async with raw_server(hold) as (port, connections):
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("no_proxy", "")
        assert await host.verifier().verify(await host.receipt())
    assert connections == []


@pytest.mark.parametrize(
    "settings",
    [
        {"allow_hosts": "a"},
        {"allow_hosts": ["https://a"]},
        {"proxy": "a:1"},
        {"proxy": "http://"},
        {"ca_file": __file__},
    ],
)
def test_unusable_settings_are_refused_at_the_start(settings):
    with pytest.raises(ConfigError):
        WebResolver(**settings)


async def test_rotation_and_revocation_in_mid_run(host):
    verifier, old = host.verifier(refetch_seconds=0), await host.receipt()
    assert await verifier.verify(old)
    host.store.rotate()
    host.upload()
    assert await verifier.verify(await host.receipt())
    assert await verifier.verify(old)
    host.store.revoke("key-2")
    host.store.revoke("key-1")
    host.upload()
    assert await verifier.verify(await host.receipt())
    assert (await verifier.verify(old)).reason == "KEY_REVOKED"
    assert len(host.paths) == 3


async def test_a_thousand_concurrent_checks_make_one_fetch(host):
    verifier, receipt = host.verifier(), await host.receipt()
    assert all(await asyncio.gather(*[verifier.verify(receipt) for _ in range(1000)]))
    assert len(host.paths) == 1


async def test_the_servers_cache_headers_do_not_hide_a_revocation(host):
    verifier, receipt = host.verifier(document_seconds=0.05), await host.receipt()
    assert await verifier.verify(receipt)
    host.store.revoke("key-1")
    host.upload()
    await asyncio.sleep(0.06)
    assert (await verifier.verify(receipt)).reason == "KEY_REVOKED"


@pytest.mark.parametrize(("status", "result"), [(503, "VALID"), (404, "UNVERIFIABLE_KEY"), (410, "UNVERIFIABLE_KEY")])
async def test_a_stale_document_covers_an_outage_but_not_a_deactivation(host, status, result):
    async def answer(request):
        return web.Response(status=status)

    verifier, receipt = host.verifier(document_seconds=0, stale_document_seconds=600), await host.receipt()
    assert await verifier.verify(receipt)
    host.behaviour = answer
    assert [(await verifier.verify(receipt)).result for _ in range(2)] == [result, result]
