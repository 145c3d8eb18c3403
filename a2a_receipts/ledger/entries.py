"""The log's rows as an auditor must take them: any column may hold anything."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from ..base.encoding import from_timestamp
from ..base.errors import Malformed
from ..base.limits import KIB, MIB, Limits
from ..format import jsontext
from ..format.canonical import canonical
from ..format.receipt import Receipt
from ..format.results import UNVERIFIABLE_KEY, VALID, Reason
from ..verify.verdict import RefusalCode, Verdict
from ..verify.verifier import Verifier
from .database import Database
from .merkle import leaf_hash
from .reader import Issued, is_a_time
from .schema import hashed, outcome_keys, reply_key, scope_of

EDITED = "EDITED"
FOREIGN_ISSUER = "FOREIGN_ISSUER"
REFUSED = "REFUSED"

_PAGE_ROWS = 1000
_PAGE_BYTES = 4 * MIB
_SMALL_COLUMN_BYTES = 8 * KIB


class Finding(NamedTuple):
    code: str
    detail: str
    position: int | None = None


class Examined(NamedTuple):
    position: int
    leaf: bytes
    hashes: Any  # as stored
    result: str
    findings: list[Finding]
    other_tenant: bool = False
    delay: int = 0  # seconds from issuing to storing


def _is_whole(database: Database) -> str:
    return "typeof(position) = 'integer'" if database.blob == "BLOB" else "position IS NOT NULL"


def extent(database: Database) -> tuple[int | None, int]:
    """The last position and the number of rows, at one moment. Rows that come later are left to the next audit."""
    last = f"SELECT position FROM a2a_issued WHERE {_is_whole(database)} ORDER BY position DESC LIMIT 1"
    ((position, count),) = database.execute(f"SELECT ({last}), count(*) FROM a2a_issued")
    return position, count


def store_faults(database: Database) -> list[Finding]:
    """A receipt that an index has lost cannot be found, and its outcome would be signed a second time."""
    faults = database.execute("PRAGMA integrity_check(a2a_issued)") if database.blob == "BLOB" else []
    return [Finding("DAMAGED_STORE", f"SQLite reports: {fault}") for (fault,) in faults if fault != "ok"]


def _column(database: Database, name: str) -> str:
    """NULL stands for what is too large or of the wrong type. SQLite's driver fails on text that is not UTF-8."""
    limit = Limits.receipt_bytes + 16 * KIB if name == "receipt" else _SMALL_COLUMN_BYTES
    number, embedded = name in ("position", "stored_at"), database.blob == "BLOB"
    if not embedded:
        value = "convert_to(issuer, 'UTF8')" if name == "issuer" else name
        return name if number else f"CASE WHEN octet_length({name}) <= {limit} THEN {value} END"
    if number:
        return f"CASE WHEN typeof({name}) = 'integer' THEN {name} END"
    kind, value = ("text", "CAST(issuer AS BLOB)") if name == "issuer" else ("blob", name)
    return f"CASE WHEN typeof({name}) = '{kind}' AND length({value}) <= {limit} THEN {value} END"


def read_entries(database: Database, last: int | None) -> Iterator[tuple[Any, ...]]:
    """The columns of `Issued`, with the issuer as bytes."""
    columns = ", ".join(_column(database, name) for name in Issued._fields)
    span = f"FROM a2a_issued WHERE position BETWEEN ? AND ? AND {_is_whole(database)} ORDER BY position"
    start = -(2**63)
    while last is not None and start <= last:
        end, room = last, _PAGE_BYTES
        for position, size in database.execute(
            f"SELECT position, length(receipt) {span} LIMIT {_PAGE_ROWS}", [start, last]
        ):
            end, room = position, room - (size or 0)
            if room <= 0:
                break
        yield from database.execute(f"SELECT {columns} {span}", [start, end])
        start = end + 1


async def examine(tenants: Collection[str] | None, verifier: Verifier, columns: tuple[Any, ...]) -> Examined:
    """All that can be told from one row. The verifier trusts the log's issuers and no others."""
    row = Issued._make(columns)
    text = row.receipt if isinstance(row.receipt, bytes) else b""
    try:
        verdict = await verifier.verify_value(jsontext.loads(text))
    except Malformed as error:
        verdict = Verdict(Reason.MALFORMED, str(error) if text else "the row holds no readable receipt")
    findings, other_tenant, delay = _judge(verdict), False, 0
    if (receipt := verdict.receipt) is not None:
        delay = _delay(row, receipt)
        edited = _edited_columns(row, receipt, reply := reply_key(receipt))
        if row.scope not in [scope_of(receipt["issuer"], tenant, reply) for tenant in ("", *(tenants or ()))]:
            other_tenant = tenants is None and isinstance(row.scope, bytes) and len(row.scope) == 32
            edited += [] if other_tenant else ["scope"]
        if edited:
            findings.append((EDITED, f"these columns do not fit the receipt: {', '.join(edited)}"))
        # Neither spacing nor added members of the signature object would break the signature.
        if len(receipt["signature"]) != 4 or canonical(receipt) != text:
            findings.append((EDITED, "the receipt is not stored as it was issued"))
    found = [Finding(code, detail, row.position) for code, detail in findings]
    return Examined(row.position, leaf_hash(text), row.hashes, verdict.result, found, other_tenant, delay)


def _judge(verdict: Verdict) -> list[tuple[str, str]]:
    for code, detail in verdict.refusals:
        if code in (RefusalCode.UNTRUSTED_ISSUER, RefusalCode.ISSUER_MISMATCH):
            return [(FOREIGN_ISSUER, f"{detail}; name each of the log's issuers with --trust-issuer")]
    findings = [(REFUSED, f"{code}: {detail}") for code, detail in verdict.refusals]
    if verdict.result != VALID:
        why = UNVERIFIABLE_KEY if verdict.result == UNVERIFIABLE_KEY else str(verdict.reason)
        findings.insert(0, (why, verdict.detail))
    return findings


def _edited_columns(row: Issued, receipt: Receipt, reply: str) -> list[str]:
    outcomes = [reply] if reply else outcome_keys(receipt)
    fits = {
        "stored_at": is_a_time(row.stored_at),
        "issuer": row.issuer == receipt["issuer"].encode(errors="replace"),
        "task": row.task == hashed(receipt["task_id"]),
        "outcome": isinstance(row.outcome, bytes) and outcomes == [row.outcome.hex()],
        "content_id": row.content_id == bytes.fromhex(receipt["content_id"]),
    }
    return [name for name, fit in fits.items() if not fit]


def _delay(row: Issued, receipt: Receipt) -> int:
    try:
        return row.stored_at - int(from_timestamp(receipt["issued_at"])) if is_a_time(row.stored_at) else 0
    except ValueError:
        return 0
