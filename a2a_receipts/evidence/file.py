"""The evidence file as a whole: writing one, and reading one of any version, a released bundle included."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..base.encoding import printable
from ..base.errors import Malformed
from ..base.limits import Limits
from ..format.receipt import SLOT, Receipt
from ..verify.verdict import Verdict
from .exchange import Reply, Request, written
from .transcript import write_transcript

Evidence = dict[str, Any]

FORMAT, VERSION = "a2a-receipts/evidence", 2
BUNDLE = "a2a-receipts/bundle"

_TRANSCRIPT: dict[str, type] = {"request": dict, "replies": list}
_LOG: dict[str, type] = {"checkpoint": dict, "entries": list, "consistency": list}
_OPTIONAL: dict[str, type] = dict.fromkeys(("receipts", "upstream", "acknowledgements", "timestamps"), list)
_OPTIONAL |= {"did_documents": dict, "did_logs": dict}
_MEMBERS = _TRANSCRIPT | _LOG | _OPTIONAL | {"task_id": str}
_FIRST_VERSIONS = {FORMAT: {*_TRANSCRIPT}, BUNDLE: {*_LOG, "task_id", "upstream", "did_documents"}}


def is_evidence(value: Any) -> bool:
    return type(value) is dict and value.get("format") in (FORMAT, BUNDLE)


def new_evidence(request: Request, replies: Sequence[Reply], verdicts: Iterable[Verdict] = ()) -> Evidence:
    return with_keys({"format": FORMAT, "version": VERSION, **write_transcript(request, replies)}, verdicts)


def with_keys(evidence: Evidence, verdicts: Iterable[Verdict]) -> Evidence:
    """Adds the key material that these verdicts were reached with, for each DID of which the file has none."""
    documents, logs = dict(evidence.get("did_documents", {})), dict(evidence.get("did_logs", {}))
    for verdict in verdicts:
        if verdict.did_document and (did := verdict.did_document["id"]) not in documents:
            documents[did] = verdict.did_document
            logs |= {did: verdict.did_history.published()} if verdict.did_history else {}
    return evidence | {name: each for name, each in (("did_documents", documents), ("did_logs", logs)) if each}


def to_bytes(evidence: Evidence) -> bytes:
    # Half of a surrogate pair has no UTF-8, and Python's escape for it is also JSON's.
    readable = json.dumps(evidence, indent=2, ensure_ascii=False).encode(errors="backslashreplace")
    return (readable if len(readable) < Limits.body_bytes else written(evidence)) + b"\n"


def upgraded(given: Evidence) -> Evidence:
    """In today's version. Raises Malformed, also for a member that is not ours: it would seem to have been checked."""
    version, names = given.get("version"), given.keys() - {"format", "version"}
    what, versions = ("bundle", (1,)) if given["format"] == BUNDLE else ("evidence file", (1, VERSION))
    if type(version) not in (int, float) or version not in versions:
        raise Malformed(f"the {what} is not of version {' or '.join(map(str, versions))}, which this release reads")
    if version == 1:
        allowed = required = _FIRST_VERSIONS[given["format"]]
    else:
        allowed, required = {*_MEMBERS}, {name for group in (_TRANSCRIPT, _LOG) if names & {*group} for name in group}
        required |= {"task_id"} if names & {"entries", "receipts"} else set()
    if strays := names - allowed:
        raise Malformed(f"the {what} must have no member {printable(min(strays))}")
    for name in sorted(names | required):
        if type(given.get(name)) is not _MEMBERS[name]:
            raise Malformed(f"the {what}'s {name} is missing or of the wrong type")
    if not (given.get("entries") or given.get("receipts")) and (names & {"task_id", *_LOG} or "request" not in names):
        raise Malformed(f"the {what} holds no receipts")
    if sum(len(given[name]) for name in names if _MEMBERS[name] is list) > Limits.tree_receipts:
        raise Malformed(f"the {what} holds more than {Limits.tree_receipts} receipts and proofs")
    return given | {"format": FORMAT, "version": VERSION}


def receipts_in(evidence: Evidence) -> Iterator[Receipt]:
    """Whatever stands where a receipt does. None of it has been checked."""
    found = [each.get("receipt") for each in evidence.get("entries", ()) if type(each) is dict]
    found += [each for name in ("receipts", "upstream", "acknowledgements") for each in evidence.get(name, ())]
    ahead = [evidence.get(name) for name in _TRANSCRIPT]
    while ahead:
        if type(value := ahead.pop()) is dict:
            found += [each for name, each in value.items() if name.startswith(SLOT)]
            ahead += [each for name, each in value.items() if name not in ("parts", "content")]
        elif type(value) is list:
            ahead += value
    return (each for each in (evidence.get("checkpoint"), *found) if type(each) is dict)
