"""What WebAuthn says that phones and synced passkeys do, and what people are told when a prompt or a link is stale."""

import copy
import time

import pytest

pytest.importorskip("webauthn")

from support.desks import PRESENT, VERIFIED, Person

from a2a_receipts.seal.desk import accounts

ELIGIBLE, BACKED_UP = 0x08, 0x10
ON_ONE_DEVICE = PRESENT | VERIFIED
SYNCED = ON_ONE_DEVICE | ELIGIBLE | BACKED_UP


class Phone(Person):
    transports = ("hybrid", "internal")

    def _credential(self, **response):
        credential = super()._credential(**response) | {"authenticatorAttachment": "cross-platform"}
        credential["response"]["transports"] = self.transports
        return credential


async def phone(office, flags=SYNCED, counts=False, **changed):
    person = Phone(office, *await office.invite(), counts)
    vars(person).update(changed)
    assert await person.enrol(flags) == {}
    return person


async def sign_in(person, flags=SYNCED, **changed):
    return await person.call("sign-in", credential=person.answer(await person.options("sign-in"), flags, **changed))


async def message(person):
    return (await person.response.json())["error"]


async def alerts(office):
    query = "SELECT detail FROM alerts WHERE kind = 'passkey_refused'"
    return await office.desk.run(lambda database: [detail for (detail,) in database.execute(query)])


def move_clock(monkeypatch, seconds):
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + seconds)


async def test_a_synced_passkey_whose_counter_stays_at_zero_works_from_two_devices_as_one_person(office):
    person, parked = await phone(office), await office.ask()
    laptop = copy.copy(person)
    assert [await sign_in(each) for each in (laptop, person, laptop)] == [{}] * 3
    assert await laptop.decide(parked) == {} and (await office.seals(parked))[0]["approver"] == person.reference
    assert await alerts(office) == []


@pytest.mark.parametrize("enrolled", [ON_ONE_DEVICE, ON_ONE_DEVICE | ELIGIBLE, SYNCED])
async def test_backup_may_be_turned_on_and_off_after_enrolment(office, enrolled):
    person = await phone(office, enrolled)
    assert [await sign_in(person, flags) for flags in (SYNCED, SYNCED & ~BACKED_UP, SYNCED)] == [{}] * 3


async def test_a_passkey_that_is_backed_up_but_cannot_be_is_refused_and_so_is_an_unverified_synced_one(office):
    person = await phone(office)
    for flags in (SYNCED & ~ELIGIBLE, SYNCED & ~VERIFIED):
        assert await Phone(office, *await office.invite()).enrol(flags) == "PASSKEY_REFUSED"
        assert await sign_in(person, flags) == "PASSKEY_REFUSED"


async def test_client_data_may_have_members_that_the_desk_does_not_know(office):
    assert await sign_in(await phone(office), crossOrigin=False, other_keys_can_be_added_here="yes") == {}


@pytest.mark.parametrize(
    ("reported", "offered"),
    [(["internal", "hybrid"], ["hybrid", "internal"]), (["usb", "usb", "a new kind"], ["usb"]), ([], []), (None, [])],
)
async def test_transports_are_stored_and_offered_with_each_decision(office, reported, offered):
    person, parked = await phone(office, transports=reported), await office.ask()
    await office.start()
    await person.call("show", action=parked["id"])
    (allowed,) = (await person.options("decide", action=parked["id"], decision="approved"))["allowCredentials"]
    assert allowed.get("transports", []) == offered


async def test_enrolment_and_sign_in_leave_the_choice_of_a_phone_open(office):
    person = Phone(office, *await office.invite())
    options = await person.options("enrol", invitation=person.invitation)
    assert "authenticatorAttachment" not in options["authenticatorSelection"] and options["attestation"] == "none"
    assert -7 in [each["alg"] for each in options["pubKeyCredParams"]]  # ES256, the one that Apple's devices have
    assert (await person.options("sign-in"))["allowCredentials"] == []


@pytest.mark.parametrize("count", [0, 1])
async def test_only_a_good_signature_with_a_counter_that_did_not_rise_is_called_a_copy(office, count):
    person = await phone(office, counts=True)
    person.count, person.step = count, 0
    assert await sign_in(person, origin="http://localhost:1") == "PASSKEY_REFUSED"
    assert not any("copy" in detail for detail in await alerts(office))
    assert await sign_in(person) == "PASSKEY_REFUSED"
    assert any("copy" in detail for detail in await alerts(office))


@pytest.mark.parametrize("cause", ["restarted", "5 minutes"])
async def test_a_restart_or_a_slow_answer_raises_no_alarm_and_asks_to_try_again(office, monkeypatch, cause):
    person, parked = await office.person(), await office.ask()
    newcomer = Person(office, *await office.invite(seconds=3600))
    wanted, call = {"action": parked["id"], "decision": "approved"}, newcomer.call
    await person.call("show", action=parked["id"])
    answer = person.answer(await person.options("decide", **wanted))

    async def interrupted(path, **body):
        if path == "enrol":
            await office.start() if cause == "restarted" else move_clock(monkeypatch, 301)
        return await call(path, **body)

    newcomer.call = interrupted
    assert await newcomer.enrol() == await person.call("decide", credential=answer, **wanted) == "PASSKEY_LATE"
    assert cause in await message(person) and "Try again" in await message(person)
    assert await alerts(office) == []
    newcomer.call = call
    assert await newcomer.enrol() == await person.decide(parked) == {}


async def test_a_used_an_expired_and_an_unknown_invitation_each_say_what_to_do(office, monkeypatch):
    used, unused = await office.person(), Person(office, *await office.invite())

    async def told(invitation):
        assert await unused.call("enrol/options", invitation=invitation) == "BAD_INVITATION"
        return await message(unused)

    for invitation in (unused.invitation[:-1], unused.invitation[:5], ""):
        assert "whole link" in await told(invitation)
    move_clock(monkeypatch, 61)
    assert "has expired" in await told(unused.invitation)
    await office.desk.run(accounts.sweep)
    assert "has expired" in await told(unused.invitation)
    assert "has been used. If that was you, sign in" in await told(used.invitation)
