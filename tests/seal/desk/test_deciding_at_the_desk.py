import asyncio
import json

import pytest
from support.sealing import REFUND, WIRE

pytest.importorskip("webauthn")
from support.desks import PRESENT, VERIFIED, Person, plain

from a2a_receipts.base.encoding import b64url, from_timestamp
from a2a_receipts.seal import verify_seal
from a2a_receipts.seal.config import Webhook
from a2a_receipts.seal.desk.config import Channels
from a2a_receipts.seal.revocations import read_revocations
from a2a_receipts.signing.keystore import KeyStore

OTHER = {"type": "refund", "payload": {"cents": 1}}


async def shown(office, person, action=REFUND, **options):
    parked = await office.ask(action, **options)
    await person.call("show", action=parked["id"])
    return parked, {"action": parked["id"], "decision": "approved"}


async def state_of(office, parked):
    return (await office.get(parked["collect_url"]))[1]["state"]


async def test_a_seal_has_an_opaque_reference_and_the_servers_times(office, later):
    person = Person(office, *await office.invite(label="someone@acme.example"))
    await person.enrol()
    parked, _ = await shown(office, person)
    later(40)
    assert await person.decide(parked) == {}
    (entry,) = await office.seals(parked)
    oversight = json.loads(entry["seal"])["oversight"]
    assert entry["approver"] == person.reference and "someone" not in entry["seal"]
    assert 40 <= from_timestamp(oversight["decided_at"]) - from_timestamp(oversight["shown_at"]) < 100
    assert [await office.scene.attempt(entry) for _ in range(2)] == ["ALLOWED", "ALREADY_USED"]


async def test_a_refusal_is_sealed_alerted_and_not_asked_again_for_a_while(office, later):
    pager = office.scene.pager
    channels = Channels(
        store=office.store.with_name("told.db"), webhooks=[Webhook(url=f"{office.scene.services}/page")]
    )
    await office.start({"alerts": channels})
    person, parked = await office.person(), await office.ask()
    await person.decide(parked, "refused")
    status, found = await office.get(parked["collect_url"])
    verdict = await verify_seal(
        found["seals"][0]["seal"], REFUND, trusted_keys=office.scene.gate.config.issuers[0].keys
    )
    assert (status, verdict.result, verdict.accepted) == (403, "VALID", False)
    assert await office.scene.attempt(*found["seals"]) == "NOT_APPROVED"
    assert await person.decide(parked) == "NOT_PENDING"
    assert (await office.ask(headers={"Authorization": "another"}))["desk"] == "REFUSED_BY_PERSON"
    assert {"person_refused", "asked_again"} <= await person.alerts()
    await pager.told("person_refused")
    later(3601)
    again = await office.ask()
    assert (await person.call("show", action=again["id"]))["twins"] == {"refused": 1}


async def test_a_critical_action_waits_for_a_second_person_without_ageing(office, later):
    one, two, junior = await office.person(), await office.person(), await office.person(authority=2)
    parked = await office.ask(WIRE)
    assert [await each.decide(parked) for each in (one, one, junior)] == [{}, "SAME_APPROVER", "AUTHORITY_TOO_LOW"]
    assert await office.seals(parked) == []
    later(1800)
    await two.decide(parked)
    assert await office.scene.attempt(*await office.seals(parked), action=WIRE) == "ALLOWED"


async def test_one_refusal_ends_a_critical_action_and_leaves_no_approval(office):
    one, junior, parked = await office.person(), await office.person(authority=1), await office.ask(WIRE)
    await one.decide(parked)
    await junior.decide(parked, "refused")
    assert [json.loads(each["seal"])["decision"] for each in await office.seals(parked)] == ["refused"]


async def test_a_revoked_persons_waiting_approval_does_not_count(office):
    one, two, parked = await office.person(), await office.person(), await office.ask(WIRE)
    await one.decide(parked)
    await two.with_passkey("revoke", kind="approver", name=one.reference)
    await two.decide(parked)
    assert await state_of(office, parked) == "pending"
    assert (await one.call("me"), await one.with_passkey("sign-in")) == ("SIGNED_OUT", "UNKNOWN_PASSKEY")


async def test_racing_decisions_give_one_seal(office):
    people, parked = [await office.person() for _ in range(3)], await office.ask()
    outcomes = await asyncio.gather(*(each.decide(parked) for each in people))
    assert outcomes.count({}) == len(await office.seals(parked)) == 1


async def test_an_answer_serves_only_its_own_person_action_and_decision(office):
    person, colleague = await office.person(), await office.person()
    parked, wanted = await shown(office, person)
    _, other = await shown(office, person, OTHER)
    _, twin = await shown(office, person, headers={"Authorization": "another caller"})
    await colleague.call("show", action=parked["id"])
    answers = [
        person.answer(await person.options("decide", **other)),
        person.answer(await person.options("decide", **twin)),
        person.answer(await person.options("decide", **wanted | {"decision": "refused"})),
        person.answer(await person.options("sign-in")),
        person.answer(await person.options("revoke", kind="approver", name=person.reference)),
        person.answer(await colleague.options("decide", **wanted)),
        colleague.answer(await colleague.options("decide", **wanted)),
        colleague.answer(options := await person.options("decide", **wanted)),
        colleague.answer(options) | {name: person.answer(options)[name] for name in ("id", "rawId")},
        person.answer(options, flags=PRESENT),
        person.answer(options, flags=VERIFIED),
        person.answer(options, origin="http://localhost:1"),
        person.answer(options, rp_id="desk.example"),
        person.answer(options, crossOrigin=True),
        person.answer(options, challenge="AAAA"),
        *(None, "", {}, [], {"id": 1}),
    ]
    for answer in answers:
        assert await person.call("decide", credential=answer, **wanted) == "PASSKEY_REFUSED"
    assert await state_of(office, parked) == "pending" and "passkey_refused" in await person.alerts()
    assert await person.call("decide", credential=person.answer(options), **wanted) == {}


async def test_an_answer_works_once_even_without_a_counter_and_not_late(office, later):
    person = await office.person(counts=False)
    answer = person.answer(await person.options("sign-in"))
    assert [await person.call("sign-in", credential=answer) for _ in range(2)] == [{}, "PASSKEY_REFUSED"]
    await office.start()
    assert await person.call("sign-in", credential=answer) == "PASSKEY_LATE"
    answer = person.answer(await person.options("sign-in"))
    later(301)
    assert await person.call("sign-in", credential=answer) == "PASSKEY_LATE"


async def test_a_counter_that_goes_back_is_refused(office):
    person = await office.person()
    assert await person.with_passkey("sign-in") == {}
    person.count -= 1
    assert await person.decide(await office.ask()) == "PASSKEY_REFUSED"


async def test_a_decision_needs_the_desks_origin_a_session_and_a_showing(office):
    person = await office.person()
    unseen = await office.ask(OTHER)
    assert await person.with_passkey("decide", action=unseen["id"], decision="approved") == "NOT_SHOWN"
    parked, wanted = await shown(office, person)
    wanted["credential"] = person.answer(await person.options("decide", **wanted))
    for origin in (None, "null", office.url, "https://other.example"):
        assert await person.call("decide", {"Origin": origin, "Host": "other.example"}, **wanted) == "CROSS_SITE"
    assert await person.call("decide", {"Cookie": None}, **wanted) == "SIGNED_OUT"
    assert await state_of(office, parked) == "pending"


async def test_tokens_are_refused_and_alerted(office):
    person, outsider = await office.person(), await office.person("other")
    parked, wanted = await shown(office, person)
    wanted["credential"] = person.answer(await person.options("decide", **wanted))
    tokens = [{"Authorization": f"Bearer {office.token}"}, {"X-API-Key": "job"}, {"Cookie": f"desk={office.token}"}]
    for path in ("decide", "enrol", "sign-in", "revoke"):
        for headers in tokens:
            assert await person.call(path, headers, **wanted) == "TOKEN_REFUSED"
    assert await state_of(office, parked) == "pending"
    alerts = await person.rows("alerts")
    assert sum(row["count"] for row in alerts) == 12 and office.token not in json.dumps(alerts)
    assert await outsider.alerts() == set()


async def test_an_invitation_works_once_in_time_and_with_user_verification(office, later):
    invitation = await office.invite()
    first, second, late = (
        Person(office, *invitation),
        Person(office, *invitation),
        Person(office, *await office.invite()),
    )
    assert await first.enrol(PRESENT) == "PASSKEY_REFUSED"
    assert (await first.enrol(), await second.enrol()) == ({}, "BAD_INVITATION")
    assert {"HttpOnly", "SameSite=Strict"} <= set(first.response.headers["Set-Cookie"].split("; "))
    late.id = first.id
    assert await late.enrol() == "ALREADY_ENROLLED"
    later(61)
    assert await late.enrol() == "BAD_INVITATION"
    assert not any(
        secret.encode() in office.store.read_bytes() for secret in (late.invitation, first.session, office.token)
    )
    later(8 * 3600)
    assert await first.call("me") == "SIGNED_OUT"


async def test_signing_out_ends_the_session_at_the_server(office):
    person = await office.person()
    cookie = {"Cookie": f"desk={person.session}"}
    await person.call("sign-out")
    assert await person.call("me", cookie) == "SIGNED_OUT"


async def test_another_tenant_sees_and_changes_nothing(office):
    person, outsider = await office.person(), await office.person("other", 9)
    done, waiting = await office.ask(), await office.ask(OTHER)
    await person.decide(done)
    await person.decide(await office.ask(WIRE), "refused")
    await office.scene.gate.report_concern("Something is off.")
    async with asyncio.timeout(20):
        while not (concerns := await person.rows("concerns")):
            await asyncio.sleep(0.02)
    assert plain(concerns[0]["detail"]) == "Something is off."
    for name in ("pending", "history", "alerts", "concerns"):
        assert await person.rows(name) and not await outsider.rows(name)
    assert [row["reference"] for row in await outsider.rows("approvers")] == [outsider.reference]
    assert await outsider.call("show", action=waiting["id"]) == await outsider.decide(waiting) == "NOT_FOUND"
    seal_id = json.loads((await office.seals(done))[0]["seal"])["seal_id"]
    for kind, name in (("seal", seal_id), ("approver", person.reference)):
        assert await outsider.with_passkey("revoke", kind=kind, name=name) == "NOT_FOUND"
    assert (await office.park(1, "a", await office.new_token("other", "payments")))["code"] == "WRONG_GATE"
    assert (await office.park(1, "a", person.session))["code"] == "BAD_TOKEN"


async def test_revocations_reach_the_gate_and_their_sequence_only_rises(office):
    async def listed():
        async with office.http.get(f"{office.url}/revocations.json", headers={"Connection": "close"}) as response:
            return read_revocations(await response.read())

    person, junior, parked = await office.person(), await office.person(authority=1), await office.ask()
    await person.decide(parked)
    (entry,), before = await office.seals(parked), await listed()
    target = {"kind": "seal", "name": json.loads(entry["seal"])["seal_id"]}
    assert await person.call("revoke", **target) == "PASSKEY_REFUSED"
    assert await junior.with_passkey("revoke", kind="approver", name=person.reference) == "AUTHORITY_TOO_LOW"
    assert await junior.with_passkey("revoke", **target) == {}
    assert await office.scene.attempt(entry) == "REVOKED"
    await office.start()
    KeyStore(office.scene.folder / "issuer").revoke("key-1")
    after = await listed()
    assert (after.sequence, after.seal_ids, after.keys) == (before.sequence + 2, {target["name"]}, {before.signed_by})
    assert await office.get(f"{office.url}/.well-known/did.json") == (200, office.scene.issuer.identity.document)


async def test_the_list_is_not_signed_for_each_request(office, monkeypatch):
    monkeypatch.setattr("a2a_receipts.seal.desk.revoking.RESIGN_SECONDS", 3600)
    first = await office.desk.run(office.desk.revocations.current)
    assert await office.desk.run(office.desk.revocations.current) is first


async def test_a_caller_finds_its_own_action_again_and_never_anothers(office):
    person = await office.person()
    mine, again, theirs = [await office.ask(headers={"Authorization": who}) for who in ("me", "me", "them")]
    assert mine == again and mine["collect_url"] != theirs["collect_url"] and mine["id"] not in mine["collect_url"]
    assert (await office.get(f"{office.url}/collect/{mine['id']}"))[0] == 404
    await person.decide(mine)
    assert (await office.ask(headers={"Authorization": "me"}))["collect_url"] == mine["collect_url"]
    assert (len(await office.seals(mine)), await office.seals(theirs)) == (1, [])
    assert (await office.ask(headers={"Authorization": "me"}))["id"] != mine["id"]


async def test_parked_actions_survive_a_restart_and_a_desk_that_is_down_blocks(office):
    person, parked = await office.person(), await office.ask()
    await office.stop()
    down = await office.ask(OTHER)
    assert (down["reason"], down["desk"], office.scene.agent.ran) == ("NO_SEAL", "DESK_UNAVAILABLE", [])
    await office.start()
    assert await office.ask() == parked
    await person.decide(parked)
    assert await office.scene.attempt(*await office.seals(parked)) == "ALLOWED"


async def test_a_flood_neither_crowds_out_nor_hides_other_actions(office):
    await office.start(parked_per_gate=6, parked_per_source=4)
    person = await office.person()
    flood = [await office.park(number, "loud") for number in range(5)]
    assert [each.get("code") for each in flood] == [None] * 4 + ["DESK_FULL"]
    opened = flood[3]["approval_url"].rpartition("/")[2]
    await person.call("show", action=opened)
    for source in ("a", "b", "c"):
        assert "approval_url" in await office.park(0, source)
    rows = await person.rows("pending")
    assert [plain(row["source"]) for row in rows] == ["loud", "a", "b", "c", "loud", "loud"] and rows[-1][
        "id"
    ] == opened
    assert "desk_full" in await person.alerts()
    await office.start(parked_per_source=1)
    assert [(await office.ask(each))["desk"] for each in (REFUND, OTHER)] == ["PARKED", "DESK_FULL"]


async def test_delivered_alerts_are_kept_once_and_bounded(office):
    await office.start(alerts_per_kind=3)
    person, when = await office.person(), "2026-01-01T00:00:00Z"
    for number, source in [(0, "quiet"), (0, "quiet"), *((n, "loud") for n in range(1, 6))]:
        alert = {"alert_version": 1, "id": str(number), "kind": "concern", "subject": "", "detail": str(number)}
        alert |= {"source": source, "count": 1, "first_at": when, "last_at": when}
        assert await office.as_gate("/gate/alerts", alert) == {"stored": True}
    assert [plain(row["detail"]) for row in await person.rows("concerns")] == ["5", "4", "0"]


async def test_bad_requests_get_a_reason(office):
    person = await office.person()
    for changed in ({"action": "{"}, {"action": '{"type": "a", "payload": 1}'}, {"rule": {}}, {"caller": "\ud800"}):
        assert (await office.park(1, "a", **changed))["code"] == "BAD_REQUEST"
    assert (await office.park(f'"{"x" * 300_000}"', "a"))["code"] == "BAD_REQUEST"
    assert (await office.park(f'"{"x" * 600_000}"', "a"))["code"] == "TOO_LARGE"
    assert (await office.as_gate("/gate/alerts", {"alert_version": 1}))["code"] == "BAD_REQUEST"
    for path, body in [("show", {"action": "\ud800"}), ("show", {}), ("list", {"name": "x"}), ("sign-in", {})]:
        assert await person.call(path, **body) == "BAD_REQUEST"


async def test_a_strangers_token_is_shown_to_no_tenant_and_a_gates_to_its_own(office):
    person, outsider, bystander = await office.person(), await office.person("other"), await office.person("third")
    assert await person.call("decide", {"Cookie": None, "X-API-Key": "job"}) == "TOKEN_REFUSED"
    assert [await each.alerts() for each in (person, outsider)] == [set(), set()]
    foreign = {"Cookie": None, "Authorization": f"Bearer {await office.new_token('other', 'payroll')}"}
    assert await person.call("decide", foreign, action=(await office.ask())["id"]) == "TOKEN_REFUSED"
    told = [[plain(row["subject"]) for row in await each.rows("alerts")] for each in (person, outsider, bystander)]
    assert told == [["a token at /api/decide"], ["the token of the gate payroll at /api/decide"], []]


async def test_a_gate_can_push_out_only_its_own_alerts(office):
    await office.start(alerts_per_kind=2)
    person, when = await office.person(), "2026-01-01T00:00:00Z"

    def deliver(kind, number, token=None):
        alert = {"alert_version": 1, "id": f"{kind}{number}", "kind": kind, "subject": "", "detail": ""}
        alert |= {"source": str(number), "count": 1, "first_at": when, "last_at": when}
        return office.as_gate("/gate/alerts", alert, token)

    await person.call("decide", {"Authorization": f"Bearer {office.token}"})
    for number in range(3):
        await deliver("token_refused", number)
    kept = [row for row in await person.rows("alerts") if plain(row["kind"]) == "token_refused"]
    assert sorted(plain(row["audience"]) for row in kept) == ["", "payments", "payments"]
    assert [await deliver(f"kind{number}", 0) for number in range(32)][-1]["code"] == "BAD_REQUEST"
    assert await deliver("decoy_used", 0, await office.new_token("acme", "payroll")) == {"stored": True}


@pytest.mark.parametrize("kind", ["seal", "approver"])
async def test_revoked_seals_are_not_handed_out(office, kind):
    one, two, parked = await office.person(), await office.person(), await office.ask(WIRE)
    assert [await each.decide(parked) for each in (one, two)] == [{}, {}]
    decided = (await two.rows("history"))[0]["decisions"][0]
    assert await two.with_passkey("revoke", kind=kind, name=decided["seal_id" if kind == "seal" else "approver"]) == {}
    status, found = await office.get(parked["collect_url"])
    assert (status, found["state"], found["seals"]) == (410, "revoked", [])
    assert (await office.ask(WIRE))["id"] != parked["id"]


async def test_one_key_cannot_be_two_approvers(office):
    one, twin = await office.person(), Person(office, *await office.invite())
    twin.key = one.key
    assert await twin.enrol() == "ALREADY_ENROLLED"


async def test_an_authenticator_is_told_the_tenants_passkeys_so_that_it_makes_no_second(office):
    one, gone, _ = await office.person(), await office.person(), await office.person("other")
    await one.with_passkey("revoke", kind="approver", name=gone.reference)
    options = await one.options("enrol", invitation=(await office.invite())[1])
    assert [each["id"] for each in options["excludeCredentials"]] == [b64url(one.id)]


async def test_racing_enrolments_give_one_approver(office):
    invitation = await office.invite()
    outcomes = await asyncio.gather(*(Person(office, *invitation).enrol() for _ in range(4)))
    assert (outcomes.count({}), outcomes.count("BAD_INVITATION")) == (1, 3)


async def test_an_answer_made_before_its_persons_revocation_decides_nothing(office):
    person, colleague = await office.person(), await office.person()
    parked, wanted = await shown(office, person)
    answer = person.answer(await person.options("decide", **wanted))
    await colleague.with_passkey("revoke", kind="approver", name=person.reference)
    assert await person.call("decide", credential=answer, **wanted) == "SIGNED_OUT"
    assert await state_of(office, parked) == "pending"


async def test_an_action_too_long_to_show_is_not_parked(office):
    person = await office.person()
    longest = await office.ask({"type": "refund", "payload": [0] * 4995})
    assert len((await person.call("show", action=longest["id"]))["lines"]) == 5000
    for payload in ([0] * 4996, "a\n" * 20_001):
        assert (await office.ask({"type": "refund", "payload": payload}))["desk"] == "TOO_LONG_TO_SHOW"
