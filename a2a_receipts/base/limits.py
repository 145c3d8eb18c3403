"""Every bound on size, number and time. The fields' docstrings are the text of docs/reference/limits.md."""

from dataclasses import dataclass, fields
from typing import ClassVar

from .errors import ConfigError

KIB = 1024
MIB = 1024 * KIB


@dataclass(frozen=True, kw_only=True)
class Limits:
    # Fixed, because the interpreter's stack and other implementations depend on them.
    depth: ClassVar[int] = 128
    """The nesting of JSON."""
    json_values: ClassVar[int] = 6_000_000
    """The values in one body, event or file."""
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
    """The entries in a did:webvh log."""

    # A key store, for each process. It gives up before `signing_seconds`, so that the log can name it as the cause.
    store_seconds: ClassVar[float] = 8.0
    """The wait for a key store."""
    stalled_store_seconds: ClassVar[float] = 1.0  # once it has taken `store_seconds`, until it signs again
    store_calls: ClassVar[int] = 16
    pkcs11_processes: ClassVar[int] = 4

    # Traffic
    body_bytes: int = 128 * MIB
    """One request or reply."""
    event_bytes: int = 128 * MIB
    """One stream event."""
    in_flight_bytes: int | None = None
    """All bodies in a server process together. The default is half its memory."""
    room_seconds: float = 30.0
    """A reply's wait for room within `in_flight_bytes`."""
    inline_bytes: int = 128 * KIB
    """A larger body or event is read in a thread."""
    artifacts_per_task: int = 10_000
    """The artifacts of one task."""
    claims_per_type: int = 256
    """A receipt's claims of one type. Each further claim replaces the last."""
    signing_seconds: float = 10.0
    """An outcome's wait for the whole task, the signer and the ledger."""
    signature_seconds: float = 300.0
    """The age of a caller's signature. Without `single_use`, a request can be replayed for this long."""
    settle_seconds: float = 1.0
    """The wait for a concurrent reply, or for a finished stream to close."""

    # The proxy. Each of these bounds a silence, not a whole exchange.
    connect_seconds: float = 10.0
    """Connecting to the agent."""
    request_seconds: float = 60.0
    """Silence from a caller who is sending."""
    reply_seconds: float = 900.0
    """Silence from the agent, or a caller who stops reading."""
    stream_seconds: float = 24 * 3600.0
    """The same silence in an event stream."""
    drain_seconds: float = 25.0
    """The wait for open exchanges when stopping."""
    worker_seconds: float = 10.0  # less than 2 counts as 2
    """A worker that is silent for longer is replaced."""

    # What is remembered
    remembered_tasks: int = 10_000
    """The tasks remembered by a client, or an agent without a ledger."""
    remembered_bytes: int = 64 * MIB  # an interceptor gives half to finished tasks, and half to unfinished ones
    """The size of those tasks."""
    unfinished_task_seconds: float = 7 * 24 * 3600.0
    """How long an unfinished task is followed."""
    followed_bytes: int = 64 * MIB  # half as much again holds claims during a ledger's outage
    """The memory for following tasks. Further tasks wait in the ledger, without their caller's credential."""

    # The ledger
    ledger_queue: int = 16_384
    """The operations waiting for a commit."""
    ledger_stall_seconds: float = 3.0
    """When a commit takes longer, outcomes stop waiting for it."""
    unpinned_receipts: int = 10_000
    """How many refused receipts, and uncited receipts from strangers, are kept."""
    unpinned_receipt_bytes: int = 32 * KIB
    """One such receipt. A larger one leaves only its verdict."""
    stranger_bytes_per_day: int = 32 * MIB
    """Large receipts from issuers that you have not named."""
    archived_bytes: int = 16 * MIB
    """One archived request with its reply."""

    # Evidence
    kept_bytes: int = 256 * MIB
    """The exchanges that a client has yet to store. One may take half."""
    stamp_seconds: float = 60.0
    """The pause between rounds of timestamping."""

    # DID documents
    document_bytes: int = 256 * KIB
    """One document."""
    did_log_bytes: int = 3 * MIB  # parsed, such a log just fits its half of the cache
    """One did:webvh log."""
    fetch_seconds: float = 5.0
    """One whole fetch."""
    document_seconds: float = 300.0
    """How long a document is cached. A revocation can go unseen for this long."""
    stale_document_seconds: float = 0.0
    """How much longer a document is used while its host fails."""
    failure_seconds: float = 10.0
    """How long a failed fetch is remembered."""
    refetch_seconds: float = 5.0
    """The pause between fetches for unknown keys, after the first three."""
    cached_documents: int = 4096
    """The documents in the cache."""
    cached_document_bytes: int = 32 * MIB
    """Their size in memory."""
    concurrent_fetches: int = 32
    """The running fetches, counted separately for known DIDs and strangers."""
    waiting_fetches: int = 512
    """The queued fetches. Any more fail at once."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is None and field.default is None:
                continue
            if field.type is not float and not (type(value) is int and value >= 1):
                raise ConfigError(f"the limit {field.name} must be a whole number of at least 1")
            if type(value) not in (int, float) or not 0 <= value < float("inf"):
                raise ConfigError(f"the limit {field.name} must be a number of seconds, not below 0")
