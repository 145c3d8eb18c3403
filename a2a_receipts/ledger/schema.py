"""The ledger's tables, the same in both stores.

Outside the archive, no column holds a caller's text: ids are hashed for look-up, and everything else is JSON in bytes.

Times are Unix seconds, digests are raw bytes, and H(a, ...) is the SHA-256 of the canonical array of those strings.

a2a_meta        The schema's `version`, and the `log_id`.
a2a_issued      The log. `position` runs from 0 without gaps, `task` is H(task_id), and `scope` is H(issuer, tenant).
                `outcome` is the a2a.outcome digest, or the replaced receipt's content_id if a2a.supersedes has a
                cause. For a reply receipt it is the digest of the claims, which in hex is also H's third string in
                `scope`. `hashes` joins the complete subtrees that end at this leaf, smallest first.
a2a_received    Receipts that we were shown, each with its verdict. `issuer` is the DID in the kid, `fingerprint`
                finds repeats, and a `pinned` row is kept for good. See received.py.
a2a_unfinished  The claims of running tasks. `task_key` joins `task` and `scope`.
a2a_used        What may be used only once. These rows are kept for good.
a2a_records     See begun.py and quota.py. The `due` of the kind dropped/1 is the highest number that was dropped from
                a2a_received. That of stamping/1 is when the next round may begin, in milliseconds. Kinds that start
                with seal-report hold what a gate has yet to tell its desk.
a2a_contexts    For each position, the first 16 bytes of H("context", contextId).
a2a_spans       The search index. See spans.py.
a2a_archive     `content` is 4,096 spaces and then JSON, of which `request_bytes` precede the replies. A keeping client
                uses the agent's origin as `issuer`. See archive.py.
a2a_stamps      One row for each timestamp. `hashes` joins the leaves under its token, and the next round looks for
                received receipts from `received_from`. See rounds.py.
a2a_stamped     The `number` of a received receipt, and that of its first `stamp`.
a2a_keys        Key material by its `leaf`. `document` is the SHA-256 of the canonical DID document.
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

VERSION = 2
LOG_ID = re.compile("[0-9a-f]{32}")

_FIRST_TABLES = {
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
# Since version 2. Whoever opens a ledger to write makes those that it lacks, and a reader must ask `has_table`.
_ADDED_TABLES = {
    "a2a_contexts": "position {key}, context BLOB NOT NULL",
    "a2a_spans": """side TEXT, first_row BIGINT, earliest BIGINT NOT NULL, latest BIGINT NOT NULL,
        terms BLOB NOT NULL, PRIMARY KEY (side, first_row)""",
    "a2a_archive": """number {key}, name BLOB NOT NULL UNIQUE, stored_at BIGINT NOT NULL, expires_at BIGINT NOT NULL,
        issuer TEXT NOT NULL, task BLOB NOT NULL, scope BLOB NOT NULL, context BLOB, content_id BLOB,
        dialect TEXT NOT NULL, request_bytes BIGINT NOT NULL, content BLOB NOT NULL""",
    "a2a_stamps": """number {key}, stored_at BIGINT NOT NULL, log_size BIGINT NOT NULL, received_from BIGINT NOT NULL,
        token BLOB NOT NULL, checkpoint BLOB, hashes BLOB NOT NULL""",
    "a2a_stamped": "number {key}, stamp BIGINT NOT NULL",
    "a2a_keys": """leaf BLOB PRIMARY KEY, did TEXT NOT NULL, document BLOB NOT NULL, has_log INTEGER NOT NULL,
        stored_at BIGINT NOT NULL, body BLOB NOT NULL""",
}
TABLES = _FIRST_TABLES | _ADDED_TABLES
_INDEXES = (
    "UNIQUE INDEX a2a_issued_task ON a2a_issued (task, scope, outcome)",
    "INDEX a2a_issued_content ON a2a_issued (content_id)",
    "INDEX a2a_received_task ON a2a_received (task)",
    "INDEX a2a_received_content ON a2a_received (content_id)",
    "INDEX a2a_received_unpinned ON a2a_received (number) WHERE pinned = 0",
    "INDEX a2a_unfinished_expiry ON a2a_unfinished (expires_at)",
    "INDEX a2a_records_due ON a2a_records (kind, due)",
    "INDEX a2a_archive_task ON a2a_archive (task)",
    "INDEX a2a_archive_context ON a2a_archive (context)",
    "INDEX a2a_archive_content ON a2a_archive (content_id)",
    "INDEX a2a_archive_expiry ON a2a_archive (expires_at)",
    "INDEX a2a_stamps_size ON a2a_stamps (log_size)",
    "INDEX a2a_keys_did ON a2a_keys (did)",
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


def context_key(context_id: str) -> bytes:
    """A context's id is the salt of its receipts' digests, so only this is stored."""
    return hashed("context", context_id)[:16]


def open_database(location: Location, *, create: bool = False, migrate: bool = False) -> tuple[Database, str]:
    """A connection to a ledger of a version that we know, and the id of its log.

    With neither option nothing is written, so a ledger of version 1 stays one, and lacks the later tables.
    """
    database = connect(location, create=create)
    try:
        if (create or migrate) and _is_behind(database, create):
            with database.writing():
                if _is_behind(database, create):  # another replica may have been first
                    _bring_up_to_date(database)
        return database, _meta(database)["log_id"]
    except BaseException:
        database.close()
        raise


def version_of(database: Database) -> int:
    return int(_meta(database)["version"])


def _is_behind(database: Database, create: bool) -> bool:
    tables = database.tables()
    if create and "a2a_meta" not in tables:
        return True
    return version_of(database) < VERSION or not tables >= _ADDED_TABLES.keys()


def _bring_up_to_date(database: Database) -> None:
    """It only adds empty tables, so it takes a moment at any size, and an older release's statements still work."""
    present = database.tables()
    is_new = "a2a_meta" not in present
    # In SQLite, only an INTEGER key is the row id itself.
    key = f"{'INTEGER' if database.blob == 'BLOB' else 'BIGINT'} PRIMARY KEY"
    for name, columns in (TABLES if is_new else _ADDED_TABLES).items():
        if is_new or name not in present:
            database.execute(f"CREATE TABLE {name} ({columns.format(key=key).replace('BLOB', database.blob)})")
            for index in (each for each in _INDEXES if f" ON {name} " in each):
                database.execute(f"CREATE {index}")
    if is_new:
        database.insert("a2a_meta", [("version", ""), ("log_id", secrets.token_hex(16))])
    database.execute("UPDATE a2a_meta SET value = ? WHERE name = 'version'", [str(VERSION)])


def _meta(database: Database) -> dict[str, str]:
    meta = dict(database.execute("SELECT name, value FROM a2a_meta")) if database.has_table("a2a_meta") else {}
    if "version" not in meta:
        raise ConfigError("this database holds no ledger")
    if meta["version"] not in map(str, range(1, VERSION + 1)):
        raise ConfigError(
            f"the ledger has version {meta['version']}, and this release reads 1 to {VERSION}; use a newer release"
        )
    if not (isinstance(meta.get("log_id"), str) and LOG_ID.fullmatch(meta["log_id"])):
        raise ConfigError("the ledger is damaged: it has lost its log's id")
    return meta
