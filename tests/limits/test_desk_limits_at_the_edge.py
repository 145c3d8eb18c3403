"""Each limit of the approval desk: at it, and one past it. The clock stands still unless a test moves it."""

import json
import time
from functools import partial
from types import SimpleNamespace

import pytest
from support.sealing import sealing_scene

pytest.importorskip("webauthn")
from support.desks import Office, Person

from a2a_receipts.base.encoding import from_timestamp
from a2a_receipts.base.errors import ReceiptsError
from a2a_receipts.seal.desk import accounts
from a2a_receipts.seal.desk.config import DeskLimits
from a2a_receipts.seal.revocations import read_revocations

KIB, HOUR, DAY = 1024, 3600, 24 * 3600
RULE = {"tier": "low", "min_authority": 1, "max_age": 60}

pytestmark = pytest.mark.parametrize("over", [0, 1], ids=["at", "past"])


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=int(time.time()))
    monkeypatch.setattr(time, "time", lambda: float(clock.now))
    return clock


@pytest.fixture
async def office(clock, tmp_path, identity, monkeypatch):
    async with sealing_scene(tmp_path, identity) as scene:
        office = Office(scene, monkeypatch)
        await office.start()
        office.token = await office.new_token("acme", "payments")
        yield office


async def parked(office, **changed):
    links = await office.park(1, "a", **changed)
    return links | {"id": links["approval_url"].rpartition("/")[2]}


async def approved(office, **changed):
    person, action = await office.person(), await parked(office, **changed)
    await person.decide(action)
    return person, json.loads((await office.seals(action))[0]["seal"])


def alert(number, kind="concern"):
    when = "2026-01-01T00:00:00Z"
    facts = {"alert_version": 1, "id": str(number), "kind": kind, "subject": "", "detail": "", "source": ""}
    return facts | {"count": 1, "first_at": when, "last_at": when}


async def status_of_padded(office, path, body, size, headers):
    async with office.http.post(office.url + path, data=json.dumps(body).ljust(size), headers=headers) as response:
        return response.status


async def test_request_bytes_and_parking_bytes(over, office):
    gate, page = {"Authorization": f"Bearer {office.token}"}, {"Origin": office.origin}
    parking = {"tenant": "acme", "audience": "payments", "source": "", "caller": "", "rule": RULE}
    for path, body, size, headers in [
        ("/api/sign-in/options", {}, 64 * KIB, page),
        ("/gate/alerts", alert(1), 64 * KIB, gate),
        ("/gate/actions", parking | {"action": '{"payload":1,"type":"refund"}'}, 576 * KIB, gate),
    ]:
        assert await status_of_padded(office, path, body, size + over, headers) == [200, 413][over]


@pytest.mark.parametrize("filling", ['"', "x"])
async def test_the_largest_action_can_be_parked_however_it_is_escaped(over, office, filling):
    room = 256 * KIB - len('{"payload":"","type":"refund"}')
    payload = json.dumps(filling * (room // (len(json.dumps(filling)) - 2)) + "x" * over)
    assert (await office.park(payload, "a")).get("code") == [None, "BAD_REQUEST"][over]


async def test_action_marks(over, office):
    payload = json.dumps("a\n" * (20_000 + over))
    assert (await office.park(payload, "a")).get("code") == [None, "TOO_LONG_TO_SHOW"][over]


async def test_name_chars_and_authority_of_an_action(over, office):
    name = "n" * (200 + over)
    replies = [await office.park(1, name)]
    for changed in (
        {"caller": name},
        {"action": f'{{"payload":1,"type":"{name}"}}'},
        {"rule": RULE | {"min_authority": 10**15 - 1 + over}},
    ):
        replies.append(await office.park(1, "a", **changed))
    assert [each.get("code") for each in replies] == [[None, "BAD_REQUEST"][over]] * 4


async def test_name_chars_and_authority_of_an_account(over, office):
    name, refusals = "é" * (200 + over), 0
    for making in (
        partial(office.invite, tenant=name),
        partial(office.invite, label=name),
        partial(office.invite, authority=10**15 - 1 + over),
        partial(office.new_token, name, "payments"),
        partial(office.new_token, "acme", name),
    ):
        try:
            await making()
        except ReceiptsError:
            refusals += 1
    assert refusals == 5 * over


async def test_excluded_passkeys(over, office):
    def enrol_colleagues(database):
        for number in range(64 + over):
            _, secret = accounts.invite(database, "acme", 1, "", 60)
            passkey = accounts.Passkey(bytes([number]), bytes([number]), 0, "")
            accounts.enrol(database, accounts.invited_with(database, secret), passkey, "active")

    await office.desk.run(enrol_colleagues)
    person = Person(office, *await office.invite())
    excluded = [
        each["id"] for each in (await person.options("enrol", invitation=person.invitation))["excludeCredentials"]
    ]
    assert len(excluded) == 64 and ("AA" not in excluded) == over


async def test_sessions_per_approver(over, office, clock):
    person = await office.person()
    oldest = {"Cookie": f"desk={person.session}"}
    for _ in range(19 + over):
        clock.now, person.session = clock.now + 1, ""
        assert await person.with_passkey("sign-in") == {}
    assert (await person.call("me", oldest) == "SIGNED_OUT") == over


async def test_page_rows(over, office):
    person = await office.person()
    for number in range(50 + over):
        await office.as_gate("/gate/alerts", alert(number))
    pages = [await person.call("list", name="concerns", page=page) for page in (0, 1)]
    assert [(len(each["rows"]), each["more"]) for each in pages] == [(50, over), (over, False)]


async def test_parked_per_source_at_its_default(over, office):
    codes = [(await office.park(number, "a")).get("code") for number in range(50 + over)]
    assert codes == [None] * 50 + ["DESK_FULL"] * over


async def test_parked_per_gate(over, office):
    await office.start(parked_per_gate=5)
    codes = [(await office.park(1, str(source))).get("code") for source in range(5 + over)]
    assert codes == [None] * 5 + ["DESK_FULL"] * over


async def test_kinds_of_alert_from_a_gate(over, office):
    codes = [(await office.as_gate("/gate/alerts", alert(n, f"kind{n}"))).get("code") for n in range(32 + over)]
    assert codes == [None] * 32 + ["BAD_REQUEST"] * over


async def test_challenge_seconds(over, office, clock):
    person = await office.person()
    answer = person.answer(await person.options("sign-in"))
    clock.now += 299 + over
    assert await person.call("sign-in", credential=answer) == [{}, "PASSKEY_LATE"][over]


async def test_session_seconds(over, office, clock):
    person = await office.person()
    clock.now += 8 * HOUR - 1 + over
    assert (await person.call("me") == "SIGNED_OUT") == over


async def test_invitation_seconds(over, office, clock):
    person = Person(office, *await office.invite(seconds=DeskLimits().invitation_seconds))
    clock.now += DAY - 1 + over
    assert await person.enrol() == [{}, "BAD_INVITATION"][over]


async def test_parked_seconds(over, office, clock):
    person, action = await office.person(), await parked(office)
    clock.now += HOUR - 1 + over
    assert await person.decide(action) == [{}, "NOT_PENDING"][over]


async def test_refused_seconds(over, office, clock):
    await (await office.person()).decide(await parked(office), "refused")
    clock.now += HOUR - 1 + over
    assert (await office.park(1, "a")).get("code") == ["REFUSED_BY_PERSON", None][over]


async def test_seal_seconds(over, office, clock):
    _, seal = await approved(office, rule=RULE | {"max_age": DAY + 1 if over else DAY - 1})
    assert from_timestamp(seal["expires_at"]) - clock.now == DAY - 1 + over


async def test_history_seconds(over, office, clock):
    person, _ = await approved(office)
    clock.now += 90 * DAY + over
    await office.start()
    await person.with_passkey("sign-in")
    assert len(await person.rows("history")) == 1 - over


async def test_actions_that_ended_unopened_are_kept_up_to_parked_per_gate(over, office, clock):
    oldest = await parked(office)
    for number in range(2, 6 + over):
        clock.now += 1
        await office.park(number, "a")
    clock.now += DAY
    await office.start(parked_per_gate=5)
    assert (await office.get(oldest["collect_url"]))[0] == [410, 404][over]


async def test_content_seconds(over, office, clock):
    person, _ = await approved(office)
    clock.now += 30 * DAY - 1 + over
    await person.with_passkey("sign-in")
    assert (await person.rows("history"))[0]["erased"] == over


async def test_reason_chars(over, office):
    person, action = await office.person(), await parked(office)
    assert await person.decide(action, "refused", reason="é" * (500 + over)) == [{}, "BAD_REQUEST"][over]


async def test_picked_fields_and_their_length(over, office):
    await office.park(
        json.dumps({"to": "é" * (98 + over)}, separators=(",", ":")), "a", parked_with={"show": ["to"] * (8 + over)}
    )
    (row,) = await (await office.person()).rows("pending")
    assert [field["state"] for field in row["fields"]] == [["shown", "long"][over]] * 8


async def test_a_revoked_seal_is_listed_for_a_day_past_its_expiry(over, office, clock):
    person, seal = await approved(office)
    await person.with_passkey("revoke", kind="seal", name=seal["seal_id"])
    clock.now = from_timestamp(seal["expires_at"]) + DAY + over
    await office.start()
    async with office.http.get(f"{office.url}/revocations.json") as response:
        assert len(read_revocations(await response.read()).seal_ids) == 1 - over


async def test_the_list_is_signed_again_after_five_seconds(over, office, clock):
    _, first = await office.get(f"{office.url}/revocations.json")
    clock.now += 4 + over
    assert ((await office.get(f"{office.url}/revocations.json"))[1] != first) == over


async def test_the_desks_own_alerts_are_folded_for_five_minutes(over, office, clock):
    person = await office.person()
    for seconds in (0, 299 + over):
        clock.now += seconds
        await person.call("decide", {"X-API-Key": "job"})
    kept = await office.desk.run(lambda database: database.execute("SELECT count FROM alerts").fetchall())
    assert [row["count"] for row in kept] == [[2], [1, 1]][over]


async def test_a_request_header(over, office):
    cookies = "other=".ljust(64 * KIB + 1 if over else 64 * KIB - len("Cookie: "), "x")
    async with office.http.get(f"{office.url}/revocations.json", headers={"Cookie": cookies}) as response:
        assert response.status == (400 if over else 200)
