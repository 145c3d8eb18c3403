import asyncio
import json
import time

import pytest
from support.sealing import REFUND, eventually

pytest.importorskip("webauthn")

from support.desks import Person, plain

from a2a_receipts.base.encoding import timestamp
from a2a_receipts.seal.alerts import alert_store
from a2a_receipts.seal.alerts.wording import HELD_BACK
from a2a_receipts.seal.desk.config import load_desk_config
from a2a_receipts.seal.gate.concerns import report_concern

CRITICAL_RULE = {"tier": "critical", "min_authority": 1, "max_age": 60}


async def named(office, label, tenant="acme"):
    person = Person(office, *await office.invite(tenant, label=label))
    assert await person.enrol() == {}
    return person


async def deliver(office, kind, subject, detail="", ago=0, token=None):
    """With the members that the first release's gates send."""
    when = timestamp(time.time() - ago)
    alert = {"alert_version": 1, "id": f"{kind} {subject} {ago}", "kind": kind, "subject": subject, "detail": detail}
    alert |= {"source": "", "count": 1, "first_at": when, "last_at": when}
    assert await office.as_gate("/gate/alerts", alert, token) == {"stored": True}


async def with_channels(office, *tables, scheme="http"):
    """Each table's channel is the scene's pager."""
    url = office.scene.services.replace("http", scheme) + "/page"
    channel = f'webhooks = [{{ url = "{url}" }}]' if scheme == "http" else f'apprise = ["{url}"]'
    (path := office.scene.folder / "desk.toml").write_text("".join(f"[{table}]\n{channel}\n" for table in tables))
    await office.start(settings := {"alerts": load_desk_config(path, {}).alerts})
    return settings


async def alerts_of(person):
    """Without those of a gate that missed the desk while it restarted."""
    return [row for row in await person.rows("alerts") if not plain(row["kind"]).startswith("control_")]


async def all_told(office):
    """A stopping desk sends whatever is due."""
    await office.stop()
    return office.scene.pager.alerts


async def test_the_most_severe_come_first_and_old_ones_last(office):
    person = await office.person()
    await deliver(office, "decoy_used", "old notes", ago=8 * 24 * 3600)
    for ago in (900, 600):
        await deliver(office, "decoy_used", "wiki", ago=ago)
    await deliver(office, "control_dark", "decoys", "gone", ago=500)
    await deliver(office, "control_dark", "ledger", "down", ago=50)
    await deliver(office, "control_back", "ledger", ago=40)
    await deliver(office, "approval_refused", "REVOKED refund", "revoked", ago=30)
    await deliver(office, "approval_refused", "EXPIRED", "late", ago=10)
    await deliver(office, "revoked", "approver p-0", "A gate says so.", ago=20)
    await person.call("decide", {"X-API-Key": "job"})
    rows = await person.rows("alerts")
    assert [(row["severity"], plain(row["kind"]), row["count"], row["old"]) for row in rows] == [
        ("critical", "decoy_used", 2, False),
        ("serious", "token_refused", 1, False),
        ("serious", "control_dark", 1, False),
        ("warning", "revoked", 1, False),
        ("warning", "approval_refused", 1, False),
        ("routine", "approval_refused", 1, False),
        ("routine", "control_back", 1, False),
        ("routine", "control_dark", 1, False),
        ("critical", "decoy_used", 1, True),
    ]
    assert "unfamiliar" in rows[3]["title"]


async def test_people_are_named_and_actions_linked_on_the_page_and_in_messages(office):
    pytest.importorskip("apprise")
    await with_channels(office, "alerts", scheme="json")
    ann, bob = await named(office, "Ann"), await named(office, "Bob <!channel>")
    await ann.decide(refused := await office.ask(), "refused")
    await office.ask()
    await ann.with_passkey("revoke", kind="approver", name=bob.reference)
    rows = {plain(row["kind"]): row for row in await ann.rows("alerts")}
    assert plain(rows["person_refused"]["summary"]).startswith('Ann refused the action "refund"')
    assert plain(rows["revoked"]["summary"]) == "Ann revoked Bob <!channel>."
    assert rows["person_refused"]["link"] == rows["asked_again"]["link"] == f"/actions/{refused['id']}"
    sent = {each["title"]: each["message"] for each in await all_told(office)}
    assert rows["asked_again"]["advice"] in sent[f"Warning: {rows['asked_again']['title']}"]
    message = sent[rows["person_refused"]["title"]]
    assert message.startswith("Ann refused") and refused["approval_url"] in message.splitlines()
    assert ann.reference not in str(sent) and "<!" not in str(sent)


async def test_an_unknown_outcome_links_to_its_action_and_to_no_other_tenants(office):
    person, outsider, parked = await office.person(), await office.person("globex"), await office.ask()
    await person.decide(parked)
    entry, other_gate = (await office.seals(parked))[0], await office.new_token("globex", "payments")
    detail = f"Seals were consumed at {timestamp()} for refund {json.loads(entry['seal'])['content_hash']}, which"
    for token in (office.token, other_gate):
        await deliver(office, "outcome_unknown", "0179827", detail, token=token)
    assert [(await each.rows("alerts"))[0]["link"] for each in (person, outsider)] == [f"/actions/{parked['id']}", None]


async def test_an_unknown_outcome_shows_the_picked_fields_until_the_agent_answers_late(office):
    await with_channels(office, "alerts")
    person, headers = await office.person(), {"Authorization": f"Bearer {office.token}", "Connection": "close"}
    request = {
        "tenant": "acme",
        "audience": "payments",
        "source": "",
        "caller": "",
        "rule": CRITICAL_RULE | {"tier": "low"},
    }
    request["action"] = '{"payload":{"order":"A-17"},"type":"refund"}'
    headers["Parked-With"] = json.dumps({"reports": True, "show": ["order", "absent"]})
    async with office.http.post(f"{office.url}/gate/actions", json=request, headers=headers) as response:
        parked = await response.json()
    await person.decide({"id": parked["approval_url"].rpartition("/")[2]})
    seal, when = json.loads((await office.seals(parked))[0]["seal"]), timestamp()
    await deliver(office, "outcome_unknown", "7", f"Seals were consumed at {when} for refund {seal['content_hash']}")
    (row,) = await alerts_of(person)
    assert row["severity"] == "serious" and f'"payments" (order "A-17") was sent at {when}' in plain(row["summary"])
    report = {"run_version": 1, "run_id": "7", "seal_ids": [seal["seal_id"]], "state": "answered", "at": when}
    await office.as_gate("/gate/runs", report)
    assert [row["severity"] for row in await alerts_of(person)] == ["routine"]
    assert "A-17" not in str(await all_told(office))


async def test_every_concern_reaches_the_desk_while_a_pager_is_spared(office):
    scene, person = office.scene, await office.person()
    link = f'[desk]\nurl = "{office.url}"\ntoken_env = "DESK_TOKEN"\n'
    await scene.start(feed=f"{office.url}/revocations.json", more=link + scene.paging())
    texts = {HELD_BACK, *(f"concern {number}" for number in range(14))}
    assert all(await asyncio.gather(*(report_concern(scene.gate.alerts, text, "192.0.2.7") for text in texts)))
    await eventually(lambda: not any(each["waiting"] and each["subject"] for each in scene.gate.alerts.store.listed()))
    rows = await person.rows("concerns")
    assert sorted(plain(row["detail"]) for row in rows) == sorted(texts) and not await person.rows("alerts")
    await scene.pager.told("concern", "")
    assert len(scene.pager.alerts) == alert_store.SENT_PER_SOURCE + 1


async def test_an_earlier_gates_notice_of_a_flood_is_not_a_callers_words(office):
    person = await office.person()
    await deliver(office, "concern", "", HELD_BACK)
    assert await person.rows("concerns") == []
    assert [row["title"] for row in await person.rows("alerts")] == ["Many concerns are arriving"]


async def test_approvers_get_one_link_and_no_content_however_often_a_caller_asks(office):
    settings = await with_channels(office, "alerts")
    person, parked = await office.person(), await office.ask()
    told = await office.scene.pager.told("action_parked")
    await asyncio.gather(*(office.ask() for _ in range(3)))
    await office.start(settings)
    await office.ask()
    assert await alerts_of(person) == [] and await all_told(office) == [told]
    assert told["link"] == parked["approval_url"] and parked["collect_url"].rpartition("/")[2] not in str(told)
    assert not [value for value in REFUND["payload"].values() if isinstance(value, str) and value in str(told)]
    assert [each["count"] for each in alert_store.AlertStore(settings["alerts"].store).listed()] == [1]


async def test_approvers_hear_when_a_second_person_is_needed(office):
    await with_channels(office, "alerts")
    link = (await office.park(1, "192.0.2.7", rule=CRITICAL_RULE))["approval_url"]
    for _ in range(2):
        assert isinstance(await (await office.person()).decide({"id": link.rpartition("/")[2]}), dict)
    told = [(each["kind"], each["link"]) for each in await all_told(office)]
    assert told == [("action_parked", link), ("second_approver_needed", link)]


async def test_no_tenants_approvers_hear_of_anothers_actions(office, caplog):
    await with_channels(office, "alerts", "alerts.tenants.globex")
    token = await office.new_token("globex", "payments")
    await office.park(1, "192.0.2.7")
    theirs = await office.park(2, "192.0.2.7", token, tenant="globex")
    assert [(each["tenant"], each["link"]) for each in await all_told(office)] == [("globex", theirs["approval_url"])]
    assert "approvers_not_told" in caplog.text


async def test_an_invitation_to_a_mistyped_tenant_silences_nobody(office):
    await with_channels(office, "alerts")
    await office.invite("amce")
    parked = await office.park(1, "192.0.2.7")
    assert [each["link"] for each in await all_told(office)] == [parked["approval_url"]]


async def test_a_tenants_channel_gets_only_its_own_alerts(office):
    await with_channels(office, "alerts.tenants.globex")
    for tenant in ("acme", "globex"):
        await (await office.person(tenant)).call("decide", {"X-API-Key": "job"})
    assert [(each["kind"], each["tenant"]) for each in await all_told(office)] == [("token_refused", "globex")]


async def test_a_flood_of_actions_drowns_neither_another_callers_nor_an_alert(office, monkeypatch):
    monkeypatch.setattr(alert_store, "PARKED_SENT_PER_SOURCE", 3)
    await with_channels(office, "alerts")
    loud = [(await office.park(number, "192.0.2.7"))["approval_url"] for number in range(8)]
    quiet = (await office.park(9, "192.0.2.8"))["approval_url"]
    await (await office.person()).call("decide", {"X-API-Key": "job"})
    await office.scene.pager.told("token_refused")
    links = [each["link"] for each in await all_told(office) if each["kind"] == "action_parked"]
    assert links == [*loud[:3], f"{office.origin}/", quiet]
