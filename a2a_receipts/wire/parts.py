"""The normal form of message and artifact parts, which is the same in every dialect.

These rules complete the table of parts in docs/reference/receipt-format.md.

- An artifact's parts are always in `parts`. A message with anything but an empty value in the other dialect's member is
  ambiguous. So is a finished status with `update` outside 0.3 REST, and a 1.0 REST send with `request`.
- A part has exactly one of `text`, `data`, `file`, `raw` and `url`, and a `file` exactly one source, counting both
  dialects' names. `file` belongs to 0.3 only; `raw` and `url` to 1.0 only. An empty string is content.
- These are ambiguous: `mediaType` or `filename` beside `file`; a null `data` in 0.3 REST; and in 0.3 JSON-RPC,
  `task_id`, `context_id`, `artifact_id` or `mime_type` in a task, an update, an artifact or a `file`.
- A part's `kind`, if present, is `text`, `data` or `file`, and agrees with the content.
- Empty labels are left out.
- `raw` is decoded once, from either base64 alphabet, padded or not, without whitespace, and written as padded standard
  base64. In 0.3 JSON-RPC the URL-safe alphabet is ambiguous.
- In 0.3, a data part whose `metadata.data_part_compat` is `true` must hold exactly `{"value": v}`, where `v` is not an
  object. Its normal form is `{data: v}`. That mark is a boolean, and `metadata` an object.
"""

import base64
from typing import Any

from ..base.encoding import from_base64
from ..base.errors import Malformed
from .dialects import REST_03, RPC_03, Dialect, camel_case_in_rpc_03, exact_case, member, objects

Part = dict[str, Any]

_KINDS = {"text": "text", "data": "data", "file": "file", "raw": "file", "url": "file"}
_SOURCES = dict.fromkeys(("bytes", "fileWithBytes", "file_with_bytes"), "raw")
_SOURCES |= dict.fromkeys(("uri", "fileWithUri", "file_with_uri"), "url")
_STANDARD_ALPHABET = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"


def artifact_parts(artifact: dict[str, Any], dialect: Dialect) -> list[Part]:
    return _normal_parts(camel_case_in_rpc_03(exact_case(artifact), dialect), "parts", dialect)


def message_parts(message: dict[str, Any], dialect: Dialect) -> list[Part]:
    ours, foreign = ("content", "parts") if dialect is REST_03 else ("parts", "content")
    if exact_case(message).get(foreign):
        raise Malformed(f"a message has {foreign}, which belongs to another dialect than {dialect.name}")
    return _normal_parts(message, ours, dialect)


def _normal_parts(holder: dict[str, Any], name: str, dialect: Dialect) -> list[Part]:
    match holder.get(name):
        case [{"text": str()} as part] if len(part) == 1:
            return [part]
    return [_normal(part, dialect) for part in objects(holder, name)]


def _normal(part: dict[str, Any], dialect: Dialect) -> Part:
    if len(part) == 1 and type(part.get("text")) is str:
        return part
    # Null means absent, except that 1.0's data can be any JSON value, null too.
    contents = [
        name
        for name, value in exact_case(part).items()
        if name in _KINDS and (value is not None or (name == "data" and not dialect.legacy))
    ]
    if len(contents) != 1 or (dialect is REST_03 and part.get("data", {}) is None):
        raise Malformed("a part does not have exactly one content")
    content = contents[0]
    if part.get("kind") not in (None, _KINDS[content]):
        raise Malformed("a part's kind contradicts its content")
    if content == "text":
        return {"text": member(part, "text", str)}
    if content == "data":
        return {"data": _legacy_data(part, dialect) if dialect.legacy else part["data"]}
    labelled_as_1 = any(part.get(name) is not None for name in ("mediaType", "media_type", "filename"))
    if (content == "file") != dialect.legacy or (dialect.legacy and labelled_as_1):
        raise Malformed(f"a file part belongs to another dialect than {dialect.name}")
    if not dialect.legacy:
        source, labels = member(part, content, str), (member(part, "mediaType", str), member(part, "filename", str))
    else:
        file = camel_case_in_rpc_03(exact_case(member(part, "file", dict)), dialect)
        content, source = _legacy_source(file, dialect)
        labels = member(file, "mimeType", str), member(file, "name", str)
    normal = {content: _standard_base64(source, dialect) if content == "raw" else source}
    return normal | {name: label for name, label in zip(("mediaType", "filename"), labels, strict=True) if label}


def _legacy_source(file: dict[str, Any], dialect: Dialect) -> tuple[str, str]:
    given = [name for name in _SOURCES if file.get(name) is not None]
    if len(given) != 1 or (given[0] in ("bytes", "uri")) != (dialect is RPC_03):
        raise Malformed("a file part does not have exactly one content")
    return _SOURCES[given[0]], member(file, given[0], str)


def _legacy_data(part: dict[str, Any], dialect: Dialect) -> Any:
    data = part["data"]
    if dialect is REST_03:
        wrapper = member(part, "data", dict)
        if wrapper.keys() - {"data"}:
            raise Malformed(f"a data part belongs to another dialect than {dialect.name}")
        data = member(wrapper, "data", dict)
    if not member(member(part, "metadata", dict), "data_part_compat", bool):
        return data
    # SDKs wrap only what 0.3 cannot carry. Anything more in the wrapper would reach readers that do not unwrap.
    if type(data) is not dict or data.keys() != {"value"} or type(data["value"]) is dict:
        raise Malformed("a data part is marked data_part_compat but is not a wrapped value")
    return data["value"]


def _standard_base64(text: str, dialect: Dialect) -> str:
    try:
        # Most files already are standard base64. Then only the last quantum can have another spelling.
        cut = max(0, len(text.rstrip("=")) - 1) // 4 * 4
        if not text[:cut].encode("ascii").translate(None, _STANDARD_ALPHABET):
            head, tail = text[:cut], text[cut:]
        else:
            head, tail = "", text
        if dialect is RPC_03 and ("-" in tail or "_" in tail):
            raise Malformed("a file is in URL-safe base64, which readers of 0.3 JSON-RPC take differently")
        return head + base64.b64encode(from_base64(tail)).decode()
    except Malformed:
        raise
    except ValueError:
        raise Malformed("a file's bytes are not base64") from None
