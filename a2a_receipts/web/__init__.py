"""The verifiers for auditors: a page, its JavaScript module, and one Python file. See docs/reference/files.md."""

import base64
import json
import re
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import Any

__all__ = ["HEADERS", "standalone_verifier", "verifier_module", "verifier_page"]

# The page carries the rest of its policy, so that it holds from disk too. A meta tag cannot forbid framing.
HEADERS = {
    "Content-Type": "text/html; charset=utf-8",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}

_SCRIPT_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(\w+)\.mjs";\n', re.M)
_INNER_EXPORT = re.compile(r"^export (?!\{)", re.M)
_PYTHON_IMPORT = re.compile(r"^from \.(\w+) import (?:\([^)]*\)|.*)\n", re.M)


def _source(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def _joined(name: str, imports: re.Pattern[str], place: str, seen: set[str]) -> str:
    """A file after all that it imports, in one scope. So top-level names are unique across the files."""
    if name in seen:
        return ""
    seen.add(name)
    text = _source(name)
    before = (_joined(place.format(each), imports, place, seen) for each in imports.findall(text))
    return "".join(before) + "\n" + imports.sub("", text)


def _script(name: str) -> str:
    return _INNER_EXPORT.sub("", _joined(name, _SCRIPT_IMPORT, "{}.mjs", set()))


def verifier_module() -> bytes:
    return _script("verifier.mjs").encode()


def standalone_verifier() -> bytes:
    parts = _joined("standalone/command.py", _PYTHON_IMPORT, "standalone/{}.py", set())
    return f"#!/usr/bin/env python3\n{_source('standalone/__init__.py')}{parts}".encode()


@cache
def verifier_page() -> bytes:
    script, style = _script("page.js"), _source("page.css")
    fillings = {
        "script": script,
        "style": style,
        "script_hash": _hash(script),
        "style_hash": _hash(style),
        "vectors": json.dumps(_vectors(), separators=(",", ":")).replace("<", r"\u003c"),
    }
    return re.sub(r"\{\{(\w+)\}\}", lambda slot: fillings[slot[1]], _source("page.html")).encode()


def _hash(text: str) -> str:
    return "sha256-" + base64.b64encode(sha256(text.encode()).digest()).decode()


def _vectors() -> dict[str, list[dict[str, Any]]]:
    folder = files("a2a_receipts.vectors")
    receipts, seals = (json.loads(folder.joinpath(name).read_bytes()) for name in ("receipts.json", "seals.json"))
    sections = {
        "Receipts": receipts,
        "ML-DSA and trusted keys": receipts["interop"],
        "Tasks": receipts["binding"],
        "History, labels, messages and pauses": receipts["replies"],
        "Seals": seals,
    }
    return {title: [example(case) for case in section["cases"]] for title, section in sections.items()}


def _expectation(case: dict[str, Any]) -> str:
    if case["accepted"]:
        return "accepted"
    if case["expected"] == "VALID":
        return f"VALID, but refused as {' and '.join(case['refusals'])}"
    return f"{case['expected']} ({case['reason_code']})"


def example(case: dict[str, Any]) -> dict[str, Any]:
    """A vector as the module takes it. Its subject becomes text, since JavaScript would respell its numbers."""
    kind = "seal" if "seal_text" in case else "task" if "task" in case or "task_text" in case else "receipt"
    policy, keys = case.get("policy", {}), case.get("trusted_public_keys")
    options = {
        "didDocuments": case.get("did_documents", {}) if keys is None else None,
        "trustedKeys": None if keys is None else {case["receipt"]["issuer"]: keys},
        "sealKeys": case.get("trusted_keys"),
        "trustedIssuers": case.get("trusted_issuers", policy.get("trusted_issuers")),
        "algorithms": policy.get("algorithms"),
        "maxAge": policy.get("max_age"),
        "requireAssertionMethod": policy.get("require_assertion_method"),
        "dialect": case.get("dialect"),
    }
    return {
        **{name: case[name] for name in ("id", "what", "expected")},
        "expectation": _expectation(case),
        "kind": kind,
        "text": case[f"{kind}_text"] if f"{kind}_text" in case else json.dumps(case[kind], indent=1),
        "action": case.get("action_text", ""),
        "options": {name: value for name, value in options.items() if value is not None},
    }
