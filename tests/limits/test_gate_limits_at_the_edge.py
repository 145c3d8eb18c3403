"""Each limit on alerts, on concerns and on the age of what a gate takes: at it, and one past it."""

import asyncio
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest
from aiohttp import web
from support import serve
from support.sealing import REFUND, eventually, sealing_scene

from a2a_receipts.base.encoding import timestamp
from a2a_receipts.base.errors import ConfigError
from a2a_receipts.seal import Gate
from a2a_receipts.seal.alerts import alert_store, alerts
from a2a_receipts.seal.alerts.alert_store import AlertStore, Occurrence
from a2a_receipts.seal.alerts.watch import Watch
from a2a_receipts.seal.config import AlertSettings
from a2a_receipts.seal.gate import concerns
from a2a_receipts.seal.gate.parking import Parking
from a2a_receipts.seal.revocations import sign_revocations

USED = Occurrence("decoy_used", "wiki", "used")

pytestmark = pytest.mark.parametrize("over", [0, 1], ids=["at", "past"])


@pytest.fixture
def clock(monkeypatch):
    """It stands still unless a test moves it."""
    clock = SimpleNamespace(now=int(time.time()))
    monkeypatch.setattr(time, "time", lambda: float(clock.now))
    return clock


@pytest.fixture
def store(tmp_path, clock):
    return AlertStore(tmp_path / "alerts.db", ["pager"])


@pytest.fixture
async def scene(tmp_path, identity):
    async with sealing_scene(tmp_path, identity) as opened:
        yield opened


def concerns_from(sources):
    return {Occurrence("concern", str(number), "help", source): 1 for number, source in enumerate(sources)}


def test_repeats_are_folded_for_five_minutes(over, store, clock):
    store.add({USED: 1})
    store.attempted("pager", *store.take_due("pager"), delivered=True)
    clock.now += 299 + over
    store.add({USED: 1})
    assert len(store.take_due("pager")) == over


@pytest.mark.parametrize(("limit", "source"), [(10, "one"), (50, "{}")], ids=["per_source", "per_kind"])
def test_how_many_are_sent_one_by_one(over, store, limit, source):
    store.add(concerns_from(source.format(number) for number in range(limit + over)))
    assert [each["waiting"] for each in store.listed() if each["subject"]] == [1] * limit + [0] * over


def test_a_flood_counts_for_five_minutes(over, store, clock):
    store.add(concerns_from(["one"] * 10))
    clock.now += 299 + over
    store.add({Occurrence("concern", "later", "help", "one"): 1})
    assert [each["waiting"] for each in store.listed() if each["subject"] == "later"] == [over]


def test_how_many_are_kept_and_that_the_first_hundred_stay(over, store, monkeypatch):
    monkeypatch.setattr(alert_store, "KEPT_PER_KIND", 250)
    store.add({USED._replace(subject=str(number)): 1 for number in range(250 + over)})
    assert [int(each["subject"]) for each in store.listed()] == [*range(100), *range(100 + over, 250 + over)]


def test_retries_double_from_one_second_to_five_minutes(over, store, clock):
    store.add({USED: 1})
    (alert,) = store.take_due("pager")
    for seconds in (1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300):
        store.attempted("pager", alert, delivered=False)
        clock.now += seconds - 1 + over
        assert len(store.take_due("pager")) == over


async def test_how_many_wait_in_memory(over, tmp_path, monkeypatch):
    monkeypatch.setattr(alerts, "UNSTORED_PER_KIND", 5)
    (folder := tmp_path / "state").mkdir()
    kept = alerts.Alerts(AlertSettings(store=folder / "alerts.db"))
    folder.rename(tmp_path / "gone")
    for number in range(5 + over):
        assert not await kept.report("decoy_used", str(number), "used")
    folder.mkdir()
    await kept.finish()
    assert [each["subject"] for each in kept.store.listed()] == list("01234")


async def test_a_control_is_back_after_three_good_looks(over, tmp_path):
    looks = [False, *[True] * (2 + over)]
    done = asyncio.Event()

    async def probe():
        if not looks:
            done.set()
            await asyncio.Future()
        if not looks.pop(0):
            raise OSError("down")

    kept = alerts.Alerts(settings := AlertSettings(store=tmp_path / "alerts.db", watch_every=0.001))
    watching = asyncio.create_task(Watch(kept, settings, {"ledger": probe}).forever())
    await eventually(done.is_set)
    watching.cancel()
    assert [each["kind"] for each in kept.store.listed()] == ["control_dark"] + ["control_back"] * over


def test_watch_every(over):
    accepted = False
    with suppress(ConfigError):
        accepted = bool(AlertSettings(watch_every=3600 + over))
    assert accepted != over


@pytest.fixture
def route(monkeypatch):
    """The route of concerns at one instant. It notes each wait, and waits for none."""
    waits = []
    monkeypatch.setattr(concerns, "time", SimpleNamespace(monotonic=lambda: 1000.0))
    monkeypatch.setattr(concerns, "asyncio", SimpleNamespace(sleep=lambda wait: asyncio.sleep(0, waits.append(wait))))
    taking = concerns.ConcernRoute(SimpleNamespace(report=lambda *_: asyncio.sleep(0, True)))

    async def send(sources):
        return [(await taking.take("POST", b"help", source)).status for source in sources]

    return SimpleNamespace(send=send, waits=waits)


async def test_a_burst_of_concerns(over, route):
    await route.send(["one"] * (50 + over))
    assert route.waits == pytest.approx([0] * 50 + [0.1] * over, abs=1e-6)


async def test_the_longest_wait_of_a_concern(over, route):
    assert await route.send(["one"] * (350 + over)) == [202] * 350 + [429] * over


async def test_how_many_addresses_are_remembered(over, route):
    await route.send(["one"] * 50 + [str(number) for number in range(9999 + over)] + ["one"])
    assert route.waits[-1] == pytest.approx(0 if over else 0.1)


async def test_a_concern_from_code_is_cut_at_a_whole_letter(over, tmp_path):
    kept = alerts.Alerts(AlertSettings(store=tmp_path / "alerts.db"))
    await concerns.report_concern(kept, "x" * (4094 + over) + "é")
    assert kept.store.listed()[0]["detail"] == "x" * 4094 + "éx"[over]


async def test_how_much_of_a_concern_apprise_shows(over, scene):
    pytest.importorskip("apprise")
    await scene.start(more=f'[alerts]\napprise = ["{scene.services.replace("http", "json")}/page"]')
    await scene.gate.report_concern("x" * (999 + over) + "E")
    shown = (await eventually(lambda: scene.pager.alerts))[0]["message"]
    assert "x" * 990 in shown and ("xE" in shown) != over


async def test_a_seals_age_and_how_far_ahead_it_may_be(over, scene, clock):
    await scene.start()
    for offset in (-600 - over, 60 + over):
        seal = await scene.approve(changed={"issued_at": timestamp(clock.now + offset)})
        assert await scene.attempt(seal) == ["ALLOWED", "TOO_OLD"][over]


async def test_a_seals_expiry(over, scene, clock):
    await scene.start()
    seal = await scene.approve(lifetime=100)
    clock.now += 99 + over
    assert await scene.attempt(seal) == ["ALLOWED", "EXPIRED"][over]


async def test_a_revocation_lists_age_and_how_far_ahead_it_may_be(over, scene, clock):
    await scene.start()
    for offset in (-300 - over, 300 + over):
        scene.issuer.served = await sign_revocations(
            scene.issuer.identity, 1, issued_at=clock.now + offset, lifetime=3600
        )
        assert await scene.attempt(await scene.approve()) == ["ALLOWED", "REVOCATIONS_UNAVAILABLE"][over]


async def test_the_desks_reply_to_a_gate(over, scene, monkeypatch):
    async def park(_):
        return web.Response(text='{"code": "DESK_FULL"}'.ljust(16 * 1024 + over))

    monkeypatch.setenv("DESK_TOKEN", "token")
    app = web.Application()
    app.router.add_post("/gate/actions", park)
    async with serve(app) as url:
        settings = scene.settings(more=f'[desk]\nurl = "{url}"\ntoken_env = "DESK_TOKEN"')
        async with Gate(settings, scene.folder / "ledger.db") as gate:
            assert await Parking(gate).park(REFUND) == {"desk": ["DESK_FULL", "DESK_UNAVAILABLE"][over]}
