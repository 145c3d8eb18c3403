import asyncio
import json
import os
import signal
import sys
import traceback

import aiohttp
import pytest
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families
from support import DID, cli, doc_example, free_port, listening_socket, serve
from support.calls import ending, open_stream, reply, send, task
from support.processes import proxy_process, running
from support.stores import rows

from a2a_receipts import Identity, Interceptor
from a2a_receipts.base.errors import ConfigError, ReceiptsError
from a2a_receipts.format.receipt import SLOT
from a2a_receipts.proxy.config import load_config

UPSTREAM = 'upstream = "http://127.0.0.1:9"\n'
SECRET = "attorney-client"


@pytest.fixture
async def agent():
    release = asyncio.Event()

    async def handle(request):
        call = await request.json()
        if call["method"] == "SendMessage":
            answer = task(SECRET)
            if "two contents" in str(call):
                answer["artifacts"][0]["parts"][0]["url"] = SECRET
            return web.json_response(reply(task=answer))
        response = await open_stream(request)
        await release.wait()
        await response.write(ending())
        return response

    app = web.Application()
    app.router.add_post("/", handle)
    async with serve(app) as url:
        yield url, release


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "--upstream"),
        ('upstream = "http://localhost:8080"', "call itself"),
        ('upstream = "127.0.0.1:9"', "must be like http"),
        ('upstream = "http://127.0.0.1:9/a2a"', "no path"),
        (UPSTREAM + 'lisen = "x"', "did you mean listen"),
        (UPSTREAM + "listen = 8080", "listen must be text"),
        (UPSTREAM + 'listen = "8080"', "HOST:PORT"),
        (UPSTREAM + 'listen = "0.0.0.0:8080"', "--public-url"),
        (UPSTREAM + 'listen = "[::]:8080"', "--public-url"),
        (UPSTREAM + 'mode = "strict"', "observe, refuse, require"),
        (UPSTREAM + "version = 2", "version 2"),
        (UPSTREAM + '[trust]\ntrusted_issuers = "did:web:a.example"', "trust.trusted_issuers must be a list"),
        (UPSTREAM + "[trust]\ntrusted_issuer = []", "did you mean trusted_issuers"),
        (UPSTREAM + '[tls]\ncert_file = "c"', "tls.key_file is missing"),
        (UPSTREAM + "[limits]\nbody_bytes = 0", "at least 1"),
        (UPSTREAM + "[limits]\ndepth = 5", "no setting limits.depth"),
        (UPSTREAM + 'ledger = "mysql://db"', "postgresql://"),
        (UPSTREAM + 'ledger = ""', "a file's path"),
        (UPSTREAM + "tls = true", "must be a table"),
        (UPSTREAM + "x = " + "[" * 5000, "not TOML"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, text, message):
    (tmp_path / "proxy.toml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        load_config(tmp_path / "proxy.toml", {})


def test_the_documented_file_reads_as_windows_saves_it_and_flags_win(tmp_path):
    text = doc_example("test_the_documented_file_reads_as_windows_saves_it_and_flags_win")
    (tmp_path / "proxy.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    config = load_config(tmp_path / "proxy.toml", {"mode": "observe", "trust": {"max_age": 5.0}})
    assert (config.identity, config.mode, config.trust.max_age) == (tmp_path / "identity", "observe", 5.0)
    assert list(config.trusted_callers) == ["did:web:partner.example"]


def test_what_cannot_start_says_why(tmp_path, identity):
    Identity.create(tmp_path / "keyed", "did:key")
    with listening_socket() as taken:
        for flags, message in (
            (["--identity", "nowhere"], "holds no identity"),
            (["--identity", "keyed", "--listen", "0.0.0.0:0"], "--public-url"),
            (["--mode", "require"], "trusted issuers"),
            (["--single-use"], "trusted issuers"),
            (["--ledger", "nowhere/receipts.db"], "cannot be opened"),
            (["--ledger", "identity/did.json"], "not a database"),
            (["--tls-cert", "a", "--tls-key", "b"], "not a PEM certificate"),
            (["--listen", f"127.0.0.1:{taken.getsockname()[1]}"], "already in use"),
        ):
            done = cli(
                "proxy", "--upstream", "http://127.0.0.1:9", "--listen", "127.0.0.1:0", *flags, cwd=tmp_path, timeout=60
            )
            assert done.returncode == 2 and message in done.stderr, done.stderr


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:SECRET@PLACE/db",
        "postgresql://me@PLACE/db?password=SECRET",
        "postgresql://me:a@SECRET@PLACE/db",
        "postgresql://localhost:SECRET/a@PLACE/db",
        "postgresql://me:SECRET%zz@PLACE/db",
        "postgresql://me:SECRET@[PLACE/db",
        "postgresql:/me:SECRET@PLACE/db",
        "postgresql+psycopg://me:SECRET@PLACE/db",
        "host=PLACE password=SECRET",
    ],
)
def test_no_error_quotes_the_ledgers_password(identity, tmp_path, url):
    url = url.replace("SECRET", SECRET).replace("PLACE", f"127.0.0.1:{free_port()}")
    with pytest.raises(ReceiptsError) as raised:
        config = load_config(None, {"upstream": "http://127.0.0.1:9", "ledger": url})
        assert SECRET not in repr(config)
        Interceptor(identity, ledger=config.ledger)
    assert SECRET not in "".join(traceback.format_exception(raised.value))


async def test_the_ledger_counts_from_the_files_folder_or_the_flags_and_is_closed_at_a_stop(agent, tmp_path, identity):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/proxy.toml").write_text('ledger = "kept.db"')
    for flags, ledger in (([], "etc/kept.db"), (["--ledger", "kept.db"], "kept.db")):
        with proxy_process(agent[0], tmp_path / "identity", "--config", "etc/proxy.toml", *flags) as proxy:
            async with aiohttp.request("POST", proxy.url, json=send()) as response:
                assert SLOT in await response.text()
            proxy.process.terminate()
            assert await asyncio.to_thread(proxy.process.wait, 30) == 0
        assert not (tmp_path / f"{ledger}-wal").exists() and len(rows(tmp_path / ledger, "a2a_issued")) == 1


async def test_the_documented_command_signs(agent, tmp_path, verifier):
    port = free_port()
    command = (
        doc_example("test_the_documented_command_signs")
        .replace(":8080", f":{port}")
        .replace("http://127.0.0.1:8000", agent[0])
    )
    environment = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    with running(["bash", "-c", f"exec {command}"], port, cwd=tmp_path, env=environment) as proxy:
        async with aiohttp.request("POST", proxy.url, json=send()) as response:
            assert await verifier.verify_task(await response.read())


async def test_with_a_did_key_its_receipts_name_the_card_where_it_listens(agent, tmp_path):
    Identity.create(tmp_path / "keyed", "did:key")
    with proxy_process(agent[0], tmp_path / "keyed") as proxy:
        async with aiohttp.request("POST", proxy.url, json=send()) as response:
            assert f'"{proxy.url}/.well-known/agent-card.json"' in await response.text()


async def test_it_serves_tls_and_its_did_web_resolves_to_it(agent, tmp_path, tls):
    port = free_port()
    Identity.create(tmp_path / "identity", did := f"did:web:localhost%3A{port}")
    with proxy_process(
        agent[0], tmp_path / "identity", "--tls-cert", tls.cert_file, "--tls-key", tls.key_file, port=port
    ):
        async with aiohttp.request(
            "POST", f"https://localhost:{port}", json=send(), ssl=tls.client_context()
        ) as response:
            done = cli(
                "verify", "--json", "--allow-host", "localhost", "--ca-file", tls.ca_file, stdin=await response.text()
            )
    assert (done.returncode, json.loads(done.stdout)["issuer"]) == (0, did)


async def test_a_stop_lets_open_streams_finish_and_takes_no_new_call(agent, tmp_path, identity):
    with proxy_process(agent[0], tmp_path / "identity", "--metrics-listen", "127.0.0.1:0") as proxy:
        ready = proxy.events("proxy_started")[0]["metrics"].replace("/metrics", "/ready")
        async with aiohttp.ClientSession() as session:
            assert (await session.get(ready)).status == 200
            response = await session.post(proxy.url, json=send(method="SendStreamingMessage"))
            proxy.process.send_signal(signal.SIGTERM)
            while (await session.get(ready)).status != 503:
                await asyncio.sleep(0.02)
            with pytest.raises(aiohttp.ClientConnectorError):
                await session.post(proxy.url, json=send())
            agent[1].set()
            assert SLOT in await response.text()
        assert await asyncio.to_thread(proxy.process.wait, 30) == 0


async def test_a_stop_does_not_wait_for_ever(agent, tmp_path, identity):
    (tmp_path / "proxy.toml").write_text("limits.drain_seconds = 0.1")
    with proxy_process(agent[0], tmp_path / "identity", "--config", "proxy.toml") as proxy:
        async with aiohttp.request("POST", proxy.url, json=send(method="SendStreamingMessage")) as response:
            proxy.process.send_signal(signal.SIGTERM)
            with pytest.raises(aiohttp.ClientPayloadError):
                await response.read()
        assert await asyncio.to_thread(proxy.process.wait, 30) == 0


async def test_logs_and_metrics_tell_what_happened_and_quote_no_user(agent, tmp_path, identity):
    stranger = await Identity.create(tmp_path / "stranger", "did:example:stranger").issue("t", [], subject_card="x")
    with proxy_process(agent[0], tmp_path / "identity", "--metrics-listen", "127.0.0.1:0") as proxy:
        async with aiohttp.ClientSession() as session:
            for call in (send(SECRET), send(f"two contents {SECRET}"), send(SECRET, metadata={SLOT: stranger})):
                await (await session.post(proxy.url, json=call)).read()
            reader, writer = await asyncio.open_connection("127.0.0.1", proxy.port)
            writer.write(f"POST / HTTP/1.1\r\nHost: x\r\nBad Header {SECRET}\r\n\r\n".encode())
            await reader.read()
            writer.close()
            assert (await session.get(proxy.url + "/metrics")).status == 404
            text = await (await session.get(proxy.events("proxy_started")[0]["metrics"])).text()
        assert SECRET not in proxy.output + text
        assert [each["task_id"] for each in proxy.events("outcome_unsigned")] == ["t-1"]
        assert proxy.events("proxy_started")[0]["issuer"] == DID
    samples = {
        (s.name, *s.labels.values()): s.value for family in text_string_to_metric_families(text) for s in family.samples
    }
    assert samples["a2a_receipts_receipts_issued_total",] == 1
    assert samples["a2a_receipts_unsigned_outcomes_total", "unreadable"] == 1
    assert samples["a2a_receipts_verdicts_total", "request", "UNVERIFIABLE_KEY", "DID_UNRESOLVABLE", ""] == 1
    assert samples["a2a_receipts_did_cache_total", "miss"] == samples["a2a_receipts_did_fetches_total", "failed"] == 1


async def test_signing_makes_a_span_when_opentelemetry_is_set_up(in_front_of, monkeypatch):
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr("opentelemetry.trace._TRACER_PROVIDER", provider)

    async def handle(_):
        return web.json_response(reply(task=task(SECRET)))

    async with aiohttp.request("POST", (await in_front_of(handle))[0], json=send(SECRET)) as response:
        await response.read()
    ours = [span for span in spans.get_finished_spans() if span.name.startswith("a2a_receipts")]
    assert [(span.name, dict(span.attributes)) for span in ours] == [("a2a_receipts.sign", {"task_id": "t-1"})]


def test_a_ledger_under_an_unknown_users_home_is_a_clear_error():
    done = cli("ledger", "list", "--ledger", "~no-such-user/receipts.db")
    assert done.returncode == 2 and "there is no ledger" in done.stderr
