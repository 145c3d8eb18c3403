"""What to do about each reason and refusal of a receipt. No step quotes the receipt, so anyone may be shown them."""

_CHANGED = "Do not rely on this copy. Find out whether it was changed on the way, and ask its sender for the original."
_OUTSIDE_THE_POLICY = "Change your trust settings only if an operator whom you already trust confirms this."
_OLD_KEY = "Ask the issuer to sign with a current key."

NEXT_STEPS = {
    **dict.fromkeys(("MALFORMED", "CONTENT_ID_MISMATCH", "BAD_SIGNATURE", "ISSUER_MISMATCH"), _CHANGED),
    **dict.fromkeys(("TASK_MISMATCH", "OUTCOME_MISMATCH", "REQUEST_MISMATCH", "ANSWER_MISMATCH"), _CHANGED),
    **dict.fromkeys(("AMBIGUOUS_RECEIPT", "AMBIGUOUS_TASK", "UNSIGNED_MEMBERS"), _CHANGED),
    **dict.fromkeys(("UNTRUSTED_ISSUER", "KEY_OF_ANOTHER_ISSUER"), _OUTSIDE_THE_POLICY),
    **dict.fromkeys(("ALGORITHM_NOT_ALLOWED", "NOT_ASSERTION_METHOD"), _OUTSIDE_THE_POLICY),
    "NO_RECEIPT": "Ask the agent's operator whether it signs this.",
    "UNSUPPORTED_ALGORITHM": "For ML-DSA-65, install the pq extra and allow that profile.",
    "DID_UNRESOLVABLE": "Check the receipt again later, or supply the issuer's DID document.",
    "KEY_NOT_IN_DID_DOCUMENT": "Get the issuer's current DID document, and check again.",
    "KEY_REVOKED": _OLD_KEY,
    "KEY_EXPIRED": _OLD_KEY,
    "UNEXPECTED_ISSUER": "Ask the agent's operator for its DID, and name that as the issuer.",
    "NOT_FRESH": "Check both clocks, and ask for a new receipt.",
    "ALREADY_USED": "Get a new receipt for each request.",
    "PARTIAL_VIEW": "Fetch the whole task, and check that.",
    "NOT_FINISHED": "Fetch the task again when it has ended.",
    "WRONG_KIND": "Check that you gave the right receipt.",
    "AGENT_MISMATCH": "Sign the request for this agent's DID.",
    "BROKEN_LINK": "Supply the cited receipts and their issuers' DID documents.",
    "BUNDLE_NOT_ACCEPTED": "Start with the part that failed.",
    "NOT_IN_BUNDLE": "Ask the issuer for a bundle that holds this receipt.",
    "NOT_TIMESTAMPED": "Ask for a timestamped evidence file.",
}
