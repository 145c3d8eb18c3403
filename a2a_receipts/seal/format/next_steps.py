"""What a caller can do about each code of a Seal or a gate. No step reveals anything about the gate's set-up."""

_AS_APPROVED = "Send each Seal and its approver exactly as issued, with exactly the action that was approved."
# A spent Seal can also have expired or been revoked since, and those checks come first.
_MAY_HAVE_RUN = "Find out whether the action ran before you ask for a new approval."
_OTHER_APPROVERS = "Ask the gate's operator who may approve this action."
_OPERATOR = "If a retry fails too, tell the gate's operator, whose log has the cause."
_TWO_PEOPLE = "Get approvals from two different people, through one issuer."

NEXT_STEPS = {
    "NO_SEAL": "Get the action approved, and send it with its Seals.",
    "NOT_APPROVED": "Do not send this action again unless its approver agrees.",
    "NOT_UNDERSTOOD": "Correct the request, and send it again.",
    "MALFORMED_ACTION": "Correct the action, and send it again.",
    "UNREGISTERED_ACTION": "Check its spelling, or ask the gate's operator to declare it.",
    "DECOY_USED": "Tell the gate's operator where you got it.",
    **dict.fromkeys(("NO_APPROVER", "MALFORMED", "UNSIGNED", "BAD_SIGNATURE"), _AS_APPROVED),
    **dict.fromkeys(("ACTION_TYPE_MISMATCH", "ACTION_MISMATCH", "APPROVER_MISMATCH"), _AS_APPROVED),
    **dict.fromkeys(("ALREADY_USED", "EXPIRED", "TOO_OLD", "REVOKED", "KEY_REVOKED", "KEY_EXPIRED"), _MAY_HAVE_RUN),
    **dict.fromkeys(("UNTRUSTED_KEY", "UNSUPPORTED_SEAL", "NOT_A_PERSON", "AUTHORITY_TOO_LOW"), _OTHER_APPROVERS),
    **dict.fromkeys(("TENANT_MISMATCH", "AUDIENCE_MISMATCH"), _OTHER_APPROVERS),
    **dict.fromkeys(("SECOND_APPROVER_MISSING", "SAME_APPROVER", "SEVERAL_ISSUERS"), _TWO_PEOPLE),
    **dict.fromkeys(("KEY_UNRESOLVABLE", "REVOCATIONS_UNAVAILABLE", "LEDGER_UNAVAILABLE"), _OPERATOR),
    **dict.fromkeys(("AGENT_PATH_WRONG", "AGENT_UNAVAILABLE"), _OPERATOR),
}
