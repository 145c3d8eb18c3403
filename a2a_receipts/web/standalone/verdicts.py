"""A verdict, as the command prints it. It also holds the `receipt`, once the signature holds."""

from collections.abc import Sequence
from typing import Any

from .basics import NoVerdict, Stop

RESULTS = {
    "KEY_RESOLVED": "VALID",
    "KEY_TRUSTED": "VALID",
    "DID_UNRESOLVABLE": "UNVERIFIABLE_KEY",
    "KEY_UNRESOLVABLE": "UNVERIFIABLE_KEY",
    "ALGORITHM_UNAVAILABLE": "NOT_CHECKED",
}
Verdict = dict[str, Any]


def verdict(reason: str, detail: str, problems: Sequence[tuple[object, str, str]], not_checked: list[str]) -> Verdict:
    refusals = [{"code": code, "detail": why} for applies, code, why in problems if applies]
    result = RESULTS.get(reason, "INVALID")
    facts = {"result": result, "reason": reason, "accepted": result == "VALID" and not refusals, "detail": detail}
    return facts | {"refusals": refusals, "not_checked": not_checked, "kind": None, "issuer": None}


def refuse(found: Verdict, code: str, why: str) -> Verdict:
    found["refusals"].append({"code": code, "detail": why})
    found["accepted"] = False
    return found


def no_verdict(why: NoVerdict) -> Verdict:
    return verdict("", str(why), [], []) | {"result": None, "reason": None, "error": str(why)}


def exit_code(found: Verdict) -> int:
    return 0 if found["accepted"] else {"INVALID": 1, None: 2, "VALID": 4}.get(found["result"], 3)


def stopped(stop: Stop) -> Verdict:
    return verdict(stop.args[0], stop.args[1], [], [])
