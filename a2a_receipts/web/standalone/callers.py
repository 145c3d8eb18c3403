"""A caller's receipts: its signature on the request, and its acknowledgement of the answer."""

from dataclasses import replace
from typing import Any

from .basics import Object
from .binding import STATEMENTS
from .documents import Trust
from .receipts import NO_TASK, check_receipt, claims_of
from .request import Request
from .verdicts import Verdict, refuse

CALLERS_CLAIMS = {"request": "a2a.asks", "acknowledgement": "a2a.acknowledges"}


def check_callers(given: Any, kind: str, trust: Trust) -> tuple[Verdict, Object | None]:
    """With its one statement. The auditor's issuers and age are about the answer, and a caller is only named."""
    found = check_receipt(lambda: given, replace(trust, issuers=None, max_age=None))
    if found["result"] != "VALID":
        return found, None
    found["kind"] = kind
    found["not_checked"].remove(NO_TASK)
    claims, due = (
        claims_of(given, *CALLERS_CLAIMS.values(), *STATEMENTS.values(), "a2a.supplements"),
        CALLERS_CLAIMS[kind],
    )
    if [each["type"] for each in claims] != [due]:
        return refuse(found, "WRONG_KIND", f"it is not a receipt whose one statement is {due}"), None
    return found, claims[0]


def check_request_signature(request: Request, answer: Verdict, trust: Trust) -> Verdict:
    found, asks = check_callers(request.signature, "request", trust)
    if asks is None:
        return found
    found["not_checked"].append("the request's metadata and configuration, and the content behind URLs")
    if asks.get("detail") != answer["issuer"]:
        refuse(found, "AGENT_MISMATCH", "the request was signed for another agent")
    if (asks.get("evidence_sha256"), asks.get("address_sha256")) != (request.digest, request.address):
        refuse(found, "REQUEST_MISMATCH", "the caller signed another message, or sent it elsewhere")
    # Whoever holds the file could have signed the same request afterwards, as its sender.
    cited = [(each.get("detail"), each.get("evidence_sha256")) for each in claims_of(answer["receipt"], "a2a.caller")]
    if found["accepted"] and (found["issuer"], request.signature["content_id"]) not in cited:
        refuse(found, "ANSWER_MISMATCH", "the agent's receipt does not cite this signature")
    return found


def check_acknowledgement(given: Any, answers: dict[str, Object], trust: Trust) -> Verdict:
    """`answers` are the agent's accepted receipts, by content_id."""
    found, named = check_callers(given, "acknowledgement", trust)
    if named is None:
        return found
    answer = answers.get(str(named.get("evidence_sha256")))
    if not answer or (named.get("detail"), given["task_id"]) != (answer["issuer"], answer["task_id"]):
        return refuse(found, "ANSWER_MISMATCH", "it acknowledges another receipt")
    if given["issuer"] not in [each.get("detail") for each in claims_of(answer, "a2a.caller")]:
        refuse(found, "ANSWER_MISMATCH", "its issuer is no caller whom the receipt cites")
    return found
