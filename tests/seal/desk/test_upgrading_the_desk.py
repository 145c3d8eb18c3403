"""tests/released/v1/desk.sqlite was written by the first release."""

import json
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

pytest.importorskip("webauthn")
from support.desks import Person

from a2a_receipts.base.errors import ConfigError
from a2a_receipts.seal.desk import schema, store
from a2a_receipts.seal.desk.store import Store, StoreUnavailable
from a2a_receipts.seal.revocations import read_revocations

FROZEN = Path(__file__).parents[2] / "released" / "v1"
MADE = json.loads((FROZEN / "desk.json").read_text())


@pytest.fixture
def old(tmp_path):
    return shutil.copyfile(FROZEN / "desk.sqlite", tmp_path / "old.db")


def tables(path):
    with closing(sqlite3.connect(path)) as database:
        names = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        return {name: database.execute(f"SELECT * FROM {name}").fetchall() for name in names}


def shape(path):
    with closing(sqlite3.connect(path)) as database:
        return sorted("".join((sql or "").split()) for (sql,) in database.execute("SELECT sql FROM sqlite_master"))


def test_every_row_survives_and_the_tables_are_those_of_a_new_file(old, tmp_path):
    before = tables(old)
    for path in (old, old, tmp_path / "new.db"):
        Store(path).close()
    after = tables(old)
    for name, rows in before.items():
        assert rows and [row[: len(rows[0])] for row in after[name]] == rows
    assert shape(old) == shape(tmp_path / "new.db")


def test_a_failed_upgrade_changes_nothing_and_a_later_version_is_refused(old, monkeypatch):
    before = tables(old)
    monkeypatch.setattr(store, "STEPS", (schema.STEPS[0], (*schema.STEPS[1], "SELECT * FROM nothing")))
    with pytest.raises(StoreUnavailable):
        Store(old)
    assert tables(old) == before
    with closing(sqlite3.connect(old)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(ConfigError, match="version 99"):
        Store(old)


async def test_work_goes_on_where_the_release_left_it(office, old, later):
    later(MADE["made_at"] - time.time())
    office.store, office.token = old, MADE["token"]
    await office.start()
    one, two = people = [Person(office, each["reference"], "") for each in MADE["people"]]
    for person, kept in zip(people, MADE["people"], strict=True):
        person.key, person.id = (
            Ed25519PrivateKey.from_private_bytes(bytes.fromhex(kept["key"])),
            bytes.fromhex(kept["id"]),
        )
        person.count, person.session = kept["count"], kept["session"]
    actions = {
        name: each | {"collect_url": f"{office.url}/collect/{each['collect']}"}
        for name, each in MADE["actions"].items()
    }
    views = {name: await one.status(each) for name, each in actions.items()}
    assert {name: (view["outcome"], view["approvals"], view["erased"]) for name, view in views.items()} == {
        "collected": ("unreported", 1, True),
        "seal_revoked": ("revoked", 1, True),
        "approver_revoked": ("revoked", 1, True),
        "refused": ("refused", 0, True),
        "pending": ("pending", 0, False),
        "half_approved": ("pending", 1, False),
    }
    assert views["seal_revoked"]["decisions"][0]["revocation"] == {
        "cause": "seal",
        "by": None,
        "at": None,
        "too_late": False,
    }
    assert [(await office.get(each["collect_url"]))[0] for each in actions.values()] == [200, 410, 410, 403, 202, 202]
    assert await office.seals(actions["collected"]) == MADE["seals"]
    listed = read_revocations(await office.desk.run(office.desk.revocations.current))
    assert (listed.sequence, listed.seal_ids, listed.approvers) == (
        2,
        {MADE["revoked_seal"]},
        {MADE["revoked_approver"]},
    )
    assert await two.decide(actions["half_approved"]) == {} and len(await office.seals(actions["half_approved"])) == 2
    await office.report(actions["collected"])
    assert (await one.status(actions["collected"]))["outcome"] == "ran"
    assert await Person(office, *MADE["invitation"]).enrol() == {} and "person_refused" in await one.alerts()
