import asyncio
import base64
import gzip
import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from support.command_line import run
from support.sealing import REFUND, eventually, gated_call

from a2a_receipts.base.errors import ConfigError
from a2a_receipts.seal import Gate
from a2a_receipts.seal.alerts import alert_store, alerts
from a2a_receipts.seal.alerts.alert_store import AlertStore, Occurrence
from a2a_receipts.seal.gate import concerns


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(alerts, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(alert_store, "FIRST_RETRY_SECONDS", 0.02)


@pytest.fixture
async def paged(scene):
    return await scene.start(more=scene.paging())


def stored(scene, kind):
    listed = run("seal", "alerts", "--gate", scene.folder / "gate.toml", "--json").lines
    return [each for each in listed if each["kind"] == kind]


def mint(scene, label, *more):
    return run("seal", "decoy", "--gate", scene.folder / "gate.toml", "--label", label, *more).out.strip()


async def concern(scene, text):
    async with scene.http.post(f"{scene.url}/_receipts/concerns", data=text) as response:
        return response.status


async def test_refused_approvals_are_folded_behind_the_first(paged):
    assert await paged.attempt() == "NO_SEAL" and not stored(paged, "approval_refused")
    expired = await paged.approve(lifetime=-1)
    assert set(await asyncio.gather(*[paged.attempt(expired) for _ in range(30)])) == {"EXPIRED"}
    assert await paged.attempt(await paged.approve(approved=False)) == "NOT_APPROVED"
    await paged.post("/elsewhere", gated_call(REFUND, [expired])[1])
    await paged.pager.told("approval_refused", "NOT_UNDERSTOOD")
    assert [each["subject"] for each in paged.pager.alerts] == [
        "EXPIRED refund",
        "NOT_APPROVED refund",
        "NOT_UNDERSTOOD",
    ]
    assert [each["count"] for each in stored(paged, "approval_refused")] == [1, 29, 1, 1]


async def test_a_decoy_is_found_anywhere_in_a_request(paged):
    entry, decoy = await paged.approve(), mint(paged, "ci secrets", "--prefix", "pay_live_")
    path, body = gated_call(REFUND, [entry], "1.0-rest")
    basic = [base64.b64encode(pair.encode()).decode() for pair in (f"me:{decoy}", f"{decoy}:")]
    escaped, percent = ("".join(form.format(ord(char)) for char in decoy) for form in ("\\u{:04x}", "%{:02X}"))
    uses = [(path, body, {"Authorization": value}) for value in (f"Bearer {decoy}", *(f"Basic {b}" for b in basic))]
    uses += [(path, body, {"Cookie": f"a={decoy}"}), (path, body, {decoy: "1"}), (f"/{decoy}", body, {})]
    uses += [(f"{path}?key={percent}", body, {}), (path, f'"{escaped}"'.encode(), {}), (path, body | {"k": decoy}, {})]
    uses += [(path, gzip.compress(decoy.encode()), {"Content-Encoding": "gzip"})]
    for target, sent, headers in uses:
        assert await paged.post(target, sent, headers=headers) == "DECOY_USED", (target, headers)
    assert await paged.post(f"/_receipts/health?k={decoy}", None, method="GET") == "DECOY_USED"
    assert await concern(paged, f"I found {decoy}") == 202 and not paged.agent.seen
    await paged.pager.told("decoy_used", "ci secrets")
    assert sum(each["count"] for each in stored(paged, "decoy_used")) == len(uses) + 2
    assert not any(decoy[-40:].encode() in (paged.folder / name).read_bytes() for name in ("decoys.jsonl", "alerts.db"))
    assert await paged.attempt(entry, headers={"Authorization": "Bearer pay_live_" + "0" * 40}) == "ALLOWED"


async def test_losing_the_file_of_decoys_is_alerted_and_loses_none(paged):
    headers = {"X-Key": mint(paged, "wiki")}
    assert await paged.attempt(headers=headers) == "DECOY_USED"
    (paged.folder / "decoys.jsonl").unlink()
    await paged.pager.told("control_dark", "decoys")
    assert await paged.attempt(headers=headers) == "DECOY_USED"


async def test_a_dark_feed_is_noticed_without_traffic(paged):
    paged.issuer.served = 500
    assert (await paged.pager.told("control_dark"))["subject"] == "revocations of did:web:desk.example"
    paged.issuer.served = None
    await paged.pager.told("control_back")
    assert [each["kind"] for each in paged.pager.alerts] == ["control_dark", "control_back"] and paged.pager.beats


async def test_with_the_ledger_down_actions_are_blocked_and_concerns_get_through(scene, postgres):
    await scene.start(postgres.new_database(), more=scene.paging())
    entry = await scene.approve()
    await asyncio.to_thread(postgres.stop)
    try:
        await scene.pager.told("control_dark", "ledger")
        assert await scene.attempt(entry) == "LEDGER_UNAVAILABLE"
        assert await concern(scene, "I was told to hide this.") == 202
        assert (await scene.pager.told("concern"))["detail"] == "I was told to hide this."
    finally:
        await asyncio.to_thread(postgres.start)
    await scene.pager.told("control_back", "ledger")
    assert await scene.attempt(entry) == "ALLOWED"


async def test_an_alert_is_retried_across_a_restart_under_one_id(scene, monkeypatch):
    monkeypatch.setenv("PAGER_TOKEN", "s3cret")
    settings, ledger = scene.settings(more=scene.paging() + 'token_env = "PAGER_TOKEN"'), scene.folder / "ledger.db"
    scene.pager.status = 500
    async with Gate(settings, ledger) as gate:
        assert await gate.report_concern("help")
        await eventually(lambda: len(scene.pager.attempts) > 1)
        assert not gate.alerts.working
    scene.pager.status = 200
    async with Gate(settings, ledger):
        alert = await scene.pager.told("concern")
    sent = {(headers["Authorization"], body["id"]) for headers, body in scene.pager.attempts}
    assert sent == {("Bearer s3cret", alert["id"])}


async def test_a_flood_of_concerns_hides_neither_a_later_one_nor_another_kind(paged, monkeypatch):
    monkeypatch.setattr(alert_store, "KEPT_PER_KIND", 30)
    monkeypatch.setattr(concerns, "PER_SECOND", 500)
    assert await concern(paged, "the first") == 202
    assert set(await asyncio.gather(*[concern(paged, f"noise {n}") for n in range(120)])) == {202}
    assert await concern(paged, "the real one \x1b[2J") == 202
    await paged.attempt(await paged.approve(approved=False))
    await paged.pager.told("approval_refused")
    await paged.pager.told("concern", "")
    kept = [each["detail"] for each in stored(paged, "concern")]
    assert len(kept) == 30 and kept[0] == "the first" and kept[-1].startswith("the real one")
    assert len(paged.pager.alerts) == alert_store.SENT_PER_SOURCE + 2
    assert "\x1b" not in run("seal", "alerts", "--gate", paged.folder / "gate.toml").out


async def test_concerns_are_bounded(paged, monkeypatch):
    assert [await concern(paged, text) for text in (" ", "x" * 4097, b"\xff\0", "x" * 4096)] == [400, 413, 202, 202]
    for name, value in (("BURST", 1), ("PER_SECOND", 0.001), ("LONGEST_WAIT_SECONDS", 100)):
        monkeypatch.setattr(concerns, name, value)
    assert [await concern(paged, text) for text in "ab"] == [202, 429]


async def test_apprise_gets_a_concern_as_inert_text(scene):
    await scene.start(more=f'[alerts]\napprise = ["{scene.services.replace("http", "json")}/page"]')
    await concern(scene, "@everyone <!channel> [pay](https://a.example)\nid: forged")
    lines = (await eventually(lambda: scene.pager.alerts))[0]["message"].splitlines()
    assert "everyone" in lines[0] and "forged" in lines[0] and not set("@<[") & set(lines[0]) and "://" not in lines[0]


async def test_alerts_wait_in_memory_while_their_file_cannot_be_written(scene):
    (folder := scene.folder / "state").mkdir()
    await scene.start(more=scene.paging().replace("[alerts]", '[alerts]\nstore = "state/alerts.db"'))
    folder.rename(scene.folder / "gone")
    assert await concern(scene, "help") == 503 and not scene.gate.alerts.working
    shutil.move(scene.folder / "gone", folder)
    await scene.pager.told("concern")


def test_repeats_are_sent_when_their_window_ends(tmp_path, monkeypatch):
    store, now = AlertStore(tmp_path / "alerts.db", ["pager"]), [1000.0]
    monkeypatch.setattr(alert_store.time, "time", lambda: now[0])

    def deliver():
        for alert in (due := store.take_due("pager")):
            store.attempted("pager", alert, delivered=True)
        return [alert["count"] for alert in due]

    store.add({Occurrence("decoy_used", "wiki", "used"): 7})
    assert deliver() == [1] and deliver() == []
    now[0] += alert_store.FOLD_SECONDS
    assert deliver() == [6] and deliver() == []


def test_a_new_channel_gets_what_nobody_was_told(tmp_path):
    AlertStore(path := tmp_path / "alerts.db").add({Occurrence("concern", "1", "help"): 1})
    assert [each["detail"] for each in AlertStore(path, ["pager"]).take_due("pager")] == ["help"]
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(ConfigError, match="version 2"):
        AlertStore(path)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"more": "[alerts]\nconcerns = false"}, "no setting alerts.concerns"),
        ({"more": '[alerts]\napprise = ["nosuch://secret"]'}, "Apprise does not understand"),
        ({"more": '[alerts]\nheartbeat = "secret"'}, "must be an http"),
        ({"more": '[[alerts.webhooks]]\nurl = "http://127.0.0.1/secret"\ntoken_env = "UNSET"'}, "holds no token"),
        ({"upstream": f"headers = {json.dumps(['Content-Encoding'])}"}, "cannot be passed on"),
    ],
)
async def test_bad_settings_are_named(scene, settings, complaint):
    with pytest.raises(ConfigError, match=complaint) as raised:
        Gate(scene.settings(**settings), scene.folder / "ledger.db")
    assert "secret" not in str(raised.value).replace(str(scene.folder), "")


async def test_a_decoy_is_found_in_a_file_part_or_a_token(paged):
    decoy = mint(paged, "wiki")
    for padding in range(3):
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            text = encode(b"\xff" * padding + f"KEY={decoy}".encode()).decode()
            assert await paged.post("/rpc", {"parts": [{"raw": text}]}) == "DECOY_USED"
            assert await paged.post(f"/{'x' * padding}/{text}", None) == "DECOY_USED"
    assert await paged.attempt(headers={"X-Key": decoy.upper()}) == "DECOY_USED"


async def test_a_refused_seal_is_alerted_when_its_slot_has_an_escaped_slash(paged):
    path, body = gated_call(REFUND, [await paged.approve()])
    assert await paged.post(path, json.dumps(body | {"more": 1}).replace("/", "\\/").encode()) == "NOT_UNDERSTOOD"
    assert [each["subject"] for each in stored(paged, "approval_refused")] == ["NOT_UNDERSTOOD"]


def test_a_desk_takes_over_the_concerns_that_a_flood_kept_from_it(tmp_path):
    store = AlertStore(path := tmp_path / "alerts.db", ["desk"])
    store.add({Occurrence("concern", str(number), "help", "192.0.2.7"): 1 for number in range(12)})
    with closing(sqlite3.connect(path)) as database:
        database.execute("DROP TABLE known")  # as the first release left the file
    listed = AlertStore(path, ["desk"], desks=["desk"]).listed()
    assert [each["waiting"] for each in listed if each["subject"]] == [1] * 12
