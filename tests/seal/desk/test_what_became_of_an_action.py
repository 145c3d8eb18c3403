import asyncio
import json
import time

import pytest
from support.sealing import REFUND, WIRE

pytest.importorskip("webauthn")
from support.desks import plain

from a2a_receipts.base.encoding import timestamp
from a2a_receipts.seal.desk import decisions, revoking

REPORTING = {"reports": True}
TOO_LATE = "Already ran; revoking cannot undo it."


async def approved(office, person, number=1, parked_with=REPORTING, source="a"):
    """With the id of its Seal, which has not been collected."""
    parked = await office.park(number, source, parked_with=parked_with)
    assert await person.decide(parked) == {}
    return parked, (await person.status(parked))["decisions"][0]["seal_id"]


async def outcomes(person, *parked):
    return [(await person.status(each))["outcome"] for each in parked]


async def test_a_run_at_a_real_gate_reaches_the_history_and_cannot_be_revoked(office):
    person, parked = await office.person(), await office.ask()
    await person.decide(parked)
    assert await office.scene.attempt(*await office.seals(parked)) == "ALLOWED"
    async with asyncio.timeout(20):
        while not (view := await person.call("show", action=parked["id"]))["receipt"]:
            await asyncio.sleep(0.02)
    (decision,), (run,) = view["decisions"], view["runs"]
    assert (view["outcome"], decision["used"], decision["revocable"]) == ("ran", True, False)
    assert plain(run["task_id"]) in view["receipt"]
    assert await person.with_passkey("revoke", kind="seal", name=decision["seal_id"]) == "ALREADY_RAN"
    assert (await person.response.json())["error"] == TOO_LATE
    assert await office.desk.run(lambda each: revoking.revoke(each, "seal", decision["seal_id"])) == [TOO_LATE]
    assert not (await person.status(parked))["decisions"][0]["revoked"]


async def test_revoking_an_approver_marks_only_what_it_stops_and_says_so_first(office):
    person, colleague = await office.person(), await office.person(authority=3)
    (ran, _), (unused, _), waiting = (
        await approved(office, person),
        await approved(office, person, 2),
        await office.ask(WIRE),
    )
    await office.report(ran)
    await person.decide(waiting)
    target = {"kind": "approver", "name": person.reference}
    preview = await colleague.call("revoke/preview", **target)
    assert [preview[name] for name in ("self", "last", "already_ran", "unused_seals", "waiting_approvals")] == [
        0,
        0,
        1,
        1,
        1,
    ]
    assert TOO_LATE[:-1] in preview["consequences"][-1] and "two people" in preview["consequences"][1]
    await colleague.with_passkey("revoke", **target)
    assert await outcomes(colleague, ran, unused) == ["ran", "revoked"]
    views = [await colleague.status(each) for each in (ran, unused, waiting)]
    assert [view["decisions"][0]["revoked"] for view in views] == [False, True, True] and views[2]["approvals"] == 0
    assert plain((await colleague.rows("approvers"))[1]["revocation"]["by"]) == colleague.reference
    alone = await colleague.call("revoke/preview", kind="approver", name=colleague.reference)
    assert alone["self"] and alone["last"] and "last approver" in alone["consequences"][1]
    assert await (await office.person("other")).call("revoke/preview", **target) == "NOT_FOUND"


async def test_a_use_that_is_reported_after_a_revocation_wins(office):
    person = await office.person()
    parked, seal_id = await approved(office, person)
    await office.seals(parked)
    assert "cannot undo" in (await person.call("revoke/preview", kind="seal", name=seal_id))["consequences"][-1]
    await person.with_passkey("revoke", kind="seal", name=seal_id)
    await office.report(parked, seal_ids=[seal_id])
    view = await person.status(parked)
    assert view["outcome"] == "ran" and view["summary"].endswith(TOO_LATE)
    assert view["decisions"][0]["revocation"]["too_late"]


async def test_silence_is_never_taken_for_not_having_run_and_a_revocation_stays_on_record(office, later):
    await office.start(session_seconds=10**6)
    person = await office.person()
    made = [await approved(office, person, n, REPORTING if n < 3 else None) for n in range(5)]
    every = [parked for parked, _ in made]
    for parked in every[1:]:
        await office.seals(parked)
    for _, seal_id in (made[2], made[4]):
        await person.with_passkey("revoke", kind="seal", name=seal_id)
    revoked_at = time.time()
    assert await outcomes(person, *every) == ["ready", "ready", "revoked", "unreported", "unreported"]
    later(2 * 24 * 3600)
    await office.start()
    rows = (await person.rows("history"))[::-1]
    assert [row["outcome"] for row in rows] == ["never_collected", "lapsed", "revoked", "unreported", "unreported"]
    assert ["never used" in row["summary"] for row in rows] == [True, False, False, False, False]
    revocation = rows[2]["decisions"][0]["revocation"]
    assert plain(revocation["by"]) == person.reference and revocation["at"] <= revoked_at


async def test_reports_may_repeat_and_come_in_any_order(office):
    person, seen = await office.person(), []
    parked, _ = await approved(office, person)
    final = {"task_id": "t", "task_state": "completed", "receipt": "final", "at": timestamp(time.time() + 9)}
    paused = {"task_state": "input-required", "receipt": "paused"}
    for state, more in [("consumed", {}), ("unknown", {}), ("consumed", {}), ("answered", paused), ("answered", final),
                        ("answered", paused), ("unknown", {"later": "member"})]:  # fmt: skip
        assert await office.report(parked, state, **more) == {"stored": True}
        view = await person.call("show", action=parked["id"])
        seen.append((view["outcome"], view["receipt"], "completed" in view["summary"]))
    assert seen[:4] == [("sent", None, False), *[("unknown", None, False)] * 2, ("ran", "paused", True)]
    assert seen[4:] == [("ran", "final", False)] * 3 and len(view["runs"]) == 1


async def test_a_report_counts_only_from_the_seals_own_gate_and_is_bounded(office):
    person = await office.person()
    parked, _ = await approved(office, person)
    for gate in (("other", "payments"), ("acme", "payroll")):
        assert await office.report(parked, token=await office.new_token(*gate)) == {"stored": True}
    assert (await office.report(parked, token=person.session))["code"] == "BAD_TOKEN"
    for bad in ({"run_version": 2}, {"state": "ran"}, {"at": "now"}, {"seal_ids": "x"}, {"seal_ids": ["x"] * 9},
                {"task_id": "x" * 3000}, {"receipt": {}}, {"receipt": "\ud800"}, {"run_id": None}):  # fmt: skip
        assert (await office.report(parked, **bad))["code"] == "BAD_REQUEST"
    assert await outcomes(person, parked) == ["ready"]
    for number in range(6):
        await office.report(parked, run_id=str(number), receipt="x" * (2**20 + 1))
    view = await person.call("show", action=parked["id"])
    assert (len(view["runs"]), view["receipt"]) == (4, None) and "more than one run" in view["summary"]


@pytest.mark.parametrize("kind", ["seal", "approver"])
async def test_asking_again_after_a_revocation_gives_live_links(office, kind):
    person, colleague = await office.person(), await office.person()
    parked, seal_id = await approved(office, person)
    await colleague.with_passkey("revoke", kind=kind, name=seal_id if kind == "seal" else person.reference)
    assert (await office.get((await office.park(1, "a"))["collect_url"]))[0] == 202
    assert (await office.get(parked["collect_url"]))[0] == 410
    assert "never used" in (await colleague.status(parked))["summary"]


async def test_a_refusal_ends_its_twins_and_no_others(office):
    person, outsider = await office.person(), await office.person("other")
    unused, waiting, refused, used = [await office.ask(headers={"Authorization": who}) for who in "abcd"]
    content = json.dumps(REFUND, sort_keys=True, separators=(",", ":"))
    token, foreign = await office.new_token("acme", "payroll"), await office.new_token("other", "payments")
    elsewhere = await office.park(0, "a", token, audience="payroll", action=content)
    theirs, different = await office.park(0, "a", foreign, tenant="other", action=content), await office.ask(WIRE)
    for each in (unused, used):
        await person.decide(each)
    held = await office.seals(unused)
    await office.report(used)
    await person.decide(refused, "refused", reason="Paid twice")
    assert await person.decide(waiting) == "NOT_PENDING" and await office.scene.attempt(*held) == "REVOKED"
    assert await outcomes(person, waiting, unused, used, elsewhere, different) == [
        "refused",
        "revoked",
        "ran",
        "pending",
        "pending",
    ]
    assert await outcomes(outsider, theirs) == ["pending"]
    replies = [await office.get(each["collect_url"]) for each in (refused, waiting, unused)]
    assert [(status, reply["reason"]) for status, reply in replies] == [
        (each, "Paid twice") for each in (403, 403, 410)
    ]
    assert replies[0][1]["seals"] == replies[1][1]["seals"] != []
    assert (await person.status(waiting))["refusal"]["action"] == refused["id"]
    assert (await person.status(used))["refusal"] is None


async def test_a_reason_is_bounded_bound_to_the_passkey_and_stays_text(office, caplog):
    caplog.set_level("DEBUG", "a2a_receipts")
    person, parked = await office.person(), await office.park(1, "a")
    for bad in ("x" * 501, "\x1b[2J", "a\rb", "\ud800", 7):
        assert await person.decide(parked, "refused", reason=bad) == "BAD_REQUEST"
    assert await person.decide(parked, reason="Fine") == "BAD_REQUEST"
    wanted = {"action": parked["id"], "decision": "refused", "reason": " <b>Wrong</b>\r\npayee\u202e "}
    answer = person.answer(await person.options("decide", **wanted))
    for other in ("Another", None):
        assert await person.call("decide", credential=answer, **wanted | {"reason": other}) == "PASSKEY_REFUSED"
    assert await person.call("decide", credential=answer, **wanted) == {}
    again = await office.park(1, "b")
    assert (again["code"], again["reason"]) == ("REFUSED_BY_PERSON", "<b>Wrong</b>\npayee\u202e")
    shown = (await person.rows("history"))[0]["refusal"]["reason"]
    assert shown == [["plain", "<b>Wrong</b>"], ["break", "\\n"], ["plain", "payee"], ["escape", "\\u202e"]]
    assert "Wrong" not in caplog.text + json.dumps(await person.rows("alerts"))


async def test_an_approval_and_the_same_persons_refusal_both_stay_on_record(office):
    person, parked = await office.person(), await office.ask(WIRE)
    await person.decide(parked)
    (row,) = await person.rows("pending")
    assert (row["approvals"], row["needed"], row["yours"]) == (1, 2, "approved")
    await person.decide(parked, "refused")
    (row,) = await person.rows("history")
    assert [(each["decision"], each["withdrawn"]) for each in row["decisions"]] == [("approved", 1), ("refused", 0)]
    assert (row["approvals"], row["yours"], row["refusal"]["reason"]) == (0, "refused", None)


async def test_an_approval_does_not_outlast_its_persons_authority(office):
    one, two, parked = await office.person(), await office.person(), await office.ask(WIRE)

    def give(authority, database):
        database.execute("UPDATE approvers SET authority = ? WHERE reference = ?", [authority, one.reference])
        decisions.withdraw_unfit(database, one.reference)

    await one.decide(parked)
    await office.desk.run(lambda database: (give(1, database), give(3, database)))
    await two.decide(parked)
    assert await outcomes(two, parked) == ["pending"] and await one.decide(parked) == {}
    assert [each["withdrawn"] for each in (await two.status(parked))["decisions"]] == [True, False, False]


async def test_callers_are_told_apart_and_only_what_the_gate_vouches_for_is_named(office):
    person = await office.person()
    for who in "ab":
        await office.ask(headers={"Authorization": who})
    for more in (
        {"did": "did:web:a.example", "new": 1},
        {"did": "did:web:b.example"},
        {"name": "Bot\u202e", "did": None},
    ):
        await office.park(1, "127.0.0.1", parked_with=more)
    first, second, *named = [row["asker"] for row in await person.rows("pending")]
    assert first["mark"] != second["mark"] and (first["did"], first["name"]) == (None, None)
    assert [plain(each["did"] or each["name"]) for each in named] == [
        "did:web:a.example",
        "did:web:b.example",
        "Bot\\u202e",
    ]
    for bad in ([], {"did": 1}, {"name": "x" * 3000}, {"name": "\ud800"}, {"show": "amount"}, {"reports": "yes"}):
        assert (await office.park(2, "a", parked_with=bad))["code"] == "BAD_REQUEST"


async def test_polling_gives_the_state_without_content_and_is_no_showing(office, later):
    person, outsider, parked = await office.person(), await office.person("other"), await office.ask()
    view = await person.status(parked)
    assert view["state"] == "pending" and "A-17" not in json.dumps(view)
    assert await person.with_passkey("decide", action=parked["id"], decision="approved") == "NOT_SHOWN"
    assert [(await each.call("counts"))["pending"] for each in (person, outsider)] == [1, 0]
    assert await outsider.status(parked) == "NOT_FOUND"
    later(3601)
    assert (await person.call("counts"))["pending"] == 0
    assert (await person.call("show", action=parked["id"]))["lines"]
    (row,) = await person.rows("history")
    assert (row["outcome"], row["opened"]) == ("missed", False)
    beyond = await person.call("list", name="history", page=7)
    assert (beyond["rows"], beyond["total"], beyond["pages"]) == ([], 1, 1)


async def test_a_flood_of_missed_actions_pushes_out_only_its_own(office, later):
    await office.start(parked_per_gate=4, parked_seconds=60)
    person = await office.person()
    decided, _ = await approved(office, person, 99)
    opened, quiet = await office.park(0, "loud"), await office.park(0, "quiet")
    await person.call("show", action=opened["id"])
    for number in range(1, 9):
        later(61)
        await office.park(number, "loud")
    later(61)
    await office.start(parked_per_gate=4)
    missed = [row["id"] for row in (await person.call("list", name="history", only="missed"))["rows"]]
    assert len(missed) == 5 and {opened["id"], quiet["id"]} <= set(missed)
    assert [row["id"] for row in (await person.call("list", name="history", only="decided"))["rows"]] == [decided["id"]]
    assert await office.desk.run(lambda each: each.execute("SELECT count(*) FROM contents").fetchone()[0]) == 6


async def test_a_caller_can_withdraw_only_what_still_waits(office):
    person = await office.person()
    (decided, _), mine, twin = await approved(office, person, 2), await office.park(1, "a"), await office.park(1, "b")
    for url, status in (
        (mine["collect_url"], 204),
        (decided["collect_url"], 409),
        (f"{office.url}/collect/{twin['id']}", 404),
    ):
        async with office.http.delete(url) as response:
            assert response.status == status
    assert await outcomes(person, mine, twin, decided) == ["cancelled", "pending", "ready"]
    assert await person.decide(mine) == "NOT_PENDING" and (await office.park(1, "a"))["id"] not in ("", mine["id"])


@pytest.mark.parametrize("kept", [0, 600])
@pytest.mark.parametrize("ending", ["approved", "refused", "expired"])
async def test_content_is_kept_for_its_time_then_leaves_the_disk_and_is_never_logged(
    office, later, caplog, ending, kept
):
    caplog.set_level("DEBUG", "a2a_receipts")
    on_disk = lambda: any(b"private-" in path.read_bytes() for path in office.store.parent.glob("desk.db*"))  # noqa: E731
    await office.start(content_seconds=kept)
    payload = json.dumps({"note": "private-" * 20_000, "payee": "private-payee"}, separators=(",", ":"))
    person, parked = await office.person(), await office.park(payload, "a", parked_with={"show": ["payee"]})
    assert on_disk()
    if ending == "expired":
        later(3601)
        await office.start(content_seconds=kept)
    else:
        await person.decide(parked, ending)
    if kept:
        view = await person.call("show", action=parked["id"])
        assert view["lines"] and view["content_until"] == view["ended_at"] + kept
        assert plain((await person.rows("history"))[0]["fields"][0]["value"]) == '"private-payee"'
        later(kept)
        assert "private-" not in json.dumps(await person.call("show", action=parked["id"]))
        await office.start(content_seconds=kept)
    view = await person.call("show", action=parked["id"])
    assert not on_disk() and "private-" not in caplog.text + json.dumps(view)
    assert (view["state"], view["erased"]) == (ending, True)


async def test_a_reported_use_does_not_shield_a_twins_seal_from_a_refusal(office):
    person = await office.person()
    twin, refused = [await office.ask(headers={"Authorization": who}) for who in "ab"]
    await person.decide(twin)
    held = await office.seals(twin)
    await office.report(twin, "consumed")  # by a gate with another ledger, or by whoever holds the token
    await person.decide(refused, "refused")
    assert await office.scene.attempt(*held) == "REVOKED"


@pytest.mark.parametrize("kind", ["seal", "approver"])
async def test_the_halves_of_two_revoked_approvals_do_not_make_a_whole(office, kind):
    colleague, halves = await office.person(), []
    for _ in range(2):
        one, two, parked = await office.person(), await office.person(), await office.ask(WIRE)
        await one.decide(parked), await two.decide(parked)
        held = {each["approver"]: each for each in await office.seals(parked)}
        name = json.loads(held[one.reference]["seal"])["seal_id"] if kind == "seal" else one.reference
        assert await colleague.with_passkey("revoke", kind=kind, name=name) == {}
        assert await outcomes(colleague, parked) == ["revoked"]
        halves.append(held[two.reference])
    assert await office.scene.attempt(*halves, action=WIRE) == "REVOKED"


async def test_an_approver_is_told_which_twins_were_sent_or_revoked(office):
    person = await office.person()
    (ran, _), (_, seal_id), _ = [await approved(office, person, source=source) for source in "abc"]
    await office.report(ran)
    await person.with_passkey("revoke", kind="seal", name=seal_id)
    twins = (await person.status(await office.park(1, "d")))["twins"]
    assert twins == {"already sent to the agent": 1, "revoked": 1, "approved": 1}


async def test_an_answer_with_no_receipt_is_not_passed_off_as_a_success(office):
    person = await office.person()
    parked, _ = await approved(office, person)
    await office.report(parked)
    assert "may have been an error" in (await person.status(parked))["summary"]
    await office.report(parked, receipt="a message's")
    assert "error" not in (await person.status(parked))["summary"]
