"""The shape of an evidence file of any version, a released bundle included."""

from typing import Any

from .basics import Object, matches, need
from .jsontext import Number, written
from .log import count_in, has_exactly, is_proof
from .parts import child
from .replies import Reply, is_json_lines
from .request import Request, has, read_request

MAX_LISTED = 100_000
EVIDENCE, BUNDLE = "a2a-receipts/evidence", "a2a-receipts/bundle"
TRANSCRIPT, LOG = {"request", "replies"}, {"checkpoint", "entries", "consistency"}
FIRST_VERSIONS = {EVIDENCE: TRANSCRIPT, BUNDLE: LOG | {"task_id", "upstream", "did_documents"}}
LISTS = ("replies", "entries", "consistency", "receipts", "upstream", "acknowledgements", "timestamps")
FILE_MEMBERS: dict[str, type] = {"task_id": str, **dict.fromkeys(LISTS, list)}
FILE_MEMBERS |= dict.fromkeys(("request", "checkpoint", "did_documents", "did_logs"), dict)


def is_evidence(value: Any) -> bool:
    return child(value, "format") in (EVIDENCE, BUNDLE)


def demand_file_shape(file: Any) -> None:
    """A member that is not ours is refused: it would seem to have been checked."""
    need(is_evidence(file), "this is not an evidence file")
    version, names = count_in(file.get("version")), file.keys() - {"format", "version"}
    need(version == 1 or (version, file["format"]) == (2, EVIDENCE), "this verifier does not read the file's version")
    allowed = required = FIRST_VERSIONS[file["format"]]
    if version == 2:
        allowed, required = {*FILE_MEMBERS}, {name for group in (TRANSCRIPT, LOG) if names & group for name in group}
        required |= {"task_id"} if has(file, "entries", "receipts") else set()
    for name in sorted(names | required):
        need(name in allowed, f"the file must have no member {name}")
        need(type(file.get(name)) is FILE_MEMBERS[name], f"the file's {name} is missing or of the wrong type")
    is_only_a_call = "request" in file and "task_id" not in file
    need(file.get("entries") or file.get("receipts") or is_only_a_call, "the file holds no receipts")
    need(sum(len(file.get(name, ())) for name in LISTS) <= MAX_LISTED, "the file has too many receipts and proofs")
    need(all(is_proof(each, "position", "receipt") for each in file.get("entries", ())), "an entry is misshapen")
    need(all(is_proof(each, "old_size") for each in file.get("consistency", ())), "a consistency proof is misshapen")


def reply_of(saved: Any, *, may_fetch: bool = True) -> Reply:
    """As it came over the wire."""
    content = next((name for name in ("events", "text") if has(saved, name)), "body")
    fetches = ["fetched"] if may_fetch and has(saved, "fetched") else []
    need(has_exactly(saved, "status", "content_type", content, *fetches), "a reply has other members than it must")
    status, content_type, given = saved["status"], saved["content_type"], saved[content]
    fits = isinstance(status, Number) and matches(r"-?\d+", status.text) and type(content_type) is str
    need(fits and (content == "body" or type(given) is (str if content == "text" else list)), "a reply is misshapen")
    if content == "events":
        frame = "{}\n" if is_json_lines(content_type) else "data: {}\n\n"
        text = "".join(frame.format(written(each, seal=True)) for each in given)
    else:
        text = given if content == "text" else written(given, seal=True)
    fetched = reply_of(saved["fetched"], may_fetch=False) if fetches else None
    return Reply(float(status.text), content_type, text.encode(errors="surrogatepass"), fetched)


def transcript_of(file: Object) -> tuple[Request, list[Reply]]:
    url, version, body = map(file["request"].get, ("url", "a2a_version", "body"))
    fits = len(file["request"]) == 3 and [*map(type, (url, version, body))] == [str, str, dict]
    need(fits, "the request must be exactly a url, an a2a_version and a body")
    return read_request(url, version, body), [*map(reply_of, file["replies"])]
