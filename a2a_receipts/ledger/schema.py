"""The ledger's tables, the same in both stores. docs/ledger-format.md describes them.

No column holds a caller's text as it came: ids are hashed for look-up, and everything else is JSON in bytes.
"""

import re
import secrets
from functools import lru_cache
from hashlib import sha256

from ..base.errors import ConfigError
from ..format.canonical import canonical, canonical_of_strings
from ..format.claims import OUTCOME, RULES, SUPERSEDES, claims_of
from ..format.receipt import Receipt
from .database import Database, Location, connect

VERSION = 1
LOG_ID = re.compile("[0-9a-f]{32}")

TABLES = {
    "a2a_meta": "name TEXT PRIMARY KEY, value TEXT NOT NULL",
    # One row for each leaf. `hashes` are the tree's nodes that end at it.
    "a2a_issued": """position {key}, stored_at BIGINT NOT NULL, issuer TEXT NOT NULL, task BLOB NOT NULL,
        scope BLOB NOT NULL, outcome BLOB NOT NULL, content_id BLOB NOT NULL, hashes BLOB NOT NULL,
        receipt BLOB NOT NULL""",
    "a2a_received": """number {key}, stored_at BIGINT NOT NULL, issuer TEXT, task BLOB, content_id BLOB,
        fingerprint BLOB UNIQUE, result TEXT NOT NULL, accepted INTEGER NOT NULL, pinned INTEGER NOT NULL,
        verdict BLOB NOT NULL, receipt BLOB, document BLOB""",
    "a2a_unfinished": "task_key BLOB PRIMARY KEY, expires_at BIGINT NOT NULL, claims BLOB NOT NULL",
    "a2a_used": "token BLOB PRIMARY KEY, used_at BIGINT NOT NULL",
    # Small things that replicas share, each kind versioned by its owner.
    "a2a_records": "kind TEXT, name TEXT, due BIGINT NOT NULL, body BLOB NOT NULL, PRIMARY KEY (kind, name)",
}
_INDEXES = (
    "UNIQUE INDEX a2a_issued_task ON a2a_issued (task, scope, outcome)",
    "INDEX a2a_issued_content ON a2a_issued (content_id)",
    "INDEX a2a_received_task ON a2a_received (task)",
    "INDEX a2a_received_content ON a2a_received (content_id)",
    "INDEX a2a_received_unpinned ON a2a_received (number) WHERE pinned = 0",
    "INDEX a2a_unfinished_expiry ON a2a_unfinished (expires_at)",
    "INDEX a2a_records_due ON a2a_records (kind, due)",
)


def hashed(*texts: str) -> bytes:
    return sha256(canonical_of_strings(list(texts))).digest()


@lru_cache(64)
def scope_of(issuer: str, tenant: str, reply: str = "") -> bytes:
    return hashed(issuer, tenant, reply) if reply else hashed(issuer, tenant)


def reply_key(receipt: Receipt) -> str:
    """What a reply receipt is kept under. It is empty for the receipt of an outcome."""
    is_reply = claims_of(receipt, RULES) and not claims_of(receipt, OUTCOME)
    return sha256(canonical(receipt["claims"])).hexdigest() if is_reply else ""


def outcome_keys(receipt: Receipt) -> list[object]:
    """What an outcome's receipt is kept under. A well-formed one gives exactly one."""
    outcomes, replaced = claims_of(receipt, OUTCOME), [c for c in claims_of(receipt, SUPERSEDES) if "cause" in c]
    return [each.get("evidence_sha256") for each in (replaced if replaced and len(outcomes) == 1 else outcomes)]


def open_database(location: Location, *, create: bool = False) -> tuple[Database, str]:
    """A connection to a ledger of a version that we know, and the id of its log."""
    database = connect(location, create=create)
    try:
        if create and not database.has_table("a2a_meta"):
            with database.writing():
                if not database.has_table("a2a_meta"):  # another replica may have been first
                    _create(database)
        return database, _log_id(database)
    except BaseException:
        database.close()
        raise


def _create(database: Database) -> None:
    # In SQLite, only an INTEGER key is the row id itself.
    key = f"{'INTEGER' if database.blob == 'BLOB' else 'BIGINT'} PRIMARY KEY"
    for name, columns in TABLES.items():
        database.execute(f"CREATE TABLE {name} ({columns.format(key=key).replace('BLOB', database.blob)})")
    for index in _INDEXES:
        database.execute(f"CREATE {index}")
    database.insert("a2a_meta", [("version", str(VERSION)), ("log_id", secrets.token_hex(16))])


def _log_id(database: Database) -> str:
    meta = dict(database.execute("SELECT name, value FROM a2a_meta")) if database.has_table("a2a_meta") else {}
    if "version" not in meta:
        raise ConfigError("this database holds no ledger")
    if meta["version"] != str(VERSION):
        raise ConfigError(
            f"the ledger has version {meta['version']}, and this release reads {VERSION}; use a newer release"
        )
    if not (isinstance(meta.get("log_id"), str) and LOG_ID.fullmatch(meta["log_id"])):
        raise ConfigError("the ledger is damaged: it has lost its log's id")
    return str(meta["log_id"])
