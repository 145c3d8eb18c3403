from a2a_receipts.metrics import COUNTERS, GAUGES, MEANINGS

# By heading. A test compares these names with those that the code logs.
EVENTS = {
    "Agents": {
        "outcome_unsigned": "An outcome went out without a receipt.",
        "receipt_not_accepted": "A receipt failed its check.",
        "identity_unusable": "The changed identity folder cannot sign.",
        "card_unchanged card_unsigned": "A card could not be read, or signed.",
        "ledger_down ledger_back": "An outage began, or ended.",
        "ledger_upkeep_failed": "The ledger's background work failed.",
        "claims_not_stored": "Claims wait in memory for the ledger.",
        "claims_dropped": "Waiting claims were lost, so receipts may not name their requests.",
        "task_not_fetched task_given_up": "Following a task failed once, or ended for good.",
        "content_not_archived": "An exchange is missing from the archive.",
        "stranger_quota_spent": "A receipt exceeded `stranger_bytes_per_day`.",
        "checkpoint_unsigned": "Signing a checkpoint failed.",
        "not_stamped": "Timestamping failed, and will be retried.",
    },
    "The proxy": {
        "proxy_started proxy_draining proxy_stopped worker_started": "These are routine.",
        "worker_ended worker_failed worker_hung": "A worker died, could not run, or was killed.",
        "upstream_failed": "The agent was unreachable, silent or unreadable.",
        "variable_is_no_setting": "An unknown `A2A_RECEIPTS_` variable was ignored.",
    },
    "Callers": {
        "request_not_signed": "The agent's gate is too old for signed requests.",
        "not_acknowledged": "The agent did not store an acknowledgement.",
        "exchange_not_kept": "Evidence could not be stored.",
        "card_offers_grpc grpc_removed_from_card": "A card offers gRPC, which HTTP clients cannot check.",
        "outbound_started reply_accepted": "These are routine for `outbound`.",
        "reply_refused call_failed call_not_sent": "A caller of `outbound` got an error.",
    },
    "Gate and desk": {
        "action_blocked": "The gate blocked an action.",
        "agent_path_wrong": "The agent is not at the configured path.",
        "control_dark control_back": "Something that the gate needs failed, or recovered.",
        "parking_failed run_not_reported": "The desk did not take an action, or a report.",
        "waiting_task_stalled": "A waiting task could not be advanced.",
        "no_alert_channel approvers_not_told": "No channel is configured.",
        "alert_channel_failing alerts_not_stored heartbeat_failed": "Alerts may not reach you.",
        "desk_started desk_stopped": "These are routine.",
        "desk_alert": "The desk raised an alert.",
        "desk_failing": "The desk cannot use its file or key.",
    },
}
_MOST_VALUES = 6  # a longer list of a label's values belongs to another page
_PAGE = """\
# Logs and metrics

When signing fails, callers still get their answers, so nothing looks broken. Alert on
`increase(a2a_receipts_unsigned_outcomes_total[5m]) > 0`, on a growing `a2a_receipts_unsigned_tasks`,
and on log lines of the level `error`.

## Metrics

The proxy serves `/metrics` at `--metrics-listen`, summed over its workers. With the middleware, serve the text of
`a2a_receipts.metrics.prometheus_text()` yourself.

Each name has the prefix `a2a_receipts_`. These counters also have the suffix `_total`, and start at zero.
Labels stand in parentheses. A gate's `decision` is `ALLOWED`, `NO_SEAL_NEEDED` or a [reason code](reasons.md).
A verdict's `where` is `request`, `push`, `reply`, `signature` or `acknowledgement`, and its `refusal` is the first one.

{counters}

These are gauges:

{gauges}

## Spans

With OpenTelemetry set up, signing makes the span `a2a_receipts.sign` with `task_id`. Fetching a DID document
makes `a2a_receipts.resolve` with `did`. A failed span has the exception's class, but never its message.

## Log events

The proxy writes JSON lines to standard error. The library uses the logger `a2a_receipts`, whose records have
`event` and `fields`. Lines hold task ids, DIDs and causes, but never a message, an artifact or a header.
Of an exception from other code, only the class is logged.

{events}
"""


def page() -> str:
    events = [
        f"### {heading}\n\n" + "\n".join(f"- {_codes(names)}: {meaning}" for names, meaning in group.items())
        for heading, group in EVENTS.items()
    ]
    return _PAGE.format(
        counters="\n".join(f"- `{name}`{_labels(series)}: {MEANINGS[name]}" for name, series in COUNTERS.items()),
        gauges="\n".join(f"- `{name}`: {meaning}" for name, meaning in GAUGES.items()),
        events="\n\n".join(events),
    )


def _labels(series: list[dict[str, str]]) -> str:
    labels = _codes(" ".join(series[0]))
    if labels and len(series) <= _MOST_VALUES:
        labels += ": " + _codes(" ".join(value for each in series for value in each.values()))
    return f" ({labels})" if labels else ""


def _codes(names: str) -> str:
    return ", ".join(f"`{name}`" for name in names.split())
