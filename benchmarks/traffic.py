"""What the middleware and the proxy cost under load from wrk.

Each server has a process of its own, and the agent does next to nothing, so that our cost shows in full. The middleware
has `paths` and no durable ledger. The proxy has one worker and SQLite, and the pass-through buffers each reply.
For the p99, four connections make small calls while five 10 MB tasks a second go through the same proxy.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

from nacl.bindings import crypto_sign, crypto_sign_keypair

from ._load import Bench, in_turn, message, post
from .harness import Row

SMALL = message("hello")
ROUNDS = 15
RECEIPT_BYTES = 700  # at least; a reply that grew by less had no receipt


def ratio_row(name, pairs, unit, scale=1, **target):
    above, below = zip(*pairs, strict=True)
    figures = f"{median(above) * scale:,.1f} / {median(below) * scale:,.1f} {unit}"
    return Row(name, median(a / b for a, b in zip(above, below, strict=True)), figures, **target)


def bare_signature_seconds():
    secret, started = crypto_sign_keypair()[1], time.process_time()
    for _ in range(2000):
        crypto_sign(bytes(600), secret)
    return (time.process_time() - started) / 2000


def paired_loads(ours, theirs, *, signs):
    loads = in_turn({"ours": ours, "theirs": theirs}, ROUNDS)
    pairs = list(zip(loads["ours"], loads["theirs"], strict=True))
    assert all((a.reply_bytes > b.reply_bytes + RECEIPT_BYTES) == signs for a, b in pairs)
    return pairs


def throughput_row(name, ours, theirs, *, signs, **target):
    rates = [[load.requests / load.seconds for load in pair] for pair in paired_loads(ours, theirs, signs=signs)]
    return ratio_row(name, rates, "a second", **target)


def middleware(bench, plain, wrapped):
    contenders = {
        "with": partial(bench.load, wrapped, "/rpc", SMALL),
        "without": partial(bench.load, plain, "/rpc", SMALL),
    }
    rounds = in_turn(contenders | {"signature": bare_signature_seconds}, ROUNDS)
    pairs = []
    for ours, theirs, signature in zip(rounds["with"], rounds["without"], rounds["signature"], strict=True):
        assert ours.reply_bytes > theirs.reply_bytes + RECEIPT_BYTES
        pairs.append((ours.cpu_seconds / ours.requests - theirs.cpu_seconds / theirs.requests, signature))
    yield ratio_row("CPU added to a 1 KB task / one bare signature", pairs, "us", 1e6, at_most=8)
    for name, path, body in (("pages", "/page", None), ("JSON posts", "/upload", '{"n":COUNT,"text":"hello"}')):
        loads = (partial(bench.load, server, path, body) for server in (wrapped, plain))
        yield throughput_row(f"{name} a second, with / without the middleware", *loads, signs=False, at_least=0.95)
    loads = (partial(bench.load, server, "/page") for server in (bench.server("agent", "empty"), plain))
    yield throughput_row("pages a second, with / without an empty middleware", *loads, signs=False)


def proxy(bench, ours, theirs):
    pairs = paired_loads(*(partial(bench.load, server, "/rpc", SMALL) for server in (ours, theirs)), signs=True)
    for name, seconds in (("a second", "seconds"), ("for each CPU second", "cpu_seconds")):
        rates = [[load.requests / getattr(load, seconds) for load in pair] for pair in pairs]
        yield ratio_row(f"tasks {name}, proxy / pass-through", rates, "a second", at_least=0.5)


def large_tasks(server, signs, count=10, pause=0.2):
    """On a fixed schedule, so that both contenders get the same tasks."""
    started = time.monotonic()
    for number in range(count):
        time.sleep(max(0, started + number * pause - time.monotonic()))
        with post(server, message("large")) as reply:
            body = reply.read()
        assert len(body) > 10_000_000 and (b"a2a.outcome" in body[:4096]) == signs


def small_calls_p99(bench, server):
    return bench.load(server, "/rpc", SMALL, connections=4, seconds=2).p99_seconds


def p99_beside_large_tasks(bench, server, signs):
    with ThreadPoolExecutor() as threads:
        large = threads.submit(large_tasks, server, signs)
        p99 = small_calls_p99(bench, server)
        large.result()
    return p99


def p99_row(name, ours, theirs, **target):
    rounds = in_turn({"ours": ours, "theirs": theirs}, 7)
    return ratio_row(name, zip(rounds["ours"], rounds["theirs"], strict=True), "ms", 1e3, **target)


def run():
    with Bench() as bench:
        plain, wrapped = bench.server("agent"), bench.server("agent", bench.identity)
        yield from middleware(bench, plain, wrapped)
        proxies = bench.proxy(plain), bench.server("pass-through", plain.url)
        yield from proxy(bench, *proxies)
        loads = (partial(p99_beside_large_tasks, bench, server, server is proxies[0]) for server in proxies)
        yield p99_row("small calls' p99 beside 10 MB tasks, proxy / pass-through", *loads, at_most=2)
        loads = (partial(small_calls_p99, bench, server) for server in proxies)
        yield p99_row("small calls' p99 by themselves, proxy / pass-through", *loads)
