"""Limits, and how a check fails."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

KIB, MIB = 2**10, 2**20
MAX_DEPTH, MAX_DIGITS, MAX_KID, MAX_KEY_TEXT, CLOCK_SKEW = 128, 4300, 8192, 4096, 300
MAX_RECEIPT, MAX_RECEIPT_TEXT, MAX_SEAL, MAX_ACTION, MAX_FILE = MIB, 8 * MIB, 64 * KIB, 256 * KIB, 128 * MIB
MAX_VALUES, MAX_ID, MAX_ARTIFACTS, MAX_HEARD = 6_000_000, 2048, 10_000, 1000

Object = dict[str, Any]


class Stop(Exception):
    """A failed check: its reason, and the cause in words."""


class NoVerdict(Exception):
    """What was given is none of ours, or is in the wrong place."""


class UsageError(Exception):
    pass


def need(holds: object, problem: str, reason: str = "MALFORMED") -> None:
    if not holds:
        raise Stop(reason, problem)


def without(holder: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in holder.items() if name not in names}


def matches(pattern: str, text: Any) -> bool:
    return isinstance(text, str) and re.fullmatch(pattern, text, re.ASCII) is not None


DID = r"did:[a-z0-9]+:(?:[A-Za-z0-9._:-]|%[0-9A-Fa-f]{2})+(?<!:)"
DATE, CLOCK, ZONE = r"\d{4}-\d\d-\d\d", r"[Tt]\d\d:\d\d:\d\d(\.\d+)?", r"([Zz]|[+-]\d\d:\d\d)"
SEAL_TIME = DATE + r"T\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:[0-5]\d)"


def moment(text: Any, pattern: str = f"{DATE}({CLOCK}{ZONE}?)?") -> float:
    """NaN, for which every comparison is false, unless this is a real time."""
    with suppress(ValueError):
        if matches(pattern, text) and text[11:13] < "24":
            found = datetime.fromisoformat(text.upper())
            return found.replace(tzinfo=found.tzinfo or UTC).timestamp()
    return math.nan
