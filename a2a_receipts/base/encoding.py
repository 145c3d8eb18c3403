"""Small spellings that several formats share."""

import base64
import time
from datetime import UTC, datetime
from functools import lru_cache


def b64url(raw: bytes) -> str:
    return base64.urlsafe_b64encode(raw).rstrip(b"=").decode()


def from_base64(text: str) -> bytes:
    """Reads either alphabet, padded or not. Raises ValueError."""
    bare = text.rstrip("=")
    return base64.b64decode(bare + "=" * (-len(bare) % 4), altchars=b"-_", validate=True)


def timestamp(seconds: float | None = None) -> str:
    return _spelled((time.time() if seconds is None else seconds) // 1)


@lru_cache(1)
def _spelled(second: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(second))


def from_timestamp(text: str) -> float:
    """Reads an ISO 8601 date or time, as UTC unless it says otherwise. Raises ValueError."""
    moment = datetime.fromisoformat(text.upper())
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def printable(text: str, limit: int = 200) -> str:
    """A stranger's text, made fit for one line of a terminal or a log."""
    shown = text if len(text) <= limit else text[:limit] + "..."
    if shown.isprintable():
        return shown
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in shown)
