"""Names what gets no verdict, and says where it belongs. Nothing here can make a file pass."""

import re
from typing import Any

from .basics import NoVerdict, Object
from .events import REPLY_SLOT, SLOT, is_error
from .parts import child
from .request import has
from .saved import signs_of_traffic

OPENINGS = {
    rb"\xff\xfe|\xfe\xff|[^\0]\0[^\0]\0|\0[^\0]\0[^\0]": "in UTF-16, as Windows PowerShell saves; save it as UTF-8",
    rb"%PDF-": "a PDF document",
    rb"PK\x03\x04.*(xl/|opendocument\.spreadsheet)": "a spreadsheet",
    rb"PK\x03\x04.*word/|\xd0\xcf\x11\xe0": "an office document",
    rb"PK\x03\x04|PK\x05\x06|\x1f\x8b|BZh\d|\xfd7zXZ|\x28\xb5\x2f\xfd": "a compressed file; unpack it first",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP": "an image",
    rb"SQLite format 3": "a database; if it is a ledger, give it to `a2a-receipts ledger audit`",
    rb"\s*<": "an HTML or XML page",
    rb"\s*-----BEGIN CERT": "a certificate",
    rb"\s*-----BEGIN ": "a key",
}
OUR_NAMES = {"content_id", "signature", "subject_card", "claims", "task_id", "replies", "checkpoint"}
HELD = ("result", "status", "artifacts", "task", "tasks")
READS = "; this verifier reads receipts, tasks, replies, streams and evidence files"


def seems_to_be(what: str) -> NoVerdict:
    return NoVerdict(f"this seems to be {what}" + ("" if re.search("[,;]", what) else READS))


def named_by_opening(head: bytes) -> str | None:
    return next((what for opening, what in OPENINGS.items() if re.match(opening, head, re.DOTALL)), None)


def named_by_text(head: bytes) -> str:
    rows = [row for row in head.splitlines()[:20] if row.strip()]
    is_table = any(sum(mark in row for row in rows) > max(1, len(rows) / 2) for mark in b",;\t")
    return "a binary file" if b"\0" in head else "a spreadsheet" if is_table else "plain text"


def is_users_message(value: Any) -> bool:
    return child(value, "role") in ("user", "ROLE_USER") and not has(value.get("metadata"), SLOT, REPLY_SLOT)


def named_by_members(value: Object) -> str | None:
    """A receipt may have members of any name, so nothing that could be one is named otherwise."""
    if has(value, "signature", "subject_card", "claims") or any(type(value.get(each)) in (dict, list) for each in HELD):
        return None
    names = value.keys()
    if names >= {"method", "params"} or any(map(is_users_message, (value, *map(value.get, ("message", "request"))))):
        return "a request, which goes with --request, beside the reply"
    if has(value, "parts", "content", "message", "msg"):
        return None
    signs = [
        ("seal_version" in names, "a Seal, which needs its action: give that with --action"),
        (names >= {"cursor", "kind"}, "the feed of `ledger export`; give its receipts: jq -c '.receipt // empty'"),
        (names >= {"versionId", "state"}, "a did:webvh log, which goes with `a2a-receipts verify --did-documents`"),
        (names >= {"accepted", "reason"}, "a printed verdict, which is not evidence; give the receipt it is about"),
        (str(value.get("id")).startswith("did:"), "a DID document, which goes with --did-documents"),
        (names and all(each.startswith("did:") for each in names), "DID documents, which go with --did-documents"),
        ("name" in names and has(value, "skills", "capabilities", "supportedInterfaces"), "an agent card"),
        ("kty" in names or type(value.get("keys")) is list, "a key"),
    ]
    return next((what for applies, what in signs if applies), None)


def is_error_reply(value: Object) -> bool:
    return type(value.get("error")) is dict and is_error(value)


def named_as_foreign(value: Any) -> str | None:
    if type(value) is not dict:
        return "an empty list" if value == [] else "a JSON value that is not an object"
    is_ours = signs_of_traffic(value) or is_error_reply(value) or not OUR_NAMES.isdisjoint(map(str.casefold, value))
    return named_by_members(value) or (None if is_ours else "JSON of some other kind")
