"""Names a file that gets no verdict, and says where it belongs. Nothing here can make a file pass."""

import re
from typing import Any

from ..format.receipt import REPLY_SLOT, SLOT
from .shapes import is_traffic

READS = "; verify reads receipts, tasks, replies, streams and evidence files"
_UTF_16 = "the file is in UTF-16, as Windows PowerShell saves; save it as UTF-8"
_SPREADSHEET = "a spreadsheet"
_OPENINGS = {
    rb"%PDF-": "a PDF document",
    rb"PK\x03\x04.*(?:xl/|opendocument\.spreadsheet)": _SPREADSHEET,
    rb"PK\x03\x04.*word/|\xd0\xcf\x11\xe0": "an office document",
    rb"PK\x03\x04|PK\x05\x06|\x1f\x8b|BZh\d|\xfd7zXZ|\x28\xb5\x2f\xfd": "a compressed file, so unpack it first",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP": "an image",
    rb"SQLite format 3": "a database; if it is a ledger, give it to `ledger audit` or `ledger export`",
    rb"\s*<": "an HTML or XML page",
    rb"\s*-----BEGIN CERT": "a certificate, which goes with --tsa-root or --ca-file",
    rb"\s*-----BEGIN ": "a key",
}
_WIDE = re.compile(rb"\xff\xfe|\xfe\xff|[^\0]\0[^\0]\0|\0[^\0]\0[^\0]")
_DID_DOCUMENTS = "which goes with --did-documents"
_REQUEST = "a request, which goes with --request, beside the reply"
_ONLY_IN_A_RECEIPT = frozenset(("signature", "subject_card", "claims"))
_SIGNS_OF_OURS = {*_ONLY_IN_A_RECEIPT, "content_id", "task_id", "replies", "checkpoint"}
_PAYLOADS = ("result", "status", "artifacts", "task", "tasks")


def no_verdict(seems: str) -> str:
    return seems if seems is _UTF_16 else f"this seems to be {seems}" + ("" if "," in seems else READS)


def by_opening(head: bytes) -> str | None:
    if _WIDE.match(head):
        return _UTF_16
    return next((seems for opening, seems in _OPENINGS.items() if re.match(opening, head, re.DOTALL)), None)


def by_text(head: bytes) -> str:
    if b"\0" in head:
        return "a binary file"
    rows = [row for row in head.splitlines()[:20] if row.strip()]
    is_table = any(sum(mark in row for row in rows) > max(1, len(rows) / 2) for mark in (b",", b";", b"\t"))
    return _SPREADSHEET if is_table else "plain text"


def by_value(value: Any) -> str | None:
    """None if it may be one of ours, however broken."""
    if type(value) is not dict:
        return "an empty list" if value == [] else "a JSON value that is not an object"
    if seems := by_members(value):
        return seems
    is_ours = is_traffic(value) or any(name.casefold() in _SIGNS_OF_OURS for name in value)
    return None if is_ours else "JSON of some other kind"


def by_members(value: dict[str, Any]) -> str | None:
    """Receipts and tasks may have members of any name, so nothing that could be one is called anything else."""
    if not _ONLY_IN_A_RECEIPT.isdisjoint(value) or any(type(value.get(name)) in (dict, list) for name in _PAYLOADS):
        return None
    if "method" in value and "params" in value:
        return _REQUEST
    if any(map(_is_users_message, (value, value.get("message"), value.get("request")))):
        return _REQUEST
    if value.keys() & {"parts", "content", "message", "msg"}:
        return None
    if "seal_version" in value:
        return "a Seal, which `a2a-receipts seal verify` checks"
    if "cursor" in value and "kind" in value:
        return "the feed of `ledger export`, so give its receipts alone, as from: jq -c '.receipt // empty'"
    if "versionId" in value and "state" in value:
        return f"a did:webvh log, {_DID_DOCUMENTS}"
    if "accepted" in value and "reason" in value:
        return "a printed verdict or listing, which is not evidence; give the receipt that it is about"
    if str(value.get("id")).startswith("did:"):
        return f"a DID document, {_DID_DOCUMENTS}"
    if value and all(name.startswith("did:") for name in value):
        return f"a map of DID documents, {_DID_DOCUMENTS}"
    if "name" in value and value.keys() & {"skills", "capabilities", "supportedInterfaces"}:
        return "an agent card, which `a2a-receipts call` reads from the agent"
    return "a key" if "kty" in value or type(value.get("keys")) is list else None


def _is_users_message(value: Any) -> bool:
    if type(value) is not dict or value.get("role") not in ("user", "ROLE_USER"):
        return False
    return type(value.get("metadata")) is not dict or value["metadata"].keys().isdisjoint((SLOT, REPLY_SLOT))
