"""Key material, stored once however many receipts it served for: DID logs, and whatever a timestamp covers."""

import time
from collections.abc import Container
from contextlib import suppress
from hashlib import sha256

from ..base.errors import LedgerUnavailable, Malformed
from ..format import jsontext
from ..format.canonical import canonical
from .database import Database
from .merkle import leaf_hash
from .stamps import Keys

_OF_DOCUMENT = "FROM a2a_keys WHERE did = ? AND document = ? ORDER BY has_log DESC, stored_at DESC LIMIT 1"


def store_keys(database: Database, keys: Keys) -> bytes:
    """Gives their leaf. Call it in a transaction."""
    body, document = (canonical(each, rounding=True) for each in (keys, keys["document"]))
    row = leaf_hash(body), keys["did"], sha256(document).digest(), int("log" in keys), int(time.time()), body
    database.insert("a2a_keys", [row], "ON CONFLICT (leaf) DO NOTHING")
    return row[0]


def is_stored(database: Database, leaf: bytes) -> bool:
    return bool(database.execute("SELECT 1 FROM a2a_keys WHERE leaf = ?", [leaf]))


def has_log(database: Database, did: str, document: bytes) -> bool:
    return database.execute(f"SELECT has_log {_OF_DOCUMENT}", [did, sha256(document).digest()]) == [(1,)]


def leaf_for(database: Database, did: str, document: bytes) -> bytes | None:
    """Of the keys that hold this canonical document, with the log that it came from if there is one."""
    found = database.execute(f"SELECT leaf {_OF_DOCUMENT}", [did, sha256(document).digest()])
    return found[0][0] if found else None


def latest_leaf(database: Database, did: str) -> bytes | None:
    found = database.execute("SELECT leaf FROM a2a_keys WHERE did = ? ORDER BY stored_at DESC LIMIT 1", [did])
    return found[0][0] if found else None


def leaves_among(database: Database, did: str, among: Container[bytes]) -> list[bytes]:
    return [leaf for (leaf,) in database.execute("SELECT leaf FROM a2a_keys WHERE did = ?", [did]) if leaf in among]


def read_keys(database: Database, leaf: bytes) -> Keys:
    for (body,) in database.execute("SELECT body FROM a2a_keys WHERE leaf = ?", [leaf]):
        with suppress(Malformed):
            if isinstance(body, bytes) and leaf_hash(body) == leaf:
                return dict(jsontext.loads(body))
    raise LedgerUnavailable("the ledger's stored key material is damaged")
