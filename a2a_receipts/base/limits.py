"""Every bound on size, number and time."""

from dataclasses import dataclass, fields
from typing import ClassVar

from .errors import ConfigError

KIB = 1024
MIB = 1024 * KIB


@dataclass(frozen=True, kw_only=True)
class Limits:
    # Fixed, because the interpreter's stack and other implementations depend on them.
    depth: ClassVar[int] = 128
    json_values: ClassVar[int] = 6_000_000  # in one body, event or file
    receipt_bytes: ClassVar[int] = MIB
    id_chars: ClassVar[int] = 2048
    receipt_text_bytes: ClassVar[int] = 8 * MIB  # a receipt as text, with its spacing and escapes
    own_claim_bytes: ClassVar[int] = 2 * KIB
    tree_receipts: ClassVar[int] = 100_000
    seal_bytes: ClassVar[int] = 64 * KIB
    seals_per_action: ClassVar[int] = 8
    action_bytes: ClassVar[int] = 256 * KIB  # a person has to read it
    revocation_list_bytes: ClassVar[int] = 8 * MIB
    did_log_entries: ClassVar[int] = 1000

    # A key store, for each process. It gives up before `signing_seconds`, so that the log can name it as the cause.
    store_seconds: ClassVar[float] = 8.0
    stalled_store_seconds: ClassVar[float] = 1.0  # once it has taken that long, until it signs again
    store_calls: ClassVar[int] = 16
    pkcs11_processes: ClassVar[int] = 4

    # Traffic
    body_bytes: int = 128 * MIB
    event_bytes: int = 128 * MIB
    in_flight_bytes: int | None = None  # for all bodies in a server process; by default, half the memory it may have
    room_seconds: float = 30.0  # for a reply to find room within that
    inline_bytes: int = 128 * KIB  # larger bodies and events are read off the event loop
    artifacts_per_task: int = 10_000
    claims_per_type: int = 256
    signing_seconds: float = 10.0  # for all that an outcome waits for: the whole task, the signer and the ledger
    signature_seconds: float = 300.0  # the greatest age of a caller's signature, and so how long it can be replayed
    settle_seconds: float = 1.0  # for a racing reply about the same task, and for a stream to close after its end

    # The proxy. Each of these bounds a silence, not a whole exchange.
    connect_seconds: float = 10.0
    request_seconds: float = 60.0  # from a caller who is sending a body
    reply_seconds: float = 900.0  # from the agent, or from a caller who has stopped reading
    stream_seconds: float = 24 * 3600.0  # the same, in an event stream
    drain_seconds: float = 25.0  # for exchanges to end once the proxy is told to stop
    worker_seconds: float = 10.0  # from a worker to its supervisor, which then replaces it

    # What is remembered
    remembered_tasks: int = 10_000
    remembered_bytes: int = 64 * MIB
    unfinished_task_seconds: float = 7 * 24 * 3600.0  # and so how long a task is followed
    followed_bytes: int = 64 * MIB  # for tasks without a receipt; half as much again for claims in a ledger's outage

    # The ledger
    ledger_queue: int = 16_384  # operations that wait for the next commit
    ledger_stall_seconds: float = 3.0  # once a commit has taken this long, outcomes stop waiting for the ledger
    unpinned_receipts: int = 10_000  # received ones that are refused, or from strangers and never cited
    unpinned_receipt_bytes: int = 32 * KIB  # of a larger one, only the verdict is kept
    stranger_bytes_per_day: int = 32 * MIB  # for large receipts from issuers that the operator has not named
    archived_bytes: int = 16 * MIB  # of one request with its reply

    # Evidence
    kept_bytes: int = 256 * MIB  # of the exchanges that a keeping client records, and that wait to be stored
    stamp_seconds: float = 60.0  # between two rounds of stamping

    # DID documents
    document_bytes: int = 256 * KIB
    did_log_bytes: int = 3 * MIB  # parsed, such a log just fits its half of the cache
    fetch_seconds: float = 5.0
    document_seconds: float = 300.0  # the longest that a revocation can go unseen
    stale_document_seconds: float = 0.0  # how much longer a document may serve while its host fails
    failure_seconds: float = 10.0
    refetch_seconds: float = 5.0
    cached_documents: int = 4096
    cached_document_bytes: int = 32 * MIB
    concurrent_fetches: int = 32
    waiting_fetches: int = 512

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is None and field.default is None:
                continue
            if field.type is not float and not (type(value) is int and value >= 1):
                raise ConfigError(f"the limit {field.name} must be a whole number of at least 1")
            if type(value) not in (int, float) or not 0 <= value < float("inf"):
                raise ConfigError(f"the limit {field.name} must be a number of seconds, not below 0")
