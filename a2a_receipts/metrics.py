"""This process's counters, in Prometheus's text format."""

from collections import Counter
from collections.abc import Collection

from .base import telemetry
from .format.results import INVALID, RESULTS
from .verify.verdict import RefusalCode

__all__ = ["prometheus_text"]

Counts = Counter[tuple[str, tuple[tuple[str, str], ...]]]


def _each(label: str, values: str) -> list[dict[str, str]]:
    return [{label: value} for value in values.split()]


# Every series starts at zero: Prometheus sees no increase in one that first appears with the value 1.
COUNTERS: dict[str, list[dict[str, str]]] = {
    "receipts_issued": [{}],
    "receipts_repeated": [{}],
    "reply_receipts": [{}],
    "unsigned_outcomes": _each("cause", "unsupported unreadable partial_view timeout failure"),
    "outcomes_withheld": [{}],
    "verdicts": [
        {"where": where, "result": result, "reason": str(reason), "refusal": str(refusal)}
        for where in ("request", "push", "reply", "signature", "acknowledgement")
        for reason, result in RESULTS.items()
        for refusal in ([""] if result == INVALID else ["", *RefusalCode])
    ],
    "unreadable_requests": _each("action", "refused passed"),
    "busy_refusals": [{}],
    "did_cache": _each("outcome", "hit miss refetch refetch_limited remembered_failure stale"),
    "did_fetches": _each("outcome", "fetched failed busy"),
    "ledger_failures": _each("operation", "commit note receive drop archive"),
    "exchanges": _each("outcome", "kept not_kept"),
    "stamp_rounds": _each("outcome", "stamped failed"),
    "upstream_failures": _each("cause", "connection timeout unreadable"),
    "workers_ended": [{}],
    "gate_decisions": _each(
        "decision",
        """ALLOWED DECOY_USED NOT_UNDERSTOOD MALFORMED_ACTION UNREGISTERED_ACTION NO_SEAL NO_APPROVER MALFORMED UNSIGNED
        BAD_SIGNATURE ACTION_TYPE_MISMATCH ACTION_MISMATCH UNTRUSTED_KEY KEY_REVOKED KEY_EXPIRED KEY_UNRESOLVABLE
        UNSUPPORTED_SEAL NOT_APPROVED NOT_A_PERSON APPROVER_MISMATCH TENANT_MISMATCH AUDIENCE_MISMATCH AUTHORITY_TOO_LOW
        EXPIRED TOO_OLD SECOND_APPROVER_MISSING SAME_APPROVER SEVERAL_ISSUERS REVOCATIONS_UNAVAILABLE REVOKED
        ALREADY_USED LEDGER_UNAVAILABLE AGENT_PATH_WRONG AGENT_UNAVAILABLE NO_SEAL_NEEDED""",
    ),
    "alerts": _each("kind", "approval_refused decoy_used control_dark control_back outcome_unknown concern"),
    "alert_deliveries": _each("result", "delivered failed"),
}
GAUGES = {
    "open_exchanges": "The proxy's exchanges in progress.",
    "unsigned_tasks": "The ledger's tasks without a receipt.",
    "given_up_tasks": "Unsigned tasks that are no longer followed.",
    "oldest_unstamped_seconds": "The age of the oldest receipt without a timestamp. Alert if it keeps growing.",
}
MEANINGS = {
    "receipts_issued": "New receipts for outcomes.",
    "receipts_repeated": "Receipts given again.",
    "reply_receipts": "New receipts for other replies, such as pauses.",
    "unsigned_outcomes": "Outcomes sent without a receipt.",
    "outcomes_withheld": "Unsigned answers replaced by an error.",
    "verdicts": "Receipts and signatures checked.",
    "unreadable_requests": "Requests that could not be read.",
    "busy_refusals": "Requests refused for lack of memory.",
    "did_cache": "Look-ups of DID documents.",
    "did_fetches": "Fetches of DID documents.",
    "ledger_failures": "Failed ledger operations.",
    "exchanges": "Exchanges that a client tried to keep.",
    "stamp_rounds": "Rounds of timestamping.",
    "upstream_failures": "Failed calls to the agent.",
    "workers_ended": "Workers that ended unexpectedly.",
    "gate_decisions": "Actions allowed or blocked.",
    "alerts": "A gate's alerts.",
    "alert_deliveries": "Attempts to deliver alerts.",
}
_ZEROS = {(name, tuple(labels.items())): 0 for name, series in COUNTERS.items() for labels in series}


def prometheus_text(**gauges: float) -> str:
    """What to serve at /metrics. Each argument adds a gauge of your own."""
    return text_of(telemetry.counters, **gauges)


def text_of(counts: Counts, agents: Collection[str] = (), /, **gauges: float) -> str:
    """`agents` are the names in a proxy that has several."""
    zeros = _ZEROS
    if agents:
        zeros = {
            (name, labels if name == "workers_ended" else (*labels, ("agent", agent))): 0
            for name, labels in _ZEROS
            for agent in agents
        }
    lines, previous = [], None
    for (name, labels), value in sorted({**zeros, **counts}.items()):
        if name != previous:
            lines.append(f"# HELP a2a_receipts_{name}_total {MEANINGS[name]}")
            lines.append(f"# TYPE a2a_receipts_{name}_total counter")
        shown = ",".join(f'{label}="{text}"' for label, text in labels)
        lines.append(f"a2a_receipts_{name}_total{f'{{{shown}}}' if shown else ''} {value}")
        previous = name
    for series, level in sorted((telemetry.gauges | gauges).items(), key=lambda each: each[0].partition("{")):
        if (name := series.partition("{")[0]) != previous:
            if name in GAUGES:  # an application may pass gauges of its own
                lines.append(f"# HELP a2a_receipts_{name} {GAUGES[name]}")
            lines.append(f"# TYPE a2a_receipts_{name} gauge")
        lines.append(f"a2a_receipts_{series} {level}")
        previous = name
    return "".join(line + "\n" for line in lines)
